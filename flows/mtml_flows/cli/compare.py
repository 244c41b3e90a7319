"""`mtml compare`: set two runs side by side, cell by cell, or two models on the same rows."""

import argparse

from mtml_flows.cli import table_options
from mtml_flows.cli.options import EXIT_FAILED
from mtml_storage.options import ReadOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", metavar="FIRST.zarr", help="the run or model to compare with")
    parser.add_argument("run", metavar="SECOND.zarr", help="the run or model to judge")
    parser.add_argument(
        "--table",
        dest="tables",
        nargs="+",
        metavar="TABLE",
        help="score two models on the labelled rows of this table, which neither was fitted on",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="POINTS",
        help="exit with 1 if a method's error is more than this many percentage points higher "
        "in the second run, or if that lacks a result of the first",
    )
    parser.add_argument(
        "--slowdown",
        type=float,
        metavar="FACTOR",
        help="exit with 1 if a method's CPU time has grown by more than this factor, "
        "after allowing for the machine's speed, or if the second run lacks a result",
    )
    table_options.add_task_name(parser)
    table_options.add_options(parser, ReadOptions, "reading the table (all detected unless given)")


def run(args: argparse.Namespace) -> int:
    from mtml_flows.sweep.compare import check_limits

    check_limits(args.tolerance, args.slowdown)
    regressions = _compare_models(args) if args.tables else _compare_runs(args)
    if args.tolerance is None and args.slowdown is None:
        return 0
    print("\nRegression:" if regressions else "\nNo regression.", *regressions, sep="\n  ")
    return EXIT_FAILED if regressions else 0


def _compare_models(args: argparse.Namespace) -> list[str]:
    """Print the comparison, and give the ways in which the second model is worse."""
    from mtml.exceptions import InputError
    from mtml_flows.own_data.two_models import compare_models

    if args.slowdown is not None:
        raise InputError("--slowdown compares the CPU times of runs; leave it out with --table")
    first, second = map(table_options.load_table_model, (args.baseline, args.run))
    options = ReadOptions.pick(vars(args))
    with table_options.plain_output():
        comparison = compare_models(first, second, args.tables, options, args.task_name)
    table_options.print_notes(comparison.notes)
    print(comparison.text())
    return [] if args.tolerance is None else comparison.regressions(args.tolerance)


def _compare_runs(args: argparse.Namespace) -> list[str]:
    """Print the comparison, and give the ways in which the second run is worse."""
    from mtml.exceptions import InputError
    from mtml_flows.sweep.compare import compare_runs
    from mtml_storage.store.whole import store_kind

    if store_kind(args.baseline) == store_kind(args.run) == "model":
        raise InputError("two models are compared on labelled rows; give those with --table")
    comparison = compare_runs(args.baseline, args.run)
    if args.slowdown is not None and not comparison.has_times:
        raise InputError(
            "--slowdown needs CPU times, and a run that an earlier mtml began has none; "
            "run its experiment again into another store"
        )
    print(comparison.text())
    return comparison.regressions(args.tolerance, args.slowdown)
