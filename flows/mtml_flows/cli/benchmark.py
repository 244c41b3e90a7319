"""`mtml benchmark`: reproduce an experiment from the papers, or our own with few rows."""

import argparse
import sys
from functools import partial

from mtml.exceptions import InputError
from mtml_flows.cli.options import add_run_options, run_from_options

NAMES = ("vowel", "letters", "usps", "coil", "isolet", "toy", "tml", "few-rows")
_MULTI_TASK_OPTIONS = ("tuning", "tuning_folds", "ratios", "methods")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", choices=NAMES, help=", ".join(NAMES))
    parser.add_argument(
        "--data-dir", metavar="DIR", help="read the data from this folder, and download nothing"
    )
    parser.add_argument(
        "--quick", action="store_true", help="smaller grids, and fewer folds, ratios and repeats"
    )
    parser.add_argument(
        "--tuning",
        choices=("cv", "holdout", "resplit"),
        help="cv: inside each split's training rows; holdout: once per ratio, away from fixed test "
        "rows; resplit: the paper's way on letters and usps, which sees test rows "
        "(default: holdout on isolet, else cv)",
    )
    parser.add_argument(
        "--tuning-folds", type=int, metavar="N", help="folds or draws to tune on (default: 5)"
    )
    parser.add_argument(
        "--ratios", type=float, nargs="+", metavar="R", help="training ratios, such as 0.1 0.2"
    )
    parser.add_argument("--repeats", type=int, metavar="N", help="repeats of each ratio")
    parser.add_argument("--methods", nargs="+", metavar="METHOD", help="run only these methods")
    add_run_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.name == "toy":
        _refuse(args, *_MULTI_TASK_OPTIONS, "repeats")
        return _toy(args)
    shared = {"quick": args.quick, "repeats": args.repeats, "data_dir": args.data_dir}
    if args.name == "tml":
        from mtml_flows.benchmarks import tml

        _refuse(args, *_MULTI_TASK_OPTIONS)
        return run_from_options(tml.experiment(**shared), args)
    if args.name == "few-rows":
        from mtml_flows.benchmarks import few_rows

        _refuse(args, "tuning", "tuning_folds", "ratios")
        note = partial(print, file=sys.stderr)
        return run_from_options(
            few_rows.experiment(**shared, methods=args.methods, note=note), args
        )

    from mtml_flows.benchmarks.multi_task import experiment

    own = {option: getattr(args, option) for option in _MULTI_TASK_OPTIONS}
    return run_from_options(experiment(args.name, **shared, **own), args)


def _refuse(args: argparse.Namespace, *options: str) -> None:
    for option in options:
        if getattr(args, option) is not None:
            raise InputError(f"--{option.replace('_', '-')} does not apply to {args.name}")


def _toy(args: argparse.Namespace) -> int:
    from mtml_flows.benchmarks.toy import DRAWS, run_toy

    if args.dry_run or args.estimate:
        print(f"toy: {DRAWS} draws of two tasks")
    else:
        print(run_toy(args.out, workers=args.workers, scheduler=args.scheduler))
    return 0
