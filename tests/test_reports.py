"""Summaries and plots."""

import csv
import io
import shutil
import subprocess
import xml.etree.ElementTree as tree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import same_color

import fdastats
from fdastats.report import canvas, groups, plots
from fdastats.report.summary import Section, Summary, term_names
from support import FORMULA, METHODS, clinic, close, study

VALUE, TIME = "=1+1 <b>$\\bad{$ & 5%_^~# Aβ42≥ΔCO₂", '[days], "x" *' + "long " * 20


@pytest.fixture(scope="module", params=[*METHODS, "smooth", "local"])
def hostile(request):
    """Fits whose names and labels are markup in every format, with dates for time."""
    data = clinic()
    value, subject = data["value"].rename(VALUE), ("_$\\id" + data["subject"].astype(str) + "$").rename("@id")
    time = (pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(data["time"], unit="D")).rename(TIME)
    if request.param in METHODS:
        exog = pd.DataFrame({"-2*x, <i>": data["age"], "[" + "very " * 30: data["sex"]})
        return fdastats.FPCA(value, time, subject, exog).fit(request.param)
    model = fdastats.Smooth(value, time, subject)
    return model.fit() if request.param == "smooth" else model.fit_local()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_summary_holds_the_results(res):
    summary = res.summary(alpha=0.1)
    close(summary.frames["Covariate effects"]["coef"], res.params.iloc[:2])
    close(summary.frames["Components"]["[0.05"], res.conf_int(0.1)[0].iloc[2:4])
    close(summary.frames["Components"]["cumulative"], res.explained_variance_ratio.cumsum())
    close(
        summary.frames["Noise variance"]["sigma2"], res.sigma2_estimates[["likelihood", "moment", "trimmed"]]
    )
    assert f"{res.eigenvalues['PC1']:.4g}" in str(summary) and len(summary.tables) == len(summary.frames)
    assert summary._repr_html_() == summary.as_html()
    assert "not confidence limits" in " ".join(summary.notes)
    assert ("Rate bounds of the local-linear estimator" in summary.frames) == (res.method == "likelihood")


def test_text_fits_80_columns(hostile):
    assert max(map(len, hostile.summary().as_text().splitlines())) <= 80


def test_names_stay_text_in_html(hostile):
    page = tree.fromstring(f"<div>{hostile.summary().as_html()}</div>")
    assert VALUE in "".join(page.itertext()) and not page.findall(".//b") + page.findall(".//i")


def test_names_stay_text_in_csv(hostile):
    rows = list(csv.reader(io.StringIO(hostile.summary().as_csv())))
    assert ["Dep. Variable", "'" + VALUE] in rows and ["Time", TIME.strip()] in rows
    for cell in (cell for row in rows for cell in row if cell.startswith(("=", "+", "-", "@"))):
        assert np.isfinite(float(cell))


