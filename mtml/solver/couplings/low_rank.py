"""The geometry preserving model for tasks with few rows: the common metric plus low rank.

    minimise  sum_t [loss_t(A_t) + gamma D(A_t, B)] + gamma0 D(prior, B)

`bregman` solves this with a d x d matrix for each task, at a cost of d^3 for each task and step.
A task with few rows differs from B in few directions, so here it is solved in a small subspace,
its frame Q_t (see `frames`). The projection keeps the loss and cannot raise the divergence:

    D(Q_t A_t Q_t', Q_t B Q_t') <= D(A_t, B)

The model in the frames is therefore a relaxation, and its lower bound holds for the true model.

1. Descent works on a triangular factor of B and on each task's small factor, in fixed frames.
2. The frames are then rebuilt for the new B. That changes the penalty, and the change is the
   *model error* of the fixed frames. A proximal term keeps it small (see `proximal`).
3. Near the relaxation's optimum, each task is *lifted* to a true metric with the root
   B^(1/2) + V' diag(w) V. Those give the exact objective.
4. If the gap is still too wide, or the model error has stopped shrinking, the frames get more
   blocks, at most up to the whole space.

This module is the driver's part, in which everything has the size of B. The tasks' part is in
`framed_tasks`.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mtml.numerics.limits import COPIES
from mtml.numerics.linalg import (
    TINY,
    Array,
    Spectrum,
    compose,
    multiple_of_identity,
    spectral,
    symmetric,
)
from mtml.solver.coupling import Candidate, Surveys
from mtml.solver.couplings import framed_tasks
from mtml.solver.couplings.base import Regularised
from mtml.solver.couplings.frames import TaskPenalty, expanded_sum
from mtml.solver.couplings.proximal import ProximalTerm
from mtml.solver.divergences.base import Compressible, LinearProblem
from mtml.solver.executor import Losses, PerLoss
from mtml.solver.losses.base import Loss, Smoothing
from mtml.solver.preconditioner import Kronecker, Preconditioner
from mtml.solver.state import GAP_FLOOR
from mtml.solver.vectors import Objective, Point

# A proof uses frames of this many more blocks than descent does.
PROOF_BLOCKS = 2
# Few fits need frames of more blocks than this.
USUAL_BLOCKS = 3
# A fit that would hold more than this with whole matrices is of low rank even if that is slower.
GENEROUS_BYTES = 2**31
# With a wider spread of B's eigenvalues, descent multiplies in float64.
FLOAT32_SPREAD = 1e5
# The preconditioners overlap, so that their first step is usually this much too long.
OVERSHOOT = 3
# With less than half of a function's curvature, steps to a model's minimum would diverge.
SAFE_PROXIMAL_WEIGHT = 0.5
# Descent ends once a step promises less than this share of the last model error.
RESOLVED_SHARE = 3e-3
# A point's shared part begins with the four numbers of `_Iterate`, which checkpoints must keep.
HEADER = 4


@dataclass(frozen=True)
class _Iterate:
    """The model between two descents."""

    n_blocks: int
    #: Whether the model error has stopped shrinking, which larger frames mend.
    is_stalled: bool
    #: By how much the penalty changed when the frames were last rebuilt.
    model_error: float
    #: The share of the omitted curvature that the proximal term charges.
    proximal_weight: float
    common: Spectrum
    factors: PerLoss[Array]

    @classmethod
    def of(cls, point: Point) -> "_Iterate":
        n_blocks, is_stalled, model_error, proximal_weight = point.shared[:HEADER]
        factor = point.shared[HEADER:]
        assert point.own is not None
        return cls(
            n_blocks=int(n_blocks),
            is_stalled=bool(is_stalled),
            model_error=model_error,
            proximal_weight=proximal_weight,
            common=_spectrum(factor.reshape(round(np.sqrt(factor.size)), -1)),
            factors=point.own,
        )

    def point(self) -> Point:
        header = [self.n_blocks, self.is_stalled, self.model_error, self.proximal_weight]
        return Point(np.append(header, _factor(self.common)), self.factors)


@dataclass(frozen=True)
class _Descent:
    """What stays fixed while one round descends, in the eigenbasis of its first B."""

    start: _Iterate
    excess: float
    prior: Spectrum
    tasks: PerLoss[framed_tasks.Prepared]
    proximal: ProximalTerm | None
    dtype: type


class LowRank(Regularised):
    """The losses must be `FramedLoss`es.

    There are three kinds of point. Between descents it is an `_Iterate`. During one, it is B's
    triangular factor and the tasks' offsets. A certified or sketched one is B's eigenvalues' roots
    beside its eigenvectors, and each loss's `framed_tasks.direction_table`.
    """

    relaxed = True

    def __init__(
        self, losses: Losses, divergence: Compressible, gamma: float, gamma0: float, prior: Array
    ) -> None:
        super().__init__(losses, prior)
        usual_slope = np.concatenate(losses.collect(_slope_diagonal)).mean()
        shift = divergence.resolvent_shift(usual_slope, gamma)
        self._task_penalty = TaskPenalty(divergence, gamma, shift)
        self._divergence, self._gamma, self._gamma0 = divergence, gamma, gamma0
        self._d = len(prior)
        isotropic = Spectrum(np.log(np.diag(prior) + TINY), np.eye(self._d))
        self._prior = isotropic if multiple_of_identity(prior) else Spectrum.of(prior)
        # The best B is a weighted average that holds the prior, so it has no smaller eigenvalue.
        self._least_log = self._prior.logs[0] + np.log(gamma0 / (gamma * self.n_tasks + gamma0))
        self._has_frames = False
        #: The blocks of the frames in which to bound, if those are not the tasks' own.
        self._proof_blocks: int | None = None
        #: How many blocks the next descent should add.
        self._growth = 0

    @staticmethod
    def over_tasks(loss: Any, matrices: Array) -> Array:
        """The sum over a stack, in the common coordinates."""
        return expanded_sum(matrices, loss.basis)

    def start(self) -> Point:
        """The prior, shrunk by the share of the pull that the tasks pass on; the tasks likewise."""
        pull = self.total(partial(_pull_on_common, gamma=self._gamma))
        common = Spectrum.of_gram(self.shrunk_prior(self._gamma0, pull))
        return _Iterate(
            n_blocks=1,
            is_stalled=False,
            model_error=np.inf,
            proximal_weight=SAFE_PROXIMAL_WEIGHT,
            common=common,
            factors=self.losses.map(framed_tasks.start, common, self._gamma),
        ).point()

    def warm(self, point: Point) -> Point:
        """Reset the convergence statistics: they belong to the previous weights."""
        n_blocks, _, _, proximal_weight = point.shared[:HEADER]
        header = [n_blocks, False, np.inf, proximal_weight]
        return Point(np.append(header, point.shared[HEADER:]), point.own)

    def factors(self, point: Point) -> PerLoss[Array]:
        """Each loss's factor, in its own coordinates."""
        return self.losses.map(framed_tasks.loss_factor, point.own)

    def accuracy(self, tol: float) -> float:
        """The bound is good to second order, and the multipliers are what takes the rounds."""
        return 10 * tol

    def stretch(self, point: Point, stretch: float) -> Point:
        """All metrics times `stretch`."""
        scaled = super().stretch(Point(point.shared[HEADER:], point.own), stretch)
        return Point(np.append(point.shared[:HEADER], scaled.shared), scaled.own)

    def penalty(self, point: Point) -> float:
        """The divergences within the frames."""
        iterate = self._open(point)
        return self._task_penalties(iterate) + self._prior_penalty(iterate.common)

    def sketch(self, point: Point) -> Point:
        """Lift the tasks cheaply."""
        iterate = self._open(point)
        tables = self.losses.map(
            framed_tasks.sketch, iterate.factors, iterate.common, self._task_penalty
        )
        return _lifted_point(iterate.common, tables)

    def linear_bound(self, point: Point, slopes: PerLoss[Array], slack: float) -> float:
        """The relaxation's bound."""
        logs, vectors = self._open(point).common
        sums = self.losses.sum(
            framed_tasks.tangents,
            slopes,
            logs,
            self._proof_blocks,
            self._task_penalty,
            slack / self.n_tasks,
        )
        problem = LinearProblem(
            slopes=[],
            gamma=self._gamma,
            gamma0=self._gamma0,
            prior=self._rotated_prior(vectors).matrix(),
            anchor=Spectrum(logs, np.eye(self._d)),
            slack=slack,
        )
        return self._divergence.bound_of_tangents(sums, self.n_tasks, problem)

    def certify(self, found: Candidate, smoothing: Smoothing, last: bool) -> Candidate | None:
        """Once the relaxation is solved, lift the tasks. Decide whether the frames must grow."""
        point, objective, bound, surveys = found
        allowed_gap, relaxed_gap = smoothing.tol * max(objective, GAP_FLOOR), objective - bound
        iterate = self._open(point)
        common, n_blocks = iterate.common, iterate.n_blocks
        self._growth = 1 if iterate.is_stalled else 0
        if relaxed_gap > 100 * allowed_gap and not last:
            return None

        # One more block shows about how much of the true penalty the frames miss.
        in_frames = self._task_penalties(iterate)
        if relaxed_gap > 0.7 * allowed_gap and not last:
            missed = max(self._task_penalties(iterate, n_blocks + 1) - in_frames, 0)
            # The proof's larger frames win back most of what these miss, but not all.
            if relaxed_gap + missed / 10 > allowed_gap:
                if missed > max(3 * allowed_gap, relaxed_gap / 3):
                    self._growth = self._blocks_to_add(missed / allowed_gap)
                return None

        accuracy = smoothing.tol / (3 * n_blocks**2)
        lifted, lifted_penalty = self.losses.map_and_sum(
            framed_tasks.lift,
            iterate.factors,
            common.logs,
            n_blocks + PROOF_BLOCKS,
            self._task_penalty,
            accuracy,
        )
        missed = lifted_penalty - in_frames
        objective += missed
        if objective - bound > 0.9 * allowed_gap:
            self._proof_blocks = n_blocks + PROOF_BLOCKS
            slack, goal = max(allowed_gap, relaxed_gap), objective - 0.9 * allowed_gap
            bound = max(bound, self.lower_bound(point, surveys, slack, goal))
            self._proof_blocks = None

        # The exact objective is costly, so it waits until it is likely to end the fit.
        proven = Candidate(point, np.inf, bound, surveys)
        if last or objective - bound <= allowed_gap:
            tables, exact = self.losses.map_and_sum(
                framed_tasks.evaluate, lifted, common, self._task_penalty, smoothing
            )
            objective = exact + self._prior_penalty(common)
            proven = Candidate(_lifted_point(common, tables), objective, bound, surveys)
        if objective - bound - relaxed_gap > allowed_gap / 2:
            self._growth = self._blocks_to_add(missed / allowed_gap)
        return proven

    def prepare(self, point: Point, surveys: Surveys, excess: float) -> Objective:
        """Descend in B's eigenbasis, on a factor of B and on each task's offset from it."""
        iterate, d = self._widened(self._open(point)), self._d
        logs, prior = iterate.common.logs, self._rotated_prior(iterate.common.vectors)
        tasks, terms = self.losses.map_and_sum(
            framed_tasks.prepare,
            iterate.factors,
            surveys.each,
            logs,
            self._task_penalty,
            excess / self.n_tasks,
        )
        terms = terms._replace(omitted_curvature=terms.omitted_curvature * iterate.proximal_weight)

        # A small ridge lets an eigenvalue that has collapsed grow again.
        hold = np.diag(terms.pull) + np.diag(terms.stiffness) + self._gamma0
        hold += np.sqrt(self._gamma0 * excess / d)
        roots = np.sqrt(np.exp(logs) + 0.01 * excess / d / hold)

        is_single = surveys.total.single_precision and np.ptp(logs) < np.log(FLOAT32_SPREAD)
        dtype: type = np.float32 if is_single else np.float64
        together = self._common_preconditioner(roots, prior, terms, excess)
        together.cast(dtype)
        proximal = None
        if terms.omitted_curvature.any():
            proximal = ProximalTerm(
                curvature=terms.omitted_curvature.astype(dtype),
                shift=self._task_penalty.shift,
                eigenvalues=np.exp(logs),
                roots=roots,
            )
        self._descent = _Descent(
            start=iterate, excess=excess, prior=prior, tasks=tasks, proximal=proximal, dtype=dtype
        )

        # B's factor stays triangular: a step above the diagonal is turned into its equal below.
        lower: Array = np.tri(d).astype(dtype)
        turned: Array = np.tril(roots / roots[:, None], -1).astype(dtype)

        def precondition(gradient: Point) -> Point:
            in_common: Array = gradient.shared.astype(dtype)
            step = 0.7 * together(lower * in_common + (turned * in_common).T)
            step = (lower * step + turned * step.T).astype(float) / OVERSHOOT
            own = self.losses.map(framed_tasks.precondition, tasks, gradient.own, OVERSHOOT)
            return Point(step, own)

        start = Point(np.diag(roots), self.losses.map(framed_tasks.first_offset, tasks))
        resolution = RESOLVED_SHARE * iterate.model_error if iterate.model_error < np.inf else 0.0
        return Objective(start, self._smoothed, precondition, resolution)

    def finish(self, point: Point) -> Point:
        """Rebuild the frames for the new B, and adapt the proximal term to the model error."""
        descent, start = self._descent, self._descent.start
        logs, rotation = Spectrum.of_gram(point.shared)
        common = Spectrum(np.maximum(logs, self._least_log), start.common.vectors @ rotation)
        new = framed_tasks.NewCommon(
            factor=point.shared,
            rotation=rotation,
            # The frames come from B as a point holds it, so that a resumed fit builds the same.
            spectrum=_spectrum(_factor(common)),
            is_floored=logs[0] < self._least_log,
        )
        factors, error = self.losses.map_and_sum(
            framed_tasks.finish, descent.tasks, point.own, new, start.n_blocks, self._task_penalty
        )
        weight = start.proximal_weight
        if descent.proximal is not None:
            charged, _ = descent.proximal(point.shared)
            weight = _proximal_weight(start, 1.5 * error / max(charged, TINY))
        del self._descent
        return _Iterate(
            n_blocks=start.n_blocks,
            is_stalled=abs(error) > max(start.model_error / 2, descent.excess / 100),
            model_error=abs(error),
            proximal_weight=weight,
            common=common,
            factors=factors,
        ).point()

    def _smoothed(self, point: Point) -> tuple[float, Point]:
        """Send out B's factor, and sum the tasks' values and their gradients in it."""
        descent, common = self._descent, point.shared
        own, terms = self.losses.map_and_sum(
            framed_tasks.smoothed,
            descent.tasks,
            point.own,
            common.astype(descent.dtype),
            self._task_penalty,
        )
        prior_value, prior_gradient = self._divergence.from_prior(descent.prior, common)
        value = self._gamma0 * prior_value + terms.value
        task_gradient = terms.gradient
        if descent.proximal is not None:
            charge, charge_gradient = descent.proximal(common)
            value, task_gradient = value + charge, task_gradient + charge_gradient
        return value, Point(self._gamma0 * prior_gradient + task_gradient, own)

    def _common_preconditioner(
        self, roots: Array, prior: Spectrum, terms: framed_tasks.CommonTerms, excess: float
    ) -> Preconditioner:
        """For B's factor at diag(roots), from the tasks' terms and the prior's."""
        divergence, weight, factor = self._divergence, self._gamma0, np.diag(roots)
        anchor = divergence.anchor_of(Spectrum(2 * np.log(roots), np.eye(self._d)))
        own = divergence.curvature(prior.matrix(), anchor).times(weight)
        slope = terms.slope + weight / 2 * divergence.from_prior(prior, factor)[1] / roots[:, None]
        flat = terms.omitted_curvature + terms.stiffness + own.flat
        quadratic = Kronecker(own.quadratic * np.outer(roots, roots), own.quadratic)
        return Preconditioner(
            factor,
            slope=symmetric(slope),
            pull=terms.pull,
            curvature=terms.curvature / np.sqrt(self.n_tasks),
            flat=flat + np.sqrt(excess / self._d) * own.quadratic,
            penalty=quadratic if own.quadratic.any() else None,
        )

    def _blocks_to_add(self, missed: float) -> int:
        """To frames that miss this multiple of the gap allowed. A resolvent's block does much."""
        return 2 if missed > 200 and not self._task_penalty.shift else 1

    def _widened(self, iterate: _Iterate) -> _Iterate:
        """With the larger frames that `certify` asked for, if the memory can hold them."""
        growth, self._growth = self._growth, 0
        if not growth:
            return iterate
        n_blocks = min(iterate.n_blocks + growth + iterate.n_blocks // 3, self._d)
        if n_blocks > USUAL_BLOCKS:
            ranks = np.concatenate([np.full(s.n_tasks, s.width) for s in self.summaries])
            if bytes_held(ranks, self._d, n_blocks) > self.losses.available_memory():
                return iterate
        factors = self.losses.map(
            framed_tasks.widen, iterate.factors, iterate.common.logs, n_blocks, self._task_penalty
        )
        return replace(iterate, n_blocks=n_blocks, model_error=np.inf, factors=factors)

    def _open(self, point: Point) -> _Iterate:
        """Frames are in no snapshot, so the first point that is opened gives the tasks theirs."""
        iterate = _Iterate.of(point)
        if not self._has_frames:
            self.losses.map(
                framed_tasks.place, iterate.common, iterate.n_blocks, self._task_penalty
            )
            self._has_frames = True
        return iterate

    def _task_penalties(self, iterate: _Iterate, n_blocks: int | None = None) -> float:
        return self.losses.sum(
            framed_tasks.penalty_in_frame,
            iterate.factors,
            iterate.common.logs,
            n_blocks,
            self._task_penalty,
        )

    def _prior_penalty(self, common: Spectrum) -> float:
        prior, factor = self._rotated_prior(common.vectors), np.diag(np.exp(common.logs / 2))
        return self._gamma0 * self._divergence.from_prior(prior, factor)[0]

    def _rotated_prior(self, vectors: Array) -> Spectrum:
        logs, own = self._prior
        return self._prior if self._prior.isotropic else Spectrum(logs, vectors.T @ own)


def pays(divergence: Compressible, ranks: Array, d: int, dense_bytes: float) -> bool:
    """Whether tasks of these ranks are solved faster so than with a whole matrix each."""
    narrow = np.sqrt(np.mean(np.square(ranks)))
    if d >= max(divergence.low_rank_ratio * narrow, divergence.low_rank_dimensions):
        return True
    return bool(d >= 2 * narrow and dense_bytes > max(GENEROUS_BYTES, bytes_held(ranks, d)))


def bytes_held(ranks: Array, d: int, n_blocks: int = USUAL_BLOCKS) -> float:
    """The most that a fit holds with frames of this many blocks."""
    frames, proof = (np.minimum(ranks * count, d) for count in (n_blocks, n_blocks + PROOF_BLOCKS))
    vectors = 2 * ranks + frames + proof + 3 * np.minimum(3 * ranks, d)
    return 8.0 * (COPIES * (np.square(frames).sum() + 1.5 * d**2) + d * vectors.sum())


def common_root(lifted: Point) -> Array:
    """B's symmetric root, at a certified or sketched point."""
    return compose(lifted.shared[:, 0], lifted.shared[:, 1:].T)


def _proximal_weight(start: _Iterate, shortfall: float) -> float:
    """For the next round, after a model error that called for `shortfall` times the charge."""
    weight = start.proximal_weight
    # New frames start far from their optimum, where the omitted curvature is untypically high.
    if shortfall < 0.05 and start.model_error < np.inf:
        return weight / 5  # These frames miss next to nothing, so the charge only holds B back.
    # One round's error is a noisy measure, so the weight goes only half of the way.
    return max(weight * np.sqrt(np.clip(shortfall, 0.25, 4)), min(weight, SAFE_PROXIMAL_WEIGHT))


def _lifted_point(common: Spectrum, tables: PerLoss[Array]) -> Point:
    roots_and_vectors = np.column_stack([np.exp(common.logs / 2), common.vectors.T])
    return Point(np.ascontiguousarray(roots_and_vectors), tables)


def _factor(common: Spectrum) -> Array:
    """The factor of B whose rows are orthogonal."""
    return (common.vectors * np.exp(common.logs / 2)).T


def _spectrum(factor: Array) -> Spectrum:
    """The inverse of `_factor`."""
    factor = np.ascontiguousarray(factor)
    roots = np.linalg.norm(factor, axis=1)
    return Spectrum(2 * np.log(roots), factor.T / roots)


def _slope_diagonal(loss: Loss) -> Array:
    return np.linalg.diagonal(loss.slope_scale).ravel()


def _pull_on_common(loss: Loss, gamma: float) -> Array:
    """A task passes its pull on to B, up to about gamma in each direction."""
    return spectral(lambda x: abs(x) / (1 + abs(x) / gamma), loss.slope_scale)
