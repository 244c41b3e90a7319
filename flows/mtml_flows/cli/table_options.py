"""The flags and first steps that the commands on a user's table share."""

import argparse
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING

from mtml_flows.own_data.options import LearningOptions
from mtml_storage.options import Options, ReadOptions, TableOptions

if TYPE_CHECKING:
    from mtml_flows.own_data.applying import Application
    from mtml_storage.models import TableModel
    from mtml_storage.tables import TableData


def add_tables(parser: argparse.ArgumentParser, required: bool = True) -> None:
    tables = parser.add_argument(
        "tables",
        nargs="+",
        metavar="TABLE",
        help="a CSV, Excel, Parquet, Feather, JSON-lines, Stata, SPSS, SAS, R, NumPy, MATLAB, "
        "ARFF or LIBSVM file, or one for each task",
    )
    tables.required = required  # With nargs="*", no flag could stand before the tables.
    add_options(parser, ReadOptions, "reading (all detected unless given)")


def add_options(
    parser: argparse.ArgumentParser, kind: type[Options], title: str, leave_out: Iterable[str] = ()
) -> None:
    """Add a flag for each option that this class declares beyond those of its base."""
    group = parser.add_argument_group(title)
    inherited = {declared.name for declared in fields(kind.__mro__[1])}.union(leave_out)
    for declared in fields(kind):
        if declared.name in inherited or not (about := declared.metadata):
            continue
        prefix = "--no-" if declared.default is True else "--"
        settings = {"dest": declared.name, "help": about["help"]}
        if isinstance(declared.default, bool):
            settings["action"] = "store_false" if declared.default else "store_true"
        else:
            settings |= {"type": about["parse"], "choices": about["choices"]}
            settings |= {"metavar": about["metavar"], "default": declared.default}
        if declared.default == ():
            settings |= {"action": "append", "default": []}
        group.add_argument(about["flag"] or prefix + declared.name.replace("_", "-"), **settings)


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
    add_options(parser, TableOptions, "columns (by name in any letter case, or by position from 1)")
    add_options(parser, LearningOptions, "aim and preprocessing (learned from training rows only)")


def file_or_stdout(text: str) -> str | None:
    return None if text == "-" else text


def read_labelled(
    args: argparse.Namespace, folds: int | None = None, *, keep_unlabelled: bool
) -> "TableData":
    from mtml_flows.own_data.training import solver_progress
    from mtml_storage.tables import read_table

    with solver_progress():
        options = TableOptions.pick(vars(args))
        data = read_table(
            args.tables, options=options, folds=folds, keep_unlabelled=keep_unlabelled
        )
    data = data.with_copies_noted()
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
    return model


def start_application(args: argparse.Namespace) -> "Application":
    """Check the output, then open the model and the tables."""
    from mtml_flows.own_data.applying import Application
    from mtml_storage.store.output import check_output
    from mtml_storage.tables.folders import list_files

    if args.out is not None:
        inputs = [args.model, *list_files(args.tables), *args.labels]
        check_output(args.out, force=args.force, inputs=inputs)
    model = load_table_model(args.model)
    model.unknown_task = args.unknown_task
    application = Application(model)
    if args.tables:
        options = ReadOptions.pick(vars(args))
        application.start(model.read_rows(args.tables, options, args.task_name))
    return application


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
