"""What every plot shares: getting axes, labels that stay text, and times on an axis."""

from typing import Any

import numpy as np
import pandas as pd

from fdastats.data.columns import positions_of
from fdastats.report.summary import show

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#666666"  # told apart with any colour vision


def colour(k: int) -> str:
    """The colour of the k-th curve."""
    return [BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", GREY][k % 8]


def pyplot() -> Any:
    """matplotlib.pyplot, which is imported only when a plot is asked for."""
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        raise ImportError("Plots need matplotlib. Install it with: pip install matplotlib") from None
    return plt


def axes(ax: Any = None) -> Any:
    """The given Axes, or those of a new figure."""
    if ax is None:
        ax = pyplot().subplots(figsize=(6, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(ax: Any, rows: int, columns: int) -> list[Any]:
    """Axes for a page of panels: on a new figure, as given, or in the place of the one Axes given."""
    if ax is None:
        return list(
            pyplot().subplots(rows, columns, figsize=(5 * columns, 3.7 * rows), layout="constrained")[1].flat
        )
    if np.size(ax) == 1:
        ax = np.ravel(ax)[0]
        ax.set_axis_off()
        return [ax.figure.add_subplot(cell) for cell in ax.get_subplotspec().subgridspec(rows, columns)]
    if np.size(ax) != rows * columns:
        raise ValueError(f"ax must be one Axes or {rows * columns} of them, not {np.size(ax)}.")
    return list(np.ravel(ax))


def chosen_subjects(labels: pd.Index, subjects: Any, size: np.ndarray) -> np.ndarray:
    """The positions of the `subjects` asked for, or of four spread over the range of `size`."""
    if subjects is None:
        return pd.unique(np.argsort(size)[(np.array([0.05, 0.35, 0.65, 0.95]) * len(size)).astype(int)])
    return positions_of(labels, subjects)


def text(label: Any) -> str:
    """A user's label as matplotlib must be given it, so that dollar signs do not start mathematics."""
    return show(label).replace("$", r"\$")


def positions(times: pd.Index) -> np.ndarray:
    """Times as matplotlib can draw them: numbers, local dates, or days for durations."""
    if isinstance(times, pd.TimedeltaIndex):
        return np.asarray(times / pd.Timedelta(days=1))
    return np.asarray(times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times)


def label_time(axis: Any, times: pd.Index) -> None:
    """Name an x or y axis after the time column, and keep its dates legible."""
    axis.set_label_text(text(times.name) + (" (days)" if isinstance(times, pd.TimedeltaIndex) else ""))
    if isinstance(times, pd.DatetimeIndex):
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(ConciseDateFormatter(locator))


def legend(ax: Any, handles: list[Any], labels: list[Any], **options: Any) -> None:
    """A legend that shows every label as it is, those that start with an underscore too."""
    box = ax.legend(handles, [" "] * len(labels), frameon=False, fontsize="small", **options)
    for entry, label in zip(box.get_texts(), labels):
        entry.set_text(text(label))
