"""What every plot shares: getting axes, labels that stay text, and times on an axis."""

from typing import Any

import numpy as np
import pandas as pd

from fdastats.report.summary import show

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#666666"  # told apart with any colour vision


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
