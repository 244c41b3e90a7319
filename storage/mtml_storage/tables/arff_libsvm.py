"""Reads the text formats of Weka (ARFF) and LIBSVM with their own libraries."""

import io
import re
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from mtml_storage.tables.cells import trim
from mtml_storage.tables.source import Batch, Source, check_size, refusing, rows_per_batch
from mtml_storage.tables.text import take_block

# liac-arff wants a space after each keyword, knows no dates, and cuts off an integer's fraction.
_KEYWORD = re.compile(r"^(@\w+)\s+")
_NAME = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\S+"""
_RETYPED = re.compile(rf"(?i)^(@attribute (?>{_NAME}))\s+(?:(integer)|date)\b.*")


def open_arff(source: Source, lines: Iterator[str]) -> None:
    import arff

    head = [
        _RETYPED.sub(lambda m: m[1] + (" real" if m[2] else " string"), _KEYWORD.sub(r"\1 ", line))
        for line in takewhile(lambda line: line[:5].lower() != "@data", map(str.strip, lines))
    ] + ["@data"]
    with refusing(f"{source} has no valid ARFF header", "correct it"):
        kinds = dict(arff.load(head)["attributes"])
    check_size(source, 0, len(kinds))
    source.header = list(kinds)
    source.coded = [name for name, kind in kinds.items() if isinstance(kind, list)]
    source.marks_missing = True

    def decode(block: list[str]) -> list[pa.Array]:
        try:
            columns = zip(*arff.load(head + block)["data"], strict=True)
        except arff.ArffException as error:  # Its line number counts from the block's start.
            raise ValueError(re.sub(r",? (at|in) line %d\.?", "", error.message)) from None
        return [
            pa.array(cells, "f8") if kind in ("NUMERIC", "REAL") else trim(pa.array(cells, "str"))
            for kind, cells in zip(kinds.values(), columns, strict=True)
        ]

    blocks = _decoded(source, lines, len(head), "%", decode)
    source.batches = (Batch(columns, rows) for columns, rows in blocks)


def open_libsvm(source: Source, lines: Iterator[str]) -> None:
    from sklearn.datasets import load_svmlight_file  # a tenth of a second

    def decode(block: list[str]) -> Any:
        return load_svmlight_file(io.BytesIO("\n".join(block).encode()), zero_based=True)

    blocks, total, first, end = [], 0, 1, 1
    for (X, labels), rows in _decoded(source, lines, 0, "#", decode):
        total, first, end = total + len(rows), X.indices.min(initial=first), max(end, X.shape[1])
        check_size(source, total, end - first + 1)
        blocks.append((X, labels, rows))
    source.header = ["label", *(f"feature_{index}" for index in range(first, end))]
    source.roles["--label"], source.is_sparse = "label", True

    def batches() -> Iterator[Batch]:
        indices = [int(name[8:]) for name in source.header if name.startswith("feature_")]
        for X, labels, rows in blocks:
            X.resize(len(rows), max(indices) + 1)
            yield Batch([pa.array(labels), *map(pa.array, X[:, indices].toarray().T)], rows)

    source.batches = batches()


def _decoded(
    source: Source, lines: Iterator[str], done: int, comment: str, decode: Callable[..., Any]
) -> Iterator[tuple[Any, np.ndarray]]:
    """Each block of rows as the library reads it, and their numbers."""
    while block := take_block(lines, rows_per_batch(len(source.header) or 1000)):
        rows = {n: s for n, s in enumerate(block, done + 1) if s.strip()[:1] not in comment}
        done += len(block)
        try:
            decoded = rows and decode(list(rows.values()))
        except Exception:
            for number, line in rows.items():
                with refusing(f"{source}, row {number} cannot be read", "correct or remove it"):
                    decode([line])
            raise
        if rows:
            yield decoded, np.array(list(rows))
