"""How alike two Mahalanobis metrics are: the measures of the multi-task paper's section 5."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import kl_div, xlogy
from scipy.stats import kendalltau

from mtml.exceptions import InputError

__all__ = [
    "frobenius_divergence",
    "geometry_error",
    "geometry_preserving_probability",
    "omega",
    "scale_divergence",
    "scale_vector",
    "von_neumann_divergence",
]

# Relative to the largest value: what rounding can do to an eigenvalue or a distance.
_ROUNDING = 1e-12
_BLOCK = 10_000


def geometry_preserving_probability(
    A: ArrayLike,
    B: ArrayLike,
    X: ArrayLike | None = None,
    *,
    max_pairs: int = 200_000,
    random_state: int | None = 0,
) -> float:
    """Estimate the probability that two metrics agree on which of two distances is shorter.

    This is the estimate of the paper's appendix A.4: the share of all ordered pairs of distances on
    which both metrics say "shorter", "longer" or "equal". Sorting finds it in O(m log m) time for m
    distances.

    Parameters
    ----------
    A, B : array-like of shape (n_features, n_features)
        Two metrics: symmetric positive semidefinite matrices.
    X : array-like of shape (n_rows, n_features), optional
        The points whose distances are compared, without a task column. By default they are drawn
        from an isotropic Gaussian.
    max_pairs : int, default=200000
        The most distances to compare. If X has more pairs of rows, this many are drawn at random.
        The default takes all pairs of up to 632 rows.
    random_state : int or None, default=0
        Seeds the draws.

    Returns
    -------
    float
        The probability. It is 1 if one metric is a multiple of the other.

    Examples
    --------
    >>> import numpy as np
    >>> round(geometry_preserving_probability(np.diag([3, 0.2]), np.diag([3, 0.5])), 2)
    0.96
    """
    A, B = _metric_pair(A, B)
    rng = np.random.default_rng(random_state)
    if max_pairs < 1:
        raise InputError(f"max_pairs must be at least 1, not {max_pairs}")
    starts = range(0, max_pairs, _BLOCK)
    if X is None:
        blocks = (rng.normal(size=(min(_BLOCK, max_pairs - at), len(A))) for at in starts)
    else:
        points = _points(X, len(A))
        i, j = _pairs(len(points), max_pairs, rng)
        blocks = (points[i[at : at + _BLOCK]] - points[j[at : at + _BLOCK]] for at in starts)
    distances = np.hstack([[_quadratic(A, block), _quadratic(B, block)] for block in blocks])
    return _agreement(_ranks(distances[0]), _ranks(distances[1]))


def scale_vector(A: ArrayLike, W: ArrayLike | None = None) -> np.ndarray:
    """Measure the squared length of unit directions under a metric.

    Parameters
    ----------
    A : array-like of shape (n_features, n_features)
        A metric: a symmetric positive semidefinite matrix.
    W : array-like of shape (n_features, n_directions), optional
        A direction in each column, of any length. By default these are the axes.

    Returns
    -------
    ndarray of shape (n_directions,)
        ``w' A w`` for each direction w, scaled to length 1. The paper calls this its scale.

    Examples
    --------
    >>> import numpy as np
    >>> scale_vector(np.diag([3, 0.5]))
    array([3. , 0.5])
    """
    A = _metric(A, "A")
    return np.diag(A).copy() if W is None else _quadratic(A, _unit_rows(np.transpose(W), len(A)))


def omega(A: ArrayLike, B: ArrayLike, q1: ArrayLike, q2: ArrayLike) -> np.ndarray:
    """Measure how differently two metrics weight one direction against another.

    This is the angle of the paper's equation 7.

    Parameters
    ----------
    A, B : array-like of shape (n_features, n_features)
        Two metrics: symmetric positive semidefinite matrices.
    q1, q2 : array-like of shape (n_features,) or (n_pairs, n_features)
        Two directions, or two matrices with a direction in each row.

    Returns
    -------
    float or ndarray of shape (n_pairs,)
        The angle in radians. It is 0 where both metrics give the directions the same ratio.
    """
    A, B = _metric_pair(A, B)
    first, second = _unit_rows(q1, len(A)), _unit_rows(q2, len(A))
    angle_a, angle_b = (
        np.arctan2(np.sqrt(_quadratic(M, second)), np.sqrt(_quadratic(M, first))) for M in (A, B)
    )
    return angle_a - angle_b


def geometry_error(
    A: ArrayLike, B: ArrayLike, *, n_directions: int = 20_000, random_state: int | None = 0
) -> float:
    """Average the absolute `omega` over random pairs of directions.

    This is E(A, B) of the paper's equation 8, as a mean. The paper's integral is this mean times
    the squared area of the unit sphere, a constant that underflows in high dimensions.

    Parameters
    ----------
    A, B : array-like of shape (n_features, n_features)
        Two metrics: symmetric positive semidefinite matrices.
    n_directions : int, default=20000
        The number of random draws to average over.
    random_state : int or None, default=0
        Seeds the draws.

    Returns
    -------
    float
        The mean absolute angle, in radians.
    """
    A, B = _metric_pair(A, B)
    q1, q2 = np.random.default_rng(random_state).normal(size=(2, n_directions, len(A)))
    return float(np.abs(omega(A, B, q1, q2)).mean())


def scale_divergence(
    A: ArrayLike,
    B: ArrayLike,
    divergence: str = "von_neumann",
    *,
    n_directions: int = 20_000,
    random_state: int | None = 0,
) -> float:
    """Average the divergence between two metrics' scales over random directions.

    This is the paper's equation 13, as a mean in place of an integral.

    Parameters
    ----------
    A, B : array-like of shape (n_features, n_features)
        Two metrics: symmetric positive semidefinite matrices.
    divergence : {"von_neumann", "frobenius"}, default="von_neumann"
        "von_neumann" compares two scales by the Kullback-Leibler divergence, and "frobenius" by
        their squared difference.
    n_directions : int, default=20000
        The number of random draws to average over.
    random_state : int or None, default=0
        Seeds the draws.

    Returns
    -------
    float
        The mean divergence.
    """
    if divergence not in ("von_neumann", "frobenius"):
        raise InputError(f"divergence must be 'von_neumann' or 'frobenius', not {divergence!r}")
    A, B = _metric_pair(A, B)
    W = np.random.default_rng(random_state).normal(size=(len(A), n_directions))
    a, b = scale_vector(A, W), scale_vector(B, W)
    return float(np.mean(kl_div(a, b) if divergence == "von_neumann" else (a - b) ** 2))


def von_neumann_divergence(A: ArrayLike, B: ArrayLike) -> float:
    """Compute the von Neumann divergence ``tr(A log A - A log B - A + B)``.

    Parameters
    ----------
    A, B : array-like of shape (n_features, n_features)
        Two metrics: symmetric positive semidefinite matrices. They may have any rank.

    Returns
    -------
    float
        The divergence inside the range of B. It is infinite if the range of A reaches outside that.

    Examples
    --------
    >>> import numpy as np
    >>> round(von_neumann_divergence(np.diag([3, 0.2]), np.diag([3, 0.5])), 4)
    0.1167
    """
    A, B = _metric_pair(A, B)
    a = np.linalg.eigvalsh(A).clip(min=0)
    b, directions = np.linalg.eigh(B)
    weights = _quadratic(A, directions.T)
    inside = b > len(B) * np.finfo(float).eps * b[-1]
    if weights[~inside].sum() > _ROUNDING * a[-1]:
        return np.inf
    cross = weights[inside] @ np.log(b[inside])
    return max(0.0, float(xlogy(a, a).sum() - cross - a.sum() + b[inside].sum()))


def frobenius_divergence(A: ArrayLike, B: ArrayLike) -> float:
    """Compute the squared Frobenius norm of ``A - B``.

    Parameters
    ----------
    A, B : array-like of shape (n_features, n_features)
        Two metrics: symmetric positive semidefinite matrices.

    Returns
    -------
    float
        The sum of the squared differences of the entries.
    """
    A, B = _metric_pair(A, B)
    return float(np.sum((A - B) ** 2))


def _agreement(a: np.ndarray, b: np.ndarray) -> float:
    """The share of ordered pairs of positions that two rankings put in the same relation."""
    total = len(a) ** 2
    tied_a, tied_b, tied_both = (_equal_pairs(ranks) for ranks in (a, b, a * len(a) + b))
    untied = total - tied_a - tied_b + tied_both
    if not untied:
        return tied_both / total
    # Kendall's tau-b is (concordant - discordant) over the root of the pairs untied in each.
    tau = kendalltau(a, b, method="asymptotic" if len(a) > 2 else "auto").statistic
    surplus = round(tau * np.sqrt(float(total - tied_a) * (total - tied_b)))
    return ((untied + surplus) / 2 + tied_both) / total


def _equal_pairs(ranks: np.ndarray) -> int:
    return int(np.sum(np.unique(ranks, return_counts=True)[1] ** 2))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Dense ranks, in which values that differ only by rounding are tied."""
    order = np.argsort(values)
    ascending = values[order]
    ranks = np.zeros(len(values), dtype=np.int64)
    ranks[order[1:]] = np.cumsum(np.diff(ascending) > _ROUNDING * ascending[1:])
    return ranks


