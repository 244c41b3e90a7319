"""`mtml demo`: five methods on scikit-learn's digits, dealt into five tasks with few rows each."""

import argparse

from mtml_flows.cli.options import add_run_options, run_from_options

DEFAULT_STORE = "mtml-demo.zarr"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, out_required=False)
    parser.set_defaults(out=DEFAULT_STORE)
    parser.epilog = f"Without --out, the run is stored as {DEFAULT_STORE} in the current folder."


def run(args: argparse.Namespace) -> int:
    from mtml_flows.experiment import Experiment

    experiment = Experiment(
        name="demo",
        data={"name": "digits"},
        methods=["auto", "euclidean", "single_task", "frobenius", "von_neumann"],
        ratios=[0.1],
        repeats=5,
        parameters={"gamma": 1000.0, "gamma0": 50.0},  # Fixed, since tuning would take minutes.
    )
    return run_from_options(experiment, args)
