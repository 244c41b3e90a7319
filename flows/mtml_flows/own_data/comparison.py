"""The experiments behind `evaluate`: their methods, folds and repeats."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mtml.estimators.one_against_one import MOST_CLASSES
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.methods import get_method
from mtml.experiments.protocol import GIVEN, PER_CLASS, PER_TASK, Protocol
from mtml.experiments.splits import LEFT_OUT_TEST_SHARE, left_out_tasks, make_split
from mtml.selection import GOALS, REGRESSION_SCORING, check_goal
from mtml.selection.retrieval_folds import FOLDS
from mtml.selection.retrieval_scores import goal_scores
from mtml.selection.scores import check_kind, get_score
from mtml_flows.experiment import Experiment
from mtml_flows.own_data.options import EvaluationOptions
from mtml_flows.report.verdict import (
    ALONE,
    COSINE,
    DEFAULT,
    DEFAULT_ALONE,
    EVALUATION,
    ONE_METRIC,
    SEARCH,
    SHARED,
    UNLEARNED,
)
from mtml_flows.sweep.checks import can_keep_predictions, search_problem

METHODS = (
    *(DEFAULT, DEFAULT_ALONE, UNLEARNED, ALONE, ONE_METRIC, SHARED, f"{SHARED}_pooled"),
    *(
        name + variant
        for name in ("logistic", "lda", "forest", "svm")
        for variant in ("", "_pooled")
    ),
)
SEARCH_METHODS = (SEARCH, UNLEARNED, COSINE, "rca", "lfda", "lda_metric")
NEW_TASK_METHODS = (DEFAULT, ALONE, UNLEARNED, "lda_pooled")
REGRESSION_METHODS = (DEFAULT, "task_mean", "ridge", "ridge_pooled", "mixed_model", "boosting")
NEW_TASK_REGRESSION_METHODS = (DEFAULT, "task_mean", "ridge_pooled", "mixed_model")
LABELS_PER_CLASS = (1, 2, 3, 5, 10, 20)
_MOST_FOLDS = 5
_NEW_TASK_SPLITS, _MOST_NEW_TASKS = 12, 20


def comparison(dataset: Dataset, request: EvaluationOptions) -> Experiment:
    folds = choose_folds(dataset, request.folds, FOLDS if request.searches else _MOST_FOLDS)
    request = _with_scores(dataset, request, folds)
    keeps = request.keep_predictions and can_keep_predictions(dataset)
    keeps &= not request.searches
    usual = SEARCH_METHODS if request.searches else METHODS
    experiment = Experiment(
        name=EVALUATION,
        **_methods(dataset, request, REGRESSION_METHODS if dataset.is_numeric else usual),
        repeats=folds * (request.repeats or choose_repeats(dataset, folds)),
        protocol=_protocol(request, folds=folds, keep_predictions=keeps),
    )
    return _with_unlabelled(experiment, dataset)


def new_task(dataset: Dataset, request: EvaluationOptions) -> Experiment:
    if request.searches:
        raise InputError(
            "a new task's curve is one of classifying; leave out --leave-one-task-out, or search "
            'within a new task by a sweep with leave_out = "task"'
        )
    protocol = _protocol(request, leave_out="task", keep_predictions=False)
    tasks = len(left_out_tasks(dataset, protocol))
    usual = np.median(dataset.class_sizes[dataset.class_sizes > 0])
    sizes = [n for n in LABELS_PER_CLASS if n <= max(int(usual * (1 - LEFT_OUT_TEST_SHARE)), 1)]
    draws = request.repeats or -(-_NEW_TASK_SPLITS // tasks)
    experiment = Experiment(
        name="new task",
        **_methods(
            dataset,
            request,
            NEW_TASK_REGRESSION_METHODS if dataset.is_numeric else NEW_TASK_METHODS,
        ),
        **{PER_TASK if dataset.is_numeric else PER_CLASS: [0] * dataset.label_compatible + sizes},
        repeats=tasks * draws if tasks <= _MOST_NEW_TASKS else _MOST_NEW_TASKS * draws,
        protocol=protocol,
    )
    return _with_unlabelled(experiment, dataset)


def any_learns_from_unlabelled(request: EvaluationOptions) -> bool:
    """Of the methods that were asked for."""
    experiment = Experiment(**_asked_methods(request), protocol=Protocol(folds=2))
    return any(experiment.method(name).learns_from_unlabelled for name in experiment.methods)


def _with_unlabelled(experiment: Experiment, dataset: Dataset) -> Experiment:
    """Without such rows the key stays unset, so that the runs of earlier releases resume."""
    if not dataset.unlabelled:
        return experiment
    return experiment.model_copy(
        update={"protocol": replace(experiment.protocol, unlabelled=GIVEN)}
    )


def _protocol(request: EvaluationOptions, **keys: Any) -> Protocol:
    usual = REGRESSION_SCORING if request.is_regression else None
    return Protocol(
        seed=request.seed,
        tuning="fit",
        scoring=request.scoring[0] if request.scoring else usual,
        scores=tuple(request.scoring),
        unseen_classes=request.unseen_classes,
        standardize=request.standardize,
        center_tasks=request.center_tasks,
        normalize=request.l2_normalize,
        pca=request.pca,
        **keys,
    )


def _with_scores(dataset: Dataset, request: EvaluationOptions, folds: int) -> EvaluationOptions:
    """The goal's scores follow those asked for, as far as a fold's rows can have them."""
    check_goal(request.goal, next(iter(request.scoring), None), request.unseen_classes)
    for name in request.scoring:
        check_kind(get_score(name).name, is_numeric=dataset.is_numeric)
    if request.goal not in GOALS:
        return request
    names = goal_scores(request.goal, dataset.layout)
    aim = replace(request, scoring=[*request.scoring[:1], *names])
    test = make_split(dataset, _protocol(aim, folds=folds, keep_predictions=False), 0, 0).test
    able = (name for name in names[1:] if not search_problem(dataset, test, name))
    return replace(request, scoring=[*request.scoring, names[0], *able])


def _methods(dataset: Dataset, request: EvaluationOptions, usual: Sequence[str]) -> dict[str, Any]:
    """The experiment's keys that name its methods, and give them their parameters."""
    keys = _chosen_methods(dataset, request, usual)
    if request.shared_classes != "auto" and DEFAULT in keys["methods"]:
        keys["method_parameters"] = {DEFAULT: {"shared_classes": request.shared_classes}}
    return keys


