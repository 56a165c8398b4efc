"""A summary as a list of labelled tables, written out as text, HTML, LaTeX or CSV.

statsmodels' own writers do not escape column names or labels, so each format is written here.
"""

import csv
import difflib
import io
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import pandas as pd
from statsmodels.iolib.summary import Summary as StockSummary
from statsmodels.iolib.table import SimpleTable

from fdastats.report import escaping

WIDTH = 78
_P_VALUE = re.compile(r"P>.+|p([-_ ].+|value)?")  # the names of the columns that hold p-values


def show(value: Any, spec: str = ".4g") -> str:
    """One cell as a single line of text. Missing numbers are blank, and the `spec` "p" is for p-values."""
    if spec == "p":
        return "<0.001" if isinstance(value, Real) and value < 0.001 else show(value, ".3f")
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, Integral):
        return f"{int(value)}"
    if isinstance(value, Real):
        text = "" if value != value else format(float(value), spec)
        return f"{float(text):.0f}" if text.endswith(("e+04", "e+05")) else text
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return value.date().isoformat()
    return " ".join(str(value).split())


@dataclass(frozen=True)
class Section:
    """One table of a summary.

    Attributes
    ----------
    title : str
    frame : DataFrame
        The unrounded contents. `Section.facts` makes one of names and values, with no header.
    formats : mapping
        Format specifications by column; four significant digits otherwise. Columns with names like
        'P>|t|', 'p-value' or 'p_zero' hold p-values, which are shown to three places or as '<0.001'.
    """

    title: str
    frame: pd.DataFrame
    formats: Mapping[str, str] = field(default_factory=dict)
    has_header: bool = True

    @classmethod
    def facts(cls, title: str, facts: Mapping[str, Any], spec: str = ".4g") -> "Section":
        """A list of named facts, which the text form sets in two columns."""
        return cls(
            title, pd.Series(facts, name="value", dtype=object).to_frame(), {"value": spec}, has_header=False
        )

    def rows(self) -> list[list[str]]:
        """The cells as text, row labels first, under a header row if there is one."""
        specs = [
            "p" if _P_VALUE.fullmatch(str(name)) else self.formats.get(name, ".4g") for name in self.frame
        ]
        header = [["", *map(show, self.frame.columns)]] if self.has_header else []
        return header + [
            [show(label), *map(show, cells, specs)] for label, *cells in self.frame.itertuples(name=None)
        ]

    def as_text(self) -> str:
        rows = self.rows()
        return "\n".join(_grid_lines(rows) if self.has_header else _fact_lines(rows))

    def as_html(self) -> str:
        lines = [
            f'<table class="simpletable {escaping.NO_MATHS}">',
            f"<caption>{escaping.as_html(self.title)}</caption>",
        ]
        for k, (label, *cells) in enumerate(self.rows()):
            tag = "th" if self.has_header and k == 0 else "td"
            body = "".join(f"<{tag}>{escaping.as_html(cell)}</{tag}>" for cell in cells)
            lines.append(f"<tr><th>{escaping.as_html(label)}</th>{body}</tr>")
        return "\n".join([*lines, "</table>"])

    def as_latex(self, titled: bool = True) -> str:
        cells = self.rows()
        rows = [
            " & ".join([escaping.as_latex(label), *map(_latex_cell, rest)]) + r" \\" for label, *rest in cells
        ]
        if self.has_header:
            rows.insert(1, r"\midrule")
        # Long labels and facts wrap, so that the table keeps to the page.
        first, *others = (max(map(len, column)) for column in zip(*cells))
        columns = r"p{0.3\linewidth}" if first > 30 else "l"
        columns += "r" * len(others) if self.has_header or others[0] <= 40 else r"p{0.55\linewidth}"
        title = rf"\multicolumn{{{len(others) + 1}}}{{l}}{{\textbf{{{escaping.as_latex(self.title)}}}}} \\"
        body = [*([title] if titled else []), r"\toprule", *rows, r"\bottomrule"]
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}"])

    def terms(self) -> list[str]:
        """What `renamed` can rename: the rows' labels, or the facts that are text."""
        return [
            t for t in (self.frame.index if self.has_header else self.frame["value"]) if isinstance(t, str)
        ]

    def renamed(self, names: Mapping[str, str]) -> "Section":
        if self.has_header:
            return replace(self, frame=self.frame.rename(index=names))
        facts = {
            fact: names.get(v, v) if isinstance(v, str) else v for fact, v in self.frame["value"].items()
        }
        return Section.facts(self.title, facts, self.formats["value"])

    def as_csv(self) -> str:
        return _csv([[self.title], *self.rows()])


