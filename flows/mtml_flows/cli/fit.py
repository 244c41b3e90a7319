"""`mtml fit`: learn a model from a table."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mtml.exceptions import InputError
from mtml.selection import GOALS, REGRESSION, check_goal, is_search_score
from mtml_flows.cli import from_run, table_options
from mtml_flows.cli.options import add_cluster_options

if TYPE_CHECKING:
    from mtml.experiments.method import Method
    from mtml.experiments.tuning import Recipe

DIVERGENCES = ("von_neumann", "frobenius")
_PARAMETER_FLAGS = {
    "gamma": (float, "how closely each task's metric follows the common one (default: tuned)"),
    "gamma0": (float, "how closely the common metric follows the prior (default: tuned)"),
    "n_neighbors": (int, "target neighbours of each row while learning (default: 3)"),
    "mu": (float, "the weight of the margin against the pull (default: 0.5)"),
    "n_votes": (int, "neighbours that vote on a prediction (default: 1)"),
    "n_components": (int, "dimensions of the embedding (default: all)"),
    "tol": (float, "the relative duality gap to stop at (default: 0.001)"),
}
# Many methods have these. They say how to compute a model, and nothing about which.
_SOLVER_SETTINGS = {"tol", "max_iter", "warm_start", "verbose", "n_jobs", "random_state"}


class _MethodNames:
    """Lists the methods only when the help is shown, since their libraries take seconds to load."""

    def __str__(self) -> str:
        from mtml.experiments.methods import method_names

        for_classes, for_numbers = (
            ", ".join(name for name in method_names(is_numeric=kind) if "_pooled" not in name)
            for kind in (False, True)
        )
        return f"{for_classes}; for regression, {for_numbers}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table_options.add_tables(parser)
    parser.add_argument("--out", required=True, metavar="MODEL.zarr", help="the model store")
    table_options.add_force(parser)
    table_options.add_learning_options(parser)
    group = parser.add_argument_group("model")
    method = group.add_argument(
        "--method",
        metavar="NAME",
        help="the model to fit. The default is auto, or search with --goal search or verify, or "
        "von_neumann with a flag such as --gamma. One of %(names)s",
    )
    vars(method)["names"] = _MethodNames()
    group.add_argument(
        "--divergence",
        type=lambda name: name.lower().replace("-", "_"),
        choices=DIVERGENCES,
        help="the same as --method with that name",
    )
    group.add_argument("--pooled", action="store_true", help="predict from the rows of all tasks")
    for name, (kind, purpose) in _PARAMETER_FLAGS.items():
        group.add_argument(
            _as_flag(name), type=kind, metavar="N" if kind is int else "X", help=purpose
        )
    group.add_argument(
        "--param",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any other parameter of the method's estimator; repeatable",
    )
    group.add_argument(
        "--scoring",
        metavar="NAME",
        help="what tuning aims at, per task: a scikit-learn scorer, or map, recall@10, ...",
    )
    from_run.add_arguments(parser)
    add_cluster_options(parser)


def run(args: argparse.Namespace) -> int:
    from mtml.estimators.preprocessing import Preprocessor
    from mtml.selection.folds import Layout
    from mtml.selection.retrieval_scores import goal_scores
    from mtml_flows.own_data.training import Cluster, fit_table, solver_progress
    from mtml_flows.own_data.unlabelled import keeps_unlabelled
    from mtml_storage.models import save_model
    from mtml_storage.models.view import format_facts, model_facts
    from mtml_storage.store.whole import check_target

    recipe = _recipe(args)
    steps = Preprocessor(
        l2_normalize=args.l2_normalize,
        center_tasks=args.center_tasks,
        standardize=args.standardize,
        pca=args.pca,
    )
    check_target(args.out, "model", force=args.force)
    keeps = keeps_unlabelled(args.unlabelled, args.labelled_only, _needs_labels(args, recipe))
    data = table_options.read_labelled(args, keep_unlabelled=keeps)
    if args.goal in GOALS and recipe.scoring is None:
        layout = Layout.of(data.tasks, data.labels, data.groups)
        recipe = replace(recipe, scoring=goal_scores(args.goal, layout)[0])
    cluster = None
    if args.workers or args.scheduler:
        cluster = Cluster(args.workers, args.scheduler, f"{args.out.rstrip('/')}.checkpoint")
    started = time.perf_counter()
    with table_options.plain_output():
        try:
            with solver_progress(), _blaming(args.param):
                fitted = fit_table(data, recipe, steps, cluster)
        except KeyboardInterrupt:
            resume = "; the same command goes on from its checkpoint" if cluster else ""
            print(f"no model was written{resume}", file=sys.stderr)
            raise
        seconds = time.perf_counter() - started
        save_model(fitted.model, args.out, force=args.force)
    table_options.print_notes(fitted.model.notes[len(data.notes) :])
    facts = model_facts(fitted.model) | fitted.facts
    print(format_facts(facts | {"time": f"{seconds:.1f} s", "saved to": args.out}))
    return 0


def _needs_labels(args: argparse.Namespace, recipe: "Recipe") -> str:
    """What is to be fitted, if it cannot learn from unlabelled rows."""
    if args.goal or is_search_score(recipe.scoring):
        return "a regressor" if args.goal == REGRESSION else "a model for search"
    return "" if recipe.method.learns_from_unlabelled else f"the method {recipe.method.name}"


@contextmanager
def _blaming(settings: list[str]) -> Iterator[None]:
    """An estimator may hand a --param to a library, which refuses it in its own way."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if isinstance(error, InputError) or not settings:
            raise
        cause = " ".join(str(error).split())
        raise InputError(f"the fit fails with {', '.join(settings)}: {cause}") from error


