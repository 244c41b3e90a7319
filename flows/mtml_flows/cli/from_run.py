"""`mtml fit --from-run`: take the method, its values and the preprocessing from a run's winner."""

import argparse
from dataclasses import fields
from typing import TYPE_CHECKING

from mtml.exceptions import InputError
from mtml.selection import REGRESSION
from mtml_flows.cli.table_options import print_notes
from mtml_flows.own_data.options import LearningOptions

if TYPE_CHECKING:
    from mtml.experiments.tuning import Recipe

# What a table's columns mean. How its file is read is left to each file.
_COLUMN_OPTIONS = (
    "label",
    "task",
    "group",
    "features",
    "ignore",
    "categorical",
    "text",
    "encoder",
    "missing",
    "as_is",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the winner of a sweep")
    group.add_argument(
        "--from-run",
        metavar="RUN",
        help="fit the run's best setting with its preprocessing; --method narrows the choice",
    )
    group.add_argument("--dataset", metavar="NAME", help="on which of the run's data sets it won")
    group.add_argument(
        "--size", type=float, metavar="R", help="at which training size (default: the largest)"
    )


def winning_recipe(args: argparse.Namespace, model_flags: list[str]) -> "Recipe":
    """The winner's recipe. `args` gets its preprocessing, and the columns that it does not name.

    `model_flags` are the flags of `fit` that were given to describe a model.
    """
    from mtml.experiments.methods import get_method
    from mtml_flows.sweep.describe import unfinished_note
    from mtml_flows.sweep.winner import find_winner
    from mtml_storage import read_run

    settled = (
        each for each in fields(LearningOptions) if each.name not in ("seed", "labelled_only")
    )
    changed = [each.name for each in settled if vars(args)[each.name] != each.default]
    for name in (*model_flags, *changed):
        raise InputError(
            f"--from-run takes the model and its preprocessing from the run: leave {name} out"
        )
    run = read_run(args.from_run)
    winner = find_winner(run, args.method, args.dataset, args.size)
    if "estimator" in run.attributes["settings"]["methods"][winner.method]:
        raise InputError(
            f"the winner {winner.method} is an estimator of your own, which a model store cannot "
            "hold. Get it in Python from mtml_flows.sweep.best_estimator, or name another --method"
        )
    protocol, data = winner.protocol, run.config["data"] or {}
    args.standardize, args.center_tasks = protocol.standardize, protocol.center_tasks
    args.goal = REGRESSION if protocol.is_regression else None
    args.l2_normalize, args.pca = protocol.normalize, protocol.pca
    for name in _COLUMN_OPTIONS:
        if data.get(name) and not vars(args)[name]:
            setattr(args, name, data[name])
    values = "".join(f", {name} = {value}" for name, value in winner.parameters.items())
    print_notes([f"the run's winner is {winner.method}{values}", *unfinished_note(run)])
    return winner.recipe(
        get_method(winner.method, is_numeric=protocol.is_regression), args.seed or protocol.seed
    )
