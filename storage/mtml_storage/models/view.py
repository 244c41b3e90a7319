"""What people and reports want to know about a model."""

from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass
from itertools import repeat
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from mtml.data.examples import positions_by
from mtml.exceptions import InputError
from mtml.numerics.linalg import gram
from mtml.selection.error_tally import ErrorTally
from mtml_storage.models import parts
from mtml_storage.models.store import KIND, load_model
from mtml_storage.models.table_model import TableModel
from mtml_storage.store.locations import Target
from mtml_storage.store.whole import read_store
from mtml_storage.tables.names import count, listing


@dataclass(frozen=True)
class ModelView:
    """Any model in one shape. What a model lacks is None.

    Attributes
    ----------
    feature_stress : ndarray of shape (tasks, features)
        The squared distance that a step of one standard deviation in a feature makes under a
        task's metric, as a share of that task's total.
    importance : ndarray
        As in `TableModel`.
    rows, embedded : ndarray
        The training rows as the estimator was given them, and under their tasks' metrics.
    """

    method: str
    tasks: list[str]
    classes: list[str]
    feature_names: list[str]
    facts: dict[str, str]
    notes: list[str]
    metrics: np.ndarray | None
    common_metric: np.ndarray | None
    history: dict[str, np.ndarray] | None
    feature_stress: np.ndarray | None
    rows: np.ndarray | None
    embedded: np.ndarray | None
    row_labels: np.ndarray | None
    row_tasks: np.ndarray | None
    estimator: Any
    importance: np.ndarray | None = None


def model_view(path: Target) -> ModelView:
    model = load_model(path)
    estimator, tasks = parts.final_estimator(model), parts.task_names(model)
    maps, rows = parts.linear_maps(estimator), getattr(estimator, "train_rows_", None)
    metrics, is_table = parts.linear_metrics(estimator), isinstance(model, TableModel)
    codes = None if rows is None else getattr(estimator, "train_tasks_", np.zeros(len(rows), int))
    return ModelView(
        method=parts.method_name(model),
        tasks=tasks,
        classes=_classes(estimator),
        feature_names=_feature_names(model),
        facts=model_facts(model),
        notes=list(model.notes) if is_table else [],
        metrics=None if maps is None else gram(maps),
        common_metric=None if metrics is None else metrics.common,
        history=parts.history(estimator) or None,
        feature_stress=_stress(model, rows),
        rows=rows,
        embedded=None if rows is None else _embed_training_rows(estimator, rows, codes),
        row_labels=None
        if rows is None or not _classes(estimator)
        else np.array(_classes(estimator), dtype=object)[estimator.train_labels_],
        row_tasks=None if rows is None else np.array(tasks)[codes],
        estimator=estimator,
        importance=model.importance if is_table else None,
    )


def model_facts(model: Any) -> dict[str, str]:
    """A model in a few labelled lines."""
    estimator, classes = parts.final_estimator(model), _classes(parts.final_estimator(model))
    is_table = isinstance(model, TableModel)
    tasks = model.tasks if is_table else parts.task_names(model)
    features = _feature_names(model)
    facts = {
        "method": f"{model.method} ({type(estimator).__name__})" if is_table else repr(model),
        "tasks": f"{len(tasks):,}: {listing(tasks)}",
        "label": repr(model.schema.label) if is_table else "",
        "classes": f"{len(classes):,}: {listing(classes)}" if classes else "",
        "shared classes": _shared_classes(estimator) if len(tasks) > 1 else "",
        "features": f"{len(features):,}: {listing(features)}",
        "text encoder": _text_encoder(model) if is_table else "",
        "preprocessing": _preprocessing(model) if is_table else "",
        "members": _members(estimator),
        "held-out error": _held_out_error(estimator),
        "unlabelled rows": _unlabelled_rows(estimator),
        "steps": getattr(estimator, "summary_", ""),
        "sharing": _sharing(estimator),
        "objective": _objective(estimator),
        "training rows": _training_rows(estimator),
    }
    return {name: " ".join(text.split()) for name, text in facts.items() if text}