def _recipe(args: argparse.Namespace) -> "Recipe":
    from mtml.experiments.tuning import Recipe

    params = dict(map(_parse_parameter, args.param))
    params |= {name: vars(args)[name] for name in _PARAMETER_FLAGS if vars(args)[name] is not None}
    if args.shared_classes != "auto":
        params["shared_classes"] = args.shared_classes
    if args.from_run:
        others = [name for name in ("divergence", "pooled", "scoring") if vars(args)[name]]
        return from_run.winning_recipe(args, [*params, *others])
    if args.dataset or args.size is not None:
        raise InputError("--dataset and --size choose among a run's winners: give --from-run too")
    method = _method(args, params)
    method.check(params)
    check_goal(args.goal, args.scoring, args.unseen_classes)
    return Recipe(method, params, args.scoring, args.seed, args.unseen_classes)


def _method(args: argparse.Namespace, params: dict[str, Any]) -> "Method":
    from mtml.experiments.methods import get_method, method_names

    is_numeric = args.goal == REGRESSION
    name = (
        args.method or args.divergence or ("auto" if is_numeric else _implied_method(args, params))
    )
    method = get_method(name, is_numeric=is_numeric)
    if args.divergence and method.fit_key != args.divergence:
        raise InputError(f"--divergence {args.divergence} and --method {args.method}: give one")
    if not args.pooled:
        return method
    if f"{method.fit_key}_pooled" not in method_names(is_numeric=is_numeric):
        raise InputError(f"the method {method.name} has no pooled variant; leave --pooled out")
    return get_method(f"{method.fit_key}_pooled", is_numeric=is_numeric)


def _implied_method(args: argparse.Namespace, params: dict[str, Any]) -> str:
    """The usual method, unless a setting that only the paper's model has asks for that model."""
    from mtml.experiments.methods import get_method

    usual = "search" if args.goal or is_search_score(args.scoring) else "auto"
    lacking = [name for name in params if name not in get_method(usual).parameter_names()]
    asking = [_as_flag(name) for name in lacking if name not in _SOLVER_SETTINGS]
    if args.pooled:
        asking.append("--pooled")
    paper = DIVERGENCES[0]
    if asking:
        get_method(paper).check(params)
        table_options.print_notes(
            [
                f"{asking[0]} belongs to the paper's model, so this fits --method {paper} in place "
                f"of the default, --method {usual}"
            ]
        )
        return paper
    if lacking:
        raise InputError(
            f"the default method, {usual}, does not take {_as_flag(lacking[0])}. Leave it out, or "
            f"name a method that takes it, as in --method {paper}"
        )
    return usual


def _as_flag(parameter: str) -> str:
    if parameter in _PARAMETER_FLAGS:
        return "--" + parameter.replace("_", "-")
    return f"--param {parameter}"


def _parse_parameter(setting: str) -> tuple[str, Any]:
    name, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"--param takes NAME=VALUE, such as max_iter=50, not {setting!r}")
    python_words = {"True": "true", "False": "false", "None": "null"}
    try:
        value = json.loads(python_words.get(text, text))
    except ValueError:
        value = text
    return name.strip().replace("-", "_"), value
