"""Colouring subjects' points and curves by a group."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fdastats.data.columns import as_column, positions_of, to_pandas
from fdastats.data.study import Study
from fdastats.report import canvas, plots

MOST_GROUPS = 8  # as many as there are colours
_MISSING = "#BBBBBB"


def read_groups(by: Any, labels: pd.Index, study: Study | None = None) -> pd.Series:
    """Each subject's group, as categories on `labels`.

    `by` is a Series or dict by subject, an array in the order of `labels`, or, while there is a `study`,
    a column of the fitted table. A subject that it lacks has no group.
    """
    if not pd.api.types.is_list_like(by := to_pandas(by)):
        raise ValueError(
            f"by must hold each subject's group, such as data.groupby({labels.name!r})[{by!r}].first()."
        )
    if not isinstance(by, pd.Series | Mapping):
        if len(by) != len(labels):
            raise ValueError(
                f"by has {len(by):,} entries for {len(labels):,} subjects. Give a Series by subject."
            )
        by = pd.Series(by, labels)
    by = pd.Series(by)
    if labels.nlevels > 1 and by.index.names == labels.names[:1]:  # days take their subject's group
        by = by.reindex(labels.get_level_values(0)).set_axis(labels)
    if by.index.names != labels.names and len(by) > len(labels):
        # A table's row numbers can look like subjects' labels, so they are never matched as such.
        if study is None or not study.index.isin(by.index).all():
            raise ValueError(
                f"by must be indexed by subject. Name its index with rename_axis({labels.name!r})."
            )
        rows = by.loc[study.index] if by.index.is_unique else by.iloc[study.used]
        by = rows.set_axis(labels[study.rows().codes])
    by = by.dropna()
    groups = by[~by.index.duplicated()]
    if (changes := groups.to_numpy()[positions_of(groups.index, by.index)] != by.to_numpy()).any():
        raise ValueError(f"Subject {by.index[changes].tolist()[0]!r} is in several groups. Give each one.")
    found = as_column(groups.astype("category").reindex(labels), "by").cat.remove_unused_categories()
    if not (count := len(found.cat.categories)):
        raise ValueError(
            f"by has no group for any subject. Index it by labels like {labels[:1].tolist()[0]!r}."
        )
    if count > MOST_GROUPS:
        raise ValueError(
            f"by has {count:,} groups, past the limit of {MOST_GROUPS}. Merge some, or use pd.qcut."
        )
    return found.set_axis(labels).rename(by.name)


def points(ax: Any, x: Any, y: Any, groups: pd.Series) -> None:
    """A scatter with one point for each entry of `groups`, and a legend."""
    for shade, members in _members(groups):
        plots.points(ax, np.asarray(x)[members], np.asarray(y)[members], shade)
    _legend(ax, groups, marker="o", linestyle="")


def histograms(ax: Any, values: Any, groups: pd.Series) -> None:
    """Each group's histogram on the same bins, and a legend."""
    edges = np.histogram_bin_edges(values, "sturges")
    for shade, members in _members(groups):
        ax.hist(np.asarray(values)[members], edges, histtype="step", color=shade, linewidth=1.5)
    _legend(ax, groups)


def lines(ax: Any, curves: pd.DataFrame, groups: pd.Series) -> None:
    """The rows of a table of subjects by times, and a legend. `groups` may have other subjects too."""
    groups, x = groups.reindex(curves.index), canvas.positions(ax.xaxis, curves.columns)
    alpha = float(np.clip(30 / len(curves), 0.3, 1))
    for shade, members in _members(groups):
        ax.plot(x, curves.to_numpy()[members].T, color=shade, alpha=alpha, linewidth=0.5 + alpha)
    _legend(ax, groups)


def _members(groups: pd.Series) -> list[tuple[str, np.ndarray]]:
    codes = groups.cat.codes.to_numpy()
    return [(_shade(code), codes == code) for code in np.unique(codes)]


def _shade(code: int) -> str:
    return _MISSING if code < 0 else canvas.colour(code)


def _legend(ax: Any, groups: pd.Series, **style: Any) -> None:
    from matplotlib.lines import Line2D

    names = [*groups.cat.categories, "missing"]
    codes = sorted(set(groups.cat.codes), key=lambda c: (c < 0, c))
    handles = [Line2D([], [], color=_shade(code), **style) for code in codes]
    title = None if groups.name is None else canvas.text(groups.name)
    canvas.legend(ax, handles, [names[code] for code in codes], above=True, title=title)
