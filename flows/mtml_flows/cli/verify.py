"""`mtml verify`: check every file of a store, and on request fit some of a run's cells again."""

import argparse
from contextlib import suppress

from mtml_flows.cli.options import EXIT_FAILED

ALL = "all"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a run or a model: folder, s3:// or packed")
    parser.add_argument(
        "--refit",
        type=_count,
        nargs="?",
        const=ALL,
        default=0,
        metavar="N",
        help="fit N of a run's cells again, or all, and print the stored and the new results",
    )
    for flag, noun in (("--method", "method"), ("--dataset", "data set")):
        parser.add_argument(
            flag,
            action="append",
            default=[],
            metavar="NAME",
            help=f"for --refit, take only cells of this {noun}; repeatable",
        )
    parser.add_argument(
        "--data",
        nargs="+",
        metavar="PATH",
        help="for --refit, where the data is now: the table, or the folder of named data sets",
    )
    parser.add_argument(
        "--experiment",
        metavar="FILE.toml",
        help="for --refit, the file that names the run's data and own estimators; its code is run",
    )


def run(args: argparse.Namespace) -> int:
    from mtml.exceptions import InputError
    from mtml_storage.store.manifest import DamagedStoreError
    from mtml_storage.store.whole import store_kind, verify_store

    if args.refit != ALL and args.refit < 0:
        raise InputError(f"--refit counts cells, so it cannot be {args.refit}")
    if (args.method or args.dataset) and not args.refit:
        raise InputError("--method and --dataset choose the cells to fit again; add --refit")
    with suppress(DamagedStoreError):
        if store_kind(args.store) == "checkpoint":
            raise InputError(f"{args.store} holds checkpoints, which a fit checks as it loads them")
    if problems := verify_store(args.store):
        return _failed(f"{args.store} is damaged:", problems)
    kind = store_kind(args.store)
    if args.refit and kind != "run":
        raise InputError(f"--refit is for runs, and {args.store} holds a {kind}")
    if kind == "model":
        from mtml_storage.models import verify_model

        if problems := verify_model(args.store):
            return _failed(f"{args.store} is damaged:", problems)
    print(f"{args.store}: OK, every file of the {kind} matches its checksum.")
    return _refit(args) if args.refit else 0


def _count(text: str) -> int | str:
    try:
        return ALL if text == ALL else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a number of cells or all, not {text!r}") from None


def _refit(args: argparse.Namespace) -> int:
    from mtml_flows.report.formats import one_line, plain
    from mtml_flows.sweep.refit import refit

    found = refit(
        args.store,
        None if args.refit == ALL else args.refit,
        data=args.data,
        experiment=args.experiment,
        methods=args.method,
        datasets=args.dataset,
    )
    if not found.table.empty:
        print(f"\n{plain(found.table)}\n")
    if found.skipped:
        print(
            f"Not refitted, for lack of their --experiment: {one_line(', '.join(found.skipped))}."
        )
    if not found.differences:
        print(f"Refitted {found.cells} cells: all agree with the store.")
        return 0
    if found.by_other_software:
        print("Another mtml, Python or numerical package computed some of the stored cells.")
    heading = f"{len(found.differences)} of {found.cells} refitted cells differ:"
    return _failed(heading, [one_line(difference) for difference in found.differences])


def _failed(heading: str, problems: list[str]) -> int:
    print(heading, *problems, sep="\n  ")
    return EXIT_FAILED