def _pairs(n: int, limit: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    if n * (n - 1) // 2 <= limit:
        return np.triu_indices(n, k=1)
    first = rng.integers(n, size=limit)
    return first, (first + rng.integers(1, n, size=limit)) % n


def _quadratic(A: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", rows @ A, rows).clip(min=0)


def _unit_rows(directions: ArrayLike, d: int) -> np.ndarray:
    rows = np.asarray(directions, dtype=float)
    if rows.shape[-1:] != (d,) or not np.isfinite(rows).all() or not rows.any(axis=-1).all():
        raise InputError(f"each direction must be {d} finite numbers, not all zero")
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def _points(X: ArrayLike, d: int) -> np.ndarray:
    points = np.asarray(X, dtype=float)
    if points.ndim != 2 or points.shape[1] != d or len(points) < 2 or not np.isfinite(points).all():
        raise InputError(f"X needs two or more rows of {d} finite numbers, without a task column")
    return points


def _metric(matrix: ArrayLike, name: str) -> np.ndarray:
    M = np.asarray(matrix, dtype=float)
    if M.ndim != 2 or M.shape[0] != M.shape[1] or not M.size or not np.isfinite(M).all():
        raise InputError(f"{name} must be a square matrix of finite numbers")
    slack = 1e-8 * np.abs(M).max()
    if np.abs(M - M.T).max() > slack or np.linalg.eigvalsh(M)[0] < -slack:
        raise InputError(f"{name} must be symmetric and positive semidefinite")
    return M


def _metric_pair(A: ArrayLike, B: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    first, second = _metric(A, "A"), _metric(B, "B")
    if first.shape != second.shape:
        raise InputError(f"A is {first.shape} and B is {second.shape}: they must be the same size")
    return first, second
