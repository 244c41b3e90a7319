"""Multi-task LMNN that chooses gamma and gamma0 by cross-validation."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.model_selection import check_cv

from mtml.data.examples import Examples
from mtml.data.tasks import take_rows
from mtml.data.units import warn_if_unlike
from mtml.estimators.additive import AdditiveLMNN
from mtml.estimators.multitask import MultiTaskLMNN
from mtml.estimators.parameters import DIVERGENCE, one_of, with_parameters
from mtml.estimators.solved import SolvedClassifier, SolverSettings, check_learnable
from mtml.exceptions import InputError
from mtml.metrics.learners.auto_weights import is_quadratic
from mtml.metrics.learners.base import Learner
from mtml.metrics.learners.prior import prior_matrix
from mtml.metrics.learners.supervision import Targets, labelled_tasks
from mtml.numerics.linalg import Array
from mtml.selection import WHILE_TUNING
from mtml.selection.folds import Layout, Split, TaskStratifiedKFold
from mtml.selection.scores import get_scorer
from mtml.selection.sharing import gamma_grid
from mtml.selection.tuner import FoldInputs, FoldScore, ScorerOnFold, Tuner, WeightedAccuracy
from mtml.solver.divergences import Divergence

FOLDS = 3


@with_parameters
class MultiTaskLMNNCV(SolverSettings, SolvedClassifier):
    """Fit `MultiTaskLMNN` with gamma and gamma0 chosen by cross-validation.

    The default grid follows the scale of the data. It reaches from almost no sharing to one metric
    for all tasks, and to the prior. Scores on few rows are noisy, so the strongest sharing that
    scores within one standard error of the best is chosen. The fits in the folds are rough, and
    each starts from the one before. The final fit on all rows goes on to `tol`.

    Parameters
    ----------
    task_column
    divergence : {"von_neumann", "frobenius", "additive"} or Divergence, default="von_neumann"
        How the difference between two metrics is measured. "additive" tunes `AdditiveLMNN`.
    gammas, gamma0s : sequence of float or None, default=None
        The values of gamma and of gamma0 to try. None is five values of each.
    cv : int, splitter, iterable of (train, test) or None, default=None
        A number gives folds that are stratified by task and class, and keep `groups` whole. None is
        three such folds, or five if most classes have at most three rows in their task.
    scoring : str, callable or None, default=None
        A scikit-learn scorer, or the name of a score. None is the accuracy with every class of
        every task counting alike, so that a rare class is not tuned away.
    random_state : int, RandomState or None, default=None
        Shuffles the rows before they are dealt into folds. None deals them in their order.
    prior, n_neighbors, mu
    tol, max_iter, rule, class_weight, n_votes, pooled, unknown_task, n_components
    n_refreshes, n_jobs, verbose

    Attributes
    ----------
    gamma_, gamma0_
    best_score_ : float
        The mean held-out score of the chosen weights.
    cv_results_ : dict of ndarray
        "gamma", "gamma0", "mean_test_score" and "std_test_score", with one entry for each pair of
        weights.
    classes_, tasks_, metrics_, metric_, common_metric_, components_
    objective_, lower_bound_, duality_gap_, n_iter_, history_

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MultiTaskLMNNCV(task_column=0).fit(np.column_stack([np.arange(150) % 3, X]), y)
    >>> model.best_score_ > 0.9, model.duality_gap_ <= 1e-3
    (True, True)
    """

    _allowed: ClassVar = {"divergence": DIVERGENCE | one_of("additive")}
    _read_when_predicting: ClassVar[frozenset[str]] = frozenset()  # Tuning reads them all.

    divergence: str | Divergence = "von_neumann"
    gammas: Any = None
    gamma0s: Any = None
    cv: Any = None
    scoring: Any = None
    random_state: Any = None
    n_neighbors: int = 3
    prior: Any = None
    rule: str = "votes"
    class_weight: Any = None
    n_refreshes: int = 0

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Choose gamma and gamma0 on held-out rows, and then fit all rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        y : array-like of shape (n_rows,)
            Each row's class.
        groups : array-like of shape (n_rows,), optional
            Rows with the same value, such as one patient's, are held out together.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row counts. A row of weight 0 is left out.

        Returns
        -------
        self
            The fitted estimator.
        """
        examples = self._remember(X, y, sample_weight, groups)
        check_learnable(examples)
        if self.prior is None:
            warn_if_unlike(type(self).__name__, examples.rows)
        with self._solving():
            tuner = self._tuner(X, examples, groups, sample_weight)
            self._tune(tuner, self._grid(examples[examples.counted]))
            self._adopt(self._learn(examples))
        return self

    def _learner(self) -> Learner:
        return self._fixed_model(gamma=self.gamma_, gamma0=self.gamma0_)._learner()

    def _fixed_model(self, **settings: Any) -> SolvedClassifier:
        model = AdditiveLMNN() if self.divergence == "additive" else MultiTaskLMNN()
        shared = model.get_params().keys() & self.get_params().keys()
        return model.set_params(**{name: getattr(self, name) for name in shared} | settings)

    def _grid(self, examples: Examples) -> dict[str, list[float]]:
        """From the strongest ties down."""
        gammas, gamma0s = gamma_grid(
            labelled_tasks(examples, Targets(self.n_neighbors, self.mu)),
            self.mu,
            prior_matrix(self.prior, examples),
            quadratic=is_quadratic(self.divergence, examples.rows.shape[1]),
        )
        return {
            "gamma": _values(self.gammas, gammas, "gammas"),
            "gamma0": _values(self.gamma0s, gamma0s, "gamma0s"),
        }

    def _tuner(self, X: Any, examples: Examples, groups: Any, sample_weight: Any) -> Tuner:
        y = self.classes_[examples.labels]
        splits = [Split(*split) for split in self._splitter(examples).split(X, y, groups)]
        score: FoldScore
        if self.scoring is None:
            # The mean over the folds is then the mean accuracy of every class of every task.
            given = examples.row_weights
            masses = np.bincount(examples.strata, given)[examples.strata]
            score = WeightedAccuracy.over(splits, given / (masses + 1e-300))
        else:
            score = ScorerOnFold(get_scorer(self, self.scoring))
        weights = None if sample_weight is None else np.asarray(sample_weight)
        return Tuner(examples, splits, score, _AsGiven(X, y, weights), rough=True)

    def _splitter(self, examples: Examples) -> Any:
        if not isinstance(self.cv, int | np.integer | None):
            return check_cv(self.cv, classifier=True)
        layout = Layout.of_examples(examples)
        if layout.n_groups < 2:
            raise InputError("All rows are in one group, so none can be held out. Drop the groups.")
        return TaskStratifiedKFold(
            min(layout.tuning_folds(FOLDS), layout.n_groups) if self.cv is None else int(self.cv),
            task_column=self.task_column,
            shuffle=self.random_state is not None,
            random_state=self.random_state,
        )

    def _tune(self, tuner: Tuner, grid: dict[str, list[float]]) -> None:
        model = self._fixed_model(
            tol=max(self.tol, WHILE_TUNING["tol"]),
            max_iter=min(self.max_iter, WHILE_TUNING["max_iter"]),
            unknown_task="common",
            n_refreshes=0,
            verbose=False,
        )
        if (tuned := tuner.tune(model, grid, rule="one_standard_error")) is None:
            raise InputError(
                "No fold gave a finite score for every gamma and gamma0. "
                "Choose another scoring, or folds that hold every class."
            )
        scores, (gammas, gamma0s) = tuned.scores, np.meshgrid(*grid.values())
        self.cv_results_ = {
            "gamma": gammas.ravel(),
            "gamma0": gamma0s.ravel(),
            "mean_test_score": scores.mean(axis=0).T.ravel(),
            "std_test_score": scores.std(axis=0).T.ravel(),
        }
        self.gamma_, self.gamma0_ = tuned.params["gamma"], tuned.params["gamma0"]
        self.best_score_ = float(scores.mean(axis=0)[tuned.point])


@dataclass(frozen=True)
class _AsGiven:
    """A fold of the caller's own X and y, which their scorer and class weights refer to."""

    X: Any
    y: Array
    sample_weight: Array | None

    def __call__(self, training: Examples, held_out: Examples) -> FoldInputs:
        train, test, arguments = training.positions, held_out.positions, {}
        if self.sample_weight is not None:
            arguments["sample_weight"] = np.broadcast_to(self.sample_weight, len(self.y))[train]
        return FoldInputs(
            X_train=take_rows(self.X, train),
            y_train=self.y[train],
            X_test=take_rows(self.X, test),
            y_test=self.y[test],
            fit_arguments=arguments,
        )


def _values(given: Any, default: Array, name: str) -> list[float]:
    values = np.unique(default if given is None else np.asarray(given, dtype=float))
    if not (values.size and np.all((values > 0) & np.isfinite(values))):
        raise InputError(f"{name} must be positive, finite numbers, not {given!r}.")
    return sorted(values.tolist(), reverse=True)
