"""Functions of symmetric matrices, or of stacks of them, over one eigendecomposition each.

If A = V diag(a) V', then f(A) = V diag(f(a)) V'. Forming A = L'L squares the condition number of
its factor L, so where the small eigenvalues matter they are taken from L's singular values.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
TINY = 1e-300
# Past this condition number, small eigenvalues are taken from a factor's singular values.
ILL_CONDITIONED = 1e10


def summed(arrays: Iterable[Array]) -> Array:
    """The sum of one or more arrays, without stacking them."""
    return reduce(np.add, arrays)


def stack_sum(matrices: Array) -> Array:
    """The sum of a stack of matrices; one matrix is its own."""
    return matrices if matrices.ndim == 2 else matrices.sum(axis=0)


def diagonal(values: Array) -> Array:
    """The matrix with these values on its diagonal."""
    return values[..., None] * np.eye(values.shape[-1])


def multiple_of_identity(matrix: Array) -> float:
    """c if the matrix is c I, else 0."""
    factor = float(matrix[0, 0])
    return factor if np.array_equal(matrix, factor * np.eye(len(matrix))) else 0.0


def symmetric(matrix: Array) -> Array:
    """The symmetric part of a matrix or of a stack of them."""
    return (matrix + matrix.mT) / 2


def compose(values: Array, vectors: Array) -> Array:
    """The matrix with these eigenvalues and eigenvectors."""
    return (vectors * values[..., None, :]) @ vectors.mT


def spectral(function: Callable[[Array], Array], matrix: Array) -> Array:
    """Apply a scalar function to the eigenvalues."""
    values, vectors = np.linalg.eigh(matrix)
    return compose(function(values), vectors)


def positive_part(matrix: Array) -> Array:
    """The nearest positive semidefinite matrix."""
    return spectral(lambda values: np.maximum(values, 0), matrix)


def square_root(matrix: Array) -> Array:
    """The symmetric square root of the positive part."""
    return spectral(lambda values: np.sqrt(np.maximum(values, 0)), matrix)


def gram(factor: Array) -> Array:
    """The metric A = L'L of a factor L."""
    return factor.mT @ factor


def symmetric_factor(factor: Array) -> Array:
    """The symmetric square root of L'L.

    It is L rotated, so a column keeps its relative accuracy however small it is beside others.
    """
    left, _, right = np.linalg.svd(factor, full_matrices=False)
    return (right.mT @ left.mT) @ factor


def triangular(factor: Array) -> Array:
    """A triangular factor of L'L."""
    return np.asarray(np.linalg.qr(factor, mode="r"))


def exp_slopes(first: Array, second: Array) -> Array:
    """(exp(a) - exp(b)) / (a - b) for every a of `first` and b of `second`, also where a = b."""
    a, b = first[..., :, None], second[..., None, :]
    distance = np.maximum(np.abs(a - b), TINY)
    return np.maximum(np.exp(a), np.exp(b)) * -np.expm1(-distance) / distance


class Spectrum(NamedTuple):
    """A positive definite matrix by the logarithms of its eigenvalues, and its eigenvectors."""

    logs: Array
    vectors: Array

    @classmethod
    def of(cls, matrix: Array) -> "Spectrum":
        values, vectors = np.linalg.eigh(matrix)
        return cls(np.log(np.maximum(values, 1e-18 * values[..., -1:] + TINY)), vectors)

    @classmethod
    def of_factor(cls, factor: Array) -> "Spectrum":
        _, values, vectors = np.linalg.svd(factor, full_matrices=False)
        logs = 2 * np.log(np.maximum(values[..., ::-1], 1e-150))
        return cls(logs, vectors[..., ::-1, :].mT.copy())

    @classmethod
    def of_gram(cls, factor: Array) -> "Spectrum":
        """The spectrum of L'L. The slower SVD of L is used only if L'L is ill-conditioned."""
        spectrum = cls.of(gram(factor))
        return cls.of_factor(factor) if ill_conditioned(spectrum.logs) else spectrum

    @property
    def isotropic(self) -> bool:
        """Whether the matrix is a multiple of I."""
        return bool(self.logs[0] == self.logs[-1])

    def matrix(self) -> Array:
        """The matrix itself."""
        values = np.exp(self.logs)
        return diagonal(values) if self.isotropic else compose(values, self.vectors)

    def root(self) -> Array:
        """The symmetric square root."""
        return compose(np.exp(self.logs / 2), self.vectors)


def ill_conditioned(logs: Array) -> bool:
    """Whether rising eigenvalues with these logarithms are too far apart for `eigh`."""
    return bool(np.max(logs[..., -1] - logs[..., 0]) > np.log(ILL_CONDITIONED))


def blocks(n_rows: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` rows. scikit-learn's take longer than one row's work."""
    return [slice(start, start + size) for start in range(0, n_rows, size)]
