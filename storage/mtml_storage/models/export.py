"""Strips a model down to its metrics, for sharing, and refuses one that would show somebody."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline

from mtml.data.tasks import feature_labels
from mtml.estimators.preprocessing import Preprocessor
from mtml.exceptions import InputError
from mtml.metrics import ChainedMetrics
from mtml_storage.models import parts
from mtml_storage.models.support import FEWEST_GROUPS, Support, indicators
from mtml_storage.models.table_model import TableModel
from mtml_storage.tables.names import listing

# A list of what stays, so that an attribute added later is left out unless it is named here.
_SHARED = frozenset(
    {"metric_set_", "certificate_", "tasks_", "classes_", "gamma_", "gamma0_", "steps_"}
    | {"n_features_in_", "feature_names_in_", "subspace_", "common_map_", "threshold_"}
    | {"task_position_", "best_params_", "scoring_", "shared_classes_"}
)
_SUMMARISING_STEPS = {"Preprocessor", "TextEncoder", "StandardScaler", "Normalizer", "PCA"}
_TOO_FEW = f"fewer than {FEWEST_GROUPS} groups (or rows, where there are no groups)"


def metric_only(model: Any) -> Any:
    """Copy a model without its training rows, so that it can be shared.

    This is what `mtml export` does. The copy keeps the metrics and the preprocessing. It holds no
    row, label or id, no minimum or quantile of a column, no class mean over a category, and no name
    of a class that has fewer than five groups. Without groups, each row counts as one.

    Parameters
    ----------
    model : TableModel, estimator or Pipeline
        A fitted model with linear metrics.

    Returns
    -------
    TableModel, estimator or Pipeline
        It embeds rows as `model` does, and classifies those of the tasks that are added to it.

    Raises
    ------
    InputError
        If the model's map is built on training rows, or if one of its categories or means rests
        on fewer than five groups.
    """
    estimator = parts.final_estimator(model)
    if is_regressor(estimator):
        raise InputError(
            "a regressor predicts from its training rows, so it cannot be exported without them; "
            "share its predictions, or the default's feature_scales_"
        )
    if parts.linear_metrics(estimator) is None:
        raise InputError(
            f"a {parts.method_name(model)} model has no linear metric that could be shared apart "
            "from its training rows; fit one that has, such as the default"
        )
    if isinstance(model, TableModel):
        return _export_table_model(model)
    groups = estimator.train_groups_
    support = Support.of_estimator(estimator, groups)
    has_means = isinstance(model, Pipeline) or isinstance(estimator.metric_set_, ChainedMetrics)
    if has_means and support.features.min() < FEWEST_GROUPS:
        raise InputError(f"the means of the columns rest on {_TOO_FEW}; fit on more")
    for step in _steps(model):
        if isinstance(step, Preprocessor) and parts.holds_rows(estimator):
            _refuse_uncounted_means(step, estimator)
            columns, is_indicator = _columns_of(step)
            support = support.before(step, estimator, is_indicator=is_indicator, groups=groups)
            _check_means(support, step, columns, is_indicator, estimator.tasks_)
    return _ending_in(model, _without_rows(estimator, support))


def _refuse_uncounted_means(step: Preprocessor, estimator: Any) -> None:
    """Only `mtml fit` counts the groups of a task that has no labelled row."""
    if not getattr(estimator, "learns_from_unlabelled", False) or not estimator._has_rows_of_fit:
        return
    labelled = estimator.tasks_[np.unique(estimator.train_tasks_)].astype(str)
    if len(others := np.setdiff1d(step.tasks_.astype(str), labelled)):
        raise InputError(
            f"the task {listing(others.tolist())} has no labelled row, so its mean may rest on "
            f"{_TOO_FEW}; fit again without that task, or without center_tasks"
        )


def _export_table_model(model: TableModel) -> TableModel:
    schema, steps, estimator = model.schema, model.preprocessor, model.estimator
    if schema.task is not None and schema.task == schema.group:
        raise InputError(
            f"the column {schema.task!r} gives both the groups and the tasks, so an export would "
            "name every group; fit again with another --task, or with none"
        )
    is_indicator = indicators(schema)
    support = model.support or _support_of_released_model(model)
    columns = [column.name for column in schema.columns for _ in column.feature_names]
    _check_means(support, steps, columns, is_indicator, model.tasks)
    if model.support and steps.axes_ is not None:  # Every component mixes all the columns.
        are_all_safe = np.full(len(steps.axes_), support.has_safe_class_means.all())
        support = replace(support, has_safe_class_means=are_all_safe)
    return replace(
        model,
        estimator=_without_rows(estimator, support),
        schema=replace(schema, group=None),
        origins=None,
        notes=[],
        ranges=None,
        added_ranges={},
    )


def _support_of_released_model(model: TableModel) -> Support:
    """Before format 3, a model recorded no support, and its groups only if they were its ids."""
    schema, estimator, is_indicator = model.schema, model.estimator, indicators(model.schema)
    ids_are_groups = schema.group is not None and schema.identifier == schema.group
    groups = model.origins.ids if model.origins and ids_are_groups else None
    can_count = parts.holds_rows(estimator) and (ids_are_groups or schema.group is None)
    if is_indicator.any() and not can_count:
        names = [column.name for column in schema.columns if column.levels]
        raise InputError(
            "an earlier mtml fitted this model, and did not count the groups in the categories of "
            f"{listing(names)}; fit it again, and export that"
        )
    support = Support.of_estimator(estimator, groups)
    return support.before(model.preprocessor, estimator, is_indicator=is_indicator, groups=groups)


def _without_rows(estimator: Any, support: Support) -> Any:
    stripped = copy(estimator)
    params = estimator.get_params(deep=False)
    stripped.__dict__ = {k: v for k, v in vars(estimator).items() if k in _SHARED or k in params}
    stripped.train_weights_ = stripped.train_groups_ = None
    # A class may be a person, as it is in verification.
    is_common = np.isin(estimator.classes_.astype(str), support.common_classes)
    stripped.classes_ = estimator.classes_[is_common]
    stripped.rule_ = estimator.rule_.without_rows(
        estimator._gallery() if parts.holds_rows(estimator) else None,
        features=support.has_safe_class_means,
        classes=is_common,
    )
    return stripped


def _check_means(
    support: Support,
    steps: Preprocessor,
    columns: Sequence[Any],
    is_indicator: np.ndarray,
    tasks: Sequence[Any],
) -> None:
    """Refuse rare categories, and means of few values. `columns` names each feature's column."""

    def named(is_rare: Any) -> str:
        return listing(list(dict.fromkeys(map(str, compress(columns, is_rare)))))

    is_rare = support.features < FEWEST_GROUPS
    if (is_rare & is_indicator).any():
        raise InputError(
            f"a category in the column {named(is_rare & is_indicator)} rests on {_TOO_FEW}, and an "
            "export would reveal them; merge the rare categories, or fit again without the column "
            "(--ignore)"
        )
    is_rare &= support.features > 0
    if is_rare.any():
        raise InputError(
            f"the mean of the column {named(is_rare)} rests on {_TOO_FEW}, "
            "and an export would reveal them; fit again without the column (--ignore)"
        )
    is_rare = (support.tasks > 0) & (support.tasks < FEWEST_GROUPS)
    if steps.center_tasks and is_rare.any():
        small = [str(task) for task, own in zip(tasks, is_rare, strict=True) if own.any()]
        raise InputError(
            f"in task {listing(small)}, the mean of the column {named(is_rare.any(axis=0))} rests "
            f"on {_TOO_FEW}, and an export would reveal them; fit again without that task or "
            "column, or without --center-tasks"
        )


