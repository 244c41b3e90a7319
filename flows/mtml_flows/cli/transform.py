"""`mtml transform`: write the rows' embeddings under the learned metrics."""

import argparse

from mtml_flows.cli import table_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table_options.add_model(parser)
    table_options.add_tables(parser)
    parser.add_argument(
        "--out",
        type=table_options.file_or_stdout,
        metavar="FILE",
        help=".csv, .tsv, .csv.gz, .xlsx, .parquet, or .npy for a bare matrix (default: print CSV)",
    )
    table_options.add_force(parser)
    parser.add_argument(
        "--common",
        action="store_true",
        help="embed all rows by the common metric, so that one index can search across tasks",
    )
    table_options.add_task_name(parser)
    table_options.add_unknown_task(parser)


def run(args: argparse.Namespace) -> int:
    from mtml_flows.own_data.training import solver_progress
    from mtml_storage.tables.names import count
    from mtml_storage.tables.writers import write_batches, write_matrix

    with table_options.plain_output(), solver_progress():
        application = table_options.start_application(args)
        compute = application.embeddings(common=args.common)
        if (args.out or "").lower().endswith(".npy"):
            write_matrix(application.matrices(compute), args.out, force=args.force)
        else:
            batches = application.batches(compute, keep_features=False, typed=False)
            write_batches(batches, args.out, force=args.force)
    table_options.print_notes(application.notes())
    if args.out is not None:
        print(f"wrote {count(application.rows, 'row')} to {args.out}")
    return 0
