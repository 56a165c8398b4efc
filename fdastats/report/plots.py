"""The kinds of plot that the results draw. Each takes labelled values and an Axes."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fdastats.report.canvas import BLUE, GREY, ORANGE, colour, label_time, legend, positions, text

MOST_POINTS = 20_000  # beyond this a scatter is a solid blot, so it shows an even selection


def titles(ax: Any, title: str, y: Any = None, x: Any = None) -> Any:
    """Set the title and the axis labels; `x` may be the index of times. Return the figure."""
    ax.set_title("\n".join(map(text, textwrap.wrap(title, 50, break_on_hyphens=False))), loc="left")
    if y is not None:
        ax.set_ylabel(text(y))
    if isinstance(x, pd.Index):
        label_time(ax.xaxis, x)
    elif x is not None:
        ax.set_xlabel(text(x))
    figure = ax.figure
    return getattr(figure, "figure", figure)  # the Figure itself, when the Axes are in a subfigure


def nothing_to_show(ax: Any, reason: str) -> None:
    ax.text(0.5, 0.5, text(reason), ha="center", va="center", color=GREY, transform=ax.transAxes)


def band(ax: Any, limits: pd.DataFrame, shade: Any = BLUE, alpha: float = 0.2) -> tuple[Any, Any]:
    """A curve and its band, from the columns estimate, lower and upper. Return their handles."""
    x = positions(ax.xaxis, limits.index)
    fill = ax.fill_between(x, limits["lower"], limits["upper"], color=shade, alpha=alpha, linewidth=0)
    return ax.plot(x, limits["estimate"].to_numpy(), color=shade)[0], fill


def bands(ax: Any, limits: Mapping[Any, pd.DataFrame]) -> None:
    """Several curves with bands, and a legend if they are few."""
    lines = [band(ax, frame, colour(k), 0.15)[0] for k, frame in enumerate(limits.values())]
    if 0 < len(lines) <= 8:
        legend(ax, lines, list(limits), above=True)


def difference(
    ax: Any, pointwise: pd.DataFrame, whole: pd.DataFrame, stretches: pd.DataFrame, alpha: float
) -> None:
    """A curve within its pointwise and simultaneous bands, with bars on the zero line along the `stretches`."""
    ax.axhline(0, color=GREY, linewidth=0.6)
    entries = {"simultaneous": band(ax, whole, alpha=0.15)[1], "pointwise": band(ax, pointwise, alpha=0.3)[1]}
    entries = {f"{100 * (1 - alpha):g}% {kind}": fill for kind, fill in entries.items()}
    if len(stretches):
        ends = (positions(ax.xaxis, pd.Index(stretches[end])) for end in ("start", "stop"))
        entries["excludes 0"] = ax.hlines(
            np.zeros(len(stretches)), *ends, ORANGE, lw=3, capstyle="projecting"
        )
    legend(ax, list(entries.values()), list(entries), above=True)


def lines(ax: Any, curves: pd.DataFrame) -> None:
    """The rows of a table of subjects by times."""
    few = len(curves) <= 8
    drawn = ax.plot(positions(ax.xaxis, curves.columns), curves.to_numpy().T, linewidth=1.5 if few else 0.7)
    for k, line in enumerate(drawn):
        line.set(color=colour(k) if few else BLUE, alpha=1 if few else max(0.1, min(0.6, 20 / len(curves))))
    if few and len(curves) > 1:
        legend(ax, drawn, list(curves.index), above=True)


def points(ax: Any, x: Any, y: Any, shade: Any = GREY, faint: bool = True) -> None:
    """A scatter, whose points get smaller and fainter as they get more."""
    step = 1 + len(y) // MOST_POINTS
    x = (positions(ax.xaxis, x) if isinstance(x, pd.Index) else np.asarray(x))[::step]
    y = np.asarray(y)[::step]
    size = float(np.clip(600 / np.sqrt(len(y) + 1), 3, 16))
    alpha = float(np.clip(12 / np.sqrt(len(y) + 1), 0.1, 0.7)) if faint else 1
    ax.scatter(x, y, s=size, color=shade, alpha=alpha, linewidths=0, rasterized=len(y) > 2000)


def surface(
    ax: Any, values: pd.DataFrame, label: str, limit: float | None = None, counts: bool = False
) -> None:
    """A surface over time by time. Its colours diverge from zero if it has both signs."""
    cells = np.ma.masked_invalid(values.to_numpy())
    style: dict[str, Any]
    if counts:
        style = {"cmap": "viridis", "norm": "log"}
        cells = np.ma.masked_less(cells, 0.25)
    elif cells.count() and (cells.min() >= 0 or cells.max() <= 0):
        style = {"cmap": "viridis", "vmax": limit if cells.min() >= 0 else None}
    else:
        limit = limit or float(np.abs(cells.filled(0)).max()) or 1
        style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    x, y = positions(ax.xaxis, values.columns), positions(ax.yaxis, values.index)
    mesh = ax.pcolormesh(x, y, cells, shading="nearest", rasterized=True, **style)
    ax.figure.colorbar(mesh, ax=ax).set_label(text(label))
    ax.set_box_aspect(1)
    label_time(ax.xaxis, values.columns)
    label_time(ax.yaxis, values.index)


def dashed(ax: Any, curve: pd.Series) -> Any:
    return ax.plot(positions(ax.xaxis, curve.index), curve.to_numpy(), color=ORANGE, linestyle="--")[0]


def averages(ax: Any, times: pd.Index, unit: np.ndarray, values: np.ndarray, weights: Any) -> Any:
    """The values' averages in up to 24 stretches of the `unit` interval, each at its middle time."""
    order = np.argsort(unit)
    cell = (24 * unit[order]).astype(np.intp).clip(max=23)
    starts, weights = np.flatnonzero(np.diff(cell, prepend=-1)), (weights * np.ones(len(unit)))[order]
    means = np.add.reduceat(weights * values[order], starts) / np.add.reduceat(weights, starts)
    counts = np.diff(starts, append=len(unit))
    return ax.scatter(
        positions(ax.xaxis, times[order[starts + counts // 2]]), means, 4 + 20 * counts / counts.max(), GREY
    )


def modes(ax: Any, curves: list[pd.Series], label: str) -> None:
    """The mean plus a shift, the mean, and the mean minus it."""
    x, styles = positions(ax.xaxis, curves[0].index), [(ORANGE, "--"), ("black", "-"), (BLUE, ":")]
    drawn = [
        ax.plot(x, curve.to_numpy(), color=c, linestyle=style)[0] for curve, (c, style) in zip(curves, styles)
    ]
    legend(ax, drawn, [f"mean + {label}", "mean", f"mean \N{MINUS SIGN} {label}"], above=True)


def scree(ax: Any, shares: np.ndarray, retained: int) -> None:
    """Bars of each component's share of variance, and their running total."""
    numbers = np.arange(1, len(shares) + 1)
    kept = ax.bar(numbers[:retained], 100 * shares[:retained], color=BLUE)
    rest = ax.bar(numbers[retained:], 100 * shares[retained:], color="#BBBBBB")
    (total,) = ax.plot(numbers, 100 * shares.cumsum(), "o-", color=ORANGE, markersize=4)
    entries = {"retained": kept, "not retained": rest, "cumulative": total}
    entries = {name: handle for name, handle in entries.items() if handle is total or len(handle)}
    legend(ax, list(entries.values()), list(entries), loc="center right")
    ax.set(xticks=numbers[:: 1 + len(shares) // 13], ylim=(0, 104))


def classes(ax: Any, means: pd.DataFrame, curves: pd.DataFrame, members: np.ndarray) -> None:
    """Each class's mean, over the faint `curves` of its members."""
    x, drawn = positions(ax.xaxis, means.index), []
    for k, name in enumerate(means):
        ax.plot(x, curves[members == k].to_numpy().T, color=colour(k), alpha=0.18, linewidth=0.7)
        drawn += ax.plot(x, means[name].to_numpy(), color=colour(k), linewidth=2.5, zorder=3)
    legend(ax, drawn, list(means), above=True)


def centiles(ax: Any, curves: pd.DataFrame) -> None:
    """Curves whose columns are shares, each labelled at its end."""
    x = positions(ax.xaxis, curves.index)
    for share, curve in curves.items():
        ax.plot(x, curve.to_numpy(), color=BLUE, linewidth=1.8 if share == 0.5 else 0.8)
        ax.annotate(f" {100 * share:g}", (x[-1], curve.iloc[-1]), va="center", fontsize="small", color=BLUE)


def shares(ax: Any, table: pd.DataFrame) -> None:
    """A table of shares as shaded cells, with their percentages."""
    ax.pcolormesh(table.to_numpy(), cmap="Blues", vmin=0, vmax=1.6, edgecolors="white")
    for (row, column), share in np.ndenumerate(table.to_numpy()):
        ax.text(column + 0.5, row + 0.5, f"{100 * share:.0f}", ha="center", va="center", fontsize="small")
    for axis, labels in ((ax.xaxis, table.columns), (ax.yaxis, table.index)):
        axis.set_ticks(np.arange(len(labels)) + 0.5, list(map(text, labels)))
    ax.invert_yaxis()


def criterion(
    ax: Any, curves: Mapping[str, pd.Series], chosen: Mapping[str, float], scale: str = "log"
) -> None:
    """Criteria against a tuning constant, with each choice marked."""
    drawn = []
    for k, (name, curve) in enumerate(curves.items()):
        drawn += ax.plot(curve.index.to_numpy(), curve.to_numpy(), "o-", color=colour(k), markersize=3)
        if name in chosen:
            ax.axvline(chosen[name], color=colour(k), linestyle=":")
    ax.set_xscale(scale)
    if len(drawn) > 1:
        legend(ax, drawn, list(curves))


def readings(
    ax: Any, times: pd.Index, values: Any, is_gross: np.ndarray, shade: Any = GREY, faint: bool = True
) -> dict[str, Any]:
    """A scatter with crosses for gross errors, and their legend's entry if there are any.

    So as not to flatten the rest, an error beyond what is drawn so far is put on the edge.
    """
    points(ax, times[~is_gross], values[~is_gross], shade, faint)
    if not is_gross.any():
        return {}
    at = positions(ax.xaxis, times[is_gross]), values[is_gross].clip(*ax.set_ylim(ax.get_ylim()))
    return {"gross error": ax.scatter(*at, marker="x", color=ORANGE, clip_on=False, zorder=3)}


def residuals(ax: Any, times: pd.Index, values: Any, name: str, is_gross: np.ndarray | None = None) -> Any:
    """Residuals against time."""
    ax.axhline(0, color="black", linewidth=0.8)
    if marks := readings(
        ax, times, values, np.zeros(len(times), bool) if is_gross is None else is_gross, BLUE
    ):
        legend(ax, list(marks.values()), list(marks), above=True)
    return titles(ax, "Residuals", f"{name} less fitted", times)
