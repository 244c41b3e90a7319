"""Reads whole tables into memory, lines up their columns, and picks the labelled rows."""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtml.exceptions import InputError
from mtml_storage.tables.cells import MISSING_WORDS, cell_text, is_text, read_numbers, read_texts
from mtml_storage.tables.missing_codes import Evidence, looks_like_a_code
from mtml_storage.tables.names import count, fold, listing, match_columns, quote
from mtml_storage.tables.source import Batch, Source, check_size, join_batches

# Words for no value that are also ordinary answers, such as a severity or a test's result.
_USUAL_ANSWERS = {"none", "-", "--", "\u2013"}
_ELEMENTS_AND_NAMES = {"Na", "Nan"}


@dataclass
class Part:
    """Rows of one table."""

    source: Source
    batch: Batch
    task_name: str = field(default="", kw_only=True)  # of its rows, where no column tells it

    @property
    def positions(self) -> dict[str, int]:
        return self.source.positions

    def cells(self, column: str) -> pa.Array:
        return self.batch.columns[self.positions[column]]

    def texts(self, column: str | None, default: str = "", role: str = "") -> np.ndarray:
        """A column as written, or `default` if there is none. One with a `role` has no gaps."""
        if column is None or column not in self.positions:
            return np.array([default], dtype=object).repeat(len(self.batch))
        texts = read_texts(self.cells(column))
        if role and (gaps := texts == "").any():
            raise InputError(
                f"{self.source.cell(self.batch.rows[gaps.argmax()], column)}: the {role} is empty "
                f"(in {count(int(gaps.sum()), 'row')}); fill it in, or remove the row"
            )
        return texts

    def values(self, column: str) -> np.ndarray:
        """A column's texts, empty where one is declared missing."""
        return read_texts(self.cells(column), self.source.options.missing)

    def drop_rows(self, dropped: np.ndarray, reason: str) -> None:
        if rows := self.batch.rows[dropped].tolist():
            self.source.note(f"left out {count(len(rows), 'row')} {reason} (row {listing(rows)})")
            self.batch = self.batch.filter(~dropped)


def locator(parts: Sequence[Part]) -> Callable[[int, str], str]:
    """Names a cell by its file and row, given its position among all the parts' rows."""
    starts = np.cumsum([0, *(len(part.batch) for part in parts)])

    def locate(row: int, column: str) -> str:
        at = int(np.searchsorted(starts, row, side="right")) - 1
        # By the file's name alone, since a note is stored in the model.
        number = parts[at].batch.rows[row - starts[at]]
        return f"{parts[at].source.name}, row {number}, column {column!r}"

    return locate


def joint_header(sources: Sequence[Source]) -> list[str]:
    """All the tables' columns, each under its first spelling. Sets their positions in each."""
    header: list[str] = []
    widest = max(sources, key=lambda source: source.numbered)
    for source in sources:
        match_columns(source.header, source.header, source)  # refuses a name that is there twice
        if source.numbered and str(widest.numbered) not in source.header:
            raise InputError(
                f"{source} has no header and {source.numbered} columns, but {widest} has "
                f"{widest.numbered}; add a header row to each, or leave one out"
            )
        positions = match_columns(header, source.header, source)
        taken = set(positions.values())
        new = {name: at for at, name in enumerate(source.header) if at not in taken}
        header += new
        source.positions = positions | new
    return header


def load(sources: Sequence[Source], task_names: Sequence[str] = ()) -> list[Part]:
    """Read every row, refusing as early as possible what is past the size limit."""
    where = sources[0] if len(sources) == 1 else f"the set of {len(sources)} tables"
    width = len({name for source in sources for name in source.positions or source.header})
    check_size(where, sum(source.least_rows for source in sources), width)
    parts, rows, size = [], 0, 0
    for source in sources:
        batches = []
        for batch in source.batches:
            rows, size = rows + len(batch), size + batch.size
            check_size(where, rows, max(width, len(batch.columns)), size)
            batches.append(batch)
        if not batches:
            raise InputError(f"{source} has a header but no rows")
        parts.append(Part(source, join_batches(batches)))
    for part, name in zip(parts, task_names, strict=False):
        part.task_name = name
    return parts


