"""Solves binary TML-SVM to a proven gap.

    minimise  |w|^2 / 2 + C1 sum(xi) + C2 |Psi|_F^2
    with      y_i (w'f(x_i) + b) >= 1 - xi_i,  xi >= 0,  every f(x_i) in one unit ball

is not convex in (w, L, Psi). But only the part of f along w meets the margins, and any other part
costs room in the ball and adds to |Psi|. So an optimal f has rank one, and in terms of the score
s(x) = w'f(x) + b = l'x + v'g(x) + b, of t = |w|^2 and of the scores' centre c the problem is

    minimise  t / 2 + C1 sum [1 - y_i s_i]_+ + C2 |v|^2 / t    with  (s_i - c)^2 <= t,

a second-order cone program. Its Newton system has one unknown per coefficient, not per row.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from mtml.metrics.closed_forms import centre
from mtml.numerics.linalg import Array
from mtml.splines.cones import Blocks, Orthant, SecondOrderCone, newton_step
from mtml.splines.scatter import whitener

_DUAL_SCALES = 1 - np.geomspace(1e-12, 0.9, 60)
_RIDGE = 1e-13  # of the Newton matrix's diagonal, against rounding
# Maps (t, a) to the head of the cone (t + a, t - a, 2 u), which says that |u|^2 <= t a.
_ROTATION = np.array([[1.0, 1.0], [1.0, -1.0]])


@dataclass(frozen=True)
class Separator:
    """The score `linear'x + bend'g(x) + intercept`, with its certificate."""

    linear: Array
    bend: Array
    intercept: float
    squared_norm: float  # |w|^2
    objective: float
    lower_bound: float
    n_iter: int


class _Program:
    """The cone program over points (l, b, v, c, R, t, penalty, xi), for C2 = 1.

    The slacks are (xi, xi + y s - 1, R - s + c, R + s - c), the cone of R^2 <= t and the cone of
    |v|^2 <= t penalty.
    """

    def __init__(self, free: Array, bent: Array, signs: Array, c1: float) -> None:
        self.free = free  # orthogonal columns of mean square 1, the last one constant
        self.design = np.hstack([free, bent])
        self.signs, self.c1 = signs, c1
        self.width = self.design.shape[1]
        self.bend = slice(free.shape[1], self.width)
        self.middle, self.reach, self.t, self.penalty, self.hinges = range(
            self.width, self.width + 5
        )

    def start(self) -> tuple[Array, Blocks]:
        """A point and multipliers well inside the cones."""
        point = np.zeros(self.hinges + len(self.signs))
        point[self.reach :] = 2
        point[self.t] = 8
        duals = [np.zeros_like(slack) for slack in self.slacks(point)]
        duals[0][:] = self.c1 / 2
        duals[1][0] = duals[2][0] = max(self.c1, 1)
        return point, duals

    def slacks(self, point: Array, constant: float = 1.0) -> Blocks:
        """Fx + f, or Fx alone with `constant` 0."""
        scores = self.design @ point[: self.width]
        hinges = point[self.hinges :]
        middle, reach, t, penalty = point[self.width : self.hinges]
        margins = hinges + self.signs * scores - constant
        return [
            np.concatenate([hinges, margins, reach + middle - scores, reach - middle + scores]),
            np.array([t + constant, t - constant, 2 * reach]),
            np.concatenate([[t + penalty, t - penalty], 2 * point[self.bend]]),
        ]

    def residual(self, duals: Blocks) -> Array:
        """F'y - c."""
        on_hinges, alpha, above, below = duals[0].reshape(4, -1)
        ball, bend = duals[1:]
        scalars = [
            above.sum() - below.sum(),
            above.sum() + below.sum() + 2 * ball[2],
            ball[0] + ball[1] + bend[0] + bend[1] - 0.5,
            bend[0] - bend[1] - 1,
        ]
        coefficients = (self.signs * alpha - above + below) @ self.design
        coefficients[self.bend] += 2 * bend[2:]
        return np.concatenate([coefficients, scalars, on_hinges + alpha - self.c1])

    def factorise(
        self, rows: Orthant, ball: SecondOrderCone, bend: SecondOrderCone
    ) -> Callable[[Array], Array]:
        """A solver for F'W^-2 F, with the hinges eliminated."""
        on_hinges, on_margins, above, below = rows.curvature.reshape(4, -1)
        pivots = on_hinges + on_margins
        weighted = self.design * np.sqrt(on_hinges * on_margins / pivots + above + below)[:, None]
        total, tilt = above + below, below - above
        edge = np.stack([-total, tilt]) @ self.design
        matrix = np.zeros((self.hinges, self.hinges))
        matrix[: self.t, : self.t] = np.block(
            [
                [weighted.T @ weighted, edge.T],
                [edge, np.array([[total.sum(), -tilt.sum()], [-tilt.sum(), total.sum()]])],
            ]
        )
        lift = np.array([[0.0, 1.0], [0.0, 1.0], [2.0, 0.0]])
        matrix[self.reach : self.penalty, self.reach : self.penalty] += (
            lift.T @ ball.curvature() @ lift
        )
        curvature = bend.curvature()
        scalars = slice(self.t, self.hinges)
        matrix[scalars, scalars] += _ROTATION @ curvature[:2, :2] @ _ROTATION
        matrix[self.bend, scalars] = 2 * curvature[2:, :2] @ _ROTATION
        matrix[self.bend, self.bend] += 4 * curvature[2:, 2:]
        matrix.flat[:: self.hinges + 1] *= 1 + _RIDGE
        factor = cho_factor(matrix, check_finite=False)  # reads the upper triangle alone
        coupling = self.signs * on_margins / pivots

        def solve(right: Array) -> Array:
            head, tail = right[: self.hinges].copy(), right[self.hinges :]
            head[: self.width] -= (coupling * tail) @ self.design
            head = cho_solve(factor, head, check_finite=False)
            hinges = tail / pivots - coupling * (self.design @ head[: self.width])
            return np.concatenate([head, hinges])

        return solve

    def advance(self, point: Array, duals: Blocks) -> tuple[Array, Blocks]:
        """One interior-point step."""
        slacks = self.slacks(point)
        rows = Orthant(slacks[0], duals[0])
        ball, bend = map(SecondOrderCone, slacks[1:], duals[1:])
        inverse = self.factorise(rows, ball, bend)

        def solve(shifts: Blocks) -> tuple[Array, Blocks]:
            step = inverse(self.residual(list(map(np.add, duals, shifts))))
            return step, self.slacks(step, constant=0.0)

        step, dual_steps = newton_step([rows, ball, bend], solve)
        return point + step, list(map(np.add, duals, dual_steps))

    def objective(self, point: Array) -> float:
        """The objective at a point's coefficients and t."""
        hinges = (1 - self.signs * (self.design @ point[: self.width])).clip(min=0)
        bend, t = point[self.bend], point[self.t]
        return float(t / 2 + bend @ bend / t + self.c1 * hinges.sum())

    def lower_bound(self, duals: Blocks) -> float:
        """The dual value of the multipliers, once made feasible.

        With 0 <= alpha <= C1, y'alpha = 0 and u = y alpha - beta orthogonal to the free columns,
        the optimum is at least sum(alpha) - |beta|_1^2 / (2 - |g'u|^2).
        """
        _, alpha, above, below = duals[0].reshape(4, -1)
        alpha = alpha.clip(0, self.c1)
        positive = self.signs > 0
        # The class with the larger sum of multipliers is scaled down, so that y'alpha = 0.
        of_positives, of_negatives = alpha[positive].sum(), alpha[~positive].sum()
        alpha *= min(of_positives, of_negatives) / np.where(positive, of_positives, of_negatives)
        beta = above - below
        beta += self.free @ ((self.signs * alpha - beta) @ self.free) / len(alpha)
        used = np.sum(((self.signs * alpha - beta) @ self.design[:, self.bend]) ** 2)
        # Shrinking all multipliers keeps them feasible, and makes the denominator positive.
        scales = _DUAL_SCALES * np.sqrt(2 / max(used, 2))
        bounds = scales * alpha.sum() - (scales * np.abs(beta).sum()) ** 2 / (2 - scales**2 * used)
        return float(bounds.max())