def _grid_lines(rows: list[list[str]]) -> list[str]:
    """Right-aligned columns. A label too long for its column gets lines of its own."""
    label_width, *widths = (max(map(len, column)) for column in zip(*rows))
    spare = WIDTH - sum(widths) - label_width
    gap = min(max(spare // len(widths), 2 - (label_width < 8)), 8)
    label_width = max(WIDTH - sum(widths) - gap * len(widths), 0)
    lines = []
    for label, *cells in rows:
        if len(label) > label_width:
            lines += textwrap.wrap(label, WIDTH)
            label = ""
        lines.append(label.ljust(label_width) + "".join(c.rjust(w + gap) for c, w in zip(cells, widths)))
    lines.insert(1, "-" * WIDTH)
    return [line.rstrip() for line in lines]


def _fact_lines(rows: list[list[str]]) -> list[str]:
    """Short facts side by side, and long ones on lines of their own above them."""
    half = WIDTH // 2 - 2
    lines, short = [], []
    for name, value in rows:
        if len(name) + len(value) + 2 > half:
            lines += textwrap.wrap(f"{name}: {value}", WIDTH, subsequent_indent="    ")
        else:
            short.append(f"{name}:" + value.rjust(half - len(name) - 1))
    height = (len(short) + 1) // 2
    return lines + ["    ".join(short[k::height]) for k in range(height)]


def _latex_cell(cell: str) -> str:
    """A number with a true minus sign and power of ten; anything else as text."""
    if not (number := re.fullmatch(r"(-?\d+\.?\d*)(?:e([-+]\d+))?", cell)):
        return escaping.as_latex(cell)
    return rf"${number[1]} \times 10^{{{int(number[2])}}}$" if number[2] else cell.replace("-", "$-$")


def _slug(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower()))


def term_names(xname: Sequence[str] | None, effects: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """statsmodels' `xname` as names by term. It lists the `effects`, and then all the `others` or none."""
    if xname is None:
        return {}
    if isinstance(xname, str) or len(xname) not in (len(effects), len(effects) + len(others)):
        raise ValueError(
            f"xname must list one name for each of {list(effects)}, and then for all or none of "
            f"{list(others)}. To rename a few, pass names={{old: new}}."
        )
    return dict(zip([*effects, *others], xname))


def _csv(rows: list[list[str]]) -> str:
    def inert(cell: str) -> str:
        """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
        is_number = re.fullmatch(r"-?(\d+\.?\d*(e[-+]\d+)?|inf)", cell)
        return "'" + cell if cell.startswith(("=", "+", "-", "@")) and not is_number else cell

    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([map(inert, row) for row in rows])
    return buffer.getvalue()


class _Table(SimpleTable):
    """A section in the class that statsmodels users expect in ``summary().tables``."""

    def __init__(self, section: Section) -> None:
        rows = section.rows()
        header = rows.pop(0) if section.has_header else None
        super().__init__(rows, header, title=section.title)
        self.section = section

    def as_text(self, **unused: Any) -> str:
        return f"{self.section.title}\n{self.section.as_text()}"

    def as_html(self, **unused: Any) -> str:
        return self.section.as_html()

    def as_latex_tabular(self, center: bool = True, **unused: Any) -> str:
        latex = self.section.as_latex()
        return f"\\begin{{center}}\n{latex}\n\\end{{center}}" if center else latex

    def as_csv(self, **unused: Any) -> str:
        return self.section.as_csv()


class Summary(StockSummary):
    """The report of a fit.

    Attributes
    ----------
    tables : list of SimpleTable
        The tables, as in statsmodels.
    frames : dict of DataFrame
        The same tables, unrounded, by title.
    notes : list of str
        The remarks below the tables.
    """

    def __init__(self, title: str, sections: list[Section], notes: list[str]) -> None:
        super().__init__()
        self.title, self.notes = title, [show(note) for note in notes]
        self.tables = [_Table(section) for section in sections]
        self.frames = {section.title: section.frame for section in sections}

    def renamed(self, title: str | None = None, names: Mapping[str, str] | None = None) -> "Summary":
        """A copy under another `title`, with `names` of your choosing for terms and variables.

        Parameters
        ----------
        title : str, optional
        names : mapping, optional
            New names by the old, such as ``{"C(sex)[T.m]": "Male", "np.log(bili)": "Log bilirubin"}``.
        """
        sections, names = [table.section for table in self.tables], dict({} if names is None else names)
        terms = list(dict.fromkeys(term for section in sections for term in section.terms()))
        if unknown := [name for name in names if name not in terms]:
            close = difflib.get_close_matches(str(unknown[0]), terms, 3, 0)
            raise ValueError(f"The summary has no term {unknown[0]!r} to rename. The nearest are {close}.")
        title = self.title if title is None else show(title)
        return Summary(title, [section.renamed(names) for section in sections], self.notes)

    def add_extra_txt(self, etext: list[str]) -> None:
        """Add remarks below the tables."""
        self.notes += map(show, etext)

    def as_text(self) -> str:
        """Plain text within 80 columns."""
        lines = [line.center(WIDTH).rstrip() for line in textwrap.wrap(self.title, WIDTH)]
        for k, table in enumerate(self.tables):
            lines += ["=" * WIDTH, table.as_text() if k else table.section.as_text()]
        lines.append("=" * WIDTH)
        for note in self._numbered_notes():
            lines += textwrap.wrap(note, WIDTH, subsequent_indent="    ")
        return "\n".join(lines)

    def as_html(self) -> str:
        """An HTML fragment."""
        title, *notes = map(escaping.as_html, [self.title, *self._numbered_notes()])
        parts = [f"<h4>{title}</h4>", *(t.as_html() for t in self.tables), *(f"<p>{n}</p>" for n in notes)]
        return "\n".join([f'<div class="{escaping.NO_MATHS}">', *parts, "</div>"])

    def as_latex(self, label: str | None = None) -> str:
        """LaTeX that needs the booktabs package: each table as a float with a caption, the last with the notes.

        Parameters
        ----------
        label : str, optional
            The start of each table's label: 'tab:bili' gives 'tab:bili-components'. By default it is
            made from the title.
        """
        label, floats = label or f"tab:{_slug(self.title)}", []
        notes = [rf"\par {escaping.as_latex(note)}" for note in self._numbered_notes()]
        for table in self.tables:
            caption = escaping.as_latex(f"{self.title}: {table.section.title}")
            lines = [r"\begin{table}[htbp]", r"\centering\small", rf"\caption{{{caption}}}"]
            lines += [rf"\label{{{label}-{_slug(table.section.title)}}}", r"\smallskip"]
            lines.append(table.section.as_latex(titled=False))
            if notes and table is self.tables[-1]:
                lines += [r"\par\medskip\raggedright\footnotesize", *notes]
            floats.append("\n".join([*lines, r"\end{table}"]))
        return "\n\n".join(floats)

    def as_csv(self) -> str:
        """The tables one below another, then the notes."""
        notes = _csv([[note] for note in self._numbered_notes()])
        return "\n".join([_csv([[self.title]]), *(table.as_csv() for table in self.tables), notes])

    def _numbered_notes(self) -> list[str]:
        return [f"[{k}] {note}" for k, note in enumerate(self.notes, start=1)]
