"""`mtml add-task`: add a task to a fitted model from a few rows, or replace one."""

import argparse
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mtml_flows.cli import table_options
from mtml_storage.options import ReadOptions

if TYPE_CHECKING:
    from mtml_storage.models import TableModel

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
        "--unlabelled",
        action="append",
        default=[],
        metavar="TABLE",
        help="a further table, whose rows are learned from without labels; repeatable",
    )
    parser.add_argument(
        "--labelled-only", action="store_true", help="leave out the rows whose label is empty"
    )
    parser.add_argument(
        "--replace",
        action="store_true",
        help="learn a task that the model has again, from these rows in place of its old ones",
    )


def run(args: argparse.Namespace) -> int:
    from mtml_flows.own_data.training import solver_progress
    from mtml_flows.own_data.unlabelled import (
        keeps_unlabelled,
        unused_notes,
        without_label_free_tasks,
    )
    from mtml_storage.models import save_model
    from mtml_storage.models.view import format_facts, model_facts
    from mtml_storage.store.whole import check_target
    from mtml_storage.tables.names import count, listing

    out = check_target(args.out, "model", force=args.force)
    model = table_options.load_table_model(args.model)
    keeps = keeps_unlabelled(args.unlabelled, args.labelled_only, _needs_labels(model))
    with solver_progress():
        options, further = ReadOptions.pick(vars(args)), args.unlabelled if keeps else None
        data = model.read_new_tasks(args.tables, options, args.task_name, further)
    if len(data.X) and data.unlabelled and not model.shared_classes_:
        data = without_label_free_tasks(data, "the model's tasks do not share their classes")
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
    blanks = Counter(grown.task_codes(data.unlabelled.tasks).tolist() if data.unlabelled else ())
    replaced = sorted(code for code in sizes | blanks if code < len(model.tasks))

    def rows_of(codes: Sequence[int]) -> str:
        labelled, unlabelled = (sum(own[code] for code in codes) for own in (sizes, blanks))
        if not unlabelled:
            return count(labelled, "row")
        return f"{count(labelled, 'labelled row')} and {count(unlabelled, 'unlabelled row')}"

    changes = {
        verb: f"{listing([grown.tasks[code] for code in codes])}, from {rows_of(codes)}"
        for verb, codes in (
            ("added", range(len(model.tasks), len(grown.tasks))),
            ("replaced", replaced),
        )
        if codes
    }
    before, after = (getattr(each, "n_unlabelled_", 0) for each in (model, grown))
    table_options.print_notes(unused_notes(data, after - before))
    if any(code not in model.label_free_tasks for code in replaced):
        table_options.print_notes([_OLD_ROWS_STAY])
    facts = {name: text for name, text in model_facts(grown).items() if name in _CHANGING_FACTS}
    print(format_facts({**changes, **facts, "time": f"{seconds:.1f} s", "saved to": args.out}))
    return 0


def _needs_labels(model: "TableModel") -> str:
    """What the model is, if a task that is added to it cannot learn from unlabelled rows."""
    if not getattr(model.estimator, "learns_from_unlabelled", False):
        return "a regressor" if model.schema.is_numeric else f"a {model.method} model"
    return "" if model.estimator._has_rows_of_fit else "an export"
