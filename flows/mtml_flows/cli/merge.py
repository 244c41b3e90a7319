"""`mtml merge`: join runs into a new one."""

import argparse
import shlex


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        metavar="RUN",
        help="shards of one experiment, or runs of other methods, data sets or repeats",
    )
    parser.add_argument("--out", required=True, metavar="RUN.zarr", help="the new run")


def run(args: argparse.Namespace) -> int:
    from mtml_flows.sweep.describe import unfinished_note
    from mtml_flows.sweep.merge import merge_runs
    from mtml_storage import read_run

    merged = merge_runs(args.runs, args.out)
    shared = f", {merged.shared} of them in more than one" if merged.shared else ""
    print(f"Merged {merged.cells} cells of {len(args.runs)} runs{shared}.")
    for note in unfinished_note(read_run(args.out)):
        print(note)
    print(f"Stored in {args.out}. For the full report: mtml report {shlex.quote(args.out)}")
    return 0
