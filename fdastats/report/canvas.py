"""What every plot shares: getting axes, labels that stay text, and times on an axis."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd

from fdastats.data.columns import TimeAxis, duration_unit, positions_of
from fdastats.report import escaping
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


def axes(ax: Any = None, times: pd.Index | None = None) -> Any:
    """The given Axes, or those of a new figure. `times` span the x axis, and set its unit if they are durations."""
    if ax is None:
        ax = pyplot().subplots(figsize=(6, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    if times is not None:
        positions(ax.xaxis, times)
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
        if (place := ax.get_subplotspec()) is not None:
            return [ax.figure.add_subplot(cell) for cell in place.subgridspec(rows, columns)]
        # Axes placed by hand: each panel leaves room in its cell for its labels.
        cells = [(j + 0.2, rows - i - 0.8, 0.7, 0.65) for i in range(rows) for j in range(columns)]
        x, y, width, height = ax.get_position().bounds
        size = np.tile([width / columns, height / rows], 2)
        return [ax.figure.add_axes(tuple(size * cell + (x, y, 0, 0))) for cell in cells]
    if np.size(ax) != rows * columns:
        raise ValueError(f"ax must be one Axes or {rows * columns} of them, not {np.size(ax)}.")
    return list(np.ravel(ax))


def page(ax: Any, count: int) -> list[Any]:
    """So many `panels`, in up to three columns."""
    if count == 1 or np.size(ax) == count:
        return np.ravel(ax).tolist()
    every = panels(ax, -(-count // min(count, 3)), min(count, 3))
    for spare in every[count:]:
        spare.set_axis_off()
    return every[:count]


def chosen_subjects(labels: pd.Index, subjects: Any, size: np.ndarray) -> np.ndarray:
    """The positions of the `subjects` asked for, or of four spread over the range of `size`."""
    if subjects is None:
        return pd.unique(np.argsort(size)[(np.array([0.05, 0.35, 0.65, 0.95]) * len(size)).astype(int)])
    return positions_of(labels, subjects)


def text(label: Any) -> str:
    """A user's label as matplotlib must be given it, so that it stays text, also under ``text.usetex``."""
    settings = pyplot().rcParams
    if settings["text.usetex"]:
        return escaping.as_latex(show(label))
    return show(label).replace("$", r"\$") if settings["text.parse_math"] else show(label)


def per_time(name: str, axis: TimeAxis, order: int) -> tuple[str, float]:
    """The label for a derivative of `name`, and the factor that brings its values to that label's unit."""
    unit, per_day = axis.shown_unit
    power = str(order).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")) if order > 1 else ""
    return f"{name} per {unit}{power}" if order else name, float(per_day) ** -order


def positions(axis: Any, times: pd.Index) -> np.ndarray:
    """Times as an x or y axis draws them: numbers, dates in UTC, or durations in the unit that it first took."""
    if isinstance(times, pd.TimedeltaIndex):
        days = np.asarray(times / pd.Timedelta(days=1))
        if not isinstance(axis.get_units(), tuple):
            axis.set_units(duration_unit(np.abs(days).max(initial=0)))
        return days * axis.get_units()[1]
    return np.asarray(times.tz_convert(None) if getattr(times, "tz", None) else times)


def label_time(axis: Any, times: pd.Index) -> None:
    """Name an x or y axis after the time column, with durations' unit, and dates on their own zone's clock."""
    unit = ""
    if isinstance(times, pd.TimedeltaIndex):
        positions(axis, times)
        unit = f" ({axis.get_units()[0]}s)"
    axis.set_label_text(text(times.name) + unit)
    if isinstance(times, pd.DatetimeIndex):
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        axis.set_major_locator(locator := AutoDateLocator(times.tz, minticks=3, maxticks=7))
        axis.set_major_formatter(ConciseDateFormatter(locator, times.tz))


def legend(ax: Any, handles: list[Any], labels: list[Any], above: bool = False, **options: Any) -> None:
    """A legend inside the Axes that shows every label as text, those that start with an underscore too.

    With `above`, it takes as many columns as fit, in room that is made for it over what is drawn.
    """
    options |= {"frameon": False, "fontsize": "small"} | ({"loc": "upper center"} if above else {})
    characters = max(int(ax.bbox.width / ax.figure.dpi * 72 / (0.6 * pyplot().rcParams["font.size"])) - 7, 8)
    for columns in range(min(len(labels), 4) if above else 1, 0, -1):
        box = ax.legend(handles, [" "] * len(labels), ncols=columns, title_fontsize="small", **options)
        for entry, label in zip(box.get_texts(), labels):
            lines = textwrap.wrap(show(label), characters, max_lines=3, placeholder="...")
            entry.set_text("\n".join(map(text, lines)))
        if columns == 1 or box.get_window_extent().width < 0.95 * ax.bbox.width:
            break
    box.set_in_layout(False)
    if above:
        low, high = ax.get_ylim()
        share = min(box.get_window_extent().height / ax.bbox.height + 0.02, 0.6)
        ax.set_ylim(low, low + (high - low) / (1 - share))
