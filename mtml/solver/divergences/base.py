"""What the solver needs from a divergence: two methods, and optionally a bound and shortcuts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mtml.numerics.linalg import Array, Spectrum, compose, gram


@dataclass(frozen=True)
class LinearProblem:
    """Minimise sum_t [<slopes[t], A_t> + gamma D(A_t, B)] + gamma0 D(prior, B) over A_t >= 0."""

    slopes: Sequence[Array] | Array
    gamma: float
    gamma0: float
    prior: Array
    #: The solver's current B, as `Divergence.anchor` returned it: a good guess at the minimiser.
    anchor: Any
    #: A bound this far below the minimum is good enough.
    slack: float


@dataclass(frozen=True)
class Curvature:
    """A Hessian in a factor L, roughly, as I kron `flat` + (L `quadratic` L') kron `quadratic`."""

    flat: Array
    quadratic: Array

    def times(self, weight: float) -> "Curvature":
        return Curvature(weight * self.flat, np.sqrt(weight) * self.quadratic)


class TangentSums(NamedTuple):
    """The sum of some tasks' `Compressible.tangents`, and that of their squared norms."""

    total: Array
    squares: float


class Divergence(ABC):
    """A jointly convex Bregman divergence D(A, B) between positive definite matrices.

    Define `value` and `gradient`. Define `lower_bound` too for a certificate: without it,
    `duality_gap_` is NaN and a fit stops when its objective settles.

    Examples
    --------
    >>> import numpy as np
    >>> class ScaledFrobenius(Divergence):
    ...     def value(self, A, B):
    ...         return np.sum((A - B) ** 2) / len(A)
    ...     def gradient(self, A, B):
    ...         return 2 * (A - B) / len(A)
    >>> float(ScaledFrobenius().value(2 * np.eye(3), np.eye(3)))
    1.0
    """

    #: Whether D is a sum over eigenvalues, so that it is the same in rotated coordinates and adds
    #: over diagonal blocks. The solver then works in the span of the rows.
    spectral = False

    @abstractmethod
    def value(self, A: Array, B: Array) -> float:
        """Compute the divergence.

        Parameters
        ----------
        A, B : ndarray of shape (n_features, n_features)
            Positive definite matrices.

        Returns
        -------
        float
            D(A, B).
        """

    @abstractmethod
    def gradient(self, A: Array, B: Array) -> Array:
        """Compute the gradient of the divergence in its first argument.

        Parameters
        ----------
        A, B : ndarray of shape (n_features, n_features)
            Positive definite matrices.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            The gradient of D(A, B) in A.
        """

    def lower_bound(self, problem: LinearProblem) -> float:
        """Bound the optimum from below, once the losses are replaced by linear functions.

        Parameters
        ----------
        problem : LinearProblem
            It has the attributes `slopes`, `gamma`, `gamma0` and `prior`, and stands for the
            minimum of ``sum_t [<slopes[t], A_t> + gamma D(A_t, B)] + gamma0 D(prior, B)`` over all
            A_t and B.

        Returns
        -------
        float
            A proven lower bound on that minimum, or -inf if none is found this time. The default is
            NaN, which says that this divergence has no bound.
        """
        return float("nan")

    def anchor(self, factor: Array) -> Any:
        """What `evaluate` needs of B = factor' factor, computed once for all tasks."""
        return gram(factor)

    def evaluate(self, factor: Array, anchor: Any) -> tuple[float, Array]:
        """`value` and `gradient` at A = factor' factor."""
        metric = gram(factor)
        return self.value(metric, anchor), self.gradient(metric, anchor)

    def curvature(self, reference: Array | None, anchor: Any) -> Curvature:
        """How D(reference, B) bends in a factor of B; None stands for a reference near B.

        It only preconditions, so it may be rough. The default differences the gradient.
        """
        values, vectors = np.linalg.eigh(anchor)
        values = np.maximum(values, 1e-12 * values[-1])
        near, far = compose(values, vectors), compose(1.01 * values, vectors)
        rise = np.einsum("ia,ia->a", vectors, self.gradient(far, near) @ vectors)
        quadratic = compose(2 * np.sqrt(np.abs(rise) / (0.01 * values)), vectors)
        return Curvature(np.zeros_like(quadratic), quadratic)

    def identity(self) -> str:
        """Differs between divergences that give different fits; it names checkpoints."""
        return f"{type(self).__module__}.{type(self).__qualname__}{vars(self)}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Compressible(Divergence):
    """A spectral divergence that no projection increases: D(Q'AQ, Q'BQ) <= D(A, B).

    Tasks with few rows can then be solved in small subspaces. All methods take stacks of matrices,
    and sum their values. `logs` stands for the diagonal B = exp(logs).
    """

    spectral = True
    #: Low rank is the faster way once there are this many times more dimensions than a task spans.
    low_rank_ratio: float
    #: With fewer dimensions than this, whole matrices are quick, and never need larger frames.
    low_rank_dimensions: int

    def anchor_of(self, spectrum: Spectrum) -> Any:
        """`anchor`, for a B that is decomposed already."""
        return compose(np.exp(spectrum.logs), spectrum.vectors)

    @abstractmethod
    def terms(self, factor: Array, logs: Array) -> tuple[float, Array, Array]:
        """D(L'L, B), and its gradients in A and in B."""

    @abstractmethod
    def value_of_root(self, root: Array, logs: Array) -> float:
        """D(R R, B) for one symmetric R."""

    @abstractmethod
    def from_prior(self, prior: Spectrum, factor: Array) -> tuple[float, Array]:
        """D(prior, L'L) for a triangular L, and its gradient in that triangle."""

    @abstractmethod
    def root_at(self, slope: Array, logs: Array) -> Array:
        """The square root of the A >= 0 that minimises D(A, B) - <slope, A>."""

    def resolvent_shift(self, slope: float, gamma: float) -> float:
        """How far below zero a slope of this size would push A, were it not for A >= 0.

        With that shift s, the constraint binds along about (B + s I)^-1 times a task's axes.
        """
        return 0.0

    @abstractmethod
    def omitted_curvature(
        self, factor: Array, gradient: Array, sizes: Array, outside: float, gamma: float
    ) -> Array:
        """W such that turning B = R R out of a fixed subspace costs about tr(dR W dR).

        With a `resolvent_shift` s, the cost is tr(dB (B + s)^-1 dB W). Within the subspace, B + s
        is diag(sizes), A is factor' factor, and `gradient` is that of the objective in A.
        `outside` is a usual eigenvalue of B beyond it.
        """

    @abstractmethod
    def tangents(self, slopes: Array, logs: Array, gamma: float, slack: float) -> Array:
        """For min_A <slope, A> + gamma D(A, B) as a function of B, the slope of a plane below it.

        The plane may be `slack` too low at B.
        """

    @abstractmethod
    def tangent_sums(
        self, slopes: Sequence[Array] | Array, anchor: Any, gamma: float, slack: float
    ) -> TangentSums:
        """The sums of `tangents` over whole d x d slopes, in the basis that the bound takes."""

    @abstractmethod
    def bound_of_tangents(self, sums: TangentSums, count: int, problem: LinearProblem) -> float:
        """`lower_bound`, from the sums over all `count` tasks, in place of the problem's slopes."""

    def lower_bound(self, problem: LinearProblem) -> float:
        """Bound each task's minimum by a plane in B, and minimise over B."""
        count = len(problem.slopes)
        sums = self.tangent_sums(
            problem.slopes, problem.anchor, problem.gamma, problem.slack / count
        )
        return self.bound_of_tangents(sums, count, problem)
