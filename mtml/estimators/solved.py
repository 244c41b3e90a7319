"""The estimators whose metrics come from the solver: warm starts, fresh targets and new tasks."""

import sys
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mtml.data.examples import Examples, codes, concatenated, group_codes, positions_by
from mtml.data.tasks import UNKNOWN, TaskColumn, listing, task_positions
from mtml.data.unlabelled import Given
from mtml.data.weights import row_weights
from mtml.ensemble.ensemble import Ensemble
from mtml.ensemble.plans import RULES
from mtml.estimators.metric import MetricClassifier
from mtml.estimators.parameters import with_parameters
from mtml.exceptions import InputError, NothingToLearnError
from mtml.metrics import DenseMetrics, Metrics
from mtml.metrics.learners.base import MAX_ITER, Learned, Learner
from mtml.metrics.learners.supervision import Task, labelled_tasks
from mtml.numerics.limits import check_dimensions
from mtml.numerics.linalg import Array
from mtml.numerics.parallel import threads
from mtml.solver.context import current, solving
from mtml.solver.digest import digest
from mtml.solver.progress import Progress, TimeLeft

PRINT_SECONDS = 5.0


class WarmStart(NamedTuple):
    """What the last fit left, for the data and settings of this digest."""

    key: str
    tasks: list[Task]
    resume: Any


@with_parameters
class SolverSettings:
    """The parameters that all the paper's models have."""

    mu: float = 0.5
    task_column: TaskColumn = None
    tol: float = 1e-3
    max_iter: int = MAX_ITER
    n_votes: int = 1
    pooled: bool = False
    unknown_task: str = "error"
    n_components: int | None = None
    n_jobs: int | None = None
    verbose: bool = False


