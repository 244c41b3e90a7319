"""An append-only table as Zarr arrays, one per column, whose rows are committed in blocks.

A block is one chunk of every column. Appending rewrites the open block with more rows, and the
manifest's count of each block's rows says which are committed. So the number of files follows the
number of blocks, not of commits.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from operator import index
from typing import Any

import numpy as np

from mtml_storage.store.arrays import (
    METADATA,
    array_metadata,
    decode_array,
    encode_array,
    fill_value,
)
from mtml_storage.store.manifest import CheckedFiles, DamagedStoreError, is_key

Rows = dict[str, np.ndarray]


@dataclass(frozen=True)
class Column:
    dtype: str  # "object" is text.
    axes: dict[str, int] = field(default_factory=dict)  # The sizes of any further dimensions.
    is_label: bool = False


@dataclass(frozen=True)
class Layout:
    folder: str
    dimension: str
    block_rows: int
    columns: dict[str, Column]
    blocks: list[int] = field(default_factory=list)
    length: int = 0  # Of the arrays: more than the committed rows while a run is under way.
    #: Which of Zarr's two separators the names of the chunks have. See `Table.rewritten`.
    separator: str = "/"

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Layout":
        columns = {name: Column(**column) for name, column in fields["columns"].items()}
        layout = cls(**{**fields, "columns": columns})
        for name in columns:
            layout.blank(name, 0)  # Raises on a type or a size that is none.
        counts = (layout.block_rows - 1, layout.length, *layout.blocks)
        if layout.separator not in ("/", "."):
            raise ValueError("Zarr has no such separator")
        # A writer makes paths of these names.
        if not all(is_key(layout.path(name)) for name in columns) or min(map(index, counts)) < 0:
            raise ValueError("a name or a count is impossible")
        return layout

    @property
    def extent(self) -> int:
        ends = (block * self.block_rows + rows for block, rows in enumerate(self.blocks) if rows)
        return max(ends, default=0)

    def path(self, name: str) -> str:
        """Of a column's array. Zarr advises against the @ of a score such as recall@10."""
        return self.folder + name.replace("@", "_at_")

    def chunk_key(self, name: str, block: int) -> str:
        place = ["c", str(block), *["0"] * len(self.columns[name].axes)]
        return f"{self.path(name)}/{self.separator.join(place)}"

    def chunk_keys(self) -> list[str]:
        return [key for block in range(len(self.blocks)) for key in self.block_keys(block)]

    def block_keys(self, block: int) -> list[str]:
        return [self.chunk_key(name, block) for name in self.columns]

    def metadata(self) -> dict[str, bytes]:
        files = {}
        for name in self.columns:
            document = json.loads(self.column_metadata(name, self.length))
            document["chunk_key_encoding"]["configuration"]["separator"] = self.separator
            files[f"{self.path(name)}/{METADATA}"] = json.dumps(document, indent=2).encode()
        return files

    def column_metadata(self, name: str, length: int) -> bytes:
        column = self.columns[name]
        labels = " ".join(other for other in self.columns if self.columns[other].is_label)
        shape, dimensions = (length, *column.axes.values()), (self.dimension, *column.axes)
        labels = "" if column.is_label else labels
        return _metadata(shape, column.dtype, dimensions, self.block_rows, labels)

    def blank(self, name: str, rows: int) -> np.ndarray:
        column = self.columns[name]
        return np.full((rows, *column.axes.values()), fill_value(column.dtype), column.dtype)

    def fitted(self, rows: Rows, places: np.ndarray) -> Rows:
        """The rows of a narrower table in this layout. Their second axis moves to `places`."""
        fitted = {name: self.blank(name, len(next(iter(rows.values())))) for name in self.columns}
        for name in rows.keys() & fitted.keys():
            if self.columns[name].axes:
                fitted[name][:, places] = rows[name]
            else:
                fitted[name][:] = rows[name]
        return fitted

    def encode_block(self, block: int, rows: Rows) -> dict[str, bytes]:
        files = {}
        for name, values in rows.items():
            dimensions = (self.dimension, *self.columns[name].axes)
            encoded = encode_array(values, dimensions, self.block_rows)
            files[self.chunk_key(name, block)] = encoded[self.first_chunk(name)]
        return files

    def first_chunk(self, name: str) -> str:
        """What a block is called while it is encoded or decoded as an array of its own."""
        return "c/0" + "/0" * len(self.columns[name].axes)


@lru_cache(256)  # Zarr takes milliseconds for each, and many columns are alike.
def _metadata(
    shape: tuple[int, ...], dtype: str, dimensions: tuple[str, ...], block_rows: int, labels: str
) -> bytes:
    attributes = {"coordinates": labels} if labels else {}  # How xarray finds the labels.
    return array_metadata(shape, dtype, dimensions, block_rows, attributes)


