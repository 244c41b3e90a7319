"""`mtml show`: summarise a store of any kind."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a run or a model: folder, s3:// or packed")


def run(args: argparse.Namespace) -> int:
    from mtml_storage.store.whole import store_kind

    kind = store_kind(args.store)
    if kind == "run":
        from mtml_flows.sweep.describe import describe_run

        print(describe_run(args.store))
    elif kind == "model":
        from mtml_storage.models import describe_model

        print(describe_model(args.store))
    else:
        print(f"{args.store}: a store of kind {kind!r}")
    return 0
