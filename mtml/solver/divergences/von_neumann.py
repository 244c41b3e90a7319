"""The von Neumann divergence, which preserves the geometry that a metric induces.

For a slope G, the A that minimises <G, A> + gamma D(A, B) is exp(log B - G / gamma). The minimum is
convex in B, by Lieb's concavity theorem, so its tangent plane at the current B lies below it. The
lower bound minimises the sum of those planes plus gamma0 D(prior, B), which has a closed form.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from mtml.numerics.linalg import (
    TINY,
    Array,
    Spectrum,
    compose,
    diagonal,
    exp_slopes,
    gram,
    ill_conditioned,
    multiple_of_identity,
    spectral,
    stack_sum,
    summed,
    symmetric,
)
from mtml.numerics.parallel import each_stack
from mtml.solver.divergences.base import Compressible, Curvature, LinearProblem, TangentSums

LARGEST_EXPONENT = 200


class VonNeumann(Compressible):
    """D(A, B) = tr(A log A - A log B - A + B)."""

    low_rank_ratio = 3.0
    low_rank_dimensions = 16

    def value(self, A: Array, B: Array) -> float:
        """D(A, B)."""
        return _value_and_gradient(Spectrum.of(A), Spectrum.of(B))[0]

    def gradient(self, A: Array, B: Array) -> Array:
        """log A - log B."""
        return _value_and_gradient(Spectrum.of(A), Spectrum.of(B))[1]

    def anchor(self, factor: Array) -> Spectrum:
        """B's spectrum."""
        return Spectrum.of_gram(factor)

    def anchor_of(self, spectrum: Spectrum) -> Spectrum:
        """That spectrum."""
        return spectrum

    def evaluate(self, factor: Array, anchor: Spectrum) -> tuple[float, Array]:
        """Value and gradient from one eigendecomposition."""
        return _value_and_gradient(_spectrum_beside(factor, anchor.logs), anchor)

    def curvature(self, reference: Array | None, anchor: Spectrum) -> Curvature:
        """Near B, D is about twice the squared distance between square roots."""
        flat = np.eye(anchor.logs.shape[-1])
        if reference is not None:
            inverse_root = compose(np.exp(-anchor.logs / 2), anchor.vectors)
            flat = inverse_root @ reference @ inverse_root
        return Curvature(4 * flat, np.zeros_like(flat))

    def terms(self, factor: Array, logs: Array) -> tuple[float, Array, Array]:
        """D(L'L, B), and its gradients in A and in B."""
        own = _spectrum_beside(factor, logs)
        value, weighted = _over_pairs(own.logs, logs, own.vectors.mT)
        growth = gram(factor) - diagonal(np.exp(logs))
        return value, own.vectors @ weighted, -growth / exp_slopes(logs, logs)

    def value_of_root(self, root: Array, logs: Array) -> float:
        """From the eigenvalues alone, unless that cancels nine digits."""
        a, b = np.square(np.linalg.eigvalsh(root)) + TINY, np.exp(logs)
        parts = a @ np.log(a), -np.square(root).sum(axis=0) @ logs, b.sum() - a.sum()
        if sum(parts) > 1e-6 * (np.abs(parts).sum() + b.sum()):
            return float(sum(parts))
        own = _spectrum_beside(root, logs)
        return _over_pairs(own.logs, logs, own.vectors.T)[0]

    def from_prior(self, prior: Spectrum, factor: Array) -> tuple[float, Array]:
        """D(prior, L'L), and its gradient. A multiple of I leaves a trace and a determinant."""
        if prior.isotropic:
            size, roots, gradient = np.exp(prior.logs[0]), np.diag(factor), 2 * factor
            np.fill_diagonal(gradient, 0)
            ratios = roots**2 / size
            value = size * np.sum(ratios - 1 - np.log(ratios)) + np.vdot(gradient, gradient) / 4
            np.fill_diagonal(gradient, 2 * (roots - size / roots))
            return float(value), gradient
        logs, vectors = Spectrum.of_gram(factor)
        overlaps = prior.vectors.T @ vectors
        slope = -compose(np.exp(prior.logs), overlaps.T) / exp_slopes(logs, logs)
        gradient = 2 * (factor + factor @ vectors @ slope @ vectors.T)
        return _over_pairs(prior.logs, logs, overlaps)[0], gradient

    def root_at(self, slope: Array, logs: Array) -> Array:
        """From exp(log B + slope)."""
        return spectral(
            lambda x: np.exp(np.minimum(x, LARGEST_EXPONENT) / 2), diagonal(logs) + slope
        )

    def omitted_curvature(
        self, factor: Array, gradient: Array, sizes: Array, outside: float, gamma: float
    ) -> Array:
        """The exact cost of turning towards that eigenvalue, up to the divergence's own curvature.

        Let B gain the entries y between the subspace and one direction outside, and A the entries
        x. With the divided differences log[...] of the logarithm, D rises to second order by

            x' log[A, o] x - 2 x' log[B, o] y - y' (A * log[b_i, b_j, o] + o log[B, o, o]) y

        where o is `outside`. The loss does not see x, so x takes its best value.
        """
        logs, log_outside = np.log(sizes), np.log([outside])
        own = _spectrum_beside(factor, logs)
        means = exp_slopes(logs, log_outside)
        own_means = compose(exp_slopes(own.logs, log_outside)[..., 0], own.vectors)
        # Each term is less its value at A = B, where they add up to zero.
        cost = (gram(factor) - diagonal(sizes)) * _log_bends(sizes, outside)
        cost -= (own_means - diagonal(means[..., 0])) / means / means.mT
        roots = np.sqrt(sizes)[..., None] + np.sqrt(outside)  # y = roots * dR
        return gamma * spectral(lambda x: np.clip(x, 0, 4), roots * cost * roots.mT)

    def tangents(self, slopes: Array, logs: Array, gamma: float, slack: float) -> Array:
        """The minimum is gamma tr(B - exp(log B - slope / gamma)), which is convex in B (Lieb)."""
        with np.errstate(all="ignore"):
            return -gamma * _exp_growth(logs, slopes / -gamma) / exp_slopes(logs, logs)

    def tangent_sums(
        self, slopes: Sequence[Array] | Array, anchor: Spectrum, gamma: float, slack: float
    ) -> TangentSums:
        """In B's eigenbasis. The bound has no use for the squares."""
        logs, vectors = anchor
        tangents = each_stack(
            lambda stack: stack_sum(self.tangents(vectors.T @ stack @ vectors, logs, gamma, 0)),
            slopes,
        )
        return TangentSums(summed(tangents), squares=0.0)

    def bound_of_tangents(self, sums: TangentSums, count: int, problem: LinearProblem) -> float:
        """Each plane passes through 0, so only their sum matters."""
        return _common_bound(sums.total, problem)