class SolvedClassifier(MetricClassifier):
    """A subclass has parameters, and wires them to a learner in `_learner`."""

    n_jobs: int | None = None
    verbose: bool = False

    @abstractmethod
    def _learner(self) -> Learner: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the metrics from labelled rows.

        After Ctrl-C the estimator keeps the best metrics so far, with their true duality gap, and
        the interrupt is raised again.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        y : array-like of shape (n_rows,)
            Each row's class.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row counts. A row of weight 0 is left out.

        Returns
        -------
        self
            The fitted estimator.
        """
        examples = self._remember(X, y, sample_weight)
        with self._solving():
            self._adopt(self._learn(examples))
        return self

    def add_task(self, X: Any, y: Any, groups: Any = None, replace: bool = False) -> Self:
        """Learn the new tasks in X from their rows alone. The other tasks stay as they are.

        A multi-task model ties each new metric to `common_metric_`, which does not change.
        `objective_` and `duality_gap_` still describe the original fit.

        Parameters
        ----------
        X : array or DataFrame of shape (n, d)
            The rows of one or more new tasks, with their task column.
        y : array of shape (n,)
            Each row's class. It may be one that the model has not seen. `MultiTaskClassifier`
            also takes rows whose class is missing, and a task that has only such rows.
        groups : array of shape (n,), optional
            Rows with the same value, such as one patient's, are held out together when the model
            decides how far to trust the new labels.
        replace : bool, default=False
            Whether a task that the model has may be learned again, from its rows in X in place of
            its old ones. Those stay in what the other tasks have pooled until the next `fit`.

        Returns
        -------
        self
        """
        given = Given(*self._read_new_tasks(X, may_replace=replace), y, groups=groups)
        # The work is done on a copy, so that an error or Ctrl-C leaves the model whole.
        merged = copy(self)
        with self._solving():
            merged._add_tasks(given)
        self.__dict__.update(vars(merged))
        return self

    def _add_tasks(self, given: Given) -> None:
        labels = self._read_new_labels(given.rows, given.y)
        classes, names = np.union1d(self.classes_, labels), np.unique(given.tasks)
        new = Examples(
            given.rows,
            labels=np.searchsorted(classes, labels),
            tasks=codes(given.tasks),
            n_classes=len(classes),
            n_tasks=len(names),
            groups=group_codes(given.groups, given.rows),
        )
        new = replace(new, weights=row_weights(new, classes, None, self.class_weight))
        new = self._without_corrupt_values(new, given.positions)
        counted = new[new.counted]
        parts = (counted[own] for _, own in positions_by(counted.tasks))
        added = [self._learn_new_task(part, self.metric_set_) for part in parts]
        self._merge(new, classes, names, added)

    @contextmanager
    def _solving(self) -> Iterator[None]:
        loud = {"on_round": _print_round, "on_progress": _ProgressPrinter()} if self.verbose else {}
        with threads(self.n_jobs), solving(**loud):
            yield

    def _learn(self, examples: Examples) -> Learned:
        if len(examples.counted) < len(examples):
            examples = examples[examples.counted]
        check_learnable(examples)
        learner, last, key = self._learner(), self.__dict__.pop("_warm", None), ""
        if self.warm_start:
            key = digest(
                examples.rows, examples.labels, examples.tasks, examples.weights, learner.settings
            )
        if not (last and last.key == key):
            last = WarmStart(key, labelled_tasks(examples, learner.supervision), None)
        learned = learner.learn(last.tasks, examples, last.resume)
        if self.warm_start:
            self._warm = last._replace(resume=learned.resume)
        for _ in range(self.n_refreshes):
            if not learned.interrupted:
                tasks = [
                    learner.supervision.task(
                        rows, labels, learned.metrics.embed(rows, task), weights
                    )
                    for task, (rows, labels, _, weights) in enumerate(last.tasks)
                ]
                learned = learner.learn(tasks, examples)
        return learned

    def _read_new_tasks(self, X: Any, *, may_replace: bool) -> tuple[Array, Array]:
        check_is_fitted(self)
        self._check_parameters()
        if self.task_column is None:
            raise InputError("add_task needs a model that was fitted with a task_column.")
        rows, tasks = self._read(X, reset=False)
        known = np.unique(tasks[task_positions(tasks, self.tasks_) != UNKNOWN])
        if len(known) and not may_replace:
            raise InputError(
                f"The model already has task {listing(known)}. Give the new task another name, "
                "or pass replace=True to learn it again."
            )
        if len(known) and self.pooled and self.rule == "votes":
            raise InputError(
                "With pooled=True every task's rows vote on the others', so no task can be "
                "replaced alone. Fit again on all rows."
            )
        return rows, tasks

    def _read_new_labels(self, rows: Array, y: Any) -> Array:
        labels = self._read_labels(rows, y)
        # An export may have no classes left.
        if any(isinstance(labels[0], str) != isinstance(old, str) for old in self.classes_[:1]):
            raise InputError(
                f"The model's classes are {listing(self.classes_)}, and y holds "
                f"{listing(np.unique(labels))}. Use text for both, or numbers for both."
            )
        return labels

    def _learn_new_task(self, new: Examples, fitted: Metrics) -> Metrics:
        task = self._learner().supervision.task(new.rows, codes(new.labels), weights=new.weights)
        if task.targets.max(initial=-1) < 0:
            return DenseMetrics.of_roots([fitted.map(UNKNOWN)])
        learned = self._learn_beside(task, fitted)
        if learned.interrupted:
            raise KeyboardInterrupt
        if learned.certificate:
            learned.certificate.warn_if_short(type(self).__name__)
        return learned.metrics

    def _learn_beside(self, task: Task, fitted: Metrics) -> Learned:
        return self._learner().learn_beside(task, fitted)

    def _merge(self, new: Examples, classes: Array, tasks: Array, added: list[Metrics]) -> None:
        """Put new tasks among the old, keeping `tasks_` and `classes_` sorted.

        A task that is there already is replaced. Its old rows keep their places, where the other
        tasks' rules look them up, but weigh 0 from now on.
        """
        is_known = task_positions(tasks, self.tasks_) != UNKNOWN
        names = self.tasks_
        if not is_known.all():
            names = np.sort(np.concatenate([names, tasks[~is_known]]))
        old_tasks, new_tasks = task_positions(self.tasks_, names), task_positions(tasks, names)
        order = np.empty(len(names), int)
        order[old_tasks] = np.arange(len(old_tasks))
        order[new_tasks] = len(old_tasks) + np.arange(len(new_tasks))
        old_classes = np.searchsorted(classes, self.classes_)
        merged = new = replace(new, tasks=new_tasks[new.tasks], n_tasks=len(names))
        if len(getattr(self, "train_rows_", ())):
            old = self._examples
            old = replace(old, labels=old_classes[old.labels], tasks=old_tasks[old.tasks])
            weights = np.where(np.isin(old.tasks, new_tasks), 0.0, old.row_weights)
            merged = concatenated(replace(old, weights=weights), new)
        if self.rule != "votes":  # An ensemble was built on the decision of the fit.
            merged = replace(merged, shared_classes=self.shared_classes_)
        added = [metrics.cut(self.n_components, merged.rows) for metrics in added]
        self.metric_set_ = self.metric_set_.joined(added, order)
        self.tasks_, self.classes_ = names, classes
        self._keep_rows(merged)
        self.rule_ = self.rule_.with_new_tasks(self._gallery(), old_classes, old_tasks)
        if is_known.any() and isinstance(self.rule_, Ensemble):
            replaced = new_tasks[is_known]
            self.rule_ = self.rule_.with_replaced_tasks(replaced, self._ensemble_for(replaced))
        if hasattr(self, "typicality_"):
            self.typicality_ = self.typicality_.with_tasks(new, old_tasks)

    def _ensemble_for(self, tasks: Array) -> Ensemble:
        """A new ensemble to answer for these tasks, on the rows that count now."""
        return Ensemble.on_fitted_metrics(RULES[self.rule], self._gallery())


def check_learnable(examples: Examples) -> None:
    """Refuse what is too wide, or has no two rows of one class in a task.

    The learner checks the memory, since only it knows in which form and where it will solve.
    """
    check_dimensions(len(examples), examples.rows.shape[1])
    if examples.strata.max() + 1 == len(examples):
        raise NothingToLearnError(
            "There is nothing to learn from: every class has only 1 sample in its task "
            f"(n_samples={len(examples)}). Label at least two rows of some class."
        )


def _print_round(number: int, objective: float, gap: float) -> None:
    if not current().rough:
        print(f"round {number:3d}  objective {objective:.7g}  gap {gap:.2e}", file=sys.stderr)


class _ProgressPrinter:
    """A line now and then, once there is a time left to tell."""

    def __init__(self) -> None:
        self._time_left, self._printed_at = TimeLeft(), time.monotonic()

    def __call__(self, progress: Progress) -> None:
        stage, done, total, _ = progress
        if progress.is_first:
            self._time_left = TimeLeft()
        left = self._time_left(done, total)
        if left and time.monotonic() - self._printed_at >= PRINT_SECONDS:
            print(f"{stage} {done}/{total}, {left}", file=sys.stderr)
            self._printed_at = time.monotonic()