def format_facts(facts: dict[str, str]) -> str:
    width = max(map(len, facts))
    return "\n".join(f"{name:<{width}}  {text}" for name, text in facts.items())


def describe_model(path: Target) -> str:
    return format_facts(model_facts(load_model(path)))


def verify_model(path: Target) -> list[str]:
    """What is wrong with a model whose files are intact; nothing, for a sound one."""
    try:
        estimator = parts.final_estimator(load_model(path))
        arrays = read_store(path, KIND).arrays
    except InputError as error:
        return [str(error)]
    problems = []
    if (fitted := parts.linear_metrics(estimator)) is not None:
        if not _is_finite(fitted):
            problems.append("a metric is not finite")
        elif "metrics" in arrays:
            metrics = gram(fitted.maps)
            if not np.allclose(arrays["metrics"], metrics, atol=1e-9 * abs(metrics).max()):
                problems.append("the variable `metrics` is not the metric that the model applies")
    objective = getattr(estimator, "objective_", np.nan)
    if getattr(estimator, "lower_bound_", np.nan) > objective + 1e-6 * abs(objective) + 1e-9:
        problems.append("the lower bound exceeds the objective")
    return problems


def _is_finite(part: Any) -> bool:
    return (
        all(map(_is_finite, vars(part).values())) if is_dataclass(part) else np.isfinite(part).all()
    )


def _classes(estimator: Any) -> list[str]:
    return [str(label) for label in getattr(estimator, "classes_", ())]


def _feature_names(model: Any) -> list[str]:
    if isinstance(model, TableModel):
        return model.schema.feature_names
    estimator = parts.final_estimator(model)
    has_task = getattr(estimator, "task_column", None) is not None
    return parts.input_names(model, estimator.n_features_in_ - has_task)


def _stress(model: Any, rows: np.ndarray | None) -> np.ndarray | None:
    estimator = parts.final_estimator(model)
    metrics, scales = parts.linear_metrics(estimator), getattr(estimator, "feature_scales_", None)
    maps: Iterator[np.ndarray]
    if metrics is not None:
        maps = map(metrics.map, range(len(metrics)))
    elif scales is not None:
        maps = repeat(np.diag(scales), len(estimator.tasks_))
    else:
        return None
    if isinstance(model, TableModel):
        axes, spread = model.preprocessor.axes_, model.spread
        maps = maps if axes is None else map(np.matmul, maps, repeat(axes))
    else:
        spread = np.ones(1) if rows is None else rows.std(axis=0)
    weights = np.array([(own**2).sum(axis=0) for own in maps]) * spread**2
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)


def _embed_training_rows(estimator: Any, rows: np.ndarray, codes: Any) -> np.ndarray | None:
    if (metrics := parts.linear_metrics(estimator)) is not None:
        embedded = np.empty((len(rows), metrics.width))
        for code, own in positions_by(codes):
            embedded[own] = metrics.embed(rows[own], code)
        return embedded
    if not hasattr(estimator, "transform"):
        return None
    import pandas as pd

    table, column = pd.DataFrame(rows), getattr(estimator, "task_column", None)
    names = list(getattr(estimator, "feature_names_in_", ()))
    if column is not None:
        at = names.index(column) if isinstance(column, str) else column % (rows.shape[1] + 1)
        table.insert(at, "task", estimator.tasks_[codes])
    return estimator.transform(table.set_axis(names or range(table.shape[1]), axis=1))


def _text_encoder(model: TableModel) -> str:
    columns = [column for column in model.schema.columns if column.encoder]
    if not columns or (weights := columns[0].encoder) is None:
        return ""
    revision = f"revision {weights.revision[:12]}, " if weights.revision else ""
    names = listing(column.name for column in columns)
    return f"{weights.name} ({revision}checksum {weights.checksum[:12]}), for {names}"


