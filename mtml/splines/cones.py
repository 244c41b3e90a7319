"""One step of a primal-dual interior-point method for a second-order cone program.

The problem is to minimise c'x with the slack s = Fx + f in a product of cones. Its dual has
multipliers y in the same cones, with F'y = c. At the optimum s and y are orthogonal, and the method
drives their product to zero while it keeps both inside the cones.

A step is Mehrotra's predictor and corrector. The predictor aims straight at a product of zero. If
it can go a share a of the way, the corrector aims at (1 - a)^3 times the present mean product, and
makes up for the predictor's second-order error. Both solve one linear system, which the caller
supplies, since only the caller knows the structure of F.

A cone object holds the Nesterov-Todd scaling W at one pair (s, y): the matrix with W y = W^-1 s.
In those scaled coordinates the slack and the multipliers are treated alike.
"""

from collections.abc import Callable, Sequence

import numpy as np

from mtml.numerics.linalg import Array

_SHARE_OF_WAY_TO_BOUNDARY = 0.99


class Orthant:
    """Vectors without a negative entry."""

    def __init__(self, slack: Array, dual: Array) -> None:
        self.degree = len(slack)
        self.scaled = np.sqrt(slack * dual)
        self.curvature = dual / slack  # the diagonal of W^-2
        self._inverse = np.sqrt(self.curvature)

    def unscale(self, vector: Array) -> Array:
        """W^-1 times a vector."""
        return self._inverse * vector

    def aim(self, target: float, slack_step: Array, dual_step: Array) -> Array:
        """The sum of the scaled steps that brings the products s y to `target`."""
        return (target - slack_step * dual_step) / self.scaled - self.scaled

    def closing_rate(self, step: Array) -> float:
        """One over the length at which a scaled step leaves the cone."""
        return float(-(step / self.scaled).min())


class SecondOrderCone:
    """Vectors whose first entry is at least the norm of the others."""

    degree = 1

    def __init__(self, slack: Array, dual: Array) -> None:
        slack_size, dual_size = _size(slack), _size(dual)
        axis = _mirror(slack) / slack_size + dual / dual_size
        self._axis = axis / np.sqrt(2 + 2 * (slack @ dual) / (slack_size * dual_size))
        self._gain = np.sqrt(dual_size / slack_size)
        self._squared_size = slack_size * dual_size
        self.scaled = self.unscale(slack)

    def unscale(self, vector: Array) -> Array:
        """W^-1 times a vector."""
        return self._gain * _boost(self._axis, vector)

    def curvature(self) -> Array:
        """The matrix W^-2."""
        return self._gain**2 * (
            2 * np.outer(self._axis, self._axis) - np.diag(_mirror(np.ones(len(self._axis))))
        )

    def aim(self, target: float, slack_step: Array, dual_step: Array) -> Array:
        """The sum of the scaled steps that brings the Jordan product of s and y to `target`."""
        wanted = -slack_step[0] * dual_step - dual_step[0] * slack_step
        wanted[0] = target - slack_step @ dual_step
        first = (_mirror(self.scaled) @ wanted) / self._squared_size
        quotient = (wanted - first * self.scaled) / self.scaled[0]
        quotient[0] = first
        return quotient - self.scaled

    def closing_rate(self, step: Array) -> float:
        """One over the length at which a scaled step leaves the cone."""
        size = np.sqrt(self._squared_size)
        seen_from_centre = _boost(_mirror(self.scaled) / size, step) / size
        return float(np.linalg.norm(seen_from_centre[1:]) - seen_from_centre[0])


Cone = Orthant | SecondOrderCone
Blocks = list[Array]


def newton_step(
    cones: Sequence[Cone], solve: Callable[[Blocks], tuple[Array, Blocks]]
) -> tuple[Array, Blocks]:
    """Mehrotra's step for x and for the multipliers, cut to stay inside the cones.

    `solve(u)` returns dx with F'W^-2 F dx = F'(y + u) - c, and F dx.
    """

    def direction(aims: Blocks) -> tuple[Array, Blocks, Blocks, float]:
        step, moves = solve([cone.unscale(aim) for cone, aim in zip(cones, aims, strict=True)])
        slack = [cone.unscale(move) for cone, move in zip(cones, moves, strict=True)]
        dual = [aim - part for aim, part in zip(aims, slack, strict=True)]
        rates = [
            cone.closing_rate(part)
            for parts in (slack, dual)
            for cone, part in zip(cones, parts, strict=True)
        ]
        return step, slack, dual, min(1.0, _SHARE_OF_WAY_TO_BOUNDARY / max(*rates, 1e-9))

    _, slack, dual, length = direction([-cone.scaled for cone in cones])
    mean_product = sum(c.scaled @ c.scaled for c in cones) / sum(c.degree for c in cones)
    target = (1 - length) ** 3 * mean_product
    aims = [cone.aim(target, s, y) for cone, s, y in zip(cones, slack, dual, strict=True)]
    step, _, dual, length = direction(aims)
    return length * step, [length * c.unscale(y) for c, y in zip(cones, dual, strict=True)]


def _mirror(vector: Array) -> Array:
    """Change the sign of all entries but the first."""
    mirrored = -vector
    mirrored[0] = vector[0]
    return mirrored


def _size(vector: Array) -> float:
    """The hyperbolic norm: the root of the squared first entry less the other squares."""
    rest = np.linalg.norm(vector[1:])
    return np.sqrt((vector[0] - rest) * (vector[0] + rest))


def _boost(axis: Array, vector: Array) -> Array:
    """Apply the hyperbolic rotation that takes (1, 0, ..., 0) to `axis`."""
    first = axis @ vector
    boosted = vector + (vector[0] + first) / (1 + axis[0]) * axis
    boosted[0] = first
    return boosted
