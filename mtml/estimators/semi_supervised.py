"""What the default classifier does with unlabelled rows, in `fit` and in `add_task`.

The rows of a task that has labels add self-trained members to its ensemble. A task that has none
starts from the others, as an `UnlabelledTask`.
"""

import warnings
from abc import abstractmethod
from dataclasses import replace
from functools import partial

import numpy as np

from mtml.data.examples import Examples
from mtml.data.tasks import UNKNOWN, listing, task_positions
from mtml.data.unlabelled import NO_GROUP, Given, split_off_unlabelled
from mtml.decisions.screening import sampled, screened
from mtml.ensemble.choices import Choices
from mtml.ensemble.ensemble import Ensemble, canonical_order
from mtml.ensemble.self_training import self_trained
from mtml.ensemble.task_shift import shifted_share
from mtml.ensemble.unlabelled_task import UnlabelledTask
from mtml.estimators.solved import SolvedClassifier
from mtml.exceptions import InputError
from mtml.metrics import DenseMetrics, ProjectedMetrics
from mtml.numerics.linalg import Array

#: A later task is learned beside at most so many rows of the other tasks.
MOST_OTHER_ROWS = 2000


class SemiSupervisedClassifier(SolvedClassifier):
    """Its rule is an `Ensemble`, and it keeps a `typicality_`."""

    learns_from_unlabelled = True

    @abstractmethod
    def _ensemble_for(self, tasks: Array, pool: Examples | None = None) -> Ensemble:
        """With a `pool` of these tasks' unlabelled rows, it is self-trained too."""

    def _learn_from_unlabelled(self, given: Given, unlabelled: Given, choices: Choices) -> None:
        """End a fit."""
        if len(pool := self._pool(given, unlabelled)):
            self.rule_, self.best_score_ = self._self_trained(self._ensemble, choices, pool)
        if len(names := _tasks_not_in(self.tasks_, unlabelled)):
            if cause := self._why_tasks_need_labels():
                warnings.warn(f"Task {listing(names)} is left out: {cause}", stacklevel=3)
            else:
                self._add_unlabelled_tasks(names, unlabelled)

    def _pool(self, given: Given, unlabelled: Given) -> Examples:
        """The unlabelled rows to learn from. The rows `given` are the last training rows."""
        tasks = task_positions(unlabelled.tasks, self.tasks_)
        is_known, groups = tasks != UNKNOWN, None
        if unlabelled.groups is not None:
            codes = dict(
                zip(given.groups[::-1].tolist(), self._examples.row_groups[::-1], strict=False)
            )
            groups = np.array(
                [codes.get(name, NO_GROUP) for name in unlabelled.groups[is_known]], int
            )
        pool = sampled(unlabelled.rows[is_known], tasks[is_known], self._examples, groups)
        return screened(pool, self._examples, self.typicality_)

    def _self_trained(
        self, ensemble: Ensemble, choices: Choices, pool: Examples
    ) -> tuple[Ensemble, float]:
        """With its held-out accuracy. Without held-out rows, nothing could vouch for the pool."""
        if choices.weights.held_out is None:
            return ensemble, choices.weights.accuracy
        self.n_unlabelled_ = getattr(self, "n_unlabelled_", 0) + len(pool)
        return self_trained(ensemble, self._gallery(), choices, pool)

    def _add_tasks(self, given: Given) -> None:
        given, unlabelled = split_off_unlabelled(given)
        names = _tasks_not_in(np.unique(given.tasks), unlabelled)
        if len(known := names[task_positions(names, self.tasks_) != UNKNOWN]):
            raise InputError(
                f"No row of task {listing(known)} has a label, so it cannot replace the one that "
                "the model has. Give it its labelled rows too."
            )
        if len(names) and (cause := self._why_tasks_need_labels()):
            raise InputError(f"Task {listing(names)} cannot be added: {cause}")
        if len(given.rows):
            super()._add_tasks(given)
        # An export lacks the other tasks' rows, beside which a task would be learned again.
        if (
            len(unlabelled.rows)
            and self._has_rows_of_fit
            and len(pool := self._pool(given, unlabelled))
        ):
            tasks = np.unique(pool.tasks)
            self.rule_ = self._ensemble.with_replaced_tasks(tasks, self._ensemble_for(tasks, pool))
        if len(names):
            self._add_unlabelled_tasks(names, unlabelled)

    def _why_tasks_need_labels(self) -> str | None:
        if not self._has_rows_of_fit:
            return "it has no label, and an export holds no labelled rows. Label some of its rows."
        if not self.shared_classes_:
            return (
                "it has no label, and the other tasks do not share their classes. Label some of "
                "its rows, or fit with shared_classes=True."
            )
        return None

    def _add_unlabelled_tasks(self, names: Array, unlabelled: Given) -> None:
        """Each gets the common metric."""
        assert isinstance(self.metric_set_, ProjectedMetrics)
        common = DenseMetrics.of_roots([self.metric_set_.inner.map(UNKNOWN)])
        self._merge(self._examples[np.zeros(0, int)], self.classes_, names, [common] * len(names))
        gallery, tasks = self._gallery(), task_positions(unlabelled.tasks, self.tasks_)
        others = gallery.examples[canonical_order(gallery.examples)]
        others, added = others[others.sample(MOST_OTHER_ROWS)], []
        answer = partial(self._ensemble.for_unknown_task, gallery)
        scales = self._ensemble.scales
        share = shifted_share(others.scaled(scales))
        for task in task_positions(names, self.tasks_).tolist():
            own = sampled(unlabelled.rows[tasks == task], tasks[tasks == task], others)
            added.append(UnlabelledTask.fit(task, own.rows, answer, others, scales, share))
            self.n_unlabelled_ = getattr(self, "n_unlabelled_", 0) + len(own)
        self.rule_ = replace(
            self._ensemble, unlabelled_tasks=(*self._ensemble.unlabelled_tasks, *added)
        )

    @property
    def _ensemble(self) -> Ensemble:
        assert isinstance(self.rule_, Ensemble)
        return self.rule_

    @property
    def _has_rows_of_fit(self) -> bool:
        return bool(len(self._ensemble.rows))


def _tasks_not_in(known: Array, given: Given) -> Array:
    return np.unique(given.tasks[task_positions(given.tasks, known) == UNKNOWN])
