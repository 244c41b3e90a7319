"""`mtml export`: write a model's metrics without its training rows."""

import argparse

from mtml_flows.cli import table_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table_options.add_model(parser)
    parser.add_argument("--out", required=True, metavar="METRIC.zarr", help="the store to share")
    table_options.add_force(parser)


def run(args: argparse.Namespace) -> int:
    from mtml_storage.models import load_model, metric_only, save_model
    from mtml_storage.models.view import format_facts, model_facts
    from mtml_storage.store.output import check_apart
    from mtml_storage.store.whole import check_target

    check_target(args.out, "model", force=args.force)
    check_apart(args.out, [args.model])
    with table_options.plain_output():
        exported = metric_only(load_model(args.model))
        save_model(exported, args.out, force=args.force)
    kept = "the metrics, the preprocessing, and the names of tasks, classes, columns and categories"
    print(format_facts(model_facts(exported) | {"shared": kept, "saved to": args.out}))
    return 0