def _preprocessing(model: TableModel) -> str:
    steps = model.preprocessor
    chosen = {
        "L2 normalised": steps.l2_normalize,
        "centred per task": steps.center_tasks,
        "standardised": steps.standardize,
        f"PCA to {0 if steps.axes_ is None else len(steps.axes_)}": steps.axes_ is not None,
        "scaled by the model": getattr(model.estimator, "_scales_columns", False)
        and not steps.standardize,
    }
    return ", ".join(name for name, is_used in chosen.items() if is_used) or "none"


def _shared_classes(estimator: Any) -> str:
    """For the one method that can be told otherwise."""
    if not hasattr(estimator, "members_") or is_regressor(estimator):
        return ""
    is_shared = estimator.shared_classes_
    text = "yes, any task may have any class" if is_shared else "no, each task keeps to its own"
    if estimator.shared_classes != "auto":
        return f"{text} (as given)"
    return f"{text} (judged by their overlap; else --shared-classes {'no' if is_shared else 'yes'})"


def _members(estimator: Any) -> str:
    """The heaviest three."""
    if not hasattr(estimator, "members_"):
        return ""
    table = estimator.members_
    if is_regressor(estimator):
        names = list(table["name"])
    else:
        names = [
            f"{rule} ({metric})"
            for rule, metric in zip(table["rule"], table["metric"], strict=True)
        ]
    used = [
        f"{weight:.0%} {name}"
        for weight, name in zip(table["weight"], names, strict=True)
        if weight
    ]
    return "; ".join(used[:3]) + (f"; and {len(used) - 3} more" if used[3:] else "")


def _held_out_error(estimator: Any) -> str:
    if not hasattr(estimator, "held_out_predictions_"):
        return ""
    tally = ErrorTally()
    tally.add(estimator.train_labels_ - estimator.held_out_predictions_)
    return str(tally)


def _unlabelled_rows(estimator: Any) -> str:
    if not (used := getattr(estimator, "n_unlabelled_", 0)):
        return ""
    if getattr(estimator, "supervised_score_", None) is None:
        return f"{used:,} used"
    return (
        f"{used:,} used; held-out accuracy {estimator.best_score_:.1%} with them, "
        f"{estimator.supervised_score_:.1%} without"
    )


def _sharing(estimator: Any) -> str:
    if hasattr(estimator, "gamma0"):
        return f"{_weight(estimator, 'gamma')}, {_weight(estimator, 'gamma0')}"
    if hasattr(estimator, "gamma_"):
        how = "of the von Neumann member" if hasattr(estimator, "members_") else "cross-validated"
        return f"gamma {estimator.gamma_:.4g}, gamma0 {estimator.gamma0_:.4g} ({how})"
    return ""


def _weight(estimator: Any, name: str) -> str:
    """A weight as it was given, or as "auto" chose it from the data's scale."""
    given = getattr(estimator, name)
    if given != "auto":
        return f"{name} {given:.4g}"
    solved = getattr(estimator, "model_", estimator)  # A nonlinear model holds a linear one.
    return f"{name} {getattr(solved, f'{name}_'):.4g} (auto)"


def _objective(estimator: Any) -> str:
    objective, gap = (getattr(estimator, name, None) for name in ("objective_", "duality_gap_"))
    if not isinstance(objective, float):
        return ""
    if gap is None or not np.isfinite(gap):
        return f"{objective:.6g} (this method proves no bound)"
    return f"{objective:.6g}, proven gap to the optimum {gap:.1e}"


def _training_rows(estimator: Any) -> str:
    if not parts.holds_rows(estimator):
        return "none in the model"
    rows = getattr(estimator, "train_rows_", None)
    held = "some" if rows is None else count(len(rows), "row")
    advice = (
        "; `mtml export` leaves them out" if parts.linear_metrics(estimator) is not None else ""
    )
    return f"the model contains {held} of training data, so guard it like the table{advice}"
