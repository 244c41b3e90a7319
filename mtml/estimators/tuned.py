"""Multi-task LMNN that chooses gamma and gamma0 by cross-validation."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import check_consistent_length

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
from mtml.selection.folds import Layout, TaskStratifiedKFold
from mtml.selection.grid_search import Fold, score_grid, simplest_good_point
from mtml.selection.scores import for_fold, get_scorer
from mtml.selection.sharing import gamma_grid
from mtml.solver import solving
from mtml.solver.divergences import Divergence

FOLDS = 3


@with_parameters
class MultiTaskLMNNCV(SolverSettings, SolvedClassifier):
    """`MultiTaskLMNN` with gamma and gamma0 chosen by cross-validation along warm-started paths.

    The default grid follows the data's scale, and spans almost no sharing, one metric for all
    tasks, and the prior. Scores on few rows are noisy, so it takes the most sharing that scores
    within one standard error of the best.

    Parameters
    ----------
    divergence : {"von_neumann", "frobenius", "additive"} or Divergence, default="von_neumann"
        "additive" tunes `AdditiveLMNN`.
    gammas, gamma0s : sequence of float or None, default=None
        The grid. None is five values each.
    cv : int, splitter, iterable of (train, test) or None, default=None
        A number of folds stratified by task and class, which keep `groups` whole. None is three,
        or five if most classes have at most three rows in their task.
    scoring : str, callable or None, default=None
        A scikit-learn scorer. None is accuracy with every class of every task counting alike, so
        that a rare class is not tuned away.
    random_state : int, RandomState or None, default=None
        Shuffles the rows before they are dealt into folds. None deals them in their order.
    n_neighbors, mu, task_column, prior, tol, max_iter, n_votes, pooled, unknown_task, \
rule, class_weight, n_components, n_refreshes, n_jobs, verbose
        As in `MultiTaskLMNN`.

    Attributes
    ----------
    gamma_, gamma0_, best_score_ : float
    cv_results_ : dict of ndarray
        `gamma`, `gamma0`, `mean_test_score` and `std_test_score`, one entry per pair.
    tasks_, metrics_, common_metric_, objective_, duality_gap_, ...
        As in `MultiTaskLMNN`, from the final fit on all rows.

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
        """Tune, then fit all rows. Rows with the same value in `groups` stay in one fold."""
        examples = self._remember(X, y, sample_weight)
        check_learnable(examples)
        if self.prior is None:
            warn_if_unlike(type(self).__name__, examples.rows)
        with self._solving():
            self._tune(
                self._grid(examples[examples.counted]),
                self._folds(X, examples, groups, sample_weight),
            )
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

    def _folds(self, X: Any, examples: Examples, groups: Any, sample_weight: Any) -> list[Fold]:
        y = self.classes_[examples.labels]
        check_consistent_length(y, groups)
        splits = list(self._splitter(examples, groups).split(X, y, groups))
        scorer = None if self.scoring is None else get_scorer(self, self.scoring)
        # The mean over the folds is then the mean accuracy of every class of every task.
        given = examples.row_weights
        weights = given / (np.bincount(examples.strata, given)[examples.strata] + 1e-300)
        weights *= len(splits) / sum(weights[test].sum() for _, test in splits)
        return [
            Fold(
                (take_rows(X, train), y[train]),
                (take_rows(X, test), y[test]),
                weights[test],
                for_fold(scorer, groups, test),
                {}
                if sample_weight is None
                else {"sample_weight": np.broadcast_to(np.asarray(sample_weight), len(y))[train]},
            )
            for train, test in splits
        ]

    def _splitter(self, examples: Examples, groups: Any) -> Any:
        if not isinstance(self.cv, int | np.integer | None):
            return check_cv(self.cv, classifier=True)
        layout = Layout.of(examples.tasks, examples.labels, groups)
        if layout.n_groups < 2:
            raise InputError("All rows are in one group, so none can be held out. Drop the groups.")
        return TaskStratifiedKFold(
            min(layout.tuning_folds(FOLDS), layout.n_groups) if self.cv is None else int(self.cv),
            task_column=self.task_column,
            shuffle=self.random_state is not None,
            random_state=self.random_state,
        )

    def _tune(self, grid: dict[str, list[float]], folds: list[Fold]) -> None:
        model = self._fixed_model(
            tol=max(self.tol, WHILE_TUNING["tol"]),
            max_iter=min(self.max_iter, WHILE_TUNING["max_iter"]),
            unknown_task="common",
            n_refreshes=0,
            verbose=False,
        )
        with solving(rough=True):
            scores = score_grid(model, grid, folds)
        scores = scores[np.isfinite(scores).all(axis=(1, 2))]
        if not len(scores):
            raise InputError(
                "No fold gave a finite score for every gamma and gamma0. "
                "Choose another scoring, or folds that hold every class."
            )
        gammas, gamma0s = np.meshgrid(*grid.values())
        self.cv_results_ = {
            "gamma": gammas.ravel(),
            "gamma0": gamma0s.ravel(),
            "mean_test_score": scores.mean(axis=0).T.ravel(),
            "std_test_score": scores.std(axis=0).T.ravel(),
        }
        best = simplest_good_point(scores)
        self.gamma_, self.gamma0_ = grid["gamma"][best[0]], grid["gamma0"][best[1]]
        self.best_score_ = float(scores.mean(axis=0)[best])


def _values(given: Any, default: Array, name: str) -> list[float]:
    values = np.unique(default if given is None else np.asarray(given, dtype=float))
    if not (values.size and np.all((values > 0) & np.isfinite(values))):
        raise InputError(f"{name} must be positive, finite numbers, not {given!r}.")
    return sorted(values.tolist(), reverse=True)
