"""Numbers and tables as text: plain, Markdown and LaTeX. Users' text stays text in each."""

import math
import re
from collections.abc import Collection
from typing import Any

import pandas as pd

Positions = Collection[tuple[int, int]]
MISSING = "n/a"

_NUMBER = re.compile(rf"[-+<]? ?\d|{MISSING}$|$")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as arguments of the line break before them.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


def number(mean: float, half_width: float = math.nan, digits: int = 2, sign: str = "") -> str:
    """With its interval if there is one."""
    if math.isnan(mean):
        return MISSING
    value = f"{mean:{sign}.{digits}f}"
    return value if math.isnan(half_width) else f"{value} ± {half_width:.{digits}f}"


def percent(mean: float, half_width: float = math.nan, *, sign: str = "") -> str:
    """A fraction in percent."""
    return number(100 * mean, 100 * half_width, sign=sign)


def p_value(value: float) -> str:
    """A p-value, to the digits that matter."""
    if math.isnan(value):
        return MISSING
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def share(ratio: float) -> str:
    """A training ratio."""
    return f"{100 * ratio:.3g}%"


def setting(value: Any) -> str:
    """A parameter's value."""
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else str(value)


def one_line(text: Any) -> str:
    """Text without line breaks or control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]+", " ", str(text))


def rows(frame: pd.DataFrame) -> list[list[str]]:
    """The header and then each row, as text."""
    lines = [frame.columns, *frame.itertuples(index=False)]
    return [[one_line(cell) for cell in line] for line in lines]


def number_columns(frame: pd.DataFrame) -> list[bool]:
    """Which columns after the first hold numbers, and so align to the right."""
    return [
        position > 0 and all(_NUMBER.match(str(cell)) for cell in frame.iloc[:, position])
        for position in range(frame.shape[1])
    ]


def plain(frame: pd.DataFrame) -> str:
    """A table for a terminal."""
    lines, right = rows(frame), number_columns(frame)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "   ".join(
            cell.rjust(width) if is_number else cell.ljust(width)
            for cell, width, is_number in zip(line, widths, right, strict=True)
        ).rstrip()
        for line in lines
    )


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it is."""
    text = re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;")


def markdown(frame: pd.DataFrame, bold: Positions = (), note: str = "") -> str:
    """A GitHub table."""
    header, *body = [[markdown_text(cell) for cell in line] for line in rows(frame)]
    for row, column in bold:
        body[row][column] = f"**{body[row][column]}**"
    rule = ["---:" if is_number else "---" for is_number in number_columns(frame)]
    table = "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *body))
    return f"{table}\n{markdown_text(note)}\n" if note else table


def latex(frame: pd.DataFrame, bold: Positions = (), note: str = "") -> str:
    """A `tabular` that needs no package, with the note in small type below it."""
    escapes = str.maketrans(_LATEX)
    header, *body = [[cell.translate(escapes) for cell in row] for row in rows(frame)]
    for row, column in bold:
        body[row][column] = rf"\textbf{{{body[row][column]}}}"
    alignment = "".join("r" if is_number else "l" for is_number in number_columns(frame))
    head, *lines = [" & ".join(line) + r" \\" for line in (header, *body)]
    parts = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", head, r"\hline", *lines, r"\hline"]
    below = [rf"\par{{\footnotesize {one_line(note).translate(escapes)}\par}}"] if note else []
    return "\n".join([*parts, r"\end{tabular}", *below, ""])
