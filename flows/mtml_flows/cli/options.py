"""The flags that several commands share, and how those that run an experiment end."""

import argparse
import shlex
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mtml_flows.experiment import Experiment

EXIT_FAILED = 1


def add_cluster_options(
    parser: argparse.ArgumentParser, workers_help: str = "start a local cluster of N workers"
) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help=workers_help)
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="use this Dask scheduler, not a local cluster"
    )


def add_run_options(parser: argparse.ArgumentParser, out_required: bool = True) -> None:
    """With `out_required` false, the command gives `--out` a default."""
    parser.add_argument(
        "--out",
        metavar="RUN.zarr",
        help="the run store, a folder or an s3:// address; one that exists is resumed"
        + (" (required, except with --dry-run)" if out_required else ""),
    )
    add_cluster_options(
        parser, "size of the local cluster (default: one per CPU); 0 runs without Dask and Prefect"
    )
    parser.add_argument("--dry-run", action="store_true", help="check, count the fits, and stop")
    parser.add_argument(
        "--estimate",
        action="store_true",
        help="a dry run that also times a few cells, to tell the CPU hours and memory to expect",
    )
    parser.add_argument(
        "--retry-failed", action="store_true", help="compute again the cells that failed"
    )


def run_from_options(
    experiment: "Experiment", args: argparse.Namespace, shard: str | None = None
) -> int:
    """Run the experiment, print its table and where it is stored, and return the exit code."""
    from mtml.exceptions import InputError
    from mtml_flows.own_data.training import solver_progress
    from mtml_flows.report import summary_text
    from mtml_flows.report.summary import HOLDS_LABELS
    from mtml_flows.sweep.describe import describe_failures, describe_plan, unfinished_note
    from mtml_flows.sweep.flow import Sweep
    from mtml_storage import read_run

    with solver_progress():  # Reading the table may embed its texts.
        sweep = Sweep(experiment, progress=True, shard=shard)
    if args.dry_run or args.estimate:
        from mtml_flows.sweep.estimate import count_tuning_fits, estimate

        agenda = sweep.agenda(args.out, args.retry_failed)
        tuning_fits = count_tuning_fits(sweep, agenda)
        print(describe_plan(sweep.experiment, agenda.summary, tuning_fits), flush=True)
        if args.estimate and agenda.summary.missing:
            print(estimate(sweep, agenda).text())
        return 0
    if not args.out:
        raise InputError("give --out RUN.zarr, the store to write")
    summary = sweep.run(
        args.out, workers=args.workers, scheduler=args.scheduler, retry_failed=args.retry_failed
    )
    if summary.kept or summary.computed:
        print(summary_text(args.out), end="\n\n")
    print(
        f"{summary.planned} cells: {summary.computed} computed, {summary.kept} kept from before, "
        f"{summary.failed} failed."
    )
    print(f"Stored in {args.out}. For the full report: mtml report {shlex.quote(str(args.out))}")
    run = read_run(args.out)
    if shard:
        print(*unfinished_note(run))
    if run.keeps_predictions:
        print(HOLDS_LABELS)
    if summary.failed:
        print(describe_failures(args.out), file=sys.stderr)
        print("mtml: some cells failed; add --retry-failed to try them again", file=sys.stderr)
    return EXIT_FAILED if summary.failed else 0
