"""What one cell of an experiment computes: a method tuned, fitted and tested on one split."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from mtml.data.examples import count_rows
from mtml.ensemble.calibration import class_distances, graded_votes
from mtml.experiments.dataset import Dataset
from mtml.experiments.method import Method
from mtml.experiments.methods import get_method
from mtml.experiments.preparation import estimator_input, leaves_scales_to, prepared
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import Split, make_split, reporting_rows
from mtml.experiments.training import Fitted, Training
from mtml.experiments.unlabelled import lent_rows
from mtml.geometry import geometry_preserving_probability
from mtml.selection.held_out import HeldOut, by_class
from mtml.selection.retrieval_scores import first_results
from mtml.selection.scores import PROBABILITIES, RANKING, get_score, score_tasks, task_errors

PER_TASK = ("error", "balanced_error", "n_train", "n_test", "geometry")
SCALARS = ("fit_seconds", "objective", "duality_gap", "n_iter")
#: Begins the name of a value that is measured on the rows set aside, not on the test rows.
SET_ASIDE = "set_aside_"
HISTORY_POINTS = 30
GEOMETRY_PAIRS = 3000


@dataclass(frozen=True)
class Outcome:
    """A cell's results, NaN where a method has none.

    Attributes
    ----------
    per_task : dict of ndarray
        The `PER_TASK` values and the protocol's scores, in the order of the data set's tasks.
        For a numeric outcome, "error" is the RMSE and "balanced_error" is NaN.
        "geometry" is the geometry preserving probability between a task's metric and the common
        one, on its training rows. If rows are set aside, the errors, "n_test" and the scores are
        also there for those rows, with `SET_ASIDE` before their names.
    scalars : dict of float
        The `SCALARS`.
    details : dict
        For JSON, each only if there is one: the "chosen" parameters, the "tuning" errors behind
        them, the "history" of the duality gap, and in k-fold the "classes": for each class that a
        task has, task by task, how many rows were "tested" and how many were "wrong". "notes"
        say why a score is NaN, and "seed" is that of the tuning folds and the estimator.
    predictions, set_aside_predictions : HeldOut, optional
    """

    per_task: dict[str, np.ndarray]
    scalars: dict[str, float]
    details: dict[str, Any]
    predictions: HeldOut | None = None
    set_aside_predictions: HeldOut | None = None


def per_task_names(protocol: Protocol) -> list[str]:
    """The names of the values that a cell has for each task."""
    names = [*PER_TASK, *protocol.scores]
    if protocol.set_aside:
        tested = ("error", "balanced_error", "n_test", *protocol.scores)
        names += [SET_ASIDE + name for name in tested]
    return names


class Trial:
    """One split of a data set, on which methods are evaluated one after another."""

    def __init__(
        self,
        dataset: Dataset,
        protocol: Protocol,
        ratio: float,
        repeat: int,
        split: Split | None = None,
        set_aside: np.ndarray | None = None,
    ) -> None:
        self.dataset, self.protocol = dataset, protocol
        self.split = Split(*split) if split else make_split(dataset, protocol, ratio, repeat)
        if set_aside is None:
            set_aside = reporting_rows(dataset, protocol, self.split)
        self.set_aside = set_aside
        train, lent = self.split.train, lent_rows(dataset, protocol, self.split)
        self._training = Training(dataset, protocol, train, ratio, repeat, lent)
        unscaled = replace(protocol, standardize=False)
        self._unscaled_training = Training(dataset, unscaled, train, ratio, repeat, lent)

    def evaluate(self, method: str | Method, params: Mapping[str, Any] | None = None) -> Outcome:
        """Tune what `params` leaves open, fit on the training rows, and test."""
        if isinstance(method, str):
            method = get_method(method, is_numeric=self.dataset.is_numeric)
        method.check(params or {})
        trained, tested = map(self._tally, self.split)
        sizes = {"n_train": trained.sum(axis=1), "n_test": tested.sum(axis=1)}
        if (fitted := self._fit(method, dict(params or {}))) is None:
            return Outcome(
                sizes, {}, {"notes": {"error": "a task has too few labels to be learned alone"}}
            )

        estimator, held = fitted.estimator, self._test(method, fitted, self.split.test)
        wrong = self._tally(self.split.test, held.predicted != held.labels)
        per_task, notes = self._scores(held, self.split.test)
        per_task |= sizes | {"geometry": self._geometry(estimator)}
        kept_aside = None
        if len(self.set_aside):
            held_aside = self._test(method, fitted, self.set_aside)
            reported, further_notes = self._scores(held_aside, self.set_aside)
            per_task |= {SET_ASIDE + name: values for name, values in reported.items()}
            notes, kept_aside = further_notes | notes, self._to_keep(held_aside)
        scalars = {"fit_seconds": fitted.seconds}
        scalars |= {name: _number(getattr(estimator, f"{name}_", None)) for name in SCALARS[1:]}
        details: dict[str, Any] = {"chosen": fitted.choice.params, "tuning": fitted.choice.stages}
        details |= {"history": _history(estimator), "classes": self._class_counts(wrong, tested)}
        details = {key: value for key, value in (details | {"notes": notes}).items() if value}
        details |= {"seed": fitted.seed} if method.named("random_state") or method.search else {}
        return Outcome(per_task, scalars, details, self._to_keep(held), kept_aside)

    def _fit(self, method: Method, given: dict[str, Any]) -> Fitted | None:
        is_unscaled = leaves_scales_to(method, self.protocol.pca)
        training = self._unscaled_training if is_unscaled else self._training
        if not self.protocol.leave_out:
            return training.fit(method, given)
        task = self.dataset.task_codes[self.split.test[0]]
        if method.learns_alone:
            return training.fit_alone(method, given, task)
        fall_backs = set(method.named("unknown_task")) - method.fixed.keys()
        given = dict.fromkeys(sorted(fall_backs), "common") | given
        if method.multi_task and hasattr(method.build(given), "add_task"):
            return training.fit_and_add(method, given, task)
        return training.fit(method, given)

    def _scores(self, held: HeldOut, lines: np.ndarray) -> tuple[dict[str, Any], dict[str, str]]:
        """The errors and scores by task, and the notes on those that are NaN."""
        wrong, tested = self._tally(lines, held.predicted != held.labels), self._tally(lines)
        scores, notes = score_tasks(self.protocol.scores, held, len(tested))
        if self.dataset.is_numeric:
            errors = {"error": scores["rmse"], "balanced_error": np.full(len(tested), np.nan)}
            return errors | {"n_test": tested.sum(axis=1)} | scores, notes
        errors = {
            "error": task_errors(wrong, tested, balanced=False),
            "balanced_error": task_errors(wrong, tested, balanced=True),
            "n_test": tested.sum(axis=1),
        }
        return errors | scores, notes

    def _to_keep(self, held: HeldOut) -> HeldOut | None:
        if not self.protocol.keep_predictions:
            return None
        return replace(held, groups=None, model=None, X=None)

    def _test(self, method: Method, fitted: Fitted, lines: np.ndarray) -> HeldOut:
        data, model = self.dataset, fitted.estimator
        rows = prepared(data.examples[lines], fitted.preprocessor)
        classes = np.arange(len(data.classes))
        needs = {get_score(name).needs for name in self.protocol.scores}
        graded = self.protocol.keep_predictions or bool(needs & {PROBABILITIES, RANKING})
        known = {"shares_labels": data.label_compatible, "groups": data.group_codes[lines]}
        X = estimator_input(rows, method)
        held = HeldOut.ask(model, X, rows.labels, rows.tasks, classes, graded=graded, **known)
        if self.protocol.unseen_classes:
            return replace(held, predicted=first_results(str(self.protocol.scoring), held))
        if not (graded and fitted.refits and (power := fitted.refits.distance_power)):
            return held
        votes = graded_votes(class_distances(model, X), power)
        return replace(held, probabilities=by_class(votes, model.classes_, classes, 0.0))

    def _tally(self, lines: np.ndarray, selected: np.ndarray | None = None) -> np.ndarray:
        """How many of the selected lines each task (axis 0) has in each class (axis 1)."""
        tasks, labels = self.dataset.task_codes[lines], self.dataset.label_codes[lines]
        return count_rows(tasks, labels, self.dataset.class_sizes.shape, selected)

    def _class_counts(self, wrong: np.ndarray, tested: np.ndarray) -> dict[str, Any]:
        if not self.protocol.folds or self.dataset.is_numeric:
            return {}
        has = self.dataset.class_sizes > 0
        return {
            name: [row[own].astype(int).tolist() for row, own in zip(counts, has, strict=True)]
            for name, counts in {"tested": tested, "wrong": wrong}.items()
        }

    def _geometry(self, estimator: Any) -> np.ndarray:
        values = np.full(len(self.dataset.tasks), np.nan)
        is_coupled = hasattr(estimator, "gamma") or hasattr(estimator, "gamma_")
        common = getattr(estimator, "common_metric_", None) if is_coupled else None
        if common is None or len(values) < 2 or self.protocol.leave_out:
            return values
        features, tasks = self._training.examples.rows, self._training.examples.tasks
        if len(common) != features.shape[1]:
            return values
        for task in estimator.tasks_:
            metric = estimator.get_mahalanobis_matrix(task)
            rows = features[tasks == int(task)]
            if len(rows) > 2:
                values[int(task)] = geometry_preserving_probability(
                    metric, common, rows, max_pairs=GEOMETRY_PAIRS
                )
        return values


def _number(value: Any) -> float:
    return float(value) if isinstance(value, Real) else np.nan


def _history(estimator: Any) -> dict[str, list[Any]]:
    history = getattr(estimator, "history_", None)
    gaps = np.asarray(history.get("gap", ()) if isinstance(history, dict) else (), dtype=float)
    rounds = np.flatnonzero(np.isfinite(gaps))
    if not len(rounds):
        return {}
    rounds = np.unique(rounds[np.linspace(0, len(rounds) - 1, HISTORY_POINTS).round().astype(int)])
    return {"round": (rounds + 1).tolist(), "gap": [float(f"{gap:.4g}") for gap in gaps[rounds]]}