class Table:
    def __init__(self, files: CheckedFiles, name: str) -> None:
        self._files = files
        self._name = name
        try:
            self.layout = Layout.from_json(files.manifest.state["tables"][name])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            problem = f"its manifest does not describe the {name}"
            raise DamagedStoreError(files.location, [problem]) from error
        self._open_block: tuple[int, Rows] | None = None

    def read(self, names: Iterable[str]) -> Rows:
        """These columns of every committed row."""
        blocks = range(len(self.layout.blocks))
        return {
            name: np.concatenate(
                [self.layout.blank(name, 0), *(self.read_chunk(name, block) for block in blocks)]
            )
            for name in names
        }

    def read_chunk(self, name: str, block: int) -> np.ndarray:
        layout = self.layout
        if block >= len(layout.blocks) or not layout.blocks[block]:
            return layout.blank(name, 0)
        chunk = self._files.get(layout.chunk_key(name, block))
        metadata = layout.column_metadata(name, layout.blocks[block])
        files = {METADATA: metadata, layout.first_chunk(name): chunk}
        return decode_array(files, f"the array {name} of {self._files.location}")

    def blocks(self) -> Iterator[Rows]:
        """All columns, a block at a time."""
        return (self._rows_of(block) for block, rows in enumerate(self.layout.blocks) if rows)

    def rewritten(self, wider: Layout, places: np.ndarray) -> tuple[Layout, dict[str, bytes]]:
        """The layout and the files that hold these rows in a wider table, for a commit.

        The new chunks get the other separator in their names. So they replace none of the old
        ones, and a crash before the commit's end leaves the table as it was.
        """
        separator = "." if self.layout.separator == "/" else "/"
        layout = replace(wider, separator=separator)
        files: dict[str, bytes] = {}
        blocks: list[int] = []
        for rows in self.blocks():
            for start in range(0, len(next(iter(rows.values()))), layout.block_rows):
                part = {
                    name: values[start : start + layout.block_rows] for name, values in rows.items()
                }
                files |= layout.encode_block(len(blocks), layout.fitted(part, places))
                blocks.append(len(next(iter(part.values()))))
        layout = replace(layout, blocks=blocks)
        layout = replace(layout, length=layout.extent)
        return layout, files | layout.metadata()

    def append(self, rows: Rows) -> None:
        """Commit the rows: once for each block that they reach into."""
        while len(next(iter(rows.values()))):
            block = self._first_with_room()
            old = self._rows_of(block)
            room = self.layout.block_rows - len(next(iter(old.values())))
            grown = {name: np.concatenate([old[name], rows[name][:room]]) for name in old}
            self._write_block(block, grown)
            rows = {name: values[room:] for name, values in rows.items()}

    def reserve(self, rows: int) -> None:
        """Size the arrays for this many more rows, so that they all agree between commits."""
        length = max(self.layout.extent, sum(self.layout.blocks) + rows)
        if length != self.layout.length:
            layout = replace(self.layout, length=length)
            self._commit(layout, layout.metadata())

    def repair(self, damaged: Collection[str]) -> int:
        """Empty the blocks that have a damaged chunk, and return how many rows that drops."""
        before = self.layout
        lost = [b for b in range(len(before.blocks)) if set(before.block_keys(b)) & set(damaged)]
        blocks = [0 if block in lost else rows for block, rows in enumerate(before.blocks)]
        keys = [key for block in lost for key in before.block_keys(block)]
        self._commit(replace(before, blocks=blocks), before.metadata(), remove=keys)
        for block, rows in enumerate(blocks):
            if 0 < rows < before.block_rows:  # It may hold rows of a commit that did not finish.
                self._write_block(block, self._rows_of(block))
        return sum(before.blocks) - sum(blocks)

    def _first_with_room(self) -> int:
        counts = enumerate([*self.layout.blocks, 0])
        return next(block for block, rows in counts if rows < self.layout.block_rows)

    def _rows_of(self, block: int) -> Rows:
        if self._open_block and self._open_block[0] == block:
            return self._open_block[1]
        return {name: self.read_chunk(name, block) for name in self.layout.columns}

    def _write_block(self, block: int, rows: Rows) -> None:
        layout, files = self.layout, self.layout.encode_block(block, rows)
        count = len(next(iter(rows.values())))
        blocks = [*layout.blocks[:block], count, *layout.blocks[block + 1 :]]
        layout = replace(layout, blocks=blocks)
        if layout.extent > layout.length:
            layout = replace(layout, length=layout.extent)
            files |= layout.metadata()
        self._commit(layout, files)
        self._open_block = (block, rows)

    def _commit(self, layout: Layout, files: dict[str, bytes], remove: Iterable[str] = ()) -> None:
        state = self._files.manifest.state
        tables = {**state["tables"], self._name: asdict(layout)}
        self._files.commit(files, {**state, "tables": tables}, remove)
        self.layout = layout
