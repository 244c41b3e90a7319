"""Answers JSON lines one by one. Each line is read and answered as a table of one row would be."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from mtml.exceptions import InputError
from mtml_flows.own_data.applying import Application, Columns
from mtml_storage.options import ReadOptions
from mtml_storage.tables.json_lines import JsonLine, flattened
from mtml_storage.tables.names import matching_columns
from mtml_storage.tables.new_rows import Rows

MOST_LINE_BYTES = 16 * 2**20
# The fields that the stream itself adds to an answer.
_OWN_FIELDS = ("error", "line", "notes", "prediction")


@dataclass(frozen=True, kw_only=True)
class LineFilter:
    """A model that stays in memory, and the options with which it answers every line."""

    application: Application
    compute: Callable[[Rows], Columns]
    options: ReadOptions
    task_name: str | None
    #: The input's fields to repeat, or None for all.
    keep: Sequence[str] | None

    def run(self, lines: IO[bytes], answers: IO[str]) -> None:
        """Write an answer for each line that is not blank, until the input ends."""
        # An encoder that is missing ends the command, and no line waits for it to load.
        for column in self.application.model.schema.columns:
            if column.encoder:
                column.encoder.embed([], self.options.encoder)
        for number, line in enumerate(_read_lines(lines), 1):
            if line.strip():
                print(json.dumps(self._answer(line, number)), file=answers, flush=True)

    def _answer(self, line: bytes, number: int) -> dict[str, Any]:
        given: dict[str, Any] = {}
        try:
            text = self._decoded(line, number)
            given = self._kept_fields(text)
            results = self._results(JsonLine(text, number))
        except InputError as error:
            results = {"error": str(error), "line": number}
        taken = {*_OWN_FIELDS, *results}
        return {_free_name(name, taken, given): value for name, value in given.items()} | results

    def _decoded(self, line: bytes, number: int) -> str:
        if len(line) > MOST_LINE_BYTES:
            raise InputError(f"line {number} is longer than the limit of 16 MB; shorten it")
        try:
            return line.decode(self.options.encoding or "utf-8-sig")
        except UnicodeError:
            raise InputError(
                f"line {number} is not {self.options.encoding or 'UTF-8'} text; name its encoding "
                "with --encoding"
            ) from None

    def _kept_fields(self, text: str) -> dict[str, Any]:
        """With their JSON types. What is wrong with a line is for its reader to say."""
        with suppress(ValueError, RecursionError):
            record = json.loads(text, parse_constant=_finite, parse_float=_finite)
            if isinstance(record, dict) and self.keep is None:
                return record
            if isinstance(record, dict) and self.keep:
                fields = flattened(record) | record
                return {name: fields[name] for name in matching_columns(self.keep, list(fields))}
        return {}

    def _results(self, line: JsonLine) -> dict[str, Any]:
        application = self.application
        application.start(application.model.read_rows(line, self.options, self.task_name))
        (rows,) = application.stream
        if np.isnan(rows.X).all():
            raise InputError(f"line {line.number} has no value in any of the model's columns")
        results = {name: _json_value(values) for name, values in self.compute(rows).items()}
        notes = application.reading_notes()
        return results | ({"notes": notes} if notes else {})


def _read_lines(file: IO[bytes]) -> Iterator[bytes]:
    """Of a line that is too long, only enough to show that."""
    while line := file.readline(MOST_LINE_BYTES + 1):
        rest = line
        while len(rest) > MOST_LINE_BYTES and not rest.endswith(b"\n"):
            rest = file.readline(MOST_LINE_BYTES + 1)
        yield line


def _finite(number: str) -> float | None:
    """JSON has no NaN and no infinity, though Python writes them."""
    return value if math.isfinite(value := float(number)) else None


def _json_value(column: np.ndarray) -> Any:
    (value,) = column.tolist()  # None where it is masked
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _free_name(name: str, taken: set[str], given: dict[str, Any]) -> str:
    if name in taken:
        while name in taken or name in given:
            name = f"input_{name}"
    return name
