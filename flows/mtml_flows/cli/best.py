"""`mtml best`: the winning values of a run, with scores that had no part in choosing them."""

import argparse

from mtml.exceptions import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="RUN", help="a run that `mtml sweep` wrote")
    parser.add_argument(
        "--top",
        type=int,
        default=1,
        metavar="N",
        help="show the N best settings of each data set, method and size (default: 1)",
    )
    parser.add_argument(
        "--out", metavar="FILE", help="also write them as a table: CSV, Parquet or Excel"
    )
    parser.add_argument("--force", action="store_true", help="replace that file if it exists")


def run(args: argparse.Namespace) -> int:
    import pandas as pd
    import pyarrow as pa

    from mtml_flows.report.results import read_results
    from mtml_flows.report.summary import notes_on_choice, plain_text
    from mtml_flows.report.winners import winner_tables
    from mtml_flows.sweep.describe import unfinished_note
    from mtml_storage import read_run
    from mtml_storage.store.output import check_output
    from mtml_storage.tables.writers import write_batches

    if args.top < 1:
        raise InputError(f"--top must be 1 or more, not {args.top}")
    if args.out:
        check_output(args.out, force=args.force, inputs=[args.store])
    stored = read_run(args.store)
    all_results, _ = read_results(stored)
    if not all_results:
        raise InputError(f"no cell of {args.store} has finished; mtml show tells why")
    tables = winner_tables(all_results, args.top)
    if args.out:
        rows = pd.concat([table.data for table in tables], ignore_index=True)
        batches = pa.Table.from_pandas(rows, preserve_index=False).to_batches()
        write_batches(batches, args.out, force=args.force)
    print(plain_text(tables, [*notes_on_choice(stored, all_results), *unfinished_note(stored)]))
    if args.out:
        print(f"Written to {args.out}")
    return 0