def _chosen_methods(
    dataset: Dataset, request: EvaluationOptions, usual: Sequence[str]
) -> dict[str, Any]:
    """Those asked for must give every score. Of the usual ones, any that can decide will do."""
    if request.methods:
        return _asked_methods(request)
    methods = choose_methods(dataset, usual)
    for score in map(get_score, request.scoring[:1]):
        methods = [
            name
            for name in methods
            if score.suits(get_method(name, is_numeric=dataset.is_numeric).build())
        ]
    return {"methods": methods, "partly_scored": methods}


def _asked_methods(request: EvaluationOptions) -> dict[str, Any]:
    if not isinstance(request.methods, Mapping):
        return {"methods": request.methods}
    built_in = [n for n, m in request.methods.items() if isinstance(m, str) and ":" not in m]
    own = {name: m for name, m in request.methods.items() if name not in built_in}
    names = [request.methods[name] if name in built_in else name for name in request.methods]
    return {"methods": names, "estimators": own}


def choose_methods(dataset: Dataset, usual: Sequence[str] = METHODS) -> list[str]:
    several = len(dataset.tasks) > 1
    unable = set() if several else {ONE_METRIC, DEFAULT_ALONE}
    if not (several and dataset.label_compatible):
        unable |= {name for name in usual if name.endswith("_pooled")}
    if np.count_nonzero(dataset.class_sizes, axis=1).max() > MOST_CLASSES:
        unable |= {"svm"}
    unable |= {"svm_pooled"} if len(dataset.classes) > MOST_CLASSES else set()
    return [name for name in usual if name not in unable]


def choose_folds(dataset: Dataset, asked: int | None, usual: int = _MOST_FOLDS) -> int:
    """The usual number, or as many as the task with most groups can fill."""
    pairs = np.unique(np.column_stack([dataset.task_codes, dataset.group_codes]), axis=0)
    most = int(np.bincount(pairs[:, 0]).max())
    unit = "row" if dataset.groups is None else "group"
    if most < 2:
        raise InputError(
            f"every task has just one {unit}, so no task can be both trained and tested; "
            "--group should name something smaller than a task, such as a patient"
        )
    if asked is not None and not 2 <= asked <= most:
        raise InputError(f"--folds must be from 2 to {most}, the most {unit}s that a task has")
    return asked or min(usual, most)


def choose_repeats(dataset: Dataset, folds: int) -> int:
    """Small tables need more shuffles to settle, and can afford them."""
    if dataset.group_codes.max() < folds:
        return 1  # Each fold is one group, such as a block of time, in every shuffle.
    splits = 10 if dataset.X.size <= 20_000 else 5
    return -(-splits // folds)
