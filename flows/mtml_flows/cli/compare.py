"""`mtml compare`: set two runs side by side, cell by cell."""

import argparse

from mtml_flows.cli.options import EXIT_FAILED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", metavar="FIRST.zarr", help="the run to compare with")
    parser.add_argument("run", metavar="SECOND.zarr", help="the run to judge")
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


def run(args: argparse.Namespace) -> int:
    from mtml.exceptions import InputError
    from mtml_flows.sweep.compare import check_limits, compare_runs

    check_limits(args.tolerance, args.slowdown)
    comparison = compare_runs(args.baseline, args.run)
    if args.slowdown is not None and not comparison.has_times:
        raise InputError(
            "--slowdown needs CPU times, and a run that an earlier mtml began has none; "
            "run its experiment again into another store"
        )
    print(comparison.text())
    if args.tolerance is None and args.slowdown is None:
        return 0
    regressions = comparison.regressions(args.tolerance, args.slowdown)
    print("\nRegression:" if regressions else "\nNo regression.", *regressions, sep="\n  ")
    return EXIT_FAILED if regressions else 0