def split_by_label(
    parts: list[Part], label: str, classes: Collection[str] | None, *, keep_unlabelled: bool
) -> tuple[list[Part], list[Part]]:
    """The rows that have a label, and the others. Unless those are kept, a note leaves them out.

    A label such as `NA` may mean none. It is a class if it is among the known `classes`, or if
    these are None, which takes the column as written.
    """
    blanks: list[Part] = []

    def take_out(part: Part, is_blank: np.ndarray, reason: str) -> None:
        if not keep_unlabelled:
            part.drop_rows(is_blank, reason)
        elif is_blank.any():
            blanks.append(replace(part, batch=part.batch.filter(is_blank)))
            part.batch = part.batch.filter(~is_blank)

    for part in parts:
        texts = part.values(label) if label in part.positions else part.texts(None)
        take_out(part, texts == "", f"without a label in {quote(label)}")
    parts = [part for part in parts if part.batch]
    for word in [] if classes is None else _words_for_no_label(parts, label, classes):
        reason = f"with {quote(word)} for a label, as the file writes missing numbers that way"
        for part in parts:
            is_blank = part.texts(label) == word
            take_out(part, is_blank, reason)
            if keep_unlabelled and is_blank.any():
                part.source.note(f"took for unlabelled the rows {reason}")
    return [part for part in parts if part.batch], blanks


def no_label_error(label: str) -> InputError:
    return InputError(f"the label column {label!r} is empty in every row; label some rows")


def are_labels(texts: np.ndarray, classes: Collection[str]) -> np.ndarray:
    """Which cells are neither empty, nor a word such as `NA` that is none of the classes."""
    blanks = [text for text in set(texts) - set(classes) if not text or may_mean_no_label(text)]
    return ~np.isin(texts, blanks)


def may_mean_no_label(text: str) -> bool:
    """Whether a label is a word or a code that usually stands for no value."""
    if re.fullmatch(r"-\d+(\.\d+)?", text):
        return looks_like_a_code(float(text)) is Evidence.STRONG
    return text.casefold() in MISSING_WORDS - _USUAL_ANSWERS and text not in _ELEMENTS_AND_NAMES


def _words_for_no_label(parts: list[Part], label: str, classes: Collection[str]) -> Iterator[str]:
    """A label such as `NA` means none if missing numbers are written so too. Otherwise, stop."""
    found = {cell_text(value) for part in parts for value in part.cells(label).unique().to_pylist()}
    for word in sorted(found - {"", *classes}):
        is_answer = word.casefold() in _USUAL_ANSWERS
        if not (is_answer or may_mean_no_label(word)):
            continue
        is_written_for_numbers = any(_marks_missing_numbers(part, word, label) for part in parts)
        if is_written_for_numbers and not is_answer:
            yield word
        elif is_written_for_numbers or not is_answer:
            for part in parts:
                for row in part.batch.rows[part.texts(label) == word][:1]:
                    raise InputError(
                        f"{part.source.cell(row, label)}: {quote(word)} may be a class or mean "
                        f"'no label'. If it means none, pass --missing={shlex.quote(word)}; "
                        f"to keep it as a class, pass --as-is {quote(label)}"
                    )


def _marks_missing_numbers(part: Part, word: str, label: str) -> bool:
    for column in part.positions.keys() - {label}:
        cells = part.cells(column)
        if is_text(cells):
            has_word = pc.any(pc.equal(cells, word)).as_py()
        else:
            has_word = word[-1].isdecimal() and float(word) in cells.to_numpy(zero_copy_only=False)
        if has_word:
            numbers = read_numbers(cells, part.source)
            if np.count_nonzero(~np.isnan(numbers.values)) > len(numbers.text):
                return True
    return False


def column_of_names(parts: list[Part], columns: list[str]) -> str | None:
    """The column that only repeats each file's name: tables split by site often keep it."""

    def repeats(cells: pa.Array, name: str) -> bool:
        return fold(cell_text(cells[0].as_py())) == fold(name) and len(cells.unique()) == 1

    for column in columns:
        if all(column in p.positions and repeats(p.cells(column), p.task_name) for p in parts):
            parts[0].source.note(f"{quote(column)} holds the tables' names, so it is the task")
            return column
    return None
