"""Brings the models of formats 1 and 2 up to today's stored forms. No other code knows of them.

A step looks at what a store holds, and not at its format's number, because format 2 saved a loaded
model of format 1 with the same gaps.
"""

from typing import Any, NamedTuple

import numpy as np

from mtml.data.tasks import UNKNOWN
from mtml.ensemble.votes import Votes
from mtml.metrics import DenseMetrics
from mtml.metrics.dense import leading_map
from mtml.solver.certificate import Certificate
from mtml_storage.models.forms import OURS
from mtml_storage.tables.ranges import Ranges

#: The first format with explicit stored forms.
FORMS_SINCE = 3

_RENAMED_CLASSES = {"Blend": "Ensemble", "Newcomer": "AddedTask", "View": "ClosedFormEmbedding"}
_RENAMED_FIELDS = {
    "Ensemble": {
        "strangers": "unknown_task_weights",
        "views": "embeddings",
        "sharpness": "inverse_temperature",
        "allowed": "allowed_classes",
        "newcomers": "added_tasks",
    },
    "KernelRidge": {"sharpness": "kernel_scale", "unit": "median_squared_distance"},
    "Member": {"sharpness": "inverse_temperature"},
    "TableModel": {"sharpness": "distance_power"},
}


class StoredObject(NamedTuple):
    """An object as a store describes it, with the values inside it already restored."""

    module: str
    name: str
    #: An estimator's arguments, if it is built through its constructor.
    params: dict[str, Any] | None
    state: dict[str, Any]


def upgrade_tree(tree: dict[str, Any]) -> dict[str, Any]:
    """A table's model was a node of its own kind, with its schema as plain JSON."""
    if tree["is"] != "table_model":
        return tree

    def node(name: str, state: dict[str, Any]) -> dict[str, Any]:
        return {"is": "object", "module": OURS, "class": name, "state": state}

    def as_tuple(items: list[Any]) -> dict[str, Any]:
        return {"is": "tuple", "items": items}

    fields, schema = dict(tree["fields"]), tree["schema"]
    columns = [
        node("Column", own | {"levels": as_tuple(own["levels"]), "codes": as_tuple([])})
        for own in schema["columns"]
    ]
    # At first, single quotes were part of a cell, and so of the names that a model holds.
    schema = {"single_quotes": False, "as_is": as_tuple([]), "group_within_task": False} | schema
    schema |= {"columns": as_tuple(columns), "missing": as_tuple(schema["missing"])}
    fields["schema"] = node("Schema", schema)
    if fields["origins"]:
        fields["origins"] = node("Origins", dict(fields["origins"]["items"]))
    return node("TableModel", fields)


def upgrade_object(stored: StoredObject) -> StoredObject:
    # Format 1 gave the file that one of our classes was in.
    if stored.module.partition(".")[0] != OURS:
        return stored
    name = _RENAMED_CLASSES.get(stored.name, stored.name)
    renamed = _RENAMED_FIELDS.get(name, {})
    state = {renamed.get(field, field): value for field, value in stored.state.items()}
    if name == "TableModel":
        # False was the default then, and not a choice.
        state["numeric_labels"] = state.get("numeric_labels") or None
        state |= {"ranges": _training_ranges(state), "added_ranges": {}}
    if stored.params is not None:
        _gather_metrics(state)
        _gather_certificate(state)
        _fill_in(name, stored.params, state)
    return StoredObject(OURS, name, stored.params, state)


def _training_ranges(model: dict[str, Any]) -> np.ndarray | None:
    """The columns' ranges, if the model holds every task's rows and its steps can be undone."""
    steps, estimator = model["preprocessor"], model["estimator"]
    tasks = getattr(estimator, "train_tasks_", None)
    has_all_rows = tasks is not None and len(np.unique(tasks)) == len(model["tasks"])
    if not has_all_rows or steps.l2_normalize or steps.axes_ is not None:
        return None
    rows = estimator.train_rows_
    if steps.center_tasks:
        rows = rows * steps.scale_ + steps.task_means_[tasks]
    elif steps.standardize:
        rows = rows * steps.scale_ + steps.mean_
    # A zero must come back as a zero, and not as a negative rounding error.
    return np.array(Ranges.of(np.where(abs(rows) < 1e-12 * steps.scale_, 0.0, rows)))


def _gather_metrics(state: dict[str, Any]) -> None:
    """Format 1 kept the metrics as loose attributes, and always voted."""
    if "components_" in state:
        maps = state.pop("components_")
        maps = maps.reshape(-1, *maps.shape[-2:])
        state["metric_set_"] = DenseMetrics(maps, state.pop("common_metric_"))
        state["rule_"] = Votes()


def _gather_certificate(state: dict[str, Any]) -> None:
    """Format 1 kept the certificate as loose attributes too."""
    if "objective_" in state:
        state["certificate_"] = Certificate(
            objective=state.pop("objective_"),
            lower_bound=state.pop("lower_bound_", None),
            gap=state.pop("duality_gap_", None),
            n_iter=state.pop("n_iter_", None),
            history=state.pop("history_", None),
        )
    elif "n_iter_" in state:
        state["steps_"] = state.pop("n_iter_")


def _fill_in(name: str, params: dict[str, Any], state: dict[str, Any]) -> None:
    """Give an estimator the attributes that it would have if it had been fitted today."""
    if isinstance(column := params.get("task_column"), str) and "feature_names_in_" in state:
        state.setdefault("task_position_", list(state["feature_names_in_"]).index(column))
    if metrics := state.get("metric_set_"):
        state.setdefault("train_weights_", None)
        state.setdefault("train_groups_", None)
        state["shared_classes_"] = _shared_classes(state)
        is_cut = params.get("n_components") and isinstance(metrics, DenseMetrics)
        if is_cut and "common_map_" not in state:
            # An export has no rows to rank the axes by.
            rows = state.get("train_rows_", ())
            rows = rows if len(rows) else np.eye(len(metrics.common))
            state["common_map_"] = leading_map(metrics.map(UNKNOWN), rows, metrics.width)
    if name == "MultiTaskClassifier":
        state.pop("cv_results_", None)
    if name == "Preprocessor" and "mean_" in state:
        state.setdefault("categories_", {})
        state["n_values_"] = None
    if name in ("TaskLDA", "TaskLogisticRegression") and "coef_" in state:
        state.setdefault("allowed_", np.ones((len(state["tasks_"]), len(state["classes_"])), bool))


def _shared_classes(state: dict[str, Any]) -> bool:
    """The decision was not stored. It was whether a row's class is in most other tasks too."""
    if (allowed := getattr(state["rule_"], "allowed_classes", None)) is not None:
        return bool((allowed == allowed[0]).all())
    if not len(labels := state.get("train_labels_", ())):
        return True
    pairs = np.unique(np.column_stack([state["train_tasks_"], labels]), axis=0)
    other_tasks = np.bincount(pairs[:, 1])[labels] - 1
    return bool(other_tasks.mean() >= (len(np.unique(pairs[:, 0])) - 1) / 2)