def _steps(model: Any) -> Iterator[Any]:
    """The transformers before the estimator, once each is known to hold only summaries."""
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            yield from _checked(step)
        yield from _steps(model[-1])


def _checked(step: Any) -> Iterator[Any]:
    if hasattr(step, "transformers_"):
        for _, inner, _ in step.transformers_:
            yield from _checked(inner)
    elif type(step).__name__ in _SUMMARISING_STEPS:
        yield step
    elif not (step is None or isinstance(step, str) or getattr(step, "func", ...) is None):
        raise InputError(
            f"the step {type(step).__name__} may hold training rows or values from them; export "
            "the Pipeline's last step alone"
        )


def _ending_in(model: Any, estimator: Any) -> Any:
    if not isinstance(model, Pipeline):
        return estimator
    return Pipeline([*model.steps[:-1], (model.steps[-1][0], _ending_in(model[-1], estimator))])


def _columns_of(step: Preprocessor) -> tuple[list[Any], np.ndarray]:
    """The column of each of the step's features, and whether that holds categories."""
    names = getattr(step, "feature_names_in_", np.arange(step.n_features_in_)).tolist()
    sizes = {names[position]: len(levels) for position, levels in step.categories_.items()}
    columns = [name for name in feature_labels(step) for _ in range(sizes.get(name, 1))]
    return columns, np.array([sizes.get(name, 1) > 1 for name in columns])