def solve(
    rows: Array, bent: Array, signs: Array, *, c1: float, c2: float, tol: float, max_iter: int
) -> Separator:
    """Separate rows of sign +1 from rows of sign -1; `bent` holds their spline features."""
    count = len(rows)
    centred = centre(rows)
    whiten = whitener(centred) * np.sqrt(count)
    free = np.column_stack([centred @ whiten, np.ones(count)])
    # The free columns absorb what they can of the others, which keeps the system well scaled.
    absorbed = free.T @ bent / count
    program = _Program(free, (bent - free @ absorbed) / np.sqrt(c2), signs, c1)

    point, duals = program.start()
    bound, n_iter = 0.0, 0
    # Rounding can end the run early; the bound so far still holds.
    with suppress(LinAlgError, FloatingPointError), np.errstate(all="raise", under="ignore"):
        while n_iter < max_iter and bound < (1 - tol) * program.objective(point):
            point, duals = program.advance(point, duals)
            bound = max(bound, program.lower_bound(duals))
            n_iter += 1

    bend = point[program.bend] / np.sqrt(c2)
    affine = point[: program.bend.start] - absorbed @ bend
    linear = whiten @ affine[:-1]
    intercept = float(affine[-1] - rows.mean(axis=0) @ linear)
    squared_norm, objective = float(point[program.t]), program.objective(point)
    return Separator(
        linear=linear,
        bend=bend,
        intercept=intercept,
        squared_norm=squared_norm,
        objective=objective,
        lower_bound=bound,
        n_iter=n_iter,
    )
