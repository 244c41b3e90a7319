"""Scores of held-out predictions, for tuning, sweeps and reports alike.

A score is scikit-learn's scorer of that name, applied to each task, an entry of `OWN_SCORES`, or a
score of search or of pairs, which is computed from embeddings.
Accuracy and balanced accuracy, averaged over tasks, are both a sum of row weights over the rows
that were predicted right.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics
from sklearn.utils import check_consistent_length
from sklearn.utils.metadata_routing import MetadataRequest

from mtml.data.examples import codes, count_rows, share_labels
from mtml.data.tasks import read_tasks, task_column_in
from mtml.exceptions import InputError, suggestion
from mtml.numerics.linalg import Array
from mtml.selection import ACROSS, GOALS, is_regression_score, is_search_score, scorer_name
from mtml.selection.folds import Layout
from mtml.selection.held_out import HeldOut, last_step
from mtml.selection.replay import ONE_CLASS, if_defined, of_numbers, replay
from mtml.selection.retrieval_scores import scored_queries, search_score
from mtml.solver.digest import digest

ACCURACIES = ("accuracy", "balanced_accuracy")
#: Every regression records these. The first two are errors, so for them lower is better.
USUAL_FOR_NUMBERS = ("rmse", "mae", "r2")


class Need(NamedTuple):
    """What a score takes from a model: in words, by any of which methods, and as which fields."""

    words: str
    methods: tuple[str, ...]
    fields: tuple[str, ...]


CLASSES = Need("predictions", ("predict",), ("predicted",))
PROBABILITIES = Need("probabilities", ("predict_proba",), ("probabilities",))
RANKING = Need(
    "probabilities or decision values",
    ("predict_proba", "decision_function"),
    ("probabilities", "decisions"),
)
EMBEDDINGS = Need("embeddings", ("transform",), ("embedded",))
ONE_SPACE = Need("embeddings", ("transform",), ("embedded_in_common",))


@dataclass(frozen=True)
class Score:
    """Higher is better. `compute` gives each task's value, or in words why it has none.

    Under the key UNKNOWN, it may say which rows the values leave out.
    """

    name: str
    compute: Callable[[HeldOut], Mapping[int, float | str]]
    needs: Need = CLASSES

    def of(self, held: HeldOut, n_tasks: int) -> tuple[Array, str]:
        """Each task's value, and the reason for any NaN of a task that has rows."""
        check_kind(self.name, is_numeric=not held.n_classes)
        values = np.full(n_tasks, np.nan)
        if all(getattr(held, name) is None for name in self.needs.fields):
            return values, f"the method gives no {self.needs.words}"
        with warnings.catch_warnings(action="ignore"):
            found = self.compute(held)
        for task, value in found.items():
            if not isinstance(value, str):
                values[task] = value
        return values, ", or ".join(sorted({v for v in found.values() if isinstance(v, str)}))

    def suits(self, estimator: Any) -> bool:
        return any(hasattr(estimator, method) for method in self.needs.methods)

    @property
    def needs_the_model(self) -> bool:
        """Whether stored predictions do not suffice."""
        return self.needs not in (CLASSES, RANKING, PROBABILITIES)

    def check_labels(self, labels: Array, tasks: Array, groups: Array | None = None) -> None:
        """Refuse a score that no task could have, however well a model did."""
        if is_search_score(self.name):
            found = scored_queries(self.name, Layout.of(tasks, labels, groups)).values()
            if all(isinstance(queries, str) for queries in found):
                raise _no_task_has(self.name, ", or ".join(sorted(set(found))))
        if self.name in ACCURACIES or self.needs_the_model or is_regression_score(self.name):
            return
        labels, tasks = codes(labels), codes(tasks)
        sizes = count_rows(tasks, labels, (tasks.max() + 1, labels.max() + 1))
        held = HeldOut(labels, tasks, labels, sizes.shape[1], share_labels(sizes))
        values, reason = self.of(held.with_answers(labels), len(sizes))
        if np.isnan(values).all():
            raise _no_task_has(self.name, reason)


def _no_task_has(name: str, reason: str) -> InputError:
    return InputError(f"no task can have the score {name!r}: {reason}")


