"""Strips a model down to its metrics, for sharing."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from mtml.ensemble.prototypes import FEWEST_ROWS_BEHIND_A_MEAN
from mtml.exceptions import InputError
from mtml_storage.models import parts
from mtml_storage.models.table_model import TableModel
from mtml_storage.tables.names import listing

# A list of what stays, so that an attribute added later is left out unless it is named here.
_SHARED = frozenset(
    {"metric_set_", "certificate_", "tasks_", "classes_", "gamma_", "gamma0_", "steps_"}
    | {"n_features_in_", "feature_names_in_", "subspace_", "common_map_", "threshold_"}
    | {"task_position_", "best_params_", "scoring_", "shared_classes_"}
)
_SUMMARISING_STEPS = {"Preprocessor", "StandardScaler", "Normalizer", "PCA"}


def metric_only(model: Any) -> Any:
    """Copy a model without its training rows, their labels or their ids.

    This is what `mtml export` does. The copy can embed rows and take a new task, but not predict.

    Parameters
    ----------
    model : estimator, Pipeline or TableModel
        A fitted model with linear metrics.

    Returns
    -------
    estimator, Pipeline or TableModel
        A model of the same kind, with the metrics and the preprocessing.
    """
    if isinstance(model, TableModel):
        _check_task_means(model)
        estimator = _metric_only_estimator(model.estimator, model.method)
        schema = replace(model.schema, group=None)
        return replace(
            model,
            estimator=estimator,
            schema=schema,
            origins=None,
            notes=[],
            ranges=None,
            added_ranges={},
        )
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            _check_step(step)
        return Pipeline([*model.steps[:-1], (model.steps[-1][0], metric_only(model[-1]))])
    return _metric_only_estimator(model, parts.method_name(model))


def _metric_only_estimator(estimator: Any, method: str) -> Any:
    if parts.linear_metrics(estimator) is None:
        raise InputError(
            f"a {method} model has no linear metric that could be shared apart from its training "
            "rows; fit one that has, such as the default"
        )
    stripped = copy(estimator)
    params = estimator.get_params(deep=False)
    stripped.__dict__ = {k: v for k, v in vars(estimator).items() if k in _SHARED or k in params}
    stripped.train_weights_ = stripped.train_groups_ = None
    stripped.rule_ = estimator.rule_.without_rows()
    return stripped


def _check_task_means(model: TableModel) -> None:
    tasks = getattr(model.estimator, "train_tasks_", None)
    if not model.preprocessor.center_tasks or tasks is None:
        return
    codes, counts = np.unique(tasks, return_counts=True)
    if small := [model.tasks[code] for code in codes[counts < FEWEST_ROWS_BEHIND_A_MEAN]]:
        raise InputError(
            f"the mean of task {listing(small)} comes from fewer than {FEWEST_ROWS_BEHIND_A_MEAN} "
            "rows and would reveal them; fit without that task or without --center-tasks"
        )


def _check_step(step: Any) -> None:
    for _, inner, _ in getattr(step, "transformers_", ()):
        _check_step(inner)
    passes = step is None or isinstance(step, str) or getattr(step, "func", ...) is None
    if not (passes or hasattr(step, "transformers_") or type(step).__name__ in _SUMMARISING_STEPS):
        raise InputError(
            f"the step {type(step).__name__} may hold training rows or values from them; export "
            "the Pipeline's last step alone"
        )
