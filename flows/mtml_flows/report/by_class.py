"""What a task's classes allow: no balanced score with one class, and two more scores with two."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mtml.experiments.statistics import pooled_errors
from mtml.selection import is_search_score

SENSITIVITY, SPECIFICITY = TWO_CLASS_SCORES = ("sensitivity", "specificity")
# These are means over the rows, whatever their classes. All other scores compare classes.
_DEFINED_FOR_ONE_CLASS = {"error", "accuracy", "neg_log_loss", "neg_brier_score", "recall"}


def one_class_tasks(facts: Mapping[str, Any], cells: pd.DataFrame) -> list[str]:
    """The tasks whose rows are all of one class. Older runs tell by their cells' counts."""
    if "only_class" in facts or "variances" in facts:
        return list(facts.get("only_class", ()))
    counts = _class_counts(cells["details"].iloc[0]) if "details" in cells else None
    tested = counts["tested"] if counts else ()
    return [task for task, own in zip(facts["tasks"], tested, strict=False) if len(own) == 1]


def where_defined(
    per_task: Mapping[str, np.ndarray], scores: Iterable[str], has_one_class: np.ndarray
) -> dict[str, np.ndarray]:
    """Those of the scores that compare classes, with NaN for the tasks that have only one."""
    return {
        name: np.where(has_one_class, np.nan, per_task[name])
        for name in scores
        if name not in _DEFINED_FOR_ONE_CLASS and not is_search_score(name)
    }


def positive_name(facts: Mapping[str, Any]) -> str | None:
    """A run names its classes only if it keeps predictions."""
    is_named = "positive_class" in facts and "classes" in facts
    return facts["classes"][facts["positive_class"]] if is_named else None


def two_class_scores(
    facts: Mapping[str, Any], cells: pd.DataFrame, folds: int
) -> dict[str, np.ndarray]:
    """Sensitivity and specificity by cell and task, pooled over each round of folds.

    Under "n_" and each name is the number of rows that it rests on. Without two classes, or
    without the cells' counts, the result is empty.
    """
    counts = list(map(_class_counts, cells["details"])) if "positive_class" in facts else []
    if not counts or not all(counts):
        return {}

    def by_class(name: str) -> np.ndarray:
        """A cell lists only the classes that a task has."""
        table = np.zeros((len(cells), len(facts["tasks"]), 2))
        for at, task in enumerate(facts["tasks"]):
            classes = [facts["only_class"][task]] if task in facts["only_class"] else [0, 1]
            table[:, at, classes] = [own[name][at] for own in counts if own]
        return table

    wrong, tested = by_class("wrong"), by_class("tested")
    recalls, rows = np.empty_like(wrong), np.empty_like(wrong)
    rounds = cells.groupby(["method", "parameters", "draw", cells["repeat"] // folds])
    for own in rounds.indices.values():
        recalls[own] = 1 - pooled_errors(wrong[own, ..., None], tested[own, ..., None])
        rows[own] = tested[own].sum(axis=0)
    positive = facts["positive_class"]
    scores: dict[str, np.ndarray] = {}
    for name, code in ((SENSITIVITY, positive), (SPECIFICITY, 1 - positive)):
        scores |= {name: recalls[..., code], f"n_{name}": rows[..., code]}
    return scores


def _class_counts(details: str) -> dict[str, list[list[int]]] | None:
    return json.loads(details or "{}").get("classes")
