"""A bounded number of preconditioned L-BFGS steps.

The direction is -H g, where H is the preconditioner P, scaled, and corrected by the last few steps
s and changes of the gradient y (Nocedal and Wright, "Numerical Optimization", algorithm 7.4).
Keeping P y beside each y lets a step apply P only once, to the new gradient.
"""

from collections import deque
from typing import Any, NamedTuple, Protocol

import numpy as np

#: Anything with +, -, multiplication by a number, and @ for the dot product.
Vector = Any

MEMORY = 6
# The constants of the Wolfe conditions, and the most points that a line search tries.
SUFFICIENT_DECREASE = 1e-4
FLATTENING = 0.9
TRIALS = 12


class Space(Protocol):
    """The function to minimise, on some kind of vector."""

    def start(self) -> Vector: ...

    def evaluate(self, vector: Vector) -> tuple[float, Vector]:
        """The value and the gradient."""

    def precondition(self, gradient: Vector) -> Vector: ...

    def add_scaled(self, total: Vector, weight: float, vector: Vector) -> Vector:
        """total + weight * vector. It may overwrite `total`."""

    def stored(self, vector: Vector) -> Vector:
        """The same vector, in a form that no longer needs those it was computed from."""


class _Iterate(NamedTuple):
    point: Vector
    value: float
    gradient: Vector


class _CurvaturePair(NamedTuple):
    """s, y, P y and 1 / s'y."""

    step: Vector
    change: Vector
    scaled_change: Vector
    inverse_curvature: float


def descend(space: Space, steps: int, noise: float, enough: float) -> Vector:
    """Minimise for `steps` steps, or until one promises less than `enough`.

    `noise` is the rounding error of a value. Below it, the slope alone judges a step, which is
    why SciPy's line search does not serve: it gives up there, long before the certificate holds.
    """
    start = space.start()
    here = _Iterate(start, *space.evaluate(start))
    scaled = space.precondition(here.gradient)
    memory: deque[_CurvaturePair] = deque(maxlen=MEMORY)
    scale = 1.0
    for _ in range(steps):
        direction = space.stored(_direction(space, here.gradient, scaled, memory, scale))
        slope = float(here.gradient @ direction)
        if memory and -slope <= enough:
            break
        found = _line_search(space, here, slope, direction, noise)
        if found is None:
            if not memory:
                break
            memory.clear()
            continue
        new_scaled = space.precondition(found.gradient)
        step, change = found.point - here.point, found.gradient - here.gradient
        scaled_change = new_scaled - scaled
        curvature, size = step @ change, change @ scaled_change
        if curvature > 0 and size > 0:
            memory.append(_CurvaturePair(step, change, scaled_change, 1 / curvature))
            scale = curvature / size
        here, scaled = found._replace(point=space.stored(found.point)), new_scaled
    return here.point


def _direction(
    space: Space, gradient: Vector, scaled: Vector, memory: deque[_CurvaturePair], scale: float
) -> Vector:
    """The two-loop recursion. `scaled` is the preconditioned gradient."""
    residual, direction, weights = -gradient, -scaled, []
    for pair in reversed(memory):
        weights.append(pair.inverse_curvature * (pair.step @ residual))
        residual = space.add_scaled(residual, -weights[-1], pair.change)
        direction = space.add_scaled(direction, -weights[-1], pair.scaled_change)
    direction *= scale
    for pair in memory:
        weight = weights.pop() - pair.inverse_curvature * (pair.change @ direction)
        direction = space.add_scaled(direction, weight, pair.step)
    return direction


def _line_search(
    space: Space, origin: _Iterate, slope: float, direction: Vector, noise: float
) -> _Iterate | None:
    """A lower point along the direction, if one is found."""
    if not slope < 0:
        return None
    length, has_shrunk = 1.0, False
    best = None
    for _ in range(TRIALS):
        trial = origin.point + length * direction
        value, gradient = space.evaluate(trial)
        new_slope = gradient @ direction
        fell = value <= origin.value + SUFFICIENT_DECREASE * length * slope
        if fell or (value <= origin.value + noise and new_slope <= -0.8 * slope):
            best = _Iterate(trial, value, gradient)
            if new_slope >= FLATTENING * slope or has_shrunk:
                break
            length *= 4
        elif best is not None:
            break
        else:
            # Go back to the minimum of the parabola through what is known, within limits.
            has_shrunk = True
            rise = value - origin.value - length * slope
            shrink = -slope * length / (2 * rise) if np.isfinite(rise) and rise > 0 else 0.0
            length *= min(max(shrink, 0.03), 0.5)
    return best
