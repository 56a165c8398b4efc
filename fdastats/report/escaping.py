"""Keeping a user's text as text in HTML and LaTeX."""

import html
import re
import unicodedata

NO_MATHS = "tex2jax_ignore mathjax_ignore"  # the HTML classes that MathJax 2 and 3 leave alone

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
_MATHS = {
    "MINUS SIGN": "-",
    "PRIME": "'",
    "GREATER-THAN OR EQUAL TO": r"\geq",
    "LESS-THAN OR EQUAL TO": r"\leq",
    "GREATER-THAN OR SLANTED EQUAL TO": r"\geq",
    "LESS-THAN OR SLANTED EQUAL TO": r"\leq",
    "NOT EQUAL TO": r"\neq",
    "ALMOST EQUAL TO": r"\approx",
    "TILDE OPERATOR": r"\sim",
    "INCREMENT": r"\Delta",
    "INFINITY": r"\infty",
    "SQUARE ROOT": r"\surd",
    "N-ARY SUMMATION": r"\Sigma",
    "PARTIAL DIFFERENTIAL": r"\partial",
    "DOT OPERATOR": r"\cdot",
    "GREEK SMALL LETTER LAMDA": r"\lambda",
    "GREEK CAPITAL LETTER LAMDA": r"\Lambda",
    "GREEK SMALL LETTER FINAL SIGMA": r"\varsigma",
    "GREEK SMALL LETTER OMICRON": "o",
}
# The Greek capitals that TeX has no command for, since they look like Latin ones.
_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX"))  # noqa: RUF001


def as_html(text: str) -> str:
    """`text` inside an element. On its own, a dollar sign cannot pair with another and start mathematics."""
    return html.escape(text).replace("$", "<span>&#36;</span>")


def as_latex(text: str) -> str:
    """`text` in LaTeX. Greek letters, sub- and superscripts and common signs need no package."""
    return "".join(map(_latex_character, unicodedata.normalize("NFC", text)))


def _latex_character(character: str) -> str:
    if character.isascii():
        return _LATEX.get(character, character)
    name = unicodedata.name(character, "")
    if name in _MATHS:
        return rf"\ensuremath{{{_MATHS[name]}}}"
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", name):
        if greek[1] == "SMALL":
            return rf"\ensuremath{{\{greek[2].lower()}}}"
        return _LATIN.get(character, rf"\ensuremath{{\{greek[2].title()}}}")
    if (plain := unicodedata.normalize("NFKC", character)) == character:
        return character
    script = re.match("<(sub|super)>", unicodedata.decomposition(character))
    plain = as_latex(plain.replace("\N{FRACTION SLASH}", "/"))
    return rf"\text{script[1]}script{{{plain}}}" if script else plain
