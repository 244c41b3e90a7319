"""The solver: an augmented Lagrangian over working sets, stopped by a duality gap."""

from mtml.solver.context import solving

#: Raised when a change alters the problem that a fit solves, so that runs are never mixed.
SOLVER_VERSION = 1

__all__ = ["SOLVER_VERSION", "solving"]
