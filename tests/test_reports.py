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

import fdastats
from support import METHODS, clinic, close

VALUE, TIME = "=1+1 <b>$\\bad{$ & 5%_^~#", '[days], "x" *' + "long " * 20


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
    assert ("not confidence limits" in str(summary)) == (res.method == "local-linear")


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
