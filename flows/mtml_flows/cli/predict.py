"""`mtml predict`: classify the rows of a table."""

import argparse

from mtml_flows.cli import table_options
from mtml_flows.own_data.options import at_least_one

MOST_NEIGHBORS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table_options.add_model(parser)
    table_options.add_tables(parser)
    parser.add_argument(
        "--out",
        type=table_options.file_or_stdout,
        metavar="FILE",
        help="a .csv, .tsv, .csv.gz, .xlsx or .parquet file (default: print CSV)",
    )
    table_options.add_force(parser)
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
    parser.add_argument(
        "--coverage",
        type=float,
        metavar="SHARE",
        help="of a regressor, add an interval (lower, upper) that holds this share of the outcomes",
    )
    table_options.add_task_name(parser)
    table_options.add_unknown_task(parser)


def _neighbors(text: str) -> int:
    if at_least_one(text) > MOST_NEIGHBORS:
        raise argparse.ArgumentTypeError(f"give at most {MOST_NEIGHBORS}, not {text}")
    return int(text)


def run(args: argparse.Namespace) -> int:
    from mtml_storage.tables.names import count
    from mtml_storage.tables.writers import table_format, write_batches

    typed = table_format(args.out) in ("xlsx", "parquet")
    with table_options.plain_output():
        application = table_options.start_application(args)
        compute = application.predictions(
            probabilities=args.probabilities, explain=args.explain, coverage=args.coverage
        )
        batches = application.batches(compute, keep_features=True, typed=typed)
        write_batches(batches, args.out, force=args.force)
    table_options.print_notes(application.notes())
    if args.out is not None:
        print(f"wrote {count(application.rows, 'row')} to {args.out}")
    return 0
