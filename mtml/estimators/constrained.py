"""Multi-task metrics from triplets or from similar and dissimilar pairs."""

from typing import Any, Self

import numpy as np

from mtml.data.examples import Examples, positions_by
from mtml.data.tasks import read_tasks
from mtml.estimators.parameters import with_parameters
from mtml.estimators.solved import SolvedClassifier, SolverSettings
from mtml.estimators.tied import TiedClassifier
from mtml.exceptions import InputError
from mtml.metrics.learners.auto_weights import Weight
from mtml.metrics.learners.base import Learner
from mtml.metrics.learners.joint import JointLearner, tied_by
from mtml.metrics.learners.supervision import Pairs, Task
from mtml.numerics.limits import check_size
from mtml.numerics.linalg import Array
from mtml.solver.divergences import Divergence
from mtml.solver.losses.constraints import DISSIMILAR, SIMILAR, TRIPLET, constraint_rows

_KINDS = {
    "triplets": (TRIPLET, 3),
    "similar": (SIMILAR, 2),
    "dissimilar": (DISSIMILAR, 2),
    "quadruplets": (TRIPLET, 4),
}


@with_parameters
class ConstrainedMetric(SolverSettings, TiedClassifier):
    """Learn the metrics of `MultiTaskLMNN` from triplets or pairs, in place of labels.

    Let d be the squared distance. A triplet (i, j, l) costs ``mu [1 + d(i, j) - d(i, l)]_+``, and
    each distinct (i, j) in a triplet costs ``(1 - mu) d(i, j)``. A quadruplet has d(k, l) in place
    of d(i, l). A similar pair costs ``mu [d - upper^2]_+``, and a dissimilar pair
    ``mu [lower^2 - d]_+``. The fit proves how near the optimum it is.

    Parameters
    ----------
    task_column, divergence, gamma, gamma0, prior, upper, lower, max_pairs
    mu : float, default=0.5
        The weight of a violated constraint, between 0 and 1. Pulling the near rows of a triplet
        together has the weight ``1 - mu``.
    tol, max_iter, n_votes, pooled, unknown_task, n_components, warm_start, n_jobs, verbose

    Attributes
    ----------
    classes_, tasks_, metrics_, metric_, common_metric_, components_, gamma_, gamma0_
    objective_, lower_bound_, duality_gap_, n_iter_, history_

    Examples
    --------
    >>> X = [[0, 0], [0, 3], [1, 0]]
    >>> model = ConstrainedMetric(gamma=0.1).fit(X, triplets=[[0, 1, 2]])
    >>> near, far = model.pair_distance([[X[0], X[1]], [X[0], X[2]]])
    >>> bool(near < far)
    True
    """

    divergence: str | Divergence = "von_neumann"
    gamma: Weight = "auto"
    gamma0: Weight = "auto"
    upper: float = 1.0
    lower: float = 2.0
    max_pairs: int = 5000
    prior: Any = None
    warm_start: bool = False

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any = None,
        *,
        triplets: Any = None,
        similar: Any = None,
        dissimilar: Any = None,
        quadruplets: Any = None,
    ) -> Self:
        """Learn from constraints between the rows of X or, without any, from the labels y.

        The rows of a constraint must all belong to one task.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        y : array-like of shape (n_rows,), optional
            Each row's class. If constraints are given, the classes only serve `predict`.
        triplets : array-like of int of shape (n_triplets, 3), optional
            Positions (i, j, l) of rows: i should be nearer to j than to l.
        similar, dissimilar : array-like of int of shape (n_pairs, 2), optional
            Positions of rows that should be nearer than `upper`, and further apart than `lower`.
        quadruplets : array-like of int of shape (n_quadruplets, 4), optional
            Positions (i, j, k, l) of rows: i and j should be nearer to each other than k and l are.

        Returns
        -------
        self
            The fitted estimator.
        """
        pairs = {"similar": similar, "dissimilar": dissimilar}
        fit_constraints(self, X, y, triplets=triplets, **pairs, quadruplets=quadruplets)
        return self

    def _learner(self) -> Learner:
        return JointLearner(
            Pairs(self.mu, self.upper, self.lower, self.max_pairs),
            tied_by(self.divergence),
            self.gamma,
            self.gamma0,
            self.tol,
            self.max_iter,
            self.prior,
        )


def fit_constraints(model: SolvedClassifier, X: Any, y: Any, **given: Any) -> None:
    """Fit a model whose learner takes pairs: to the given constraints, or else to the labels."""
    model.labelled_ = y is not None
    if all(indices is None for indices in given.values()):
        SolvedClassifier.fit(model, X, y)
        return
    if y is None and isinstance(model.prior, str):
        raise InputError("prior='within_class' needs labels. Pass y, or another prior.")
    examples = model._remember(X, np.zeros(len(read_tasks(X, None)), int) if y is None else y)
    check_size(len(examples), examples.rows.shape[1])
    tasks = _split_by_task(_read_constraints(given, examples.tasks), examples)
    with model._solving():
        model._adopt(model._learner().learn(tasks, examples))


def _split_by_task(constraints: Array, examples: Examples) -> list[Task]:
    tasks = []
    for task, rows in positions_by(examples.tasks):
        own = constraints[examples.tasks[constraints[:, 1]] == task]
        own[:, 1:] = np.searchsorted(rows, own[:, 1:])
        tasks.append(Task(examples.rows[rows], examples.labels[rows], own))
    return tasks


def _read_constraints(given: dict[str, Any], tasks: Array) -> Array:
    parts = []
    for name, values in given.items():
        (kind, width), indices = _KINDS[name], np.asarray([] if values is None else values)
        if not indices.size:
            continue
        if indices.shape[1:] != (width,) or indices.dtype.kind not in "iu":
            raise InputError(
                f"{name} must be whole row positions of shape (n, {width}), "
                f"not {indices.dtype} of shape {indices.shape}."
            )
        indices = indices.astype(np.int64)
        outside = ((indices < 0) | (indices >= len(tasks))).any(axis=1)
        if outside.any():
            raise InputError(
                f"{name} holds {indices[outside][0].tolist()}, but the rows of X are at "
                f"positions 0 to {len(tasks) - 1}."
            )
        mixed = np.ptp(tasks[indices], axis=1) > 0
        if mixed.any():
            raise InputError(
                f"{name} holds {indices[mixed][0].tolist()}, whose rows are of different tasks. "
                "Each constraint must stay within one task."
            )
        rows = constraint_rows(kind, indices)
        if given.get("quadruplets") is not None:
            rows = np.column_stack([rows, indices[:, 2 if width == 4 else 0]])
        parts.append(rows)
    if not parts:
        raise InputError("There is nothing to learn from: give a triplet or a pair, or labels.")
    return np.vstack(parts)
