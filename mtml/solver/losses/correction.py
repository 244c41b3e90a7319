"""Make a loss over sampled constraints agree, to first order, with the loss over all of them."""

import numpy as np

from mtml.numerics.linalg import Array, gram

# The share of its own size by which the missed slope alone could move the metric.
LARGEST_MOVE = 0.3


class SampleCorrection:
    """The linear term that the sample misses at one metric, held near that metric.

    A linear term alone could make the loss unbounded, so a quadratic one, as strong as the
    sample's error and with no gradient at that metric, holds it. `scatter` is that of the rows.
    """

    def __init__(self, missed_slope: Array, scatter: Array, factor: Array) -> None:
        self._slope, self._scatter, self._centre = missed_slope, scatter, gram(factor)
        spread = np.sqrt(np.maximum(np.diag(scatter), 1e-300))
        units = np.outer(spread, spread)
        error = np.linalg.pinv(scatter / units, hermitian=True) @ (missed_slope / units)
        size = scatter @ self._centre
        self._strength = np.sqrt(abs(np.vdot(error, error.T)) / max(np.vdot(size, size.T), 1.0))
        self._strength /= LARGEST_MOVE

    def __call__(self, factor: Array) -> tuple[float, Array]:
        """The term's value, and its gradient in L."""
        move = gram(factor) - self._centre
        tension = self._strength * (self._scatter @ move @ self._scatter)
        return np.vdot(self._slope + tension / 2, move), 2 * factor @ (self._slope + tension)
