"""L-BFGS that stops on a proven gap, for the convex baselines outside the shared solver.

A problem gives a lower bound on its optimum with each evaluation. The descent keeps the lowest
objective and the highest bound so far, and stops once (objective - bound) / objective is at most
`tol`. SciPy's own stopping rules are switched off, since a small step proves nothing.
"""

from typing import Protocol

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, minimize

from mtml.numerics.linalg import Array
from mtml.solver.certificate import Certificate

_MEMORY = 20


class Problem(Protocol):
    """A smooth function of a vector, whose minimiser gives a convex problem's solution."""

    def evaluate(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""

    def bounds(self) -> tuple[float, float]:
        """The objective and a lower bound on its optimum, at the point last evaluated."""


def descend(
    problem: Problem, start: Array, *, tol: float, max_iter: int, box: Bounds | None = None
) -> tuple[Array, Certificate]:
    """Minimise from `start` until the relative gap is `tol`. Returns the best point."""
    problem.evaluate(start)
    point, best = start, Certificate.of(*problem.bounds(), 0, tol)

    def record(intermediate_result: OptimizeResult) -> None:
        nonlocal point, best
        objective, bound = problem.bounds()
        point = intermediate_result.x.copy() if objective <= best.objective else point
        objective, bound = min(objective, best.objective), max(bound, best.lower_bound)
        best = Certificate.of(objective, bound, best.n_iter + 1, tol)
        if best.converged:
            raise StopIteration

    if not best.converged:
        options = {"maxiter": max_iter, "maxfun": np.inf, "ftol": 0, "gtol": 0, "maxcor": _MEMORY}
        minimize(
            problem.evaluate,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=box,
            callback=record,
            options=options,
        )
    return point, best