@dataclass(frozen=True, eq=False)
class Scorer:
    """Turn one of mtml's scores into a scikit-learn scorer.

    It computes the score for each task in the model's task column, and gives their mean. Call it as
    ``scorer(model, X, y, groups=None)``. `groups` can also come by scikit-learn's metadata routing.

    Parameters
    ----------
    name : str
        The score, such as "map", "recall@10_across" or "pair_roc_auc".

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import cross_val_score
    >>> from mtml import RCA
    >>> X, y = load_wine(return_X_y=True)
    >>> bool(cross_val_score(RCA(shrinkage=0), X, y, scoring=Scorer("map")).mean() > 0.8)
    True
    """

    name: str
    # Only mtml's own tuning sets the fields below, for one fold. It accepts NaN for a score. If
    # every task has too few rows for a score of classes, the tasks are scored together.
    shares_labels: bool | None = field(default=None, repr=False)
    tasks: Array | None = field(default=None, repr=False)
    groups: Array | None = field(default=None, repr=False)
    queries: Array | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        get_score(self.name)
        if (scorer := scorer_name(self.name)) != self.name:
            raise InputError(f"A scorer is better when it is higher: use {scorer!r}.")

    def __call__(self, model: Any, X: Any, y: Array, groups: Any = None) -> float:
        score, tasks, is_tuning = get_score(self.name), self.tasks, self.shares_labels is not None
        if tasks is None:
            model, X = last_step(model, X)
            tasks = read_tasks(X, task_column_in(X, model))
        check_consistent_length(tasks, y, groups)
        classes = np.zeros(len(y)) if is_regression_score(self.name) else y
        layout = Layout.of(tasks, classes, self.groups if groups is None else groups)
        shares = bool(self.shares_labels if is_tuning else layout.shares_labels)
        known: dict[str, Any] = {"shares_labels": shares, "groups": layout.groups}
        if is_search_score(self.name):
            known |= {"model": model, "X": X, "queries": self.queries}
            held = HeldOut(layout.classes, layout.tasks, None, layout.classes.max() + 1, **known)
        elif is_regression_score(self.name):
            known["shares_labels"] = True
            held = HeldOut.ask(model, X, y, layout.tasks, np.empty(0), graded=False, **known)
        else:
            classes, graded = np.union1d(model.classes_, y), score.needs != CLASSES
            held = HeldOut.ask(model, X, y, layout.tasks, classes, graded=graded, **known)
        values, note = score.of(held, layout.tasks.max() + 1)
        if np.isnan(values).all() and self.shares_labels and not is_search_score(self.name):
            values, note = score.of(replace(held, tasks=np.zeros_like(layout.tasks)), 1)
        if np.isnan(values).all():
            if is_tuning:
                return np.nan
            raise _no_task_has(self.name, note)
        if note and not is_tuning:
            warnings.warn(f"{self.name} leaves out the cases where {note}.", stacklevel=2)
        return float(np.nanmean(values))

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="groups", alias=True)
        return request

    def identity(self) -> str:
        return digest(self.name, self.shares_labels, self.tasks, self.groups, self.queries)


def class_weights(tested: Array, *, balanced: bool) -> Array:
    """What one row counts in its task's score, from the rows tested by task and class."""
    if balanced:
        sizes = tested * np.count_nonzero(tested, axis=-1, keepdims=True)
    else:
        sizes = np.where(tested > 0, tested.sum(axis=-1, keepdims=True), 0)
    return np.divide(1.0, sizes, out=np.zeros(tested.shape), where=sizes > 0)


def task_errors(wrong: Array, tested: Array, *, balanced: bool) -> Array:
    """Each task's error, from counts by task and class. NaN for a task without rows."""
    with np.errstate(invalid="ignore"):
        if balanced:
            return np.nansum(wrong / tested, axis=-1) / (tested > 0).sum(axis=-1)
        return wrong.sum(axis=-1) / tested.sum(axis=-1)


def row_weights(tasks: Array, labels: Array, *, balanced: bool) -> Array:
    """What each row counts in the mean of the tasks' scores. They add up to 1."""
    tasks, labels = codes(tasks), codes(labels)
    tested = count_rows(tasks, labels, (tasks.max() + 1, labels.max() + 1))
    return class_weights(tested, balanced=balanced)[tasks, labels] / len(tested)


def get_scorer(estimator: Any, scoring: Any) -> Any:
    """A scikit-learn scorer, by its name or as it is."""
    if is_search_score(scoring):
        return Scorer(scoring)
    try:
        return metrics.check_scoring(estimator, scoring)
    except ValueError:
        raise InputError(
            f"scoring={scoring!r} is not a scorer. Use a name such as 'balanced_accuracy' "
            "(see sklearn.metrics.get_scorer_names), or sklearn.metrics.make_scorer."
        ) from None