def test_names_stay_text_in_latex(hostile, tmp_path):
    latex = hostile.summary().as_latex()
    assert (
        r"\textless{}b\textgreater{}\$\textbackslash{}bad\{\$ \& 5\%\_\textasciicircum{}\textasciitilde{}\#"
        in latex
    )
    if shutil.which("pdflatex"):
        (tmp_path / "s.tex").write_text(
            rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{latex}\end{{document}}"
        )
        subprocess.run(["pdflatex", "-halt-on-error", "s.tex"], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.filterwarnings("ignore:constrained_layout not applied")
def test_every_plot_draws_on_the_axes_given(hostile):
    names = [name for name in dir(hostile) if name.startswith("plot")]
    assert len(names) >= 4
    for name in names:
        figure, ax = plt.subplots()
        assert getattr(hostile, name)(ax=ax) is figure
        figure.canvas.draw()  # raises if a label is taken for mathematics
        assert any(axes.has_data() for axes in figure.axes)
        plt.close(figure)


def test_plots_carry_the_users_names_and_values(res):
    ax = res.plot_mean().axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time", "value")
    close(ax.lines[0].get_ydata(), res.mean)
    ax = res.plot_curves(subjects=[7, 3]).axes[0]
    close(ax.lines[1].get_ydata(), res.curves().loc[3])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["7", "3"]


def smooth(time, **options):
    value = pd.Series(np.sin(np.linspace(0, 6, len(time))), name="glucose")
    return fdastats.Smooth(value, pd.Series(time, name="t"), **options).fit()


def legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_small_p_values_in_every_format():
    table = pd.DataFrame({"coef": [-2e-5, -1.5], "P>|t|": [4e-4, 0.25]}, ["a", "b"])
    summary = Summary("My fit", [Section("Effects", table)], [])
    assert "<0.001" in summary.as_text() and "a,-2e-05,<0.001" in summary.as_csv()
    assert "&lt;0.001" in summary.as_html() and summary.frames["Effects"].loc["a", "P>|t|"] == 4e-4
    latex = summary.as_latex()
    assert r"a & $-2 \times 10^{-5}$ & \textless{}0.001" in latex and "b & $-$1.5 & 0.250" in latex
    assert r"\caption{My fit: Effects}" in latex and r"\label{tab:my-fit-effects}" in latex
    assert r"\label{t:x-effects}" in summary.as_latex("t:x")


def test_terms_take_the_users_names(res):
    names = term_names(["Male", "Age"], list(res.params.index[:2]), ["PC1"]) | {"value": "Bilirubin"}
    summary = res.summary().renamed("Table 2", names)
    assert summary.frames["Covariate effects"].loc["Age", "coef"] == res.params["age"]
    assert summary.frames["Design"].loc["Dep. Variable", "value"] == "Bilirubin"
    assert summary.as_text().split()[:2] == ["Table", "2"] and "C(sex)" not in summary.as_latex()
    with pytest.raises(ValueError, match="'Age'.*'age'"):
        res.summary().renamed(names={"Age": "x"})
    with pytest.raises(ValueError, match="one name for each"):
        term_names(["x"], ["a", "b"], [])
    assert "Sugar" in smooth(np.arange(30)).summary("Day 1", {"glucose": "Sugar"}).as_csv()


def test_the_summary_takes_a_title_and_names(res):
    summary = res.summary(title="Table 2", yname="Bilirubin", xname=["Male", "Age"], names={"time": "Day"})
    effects, facts = summary.frames["Covariate effects"], summary.frames["Design"]["value"]
    assert list(effects.index) == ["Male", "Age"] and facts[["Dep. Variable", "Time"]].tolist() == [
        "Bilirubin",
        "Day",
    ]
    close(effects["coef"], res.params.iloc[:2])
    for text in (summary.as_text(), summary.as_html(), summary.as_latex(), summary.as_csv()):
        assert "Table 2" in text and "Male" in text and "C(sex)" not in text
    assert list(res.summary().frames["Covariate effects"].index) == ["C(sex)[T.m]", "age"]
    with pytest.raises(ValueError, match="one name for each"):
        res.summary(xname=["Male"])
    with pytest.raises(ValueError, match="'Age'.*'age'"):
        res.summary(names={"Age": "x"})


def test_dollars_are_not_mathematics_in_a_notebook(hostile):
    page = hostile.summary()._repr_html_()
    assert "$" not in page and "mathjax_ignore" in tree.fromstring(page).get("class")


def test_labels_stay_text_under_usetex():
    with plt.rc_context({"text.usetex": True}):
        assert canvas.text("5% m^2 Aβ") == r"5\% m\textasciicircum{}2 A\ensuremath{\beta}"


def test_the_domain_has_enough_digits():
    facts = smooth(2452451 + np.linspace(0.1, 0.4, 30)).summary().frames["Design"]["value"]
    assert facts["Domain"] == "2452451.1 to 2452451.4"


def test_hours_are_shown_as_hours():
    fit = smooth(pd.to_timedelta(np.arange(25), unit="h"))
    assert fit.summary().frames["Design"].loc["Domain", "value"] == "0 to 24 hours"
    for figure in (
        fit.plot_curves(derivative=1),
        fit.curves.plot(derivative=1),
        fit.curves.derivative().plot(),
    ):
        ax = figure.axes[0]
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("t (hours)", "glucose per hour")
        close(ax.lines[0].get_xydata()[[0, -1]][:, 0], [0, 24])
        assert ax.lines[0].get_ydata().min() == pytest.approx(-6 / 24, rel=0.01)


def test_time_runs_forwards_across_a_clock_change():
    figure = smooth(pd.date_range("2021-10-31", periods=37, freq="10min", tz="Europe/Paris")).plot_curves()
    figure.canvas.draw()
    assert (np.diff(figure.axes[0].lines[0].get_xydata()[:, 0]) > 0).all()
    assert figure.axes[0].get_xticklabels()[-1].get_text() == "05:00"  # six hours after midnight, in Paris


def test_an_overview_fits_in_axes_placed_by_hand(res):
    figure = plt.figure(figsize=(12, 12))
    place = figure.add_axes((0.1, 0.1, 0.8, 0.7))
    res.plot(place)
    assert len(figure.axes) > 6
    assert all(
        place.bbox.contains(*ax.bbox.p0) and place.bbox.contains(*ax.bbox.p1) for ax in figure.axes[1:7]
    )


@pytest.mark.parametrize(("shift", "colours"), [(2, "viridis"), (-2, "viridis"), (0, "RdBu_r")])
def test_surfaces_of_one_sign_have_a_sequential_scale(shift, colours):
    plots.surface(ax := canvas.axes(), pd.DataFrame([[1, -1], [-1, 1.0]]) + shift, "covariance")
    assert ax.collections[0].cmap.name == colours and ax.collections[0].get_clim() == (shift - 1, shift + 1)


@pytest.mark.parametrize("length", [2, 5, 20])
def test_legends_stay_inside(length):
    curves = pd.DataFrame(np.eye(4), [f"{k} " + "site " * length for k in range(4)])
    plots.lines(ax := canvas.axes(), curves)
    ax.figure.canvas.draw()
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.contains(*box.p0) and ax.bbox.contains(*box.p1)
    assert box.y0 > ax.transData.transform((0, 1))[1]


def test_groups_follow_their_subjects(res, data):
    sex, labels = data.groupby("subject")["sex"].first(), res.scores.index
    for by in (sex[::-1], sex.to_dict(), sex.to_numpy(), data["sex"][::-1], data.set_index("subject")["sex"]):
        assert groups.read_groups(by, labels, res.model._study).tolist() == sex.tolist()
    groups.points(ax := canvas.axes(), *res.scores.to_numpy().T, groups.read_groups(sex.drop(0), labels))
    assert legend_texts(ax) == ["f", "m", "missing"] and ax.get_legend().get_title().get_text() == "sex"
    close(ax.collections[-1].get_offsets(), res.scores.drop(0)[sex.drop(0) == "m"])
    ax = res.to_curves().plot(by=sex).axes[0]
    assert [line.get_color() for line in ax.lines].count(canvas.colour(1)) == (sex == "m").sum()
    for by, message in [(data["time"], "several groups"), (data["age"], "qcut"), ("sex", "groupby")]:
        with pytest.raises(ValueError, match=message):
            groups.read_groups(by, labels, res.model._study)


def test_scores_and_curves_are_coloured_by_group(res, data):
    sex = data.groupby("subject")["sex"].first()
    scores, curves = (plot(by=sex[::-1]).axes[0] for plot in (res.plot_scores, res.plot_curves))
    assert legend_texts(scores) == legend_texts(curves) == ["f", "m"]
    for k, group in enumerate("fm"):
        shade = scores.get_legend().legend_handles[k].get_color()
        assert same_color(scores.collections[k].get_facecolor()[0, :3], shade)
        close(scores.collections[k].get_offsets(), res.scores[sex == group])
        shade = curves.get_legend().legend_handles[k].get_color()
        close(
            [line.get_ydata() for line in curves.lines if line.get_color() == shade],
            res.curves()[sex == group],
        )
    chosen = res.plot_curves(subjects=[7], by=sex).axes[0]
    close([line.get_ydata() for line in chosen.lines], res.curves().loc[[7]])


def test_gross_errors_are_marked_without_flattening_the_plot():
    data = study(subjects=80)
    data.loc[20, "value"] = 1000
    res, (subject, time) = fdastats.FPCA.from_formula(FORMULA, data).fit(), data.loc[20, ["subject", "time"]]
    assert res.outliers.index.tolist() == [20]

    def crosses(ax):
        return [points for points in ax.collections if not points.get_clip_on()]

    mean, residuals = res.plot_mean().axes[0], res.plot_residuals().axes[0]
    for ax in (mean, residuals, res.plot_curves(subjects=[int(subject), 9]).axes[0]):
        (marks,), top = crosses(ax), ax.get_ylim()[1]
        assert top < 30 and same_color(marks.get_facecolor(), canvas.ORANGE)
        ((x, y),) = marks.get_offsets()
        drawn = [points.get_offsets()[:, 1].max() for points in ax.collections if points is not marks]
        assert x == pytest.approx(time) and max(drawn) < y <= top
    assert "gross error" in legend_texts(mean) and "gross error" in legend_texts(residuals)
    assert not crosses(res.plot_curves(subjects=[9]).axes[0])
