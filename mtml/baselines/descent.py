"""L-BFGS that stops on a proven gap, for the convex baselines outside the shared solver."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, minimize

from mtml.certificate import Certificate
from mtml.linalg import Array

_MEMORY = 20


class Problem(Protocol):
    """A smooth function of a vector, whose minimiser gives a convex problem's solution."""

    def evaluate(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""

    def bounds(self) -> tuple[float, float]:
        """The objective and a lower bound on its optimum, at the point last evaluated."""


@dataclass(frozen=True)
class Descent:
    """The best point found, with its certificate."""

    point: Array
    objective: float
    lower_bound: float
    n_iter: int

    def certificate(self, tol: float) -> Certificate:
        return Certificate.of(self.objective, self.lower_bound, self.n_iter, tol)


def descend(
    problem: Problem, start: Array, *, tol: float, max_iter: int, box: Bounds | None = None
) -> Descent:
    """Minimise from `start` until the relative gap is `tol`."""
    problem.evaluate(start)
    best = Descent(start, *problem.bounds(), 0)

    def certified() -> bool:
        return best.lower_bound >= (1 - tol) * best.objective

    def record(intermediate_result: OptimizeResult) -> None:
        nonlocal best
        objective, bound = problem.bounds()
        point = intermediate_result.x.copy() if objective <= best.objective else best.point
        best = Descent(
            point, min(objective, best.objective), max(bound, best.lower_bound), best.n_iter + 1
        )
        if certified():
            raise StopIteration

    if not certified():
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
    return best