def each_task(score: Callable[[HeldOut], float | str]) -> Callable[[HeldOut], dict[int, Any]]:
    return lambda held: {task: score(part) for task, part in held.by_task()}


def _accuracy(held: HeldOut, *, balanced: bool) -> float:
    weights = row_weights(held.tasks, held.labels, balanced=balanced)
    return float(np.average(held.predicted == held.labels, weights=weights))


def _neg_log_loss(held: HeldOut, *, balanced: bool) -> float | str:
    """Unlike scikit-learn's scorer, it also serves rows that lack a class."""
    if held.probabilities is None or held.n_classes < 2:
        return ONE_CLASS
    return -metrics.log_loss(
        held.labels,
        held.probabilities[:, 1] if held.n_classes == 2 else held.probabilities,
        labels=np.arange(held.n_classes),
        sample_weight=row_weights(held.tasks, held.labels, balanced=balanced),
    )


def _rmse(held: HeldOut) -> float:
    return float(np.sqrt(np.mean(np.square(held.predicted - held.labels))))


def _mae(held: HeldOut) -> float:
    return float(np.mean(np.abs(held.predicted - held.labels)))


def _r2(held: HeldOut) -> float | str:
    if not np.ptp(held.labels):
        return "a task's test rows all have one outcome"
    return 1 - _rmse(held) ** 2 / float(held.labels.var())


def check_kind(name: str, *, is_numeric: bool) -> None:
    """Refuse a score of classes for a numeric outcome, and the reverse."""
    if is_numeric and not is_regression_score(name):
        raise InputError(
            f"the scorer {name!r} is not for a numeric outcome: choose one such as 'r2' or "
            "'neg_mean_absolute_error'"
        )
    if is_regression_score(name) and not is_numeric:
        raise InputError(
            f"the scorer {name!r} is not for one class in each row: choose one such as "
            "'f1_macro', or give the goal regression"
        )


OWN_SCORES = (
    Score("rmse", each_task(_rmse)),
    Score("mae", each_task(_mae)),
    Score("r2", each_task(_r2)),
    Score("accuracy", each_task(partial(_accuracy, balanced=False))),
    Score("balanced_accuracy", each_task(partial(_accuracy, balanced=True))),
    Score("neg_log_loss", each_task(partial(_neg_log_loss, balanced=False)), PROBABILITIES),
    Score("neg_balanced_log_loss", each_task(partial(_neg_log_loss, balanced=True)), PROBABILITIES),
)


def score_tasks(
    names: Iterable[str], held: HeldOut, n_tasks: int
) -> tuple[dict[str, Array], dict[str, str]]:
    """Each score by task, and for those with a NaN, why."""
    found = {name: get_score(name).of(held, n_tasks) for name in names}
    notes = {name: note for name, (_, note) in found.items() if note}
    return {name: values for name, (values, _) in found.items()}, notes


def get_score(name: str) -> Score:
    own = {score.name: score for score in OWN_SCORES}
    if name in own:
        return own[name]
    if is_search_score(name):
        needs = ONE_SPACE if name.endswith(ACROSS) else EMBEDDINGS
        return Score(name, partial(search_score, name), needs)
    theirs = metrics.get_scorer_names()
    known = [*own, *(other for other in theirs if not other.endswith("_samples"))]
    if name in known and is_regression_score(name):
        return Score(name, each_task(partial(of_numbers, metrics.get_scorer(name))))
    if name in known:
        return _scikit_learns(name)
    if name in theirs:
        raise InputError(
            f"the scorer {name!r} is not for one class in each row: choose one such as 'f1_macro'"
        )
    known += [kind + scope for kinds in GOALS.values() for kind in kinds for scope in ("", ACROSS)]
    raise InputError(f"unknown scorer {name!r}: {suggestion(str(name), set(known))}")


@cache
def _scikit_learns(name: str) -> Score:
    """A scorer does not say what it needs from a model, so this finds out by trying."""
    scorer, two = metrics.get_scorer(name), np.arange(2)

    def takes(**given: Array) -> bool:
        try:
            replay(scorer, HeldOut(two, two, two, 2, True, **given))
        except AttributeError:
            return False
        return True

    with warnings.catch_warnings(action="ignore"):
        if takes():
            needs = CLASSES
        elif takes(decisions=np.eye(2)):
            needs = RANKING
        else:
            needs = PROBABILITIES
    return Score(name, each_task(partial(if_defined, scorer)), needs)