def _common_bound(total: Array, problem: LinearProblem) -> float:
    """A bound on the least <total, B> + gamma0 D(prior, B), with `total` in B's eigenbasis."""
    logs, vectors = problem.anchor
    if not np.isfinite(total).all():
        return -np.inf
    tangent = np.eye(len(logs)) + total / problem.gamma0
    if size := multiple_of_identity(problem.prior):
        return problem.gamma0 * size * _log_determinant(tangent)
    prior = vectors.T @ problem.prior @ vectors
    return problem.gamma0 * _prior_bound(tangent, prior, logs, exp_slopes(logs, logs))


def _spectrum_beside(factor: Array, logs: Array) -> Spectrum:
    """Of L'L, as carefully as a B with these `logs` calls for."""
    return Spectrum.of_factor(factor) if ill_conditioned(logs) else Spectrum.of(gram(factor))


def _value_and_gradient(first: Spectrum, second: Spectrum) -> tuple[float, Array]:
    value, weighted = _over_pairs(first.logs, second.logs, first.vectors.mT @ second.vectors)
    return value, first.vectors @ weighted @ second.vectors.mT


def _over_pairs(first: Array, second: Array, overlaps: Array) -> tuple[float, Array]:
    """D and its gradient by pairs of eigenvectors, so that neither cancels when A is near B."""
    first, second = first[..., :, None], second[..., None, :]
    a, b = np.exp(first), np.exp(second)
    weighted = overlaps * (first - second)
    return float(np.vdot(overlaps, a * weighted - overlaps * (a - b))), weighted


def _exp_growth(logs: Array, change: Array) -> Array:
    """exp(diag(logs) + change) - exp(diag(logs)), accurate also for a tiny change."""
    values, vectors = np.linalg.eigh(diagonal(logs) + change)
    if values.max() > LARGEST_EXPONENT:
        return np.full_like(change, np.nan)
    if np.abs(change).max() > 0.1:
        return compose(np.exp(values), vectors) - diagonal(np.exp(logs))
    return symmetric(vectors @ (exp_slopes(values, logs) * (vectors.mT @ change)))


def _log_bends(sizes: Array, third: float) -> Array:
    """-log[a, b, third] for all a and b of `sizes`: the integral of 1 / ((a+s) (b+s) (third+s)).

    The trapezoid rule in log s gives about seven digits, also where differences would cancel.
    """
    s = np.exp(np.arange(np.log(min(sizes.min(), third)) - 17, np.log(max(sizes.max(), third)) + 9))
    return gram((np.sqrt(s / (third + s)) / (sizes[..., None] + s)).mT)


def _log_determinant(matrix: Array) -> float:
    try:
        return float(2 * np.log(np.diag(np.linalg.cholesky(matrix))).sum())
    except np.linalg.LinAlgError:
        return -np.inf


def _prior_bound(tangent: Array, prior: Array, logs: Array, slopes: Array) -> float:
    """The best of three bounds on min over B of <tangent, B> + tr(A0 log A0 - A0 log B - A0)."""
    if _log_determinant(tangent) == -np.inf:
        return -np.inf
    root = np.linalg.cholesky(tangent)
    # Tight when everything commutes.
    bounds = [np.vdot(prior, compose(*Spectrum.of_factor(root.T)))]
    at_anchor = np.diag(prior) @ logs
    # The tangent of -tr(A0 log B) at the best multiple of the anchor.
    half = solve_triangular(root, prior / slopes, lower=True)
    multiple = np.linalg.eigvalsh(solve_triangular(root, half.T, lower=True))[-1]
    entropy = np.vdot(prior, compose(*Spectrum.of(prior)))
    bounds.append(entropy - at_anchor - np.trace(prior) * np.log(multiple))
    # Tight to second order: the prior for which the anchor would be optimal.
    implied = tangent * slopes
    if np.linalg.eigvalsh(implied)[0] > 1e-12 * np.trace(implied):
        bounds.append(np.vdot(prior, spectral(np.log, implied)) - at_anchor)
    return float(max(bounds))
