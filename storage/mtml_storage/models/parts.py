"""One way to look at the parts of any model: a TableModel, a Pipeline or a bare estimator."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from mtml.data.tasks import ONLY_TASK
from mtml.exceptions import InputError
from mtml.metrics import DenseMetrics, Metrics
from mtml.numerics.limits import available_memory, dense_bytes, installed_memory
from mtml.solver.state import HISTORY
from mtml_storage.models.table_model import TableModel
from mtml_storage.tables.reading import ONE_TASK


def final_estimator(model: Any) -> Any:
    if isinstance(model, TableModel):
        return model.estimator
    return final_estimator(model[-1]) if isinstance(model, Pipeline) else model


def method_name(model: Any) -> str:
    return model.method if isinstance(model, TableModel) else type(final_estimator(model)).__name__


def task_names(model: Any) -> list[str]:
    """The name of each task that has a metric of its own."""
    estimator = final_estimator(model)
    if getattr(estimator, "task_column", None) is None:
        return [ONE_TASK]
    if isinstance(model, TableModel):
        return list(model.tasks)
    return [str(task) for task in getattr(estimator, "tasks_", np.array([ONLY_TASK])).tolist()]


def input_names(model: Any, count: int) -> list[str]:
    """The names of the `count` features that the final estimator is given."""
    if isinstance(model, TableModel):
        if model.preprocessor.axes_ is None:
            return model.schema.feature_names
        return [f"PC{position + 1}" for position in range(count)]
    estimator = final_estimator(model)
    names = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
    column = getattr(estimator, "task_column", None)
    if names and column is not None:
        del names[names.index(column) if isinstance(column, str) else column]
    return names if len(names) == count else [f"x{position}" for position in range(count)]


def linear_metrics(estimator: Any) -> Metrics | None:
    """The metrics of an estimator that are linear in its input, else None."""
    return getattr(estimator, "metric_set_", None)


def linear_maps(estimator: Any) -> np.ndarray | None:
    """Their maps (T, r, d), unless there are too many for a fit that held whole matrices."""
    metrics = linear_metrics(estimator)
    if metrics is not None and not isinstance(metrics, DenseMetrics):
        # An export has no rows, and a task at most about three directions for each.
        directions = len(getattr(metrics, "sizes", range(3 * metrics.width)))
        n_rows = max(len(getattr(estimator, "train_rows_", ())), directions // 3)
        if dense_bytes(n_rows, metrics.width, len(metrics)) > installed_memory():
            return None
        # The maps, the metrics, and the chunks of both while they are written.
        if 4 * 8 * len(metrics) * metrics.width**2 > available_memory():
            return None
    return None if metrics is None else metrics.maps


def history(estimator: Any) -> dict[str, np.ndarray]:
    """The solver's record, one value for each round."""
    record = getattr(estimator, "history_", {})
    return {name: record[name] for name in HISTORY if name in record}


def holds_rows(estimator: Any) -> bool:
    """Whether training rows are part of the model, as neighbours, anchors or support vectors."""
    if linear_metrics(estimator) is not None:
        return len(getattr(estimator, "train_rows_", ())) > 0
    return not type(estimator).__module__.endswith("baselines.linear")


def check_fitted(model: Any) -> None:
    estimator = final_estimator(model)
    if not any(name.endswith("_") for name in getattr(estimator, "__dict__", ())):
        raise InputError(f"this {type(estimator).__name__} is not a fitted model; call fit first")
