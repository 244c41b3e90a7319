"""`mtml suggest`: write the rows of a table that are most worth labelling."""

import argparse
from dataclasses import fields

from mtml.exceptions import InputError
from mtml_flows.cli import table_options
from mtml_flows.own_data.options import at_least_one
from mtml_storage.options import ReadOptions, TableOptions

USUAL_ROWS = 20
_NOT_TAKEN = ("goal", "task_name", "unlabelled")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table_options.add_tables(parser)
    parser.add_argument(
        "--model",
        metavar="MODEL.zarr",
        help="choose rows that this model is unsure of (default: typical rows, to start from)",
    )
    parser.add_argument(
        "-n",
        "--rows",
        type=at_least_one,
        default=USUAL_ROWS,
        metavar="N",
        help=f"how many rows to choose (default: {USUAL_ROWS})",
    )
    parser.add_argument("--per-task", action="store_true", help="choose that many for each task")
    parser.add_argument(
        "--out",
        type=table_options.file_or_stdout,
        metavar="FILE",
        help="a .csv, .tsv, .csv.gz, .xlsx or .parquet file (default: print CSV)",
    )
    table_options.add_force(parser)
    table_options.add_task_name(parser)
    title = "columns, without --model (the column of --label is added if the table lacks it)"
    table_options.add_options(parser, TableOptions, title, leave_out=_NOT_TAKEN)


def run(args: argparse.Namespace) -> int:
    from mtml_flows.own_data.labelling_sheet import labelling_sheet
    from mtml_flows.own_data.suggesting import Candidates
    from mtml_flows.own_data.training import solver_progress
    from mtml_storage.store.output import check_output
    from mtml_storage.tables.folders import list_files
    from mtml_storage.tables.names import count, quote
    from mtml_storage.tables.writers import table_format, write_batches

    typed = table_format(args.out) in ("xlsx", "parquet")
    if args.out is not None:
        inputs = [*filter(None, [args.model]), *list_files(args.tables), *args.labels]
        check_output(args.out, force=args.force, inputs=inputs)
    options = TableOptions.pick(vars(args))
    with table_options.plain_output(), solver_progress():
        if args.model is None:
            found = Candidates.without_model(args.tables, options)
        else:
            model = table_options.load_table_model(args.model)
            _check_columns(options, {"label": model.schema.label, "task": model.schema.task})
            found = Candidates.of_model(
                model, args.tables, ReadOptions.pick(vars(args)), args.task_name
            )
        chosen = found.choose(args.rows, per_task=args.per_task)
        write_batches([labelling_sheet(found, chosen, typed=typed)], args.out, force=args.force)
    table_options.print_notes(found.notes)
    if args.out is not None:
        print(
            f"wrote {count(len(chosen), 'row')} to {args.out}; fill in the column "
            f"{quote(found.schema.label)}"
        )
    return 0


def _check_columns(options: TableOptions, known: dict[str, str | None]) -> None:
    """A model knows its columns' roles. The flags may only repeat its label and its task."""
    from mtml_storage.tables.names import column_key

    for declared in fields(TableOptions)[len(fields(ReadOptions)) :]:
        name, given = declared.name, getattr(options, declared.name)
        if name in _NOT_TAKEN or not given:
            continue
        if not (own := known.get(name)) or column_key(given) != column_key(own):
            has = f", and its {name} is {own!r}" if own else ""
            raise InputError(f"the model knows the roles of the columns{has}; leave --{name} out")
