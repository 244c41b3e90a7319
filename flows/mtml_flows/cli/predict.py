"""`mtml predict`: classify the rows of a table."""

import argparse
import codecs
import sys

from mtml.exceptions import InputError
from mtml_flows.cli import table_options
from mtml_flows.own_data.options import at_least_one
from mtml_storage.options import ReadOptions

MOST_NEIGHBORS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table_options.add_model(parser)
    table_options.add_tables(parser, required=False)
    parser.add_argument(
        "--out",
        type=table_options.file_or_stdout,
        metavar="FILE",
        help="a .csv, .tsv, .csv.gz, .xlsx or .parquet file (default: print CSV)",
    )
    table_options.add_force(parser)
    parser.add_argument(
        "--stream",
        action="store_true",
        help="in place of a table, read JSON lines on stdin, and answer each at once on stdout",
    )
    parser.add_argument(
        "--keep",
        action="append",
        metavar="COLS",
        help="the input's columns to repeat: a,b or 'id_*' (default: all; '' for none)",
    )
    parser.add_argument(
        "--top",
        type=at_least_one,
        default=0,
        metavar="K",
        help="add the K likeliest classes and their probabilities",
    )
    parser.add_argument("--probabilities", action="store_true", help="add each class's probability")
    parser.add_argument(
        "--explain",
        nargs="?",
        type=_neighbors,
        const=3,
        default=0,
        metavar="K",
        help="add the K nearest training rows (default: 3)",
    )
    table_options.add_task_name(parser)
    table_options.add_unknown_task(parser)
    _add_decisions(parser)


def _add_decisions(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("decisions (set on the rows that the default's fit held out)")
    group.add_argument(
        "--coverage",
        type=float,
        metavar="SHARE",
        help="add the classes that a row may have (prediction_set), so that this share of the sets "
        "holds the true one, and `refer` where a set is not one class; for a regressor, add an "
        "interval (lower, upper)",
    )
    group.add_argument(
        "--sensitivity",
        type=float,
        metavar="SHARE",
        help="add a `flag` that finds this share of the rows of the class --positive",
    )
    group.add_argument(
        "--positive", metavar="CLASS", help="the class that --sensitivity is to find"
    )
    group.add_argument(
        "--reject",
        type=float,
        metavar="SHARE",
        help="answer 'none of these' for rows unlike their task's training rows, at the cost of "
        "this share of the usual rows; adds `typicality` and `rejected`",
    )


def _neighbors(text: str) -> int:
    if at_least_one(text) > MOST_NEIGHBORS:
        raise argparse.ArgumentTypeError(f"give at most {MOST_NEIGHBORS}, not {text}")
    return int(text)


def run(args: argparse.Namespace) -> int:
    _check_input(args)

    from mtml_flows.own_data.decisions import DecisionOptions
    from mtml_flows.own_data.streaming import LineFilter
    from mtml_flows.own_data.training import solver_progress
    from mtml_storage.tables.names import count
    from mtml_storage.tables.writers import table_format, write_batches

    typed = table_format(args.out) in ("xlsx", "parquet")
    keep = None if args.keep is None else list(filter(None, args.keep))
    decisions = DecisionOptions(
        coverage=args.coverage,
        sensitivity=args.sensitivity,
        positive=args.positive,
        reject=args.reject,
    )
    with table_options.plain_output():
        application = table_options.start_application(args)
        compute = application.predictions(
            probabilities=args.probabilities,
            top=args.top,
            explain=args.explain,
            options=decisions,
        )
        if args.stream:
            options = ReadOptions.pick(vars(args))
            LineFilter(
                application=application,
                compute=compute,
                options=options,
                task_name=args.task_name,
                keep=keep,
            ).run(sys.stdin.buffer, sys.stdout)
            return 0
        batches = application.batches(compute, keep_features=True, typed=typed, keep=keep)
        with solver_progress():
            write_batches(batches, args.out, force=args.force)
    table_options.print_notes(application.notes())
    if args.out is not None:
        print(f"wrote {count(application.rows, 'row')} to {args.out}")
    return 0


def _check_input(args: argparse.Namespace) -> None:
    if not args.stream:
        if not args.tables:
            raise InputError("give a TABLE, or --stream to read JSON lines on stdin")
        return
    for_files = {
        "a TABLE": args.tables,
        "--out": args.out,
        "--labels": args.labels,
        "--sheet": args.sheets,
        "--header-row": args.header_row is not None,
    }
    for name in (name for name, given in for_files.items() if given):
        raise InputError(f"--stream reads stdin and writes stdout, so leave {name} out")
    try:
        codecs.lookup(args.encoding or "utf-8")
    except LookupError:
        raise InputError(f"there is no encoding {args.encoding!r}; try cp1252 or utf-8") from None
