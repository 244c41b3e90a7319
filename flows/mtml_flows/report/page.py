"""The parts of a report, and how they become one self-contained HTML page."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import TYPE_CHECKING

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from mtml_flows.report import formats

if TYPE_CHECKING:
    from mtml_flows.report.drawing import Svg


@dataclass(frozen=True)
class Text:
    """A paragraph. A `tone` of "lead", "note" or "warning" sets it apart."""

    text: str
    tone: str = ""


@dataclass(frozen=True)
class Facts:
    """Short labelled values."""

    items: dict[str, str]


@dataclass(frozen=True)
class Table:
    """Cells as shown, and the unrounded `data` for CSV.

    `bold` has (row, column) positions. Wherever they are shown, so is what they mean.
    """

    name: str
    caption: str
    frame: pd.DataFrame
    bold: frozenset[tuple[int, int]] = frozenset()
    data: pd.DataFrame | None = None
    bold_means: str = ""

    @property
    def note(self) -> str:
        return f"Bold: {self.bold_means}." if self.bold else ""

    def files(self) -> dict[str, str]:
        """The table's text by file suffix."""
        from mtml_storage.tables.writers import csv_text

        return {
            "csv": csv_text(self.frame if self.data is None else self.data),
            "md": formats.markdown(self.frame, self.bold, self.note),
            "tex": formats.latex(self.frame, self.bold, self.note),
        }


@dataclass(frozen=True)
class Figure:
    """An SVG document from `drawing.svg`."""

    name: str
    caption: str
    svg: "Svg"

    @property
    def least_width(self) -> str:
        """In CSS. Any narrower, and its text would be too small to read."""
        points = float(re.findall(r'width="([\d.]+)pt"', self.svg[:500])[0])
        return f"{0.75 * points:.0f}pt"

    def files(self) -> dict[str, str]:
        """The figure's text by file suffix."""
        return {"svg": self.svg}


@dataclass(frozen=True)
class Folded:
    """Blocks that stay closed until the reader opens them."""

    title: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Row:
    """Small figures, side by side where there is room."""

    blocks: Sequence["Block"]


Block = Text | Facts | Table | Figure | Folded | Row


@dataclass(frozen=True)
class Section:
    """A heading and its blocks. One without blocks is left out."""

    title: str
    blocks: Sequence[Block]


@dataclass
class Page:
    """A report. `appendix` makes the tables that are too long for the page, and only exported."""

    title: str
    subtitle: str
    sections: list[Section] = field(default_factory=list)
    appendix: Callable[[], list[Table]] = list

    def exhibits(self) -> dict[str, Table | Figure]:
        """Every table and figure, under a unique name that is safe as a file's."""
        named: dict[str, Table | Figure] = {}
        for exhibit in _exhibits([block for part in self.sections for block in part.blocks]):
            stem = re.sub(r"[^a-z0-9]+", "-", exhibit.name.lower()).strip("-")[:80] or "exhibit"
            named[f"{stem}-{len(named)}" if stem in named else stem] = exhibit
        return named

    def exported(self) -> dict[str, bytes]:
        """The file of every table and figure in each of its formats, by its name."""
        files: dict[str, bytes] = {}
        for name, exhibit in (self.exhibits() | {t.name: t for t in self.appendix()}).items():
            files |= {
                f"{name}.{end}": text.encode(errors="replace")
                for end, text in exhibit.files().items()
            }
            if isinstance(exhibit, Figure):
                files[f"{name}.pdf"] = exhibit.svg.pdf()
        return files

    def html(self) -> str:
        """The page, with nothing to fetch and no script."""
        names = {id(exhibit): name for name, exhibit in self.exhibits().items()}
        environment = Environment(
            loader=PackageLoader(__package__, ""),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {
            "kind": lambda block: type(block).__name__,
            "file_name": lambda block: names[id(block)],
            "base64": lambda text: b64encode(text.encode()).decode(),
            "rows": formats.rows,
            "number_columns": formats.number_columns,
        }
        return environment.get_template("page.html").render(
            page=self,
            sections=[section for section in self.sections if section.blocks],
            version=version("mtml"),
        )


def _exhibits(blocks: Sequence[Block]) -> Iterator[Table | Figure]:
    for block in blocks:
        if isinstance(block, Folded | Row):
            yield from _exhibits(block.blocks)
        elif isinstance(block, Table | Figure):
            yield block
