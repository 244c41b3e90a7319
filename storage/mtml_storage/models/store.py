"""Saves and loads models. The root group is for readers; the group `state` restores the model."""

import json
from typing import Any

import numpy as np

from mtml.exceptions import InputError
from mtml.metrics import LowRankMetrics
from mtml.numerics.linalg import gram
from mtml_storage.models import parts
from mtml_storage.models.codec import Packer, Unpacker
from mtml_storage.models.table_model import TableModel
from mtml_storage.store.locations import Target
from mtml_storage.store.whole import read_store, write_store

KIND = "model"
TREE = "state/tree"
Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]


def save_model(model: Any, path: Target, *, force: bool = False) -> None:
    """Save a fitted model as a Zarr store of arrays and JSON, without pickle.

    The store is written whole or not at all.

    Parameters
    ----------
    model : estimator, Pipeline or TableModel
        A fitted estimator of mtml, a Pipeline that ends in one, or a model that was loaded.
    path : str or Path
        A folder or an ``s3://`` address.
    force : bool, default=False
        Whether to replace a model that is there already.
    """
    parts.check_fitted(model)
    variables = _readable_variables(model)
    packer = Packer({name: values for name, (_, values) in variables.items()})
    tree = packer.pack(model)
    variables[TREE] = ((), np.array(json.dumps(tree, allow_nan=False), dtype=object))
    for name, values in packer.arrays.items():
        prefix = name.removeprefix("state/")
        variables[name] = (tuple(f"{prefix}_axis_{axis}" for axis in range(values.ndim)), values)
    write_store(path, KIND, variables, _attributes(model), force=force)


def load_model(path: Target) -> Any:
    """Load a model that `mtml fit` or `save_model` wrote, in this or an earlier release.

    Every file is checked against its checksum, and no code from the store is run.

    Parameters
    ----------
    path : str or Path
        A folder, an ``s3://`` address or a packed zip file.

    Returns
    -------
    TableModel, estimator or Pipeline
        A `TableModel` if `mtml fit` wrote the store, and otherwise the kind of object that was
        saved.
    """
    stored = read_store(path, KIND)
    try:
        unpacker = Unpacker(stored.arrays, stored.attributes["format_version"])
        return unpacker.restore(json.loads(stored.arrays[TREE].item()))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a model that this mtml can restore ({error!r}); if a newer mtml "
            "wrote it, upgrade"
        ) from None


def _attributes(model: Any) -> dict[str, Any]:
    estimator = parts.final_estimator(model)
    attributes = {
        "method": parts.method_name(model),
        "estimator": type(estimator).__name__,
        "contains_training_rows": parts.holds_rows(estimator),
    }
    for name in ("objective", "lower_bound", "duality_gap", "gamma", "gamma0"):
        value = getattr(estimator, f"{name}_", getattr(estimator, name, None))
        if isinstance(value, int | float | np.floating) and np.isfinite(value):
            attributes[name] = float(value)
    return attributes


def _readable_variables(model: Any) -> Variables:
    estimator = parts.final_estimator(model)
    variables: Variables = {"task": (("task",), np.array(parts.task_names(model)))}
    history = parts.history(estimator)
    for name, values in history.items():
        variables["round"] = (("round",), np.arange(1, len(values) + 1))
        variables[name] = (("round",), values)
    if (metrics := parts.linear_metrics(estimator)) is not None:
        names = np.array(parts.input_names(model, len(metrics.common)))
        variables |= {
            "feature": (("feature",), names),
            "other_feature": (("other_feature",), names),
            "common_metric": (("feature", "other_feature"), metrics.common),
        }
    if isinstance(metrics, LowRankMetrics):
        variables |= {
            "common_components": (("other_feature", "feature"), metrics.root),
            "directions": (("direction", "feature"), metrics.directions),
            "direction_size": (("direction",), metrics.sizes),
            "direction_task": (
                ("direction",),
                np.repeat(np.arange(len(metrics)), np.diff(metrics.starts)),
            ),
        }
    if (maps := parts.linear_maps(estimator)) is not None:
        variables |= {
            "components": (("task", "component", "feature"), maps),
            "metrics": (("task", "feature", "other_feature"), gram(maps)),
        }
    if isinstance(model, TableModel):
        variables |= _preprocessing_variables(model)
    return variables


def _preprocessing_variables(model: TableModel) -> Variables:
    steps = model.preprocessor
    variables: Variables = {
        "column": (("column",), np.array(model.schema.feature_names)),
        "column_mean": (("column",), steps.mean_),
        "column_scale": (("column",), steps.scale_),
    }
    if steps.center_tasks and parts.task_names(model) == model.tasks:
        variables["task_mean"] = (("task", "column"), steps.task_means_)
    if steps.axes_ is not None:
        variables["pca_axes"] = (("feature", "column"), steps.axes_)
    return variables
