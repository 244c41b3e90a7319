"""`mtml sweep`: run the experiment that a TOML file describes."""

import argparse

from mtml_flows.cli.options import add_run_options, run_from_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "experiment",
        metavar="EXPERIMENT.toml",
        help="data, methods and grid; any code that it names is run",
    )
    add_run_options(parser)
    parser.add_argument(
        "--data-dir", metavar="DIR", help="read named data sets from this copy, not the cache"
    )
    parser.add_argument(
        "--shard",
        metavar="K/N",
        help="compute only the Kth of N shares of the cells; `mtml merge` joins the shares",
    )


def run(args: argparse.Namespace) -> int:
    from mtml_flows.experiment import load_experiment

    experiment = load_experiment(args.experiment, data_dir=args.data_dir)
    return run_from_options(experiment, args, args.shard)
