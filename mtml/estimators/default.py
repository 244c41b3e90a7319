"""The default classifier: several metrics and rules, averaged by how they do on held-out rows."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state

from mtml.data.examples import Examples
from mtml.data.tasks import TaskColumn
from mtml.data.unlabelled import Given, split_off_unlabelled
from mtml.decisions.typicality import Typicality
from mtml.ensemble.choices import ROUGH, Choices, choose
from mtml.ensemble.ensemble import Ensemble, canonical_order
from mtml.ensemble.member import LEARNED
from mtml.ensemble.plans import DEFAULT_METRICS
from mtml.estimators.parameters import with_parameters
from mtml.estimators.semi_supervised import MOST_OTHER_ROWS, SemiSupervisedClassifier
from mtml.exceptions import InputError, NothingToLearnError
from mtml.metrics import Metrics, ProjectedMetrics
from mtml.metrics.learners.base import Learner
from mtml.metrics.learners.reduced import learn_reduced, reduced_learner
from mtml.numerics.limits import check_size
from mtml.numerics.linalg import Array


@with_parameters
class MultiTaskClassifier(SemiSupervisedClassifier):
    """A classifier for related tasks with few rows each, with nothing to tune.

    It learns several metrics, and puts class prototypes, multi-task kernel ridges and extra trees
    on them. Each such pair is a member. It refits the members in five folds, and averages them
    with the weights under which the held-out rows are predicted best.

    Columns whose ranges are within a factor of 4 are taken to share a unit, and keep their relative
    sizes. Past a factor of 100 each is standardised, and in between the folds decide.

    One metric is always a von Neumann fit (`MultiTaskLMNN`), on the rescaled columns or, past 64,
    on their 64 leading principal axes. `metrics_`, `transform`, `kneighbors` and the like are that
    fit's. `duality_gap_` proves that it is within 0.1% of its own optimum, and says nothing of the
    other members or of accuracy.

    Parameters
    ----------
    task_column : int, str or None, default=None
        Position or name of the column of X that holds the task. None is one task.
    shared_classes : "auto" or bool, default="auto"
        Whether a task's rows may be of a class that only other tasks have shown. "auto" says so if
        the tasks' classes overlap at least half as much as chance would give at their sizes.
    class_weight : "balanced", dict or None, default=None
        "balanced" lets the classes of each task count alike.
    random_state : int, RandomState or None, default=0
        Seeds the folds.
    unknown_task : {"error", "common"}, default="error"
        With "common", a row of an unseen task is classified by what all tasks share.
    n_jobs : int or None, default=None
        Threads. None is as many as the CPU quota and the BLAS thread limit allow.

    Attributes
    ----------
    members_ : dict of ndarray
        Each member's `metric`, `rule`, `held_out_loss` (Brier) and `weight`, the heaviest first.
    best_score_ : float
        The average's held-out accuracy. Each fold is scored with weights from the other folds.
    supervised_score_ : float
        That accuracy without the members that learn from unlabelled rows.
    n_unlabelled_ : int
        How many unlabelled rows were used.
    shared_classes_ : bool
        Whether the tasks were taken to share their classes.
    gamma_, gamma0_ : float
        The weights of the von Neumann fit.
    classes_, tasks_, metrics_, common_metric_, components_
    objective_, lower_bound_, duality_gap_, n_iter_, history_

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> X = np.column_stack([np.arange(178) % 3, X])
    >>> model = MultiTaskClassifier(task_column=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.95, model.duality_gap_ <= 1e-3
    (True, True)
    """

    _read_when_predicting: ClassVar[frozenset[str]] = frozenset({"unknown_task"})
    _mends_corrupt_values = _scales_columns = True
    rule = "ensemble"
    _stop: ClassVar[dict[str, Any]] = {"tol": 1e-3}

    task_column: TaskColumn = None
    shared_classes: bool | str = "auto"
    class_weight: Any = None
    random_state: Any = 0
    unknown_task: str = "error"
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Weigh the members on held-out rows, and fit them on all rows.

        Parameters
        ----------
        X : array or DataFrame of shape (n, d)
            The rows, with their task column.
        y : array of shape (n,)
            Each row's class. None, NaN or `pd.NA` marks an unlabelled row, from which more members
            learn. -1 is a class like any other.
        groups : array of shape (n,), optional
            Rows with the same value, such as one patient's, are held out together.
        sample_weight : array of shape (n,), optional
            What each row counts. A row of weight 0 is left out.

        Returns
        -------
        self
        """
        given, unlabelled = split_off_unlabelled(Given(*self._begin(X), y, sample_weight, groups))
        if not len(given.rows):
            raise InputError("y has no label at all (it is NaN or None in every row). Label some.")
        order = canonical_order(self._remember_given(given))
        examples = self._examples[order]
        _check_learnable(examples)
        with self._solving():
            choices = self._choices = self._choose(examples)
            learned, self.gamma_, self.gamma0_ = learn_reduced(
                examples, choices.scales, choices.prior_tie, **self._stop
            )
            self._keep_metrics(learned)
            self.rule_ = self._fit_ensemble(choices, order)
            self.typicality_ = Typicality.of(examples, choices.scales)
            self.best_score_ = self.supervised_score_ = choices.weights.accuracy
            self.n_unlabelled_ = 0
            if len(unlabelled.rows):
                self._learn_from_unlabelled(given, unlabelled, choices)
        self._keep_certificate(learned)
        return self

    def decision_function(self, X: Any) -> Array:
        """Give each class's log-probability.

        Parameters
        ----------
        X : array or DataFrame of shape (n, d)
            The rows, with their task column.

        Returns
        -------
        ndarray of shape (n, n_classes)
            With two classes it has the shape (n,), and holds the log-odds of the second.
        """
        logs = np.log(np.maximum(self.predict_proba(X), 1e-300))
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    @property
    def members_(self) -> dict[str, Array]:
        """Each member's `metric`, `rule`, `held_out_loss` and `weight`, the heaviest first."""
        ranked = sorted(self._ensemble.members, key=lambda member: (-member.weight, member.loss))
        return {
            "metric": np.array(
                ["von Neumann" if m.metric == LEARNED else m.metric for m in ranked]
            ),
            "rule": np.array([member.rule.title for member in ranked]),
            "held_out_loss": np.array([member.loss for member in ranked]),
            "weight": np.array([member.weight for member in ranked]),
        }

    def _choose(self, examples: Examples) -> Choices:
        return choose(examples, seed=check_random_state(self.random_state).randint(2**31))

    def _fit_ensemble(self, choices: Choices, rows: Array) -> Ensemble:
        return Ensemble.fit(
            self._gallery(),
            choices.weights,
            DEFAULT_METRICS,
            rows=rows,
            scales=choices.scales,
            shared_classes=None if self.shared_classes == "auto" else self.shared_classes_,
        )

    def _ensemble_for(self, tasks: Array, pool: Examples | None = None) -> Ensemble:
        examples = self._examples
        order = canonical_order(examples)
        is_used = np.isin(examples.tasks[order], tasks)
        others = np.flatnonzero(~is_used)
        is_used[others[examples[order[others]].sample(MOST_OTHER_ROWS)]] = True
        rows = order[is_used]
        _check_learnable(examples[rows])
        choices = self._choose(examples[rows])
        ensemble = self._fit_ensemble(choices, rows)
        return ensemble if pool is None else self._self_trained(ensemble, choices, pool)[0]

    def _merge(self, new: Examples, classes: Array, tasks: Array, added: list[Metrics]) -> None:
        is_export = not len(getattr(self, "train_rows_", ()))
        super()._merge(new, classes, tasks, added)
        if is_export:
            assert isinstance(self.metric_set_, ProjectedMetrics)
            self.typicality_ = Typicality.of(self._examples, self.metric_set_.scales)

    def _learner(self) -> Learner:
        return reduced_learner(self.gamma_, self.gamma0_, **self._stop)

    def _learn_new_task(self, new: Examples, fitted: Metrics) -> Metrics:
        assert isinstance(fitted, ProjectedMetrics)
        return super()._learn_new_task(new.with_rows(fitted.project(new.rows)), fitted.inner)


@with_parameters
class SameChoices(MultiTaskClassifier):
    """A quick refit of the default on other rows. It takes the `choices` over, and has no folds."""

    _stop: ClassVar = ROUGH

    choices: Choices

    @classmethod
    def of(cls, fitted: MultiTaskClassifier) -> Self:
        decided = {"shared_classes": fitted.shared_classes_}
        return cls(choices=fitted._choices, **fitted.get_params() | decided)

    def _choose(self, examples: Examples) -> Choices:
        return self.choices

    def _self_trained(
        self, ensemble: Ensemble, choices: Choices, pool: Examples
    ) -> tuple[Ensemble, float]:
        """Without folds, it cannot weigh what unlabelled rows would add."""
        return ensemble, choices.weights.accuracy


def _check_learnable(examples: Examples) -> None:
    width = examples.rows.shape[1]
    check_size(min(len(examples), width), width)
    if examples.groups is not None and not np.ptp(examples.groups):
        raise InputError("All rows are in one group, so none can be held out. Drop the groups.")
    if np.bincount(examples.labels).max() < 2:
        raise NothingToLearnError(
            "There is nothing to learn from: every class has only 1 sample "
            f"(n_samples={len(examples)}). Label at least two rows of some class."
        )
