"""What a fit has proven about its distance from the optimum."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mtml.numerics.linalg import Array, summed
from mtml.solver.solve import Solution
from mtml.solver.state import relative_gap


@dataclass(frozen=True, eq=False)
class Certificate:
    """The objective reached, a proven bound on its minimum (NaN if none), and their gap."""

    objective: float
    lower_bound: float
    gap: float
    n_iter: int
    #: `objective`, `lower_bound`, `gap` and `seconds` after each round, if the solver has rounds.
    history: dict[str, Array] | None = None
    #: False if the fit ran out of rounds.
    converged: bool = True

    @classmethod
    def of(cls, objective: float, bound: float, n_iter: int, tol: float) -> Self:
        """For an objective without a unit of its own, whose gap is relative however small it is."""
        gap = float(relative_gap(1.0, bound / objective)) if objective > 0 else 0.0
        return cls(float(objective), float(bound), gap, int(n_iter), converged=gap <= tol)

    @classmethod
    def of_solutions(cls, solutions: Sequence[Solution[Any]], tol: float) -> Self:
        """For the sum of independent problems."""
        objective = sum(solution.objective for solution in solutions)
        bound = sum(solution.bound for solution in solutions)
        rounds = max(len(solution.history["gap"]) for solution in solutions)
        history = {
            name: summed(_extended(solution.history[name], rounds) for solution in solutions)
            for name in ("objective", "lower_bound", "seconds")
        }
        history["gap"] = relative_gap(history["objective"], history["lower_bound"])
        gap = float(relative_gap(objective, bound))
        converged = gap <= tol or all(solution.converged for solution in solutions)
        return cls(objective, bound, gap, rounds, history, bool(converged))

    def warn_if_short(self, owner: str) -> None:
        if self.converged:
            return
        state = f"a duality gap of {self.gap:.3g}"
        warnings.warn(
            f"{owner} stopped after {self.n_iter} rounds with "
            f"{'an objective that still moves' if np.isnan(self.gap) else state}, short of tol. "
            "Raise max_iter or tol, or standardise the features.",
            ConvergenceWarning,
            stacklevel=4,
        )


def _extended(column: Array, length: int) -> Array:
    return np.pad(column, (0, length - len(column)), mode="edge")
