"""The options for reading a table, declared once for the commands, experiment files and Python.

A field made by `option` becomes a flag, a key under `[data]` and a keyword argument. This module
imports no numerical library, so that a command's help appears at once.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from mtml.exceptions import InputError
from mtml.selection import GOALS, REGRESSION
from mtml.text import DEFAULT_ENCODER

MAX_ROWS = 1_000_000


def option(
    default: Any,
    help: str,
    *,
    metavar: str | None = None,
    flag: str | None = None,
    parse: Callable[[str], Any] = str,
    choices: Iterable[str] | None = None,
) -> Any:
    """Declare a dataclass field that is also a command's flag.

    Parameters
    ----------
    default : object
        With a tuple, the flag may be repeated. With a bool, it is a switch.
    help, metavar, choices
        As in argparse.
    flag : str, optional
        By default the field's name with hyphens, after "no-" if the default is True.
    parse : callable
        Turns the flag's text into a value.
    """
    about = {"help": help, "metavar": metavar, "flag": flag, "parse": parse, "choices": choices}
    return field(default=default, metadata=about)


@dataclass(frozen=True)
class Options:
    """The base of a set of options. Where one takes a list, a single value may be given bare."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = getattr(self, declared.name)
            if declared.default == () and not isinstance(value, Mapping):
                object.__setattr__(self, declared.name, _as_tuple(value))

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Build these options from those of `values` that belong to them."""
        return cls(
            **{field.name: values[field.name] for field in fields(cls) if field.name in values}
        )


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    is_whole = hasattr(value, "fit") or hasattr(value, "columns")  # A pipeline, or a data frame.
    is_single = isinstance(value, str) or is_whole or not isinstance(value, Iterable)
    return (value,) if is_single else tuple(value)


@dataclass(frozen=True)
class ReadOptions(Options):
    """Settles what a file leaves ambiguous. By default all of it is detected.

    Attributes
    ----------
    sheets : list of str
        The sheets of a workbook to read, or the structs of a MATLAB file, or the data frames of
        an R file. Each counts as a file of its own.
    decimal : {".", ","}, optional
        The decimal mark, for numbers such as 1,234.
    encoding : str, optional
        The encoding of a text file.
    header_row : int, optional
        The number of the row with the column names, or 0 if there is none.
    missing : list of str
        Further cell texts that mean "no value", such as "999".
    labels : list of paths
        For each table, a file with the labels of its rows.
    as_is : list of str
        Columns to take as written, without the checks for codes, ids, dates and mistakes.
    encoder : str, optional
        The sentence encoder of the `text` columns: a repository on Hugging Face, or a folder. For
        a fitted model, a place that has the weights of its own encoder.
    """

    sheets: Sequence[str] = option(
        (),
        "a workbook's sheet, a MATLAB struct or an R data frame; repeatable",
        metavar="NAME",
        flag="--sheet",
    )
    decimal: str | None = option(
        None, "the decimal mark, which is a point or a comma", metavar="MARK", choices=(".", ",")
    )
    encoding: str | None = option(
        None, "the encoding of a text file, such as cp1250 or cp932", metavar="NAME"
    )
    header_row: int | None = option(
        None, "the row with the column names; 0 for none", metavar="N", parse=int
    )
    missing: Sequence[str] = option(
        (), "a further text that means 'no value', such as 999; repeatable", metavar="TEXT"
    )
    labels: Sequence[str | os.PathLike[str]] = option(
        (), "a file with a label for each row; repeat it for each table", metavar="FILE"
    )
    as_is: Sequence[str] = option(
        (),
        "take these columns as written, without the checks for codes, ids, dates and mistakes",
        metavar="COLS",
    )
    encoder: str | None = option(
        None,
        f"the sentence encoder for --text (default: {DEFAULT_ENCODER}); for a fitted model, where "
        "its own encoder now is",
        metavar="NAME_OR_FOLDER",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        # In Python, a code or a column's position is naturally given as a number.
        object.__setattr__(self, "missing", tuple(map(str, self.missing)))
        object.__setattr__(self, "as_is", tuple(map(str, self.as_is)))
        if self.encoder is not None:
            object.__setattr__(self, "encoder", os.fspath(self.encoder))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"the decimal mark is '.' or ',', not {self.decimal!r}")
        if not 0 <= (self.header_row or 0) <= MAX_ROWS:
            raise InputError("the header row is a row number from 1, or 0 for no header")


@dataclass(frozen=True)
class TableOptions(ReadOptions):
    """How a labelled table is read, and the roles of its columns.

    Attributes
    ----------
    label : str, optional
        The column of classes or outcomes. It may be left out for LIBSVM files, and with `labels`.
    goal : str, optional
        With "regression", the label is a number to predict, and not a class.
    task : str, optional
        The column of tasks. Without it, each of several files is one task.
    task_name : str, optional
        The task of all rows, so that several files are one task.
    group : str, optional
        The column whose rows no split may part. Without it, an id that repeats is used.
    features, ignore : list of str
        The only columns to learn from, and those to leave out.
    categorical : list of str
        Columns whose numbers are codes, not amounts.
    text : list of str
        Columns of free text, to embed with a sentence encoder. It needs the extra `text`.
    unlabelled : list of paths
        Further tables, whose rows are learned from without labels. They need no label column.
    """

    label: str | None = option(
        None, "the classes or outcomes; required but for LIBSVM and with --labels", metavar="COL"
    )
    goal: str | None = option(
        None,
        "in place of classifying: predict a numeric label (regression), find the rows that are "
        "like a given one (search), or tell whether two are of one class (verify)",
        choices=(REGRESSION, *GOALS),
    )
    task: str | None = option(None, "each row's task, such as its site", metavar="COL")
    task_name: str | None = option(
        None, "the task of all rows, in place of a task column", metavar="NAME"
    )
    group: str | None = option(
        None, "rows that no split may part (default: those of an id that repeats)", metavar="COL"
    )
    features: Sequence[str] = option(
        (), "learn from these columns only: a,b or 'pixel_*'", metavar="COLS"
    )
    ignore: Sequence[str] = option((), "leave these columns out", metavar="COLS")
    categorical: Sequence[str] = option(
        (), "columns whose numbers are codes, not amounts", metavar="COLS"
    )
    text: Sequence[str] = option(
        (), "columns of free text, to embed with a sentence encoder", metavar="COLS"
    )
    unlabelled: Sequence[Any] = option(
        (),
        "a further table, whose rows are learned from without labels; repeatable",
        metavar="TABLE",
    )
