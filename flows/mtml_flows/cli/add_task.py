"""`mtml add-task`: add a task to a fitted model from a few rows, or replace one."""

import argparse
import time
from collections import Counter

from mtml_flows.cli import table_options
from mtml_storage.options import ReadOptions

_CHANGING_FACTS = ("tasks", "classes", "training rows")
_OLD_ROWS_STAY = (
    "the other tasks' predictions are unchanged, so a replaced task's old rows stay in the model, "
    "in what was pooled, until the next `mtml fit`"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table_options.add_model(parser)
    table_options.add_tables(parser)
    parser.add_argument(
        "--out", required=True, metavar="NEW.zarr", help="the model with the new task in it"
    )
    table_options.add_force(parser)
    table_options.add_task_name(parser)
    parser.add_argument(
        "--replace",
        action="store_true",
        help="learn a task that the model has again, from these rows in place of its old ones",
    )


def run(args: argparse.Namespace) -> int:
    from mtml_flows.own_data.training import solver_progress
    from mtml_storage.models import save_model
    from mtml_storage.models.view import format_facts, model_facts
    from mtml_storage.store.whole import check_target
    from mtml_storage.tables.names import count, listing

    out = check_target(args.out, "model", force=args.force)
    model = table_options.load_table_model(args.model)
    with solver_progress():
        data = model.read_new_tasks(args.tables, ReadOptions.pick(vars(args)), args.task_name)
    table_options.print_notes(data.notes)
    known = set(model.text_classes.tolist() or data.labels.tolist())
    if new_classes := sorted(set(data.labels.tolist()) - known):
        table_options.print_notes([f"classes that no other task has: {listing(new_classes)}"])
    started = time.perf_counter()
    with table_options.plain_output():
        with solver_progress():
            grown = model.with_tasks(data, may_replace=args.replace)
        seconds = time.perf_counter() - started
        save_model(grown, out, force=args.force)
    sizes = Counter(grown.task_codes(data.tasks).tolist())
    replaced = sorted(code for code in sizes if code < len(model.tasks))
    changes = {
        verb: f"{listing([grown.tasks[code] for code in codes])}, from "
        f"{count(sum(sizes[code] for code in codes), 'row')}"
        for verb, codes in (
            ("added", range(len(model.tasks), len(grown.tasks))),
            ("replaced", replaced),
        )
        if codes
    }
    if replaced:
        table_options.print_notes([_OLD_ROWS_STAY])
    facts = {name: text for name, text in model_facts(grown).items() if name in _CHANGING_FACTS}
    print(format_facts({**changes, **facts, "time": f"{seconds:.1f} s", "saved to": args.out}))
    return 0
