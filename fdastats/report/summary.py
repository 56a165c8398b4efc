"""A summary as a list of labelled tables, written out as text, HTML, LaTeX or CSV.

statsmodels' own writers do not escape column names or labels, so each format is written here.
"""

import csv
import html
import io
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import pandas as pd
from statsmodels.iolib.summary import Summary as StockSummary
from statsmodels.iolib.table import SimpleTable

WIDTH = 78
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "[": "{[}",  # at the start of a row, these two would be read as arguments of \\
    "*": "{*}",
}


def show(value: Any, spec: str = ".4g") -> str:
    """One cell as a single line of text. Missing numbers are blank."""
    if isinstance(value, Integral):
        return f"{int(value)}"
    if isinstance(value, Real):
        return "" if value != value else format(float(value), spec)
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
        Format specifications by column; four significant digits otherwise.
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
        specs = [self.formats.get(name, ".4g") for name in self.frame.columns]
        header = [["", *map(show, self.frame.columns)]] if self.has_header else []
        return header + [
            [show(label), *map(show, cells, specs)] for label, *cells in self.frame.itertuples(name=None)
        ]

    def as_text(self) -> str:
        rows = self.rows()
        return "\n".join(_grid_lines(rows) if self.has_header else _fact_lines(rows))

    def as_html(self) -> str:
        lines = ['<table class="simpletable">', f"<caption>{_html(self.title)}</caption>"]
        for k, (label, *cells) in enumerate(self.rows()):
            tag = "th" if self.has_header and k == 0 else "td"
            body = "".join(f"<{tag}>{_html(cell)}</{tag}>" for cell in cells)
            lines.append(f"<tr><th>{_html(label)}</th>{body}</tr>")
        return "\n".join([*lines, "</table>"])

    def as_latex(self) -> str:
        rows = [" & ".join(map(_latex, row)) + r" \\" for row in self.rows()]
        if self.has_header:
            rows.insert(1, r"\midrule")
        columns = "l" + ("r" * self.frame.shape[1] if self.has_header else r"p{0.6\linewidth}")
        title = rf"\multicolumn{{{self.frame.shape[1] + 1}}}{{l}}{{\textbf{{{_latex(self.title)}}}}} \\"
        return "\n".join(
            [rf"\begin{{tabular}}{{{columns}}}", title, r"\toprule", *rows, r"\bottomrule", r"\end{tabular}"]
        )

    def as_csv(self) -> str:
        return _csv([[self.title], *self.rows()])


def _grid_lines(rows: list[list[str]]) -> list[str]:
    """Right-aligned columns. A label too long for its column gets lines of its own."""
    label_width, *widths = (max(map(len, column)) for column in zip(*rows))
    spare = WIDTH - sum(widths) - label_width
    gap = min(max(spare // len(widths), 2), 8)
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


def _html(text: str) -> str:
    # In its own element, a dollar sign cannot pair with another and start a notebook's mathematics.
    return html.escape(text).replace("$", "<span>$</span>")


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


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
        notes = [f"<p>{_html(note)}</p>" for note in self._numbered_notes()]
        return "\n".join([f"<h4>{_html(self.title)}</h4>", *(t.as_html() for t in self.tables), *notes])

    def as_latex(self) -> str:
        """A LaTeX fragment that needs the booktabs package."""
        title = rf"\begin{{center}}\textbf{{{_latex(self.title)}}}\end{{center}}"
        notes = [rf"\noindent {_latex(note)}" for note in self._numbered_notes()]
        return "\n\n".join([title, *(table.as_latex_tabular() for table in self.tables), *notes])

    def as_csv(self) -> str:
        """The tables one below another, then the notes."""
        notes = _csv([[note] for note in self._numbered_notes()])
        return "\n".join([_csv([[self.title]]), *(table.as_csv() for table in self.tables), notes])

    def _numbered_notes(self) -> list[str]:
        return [f"[{k}] {note}" for k, note in enumerate(self.notes, start=1)]
