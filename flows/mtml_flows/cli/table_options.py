"""The flags and first steps that the commands on a user's table share."""

import argparse
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mtml.selection import GOALS

if TYPE_CHECKING:
    from mtml_flows.own_data.applying import Application
    from mtml_storage.models import TableModel
    from mtml_storage.tables import ReadOptions, TableData


def add_tables(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tables",
        nargs="+",
        metavar="TABLE",
        help="a CSV, Excel, Parquet, NumPy, MATLAB, ARFF or LIBSVM file, or one for each task",
    )
    group = parser.add_argument_group("reading (all detected unless given)")
    group.add_argument(
        "--sheet",
        action="append",
        default=[],
        metavar="NAME",
        help="a workbook's sheet; repeatable",
    )
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1250 or cp932")
    group.add_argument(
        "--header-row", type=int, metavar="N", help="the row with the column names; 0 for none"
    )
    group.add_argument(
        "--missing",
        action="append",
        default=[],
        metavar="TEXT",
        help="a further text that means 'no value', such as -999; repeatable",
    )
    group.add_argument(
        "--labels",
        action="append",
        default=[],
        metavar="FILE",
        help="a file with a label for each row; repeat it for each table",
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.zarr", help="a model that `mtml fit` wrote")


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace the output if it exists")


def add_task_name(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--task-name", metavar="NAME", help="the task of all rows, in place of a task column"
    )


def add_unknown_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--unknown-task",
        choices=["error", "common"],
        default="error",
        help="refuse rows of a task that the model lacks (default), or use the common metric",
    )


def add_learning_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("columns (by name in any letter case, or by position from 1)")
    group.add_argument(
        "--label", metavar="COL", help="the classes; required but for LIBSVM and with --labels"
    )
    group.add_argument("--task", metavar="COL", help="each row's task, such as its site")
    group.add_argument(
        "--group", metavar="COL", help="rows that no split may part, such as one patient's"
    )
    for flag, purpose in {
        "--features": "learn from these columns only: a,b or 'pixel_*'",
        "--ignore": "leave these columns out",
        "--categorical": "columns whose numbers are codes, not amounts",
    }.items():
        group.add_argument(flag, action="append", default=[], metavar="COLS", help=purpose)

    group = parser.add_argument_group("search and verification, in place of classifying")
    group.add_argument(
        "--goal",
        choices=GOALS,
        help="find the rows that are like a given one, or tell whether two are of one class",
    )
    group.add_argument(
        "--unseen-classes",
        action="store_true",
        help="aim at classes that training has not seen: hold out a third of them in each split",
    )

    group = parser.add_argument_group("preprocessing (learned from training rows only)")
    group.add_argument(
        "--no-standardize", dest="standardize", action="store_false", help="keep the raw scales"
    )
    group.add_argument("--center-tasks", action="store_true", help="subtract each task's mean")
    group.add_argument(
        "--l2-normalize", action="store_true", help="scale rows to length 1, for embeddings"
    )
    group.add_argument(
        "--pca", type=_pca, metavar="N", help="keep N components, or a share of variance like 0.95"
    )


def file_or_stdout(text: str) -> str | None:
    return None if text == "-" else text


def at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a whole number of at least 1, not {text!r}")
    return int(text)


def seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"give a whole number from 0 to 2**32 - 1, not {text!r}")
    return int(text)


def _pca(text: str) -> int | float:
    is_share = text.startswith(("0.", ".")) and text.partition(".")[2].strip("0").isdecimal()
    return float(text) if is_share else at_least_one(text)


def read_options(args: argparse.Namespace) -> "ReadOptions":
    from mtml_storage.tables import ReadOptions

    return ReadOptions(
        args.sheet, args.decimal, args.encoding, args.header_row, args.missing, args.labels
    )


def read_labelled(args: argparse.Namespace) -> "TableData":
    from mtml_storage.tables import read_table

    data = read_table(
        args.tables,
        label=args.label,
        task=args.task,
        group=args.group,
        features=args.features,
        ignore=args.ignore,
        categorical=args.categorical,
        options=read_options(args),
    )
    print_notes(data.notes)
    return data


def load_table_model(path: str) -> "TableModel":
    from mtml.exceptions import InputError
    from mtml_storage.models import TableModel, load_model

    model = load_model(path)
    if not isinstance(model, TableModel):
        raise InputError(
            f"{path} was saved from Python and does not know a table's columns; load it with "
            "mtml_storage.load_model, or make a model with `mtml fit`"
        )
    model.numeric_labels = False  # The commands read and write labels as text.
    return model


def start_application(args: argparse.Namespace) -> "Application":
    """Check the output, then open the model and the tables."""
    from mtml_flows.own_data.applying import Application
    from mtml_storage.store.output import check_output
    from mtml_storage.tables.formats import list_files
    from mtml_storage.tables.new_rows import RowStream

    if args.out is not None:
        inputs = [args.model, *list_files(args.tables), *args.labels]
        check_output(args.out, force=args.force, inputs=inputs)
    model = load_table_model(args.model)
    model.unknown_task = args.unknown_task
    stream = RowStream(args.tables, model.schema, model.tasks, read_options(args), args.task_name)
    return Application(model, stream)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"note: {note}", file=sys.stderr)


@contextmanager
def plain_output() -> Iterator[None]:
    """Print each warning once as one line."""
    with warnings.catch_warnings(record=True) as caught:
        # Few rows in each class look like a regression target to scikit-learn.
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield
    for message in dict.fromkeys(" ".join(str(warning.message).split()) for warning in caught):
        print(f"warning: {message}", file=sys.stderr)
