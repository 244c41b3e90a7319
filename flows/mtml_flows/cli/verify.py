"""`mtml verify`: check every file of a store, and on request fit some of a run's cells again."""

import argparse
from contextlib import suppress

from mtml_flows.cli.options import EXIT_FAILED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a run or a model: folder, s3:// or packed")
    parser.add_argument(
        "--refit", type=int, default=0, metavar="N", help="fit N of a run's cells again and compare"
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
        help="for --refit, the file that names the run's own estimators; its code is run",
    )


def run(args: argparse.Namespace) -> int:
    from mtml.exceptions import InputError
    from mtml_storage.store.manifest import DamagedStoreError
    from mtml_storage.store.whole import store_kind, verify_store

    if args.refit < 0:
        raise InputError(f"--refit counts cells, so it cannot be {args.refit}")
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
    if args.refit:
        from mtml_flows.report.formats import one_line
        from mtml_flows.sweep.refit import refit

        count, problems, skipped = refit(args.store, args.refit, args.data, args.experiment)
        if skipped:
            print(f"Not refitted, for lack of their --experiment: {one_line(', '.join(skipped))}.")
        if problems:
            return _failed(f"{len(problems)} of {count} refitted cells differ:", problems)
        print(f"Refitted {count} cells: all agree with the store.")
    return 0


def _failed(heading: str, problems: list[str]) -> int:
    print(heading, *problems, sep="\n  ")
    return EXIT_FAILED
