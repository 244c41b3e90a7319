"""`mtml add-task`: add a task to a fitted model from a few rows."""

import argparse
import time

from mtml_flows.cli import table_options
from mtml_storage.options import ReadOptions

_CHANGING_FACTS = ("tasks", "classes", "training rows")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table_options.add_model(parser)
    table_options.add_tables(parser)
    parser.add_argument(
        "--out", required=True, metavar="NEW.zarr", help="the model with the new task in it"
    )
    table_options.add_force(parser)
    table_options.add_task_name(parser)


def run(args: argparse.Namespace) -> int:
    from mtml_flows.own_data.training import solver_progress
    from mtml_storage.models import save_model
    from mtml_storage.models.view import format_facts, model_facts
    from mtml_storage.store.whole import check_target
    from mtml_storage.tables.names import count, listing

    out = check_target(args.out, "model", force=args.force)
    model = table_options.load_table_model(args.model)
    data = model.read_new_tasks(args.tables, ReadOptions.pick(vars(args)), args.task_name)
    table_options.print_notes(data.notes)
    known = set(model.text_classes.tolist() or data.labels.tolist())
    if new_classes := sorted(set(data.labels.tolist()) - known):
        table_options.print_notes([f"classes that no other task has: {listing(new_classes)}"])
    started = time.perf_counter()
    with table_options.plain_output():
        with solver_progress():
            grown = model.with_tasks(data)
        seconds = time.perf_counter() - started
        save_model(grown, out, force=args.force)
    added = f"{listing(grown.tasks[len(model.tasks) :])}, from {count(len(data.X), 'row')}"
    facts = {name: text for name, text in model_facts(grown).items() if name in _CHANGING_FACTS}
    print(format_facts({"added": added, **facts, "time": f"{seconds:.1f} s", "saved to": args.out}))
    return 0
