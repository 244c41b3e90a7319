"""`mtml check`: tell whether a table's rows still look like a model's training rows."""

import argparse

from mtml_flows.cli import table_options
from mtml_flows.cli.options import EXIT_FAILED
from mtml_storage.options import ReadOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table_options.add_model(parser)
    table_options.add_tables(parser)
    table_options.add_task_name(parser)


def run(args: argparse.Namespace) -> int:
    from mtml_flows.own_data.checking import check_table

    model = table_options.load_table_model(args.model)
    with table_options.plain_output():
        found = check_table(model, args.tables, ReadOptions.pick(vars(args)), args.task_name)
    table_options.print_notes(found.notes)
    print(found.text())
    return EXIT_FAILED if found.has_drift else 0
