"""A bounded number of preconditioned L-BFGS steps."""

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import daxpy

from mtml.numerics.linalg import Array

MEMORY = 6
SUFFICIENT_DECREASE = 1e-4
FLATTENING = 0.9
TRIALS = 12


def descend(
    evaluate: Callable[[Array], tuple[float, Array]],
    point: Array,
    precondition: Callable[[Array], Array],
    steps: int,
    noise: float,
    enough: float,
) -> Array:
    """Minimise from `point` for `steps` steps, or until one promises less than `enough`.

    `noise` is the rounding error of a value. Below it, the slope alone judges a step, which is
    why SciPy's line search does not serve: it gives up there, long before the certificate holds.
    """
    value, gradient = evaluate(point)
    scaled = precondition(gradient)
    memory: deque[tuple[Array, Array, Array, float]] = deque(maxlen=MEMORY)
    scale = 1.0
    for _ in range(steps):
        direction = _direction(gradient, scaled, memory, scale)
        slope = float(gradient @ direction)
        if memory and -slope <= enough:
            break
        found = _line_search(evaluate, point, value, slope, direction, noise)
        if found is None:
            if not memory:
                break
            memory.clear()
            continue
        new_point, value, new_gradient = found
        new_scaled = precondition(new_gradient)
        step, change, scaled_change = (
            new_point - point,
            new_gradient - gradient,
            new_scaled - scaled,
        )
        curvature, size = step @ change, change @ scaled_change
        if curvature > 0 and size > 0:
            memory.append((step, change, scaled_change, 1 / curvature))
            scale = curvature / size
        point, gradient, scaled = new_point, new_gradient, new_scaled
    return point


def _direction(
    gradient: Array, scaled: Array, memory: deque[tuple[Array, Array, Array, float]], scale: float
) -> Array:
    residual, direction, weights = -gradient, -scaled, []
    for step, change, scaled_change, inverse_curvature in reversed(memory):
        weights.append(inverse_curvature * (step @ residual))
        residual = daxpy(change, residual, a=-weights[-1])
        direction = daxpy(scaled_change, direction, a=-weights[-1])
    direction *= scale
    for step, change, _, inverse_curvature in memory:
        direction = daxpy(
            step, direction, a=weights.pop() - inverse_curvature * (change @ direction)
        )
    return direction


def _line_search(
    evaluate: Callable[[Array], tuple[float, Array]],
    point: Array,
    value: float,
    slope: float,
    direction: Array,
    noise: float,
) -> tuple[Array, float, Array] | None:
    if not slope < 0:
        return None
    length, short, long = 1.0, 0.0, np.inf
    best = None
    for _ in range(TRIALS):
        trial = point + length * direction
        new_value, gradient = evaluate(trial)
        new_slope = gradient @ direction
        fell = new_value <= value + SUFFICIENT_DECREASE * length * slope
        if fell or (new_value <= value + noise and new_slope <= -0.8 * slope):
            best = trial, new_value, gradient
            if new_slope >= FLATTENING * slope or long < np.inf:
                break
            short, length = length, 4 * length
        elif short:
            break
        else:
            long = length
            rise = new_value - value - length * slope
            shrink = -slope * length / (2 * rise) if np.isfinite(rise) and rise > 0 else 0.0
            length *= min(max(shrink, 0.03), 0.5)
    return best
