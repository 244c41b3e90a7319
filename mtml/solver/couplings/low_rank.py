"""The geometry preserving model for tasks with few rows: the common metric plus low rank.

Projecting A_t and B on a small frame (see `frames`) keeps the task's loss and lowers its
divergence. So the model in the frames is a relaxation: descent works on it, and its bound is a
true one. Near its optimum the tasks are lifted to true metrics, whose objective is exact. If that
leaves too wide a gap, the frames grow, at most to the whole space.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from mtml.numerics.limits import COPIES, available_memory
from mtml.numerics.linalg import (
    TINY,
    Array,
    Spectrum,
    compose,
    gram,
    multiple_of_identity,
    spectral,
    summed,
    symmetric,
)
from mtml.solver.coupling import Candidate, Precondition
from mtml.solver.couplings import frames
from mtml.solver.couplings.base import Regularised
from mtml.solver.couplings.frames import FramedLoss, Tie
from mtml.solver.divergences.base import Compressible, LinearProblem
from mtml.solver.executor import Executor
from mtml.solver.losses.base import Smoothing, Survey
from mtml.solver.preconditioner import Preconditioner
from mtml.solver.state import GAP_FLOOR

# A proof uses frames of this many more blocks than descent does.
PROOF_BLOCKS = 2
# Few fits need larger frames than of this level.
USUAL_LEVEL = 3
# A fit that would hold more than this with whole matrices is of low rank even if that is slower.
GENEROUS_BYTES = 2**31
# With a wider spread of B's eigenvalues, descent multiplies in float64.
FLOAT32_SPREAD = 1e5
# The preconditioners overlap, so that their first step is usually this much too long.
OVERSHOOT = 3
# A point is flat: the numbers of `_Point`, B's factor with orthogonal rows, and the tasks'.
HEADER = 4


@dataclass(frozen=True)
class _Point:
    level: int
    #: Whether the jumps have stopped shrinking, which larger frames mend.
    unsettled: bool
    #: By how much the penalty changed when the frames last moved with B.
    jump: float
    #: The share of the hidden curvature that the jumps so far bear out.
    damping: float
    common: Spectrum
    factors: list[Array]

    def packed(self) -> Array:
        header = np.array([self.level, self.unsettled, self.jump, self.damping])
        return _flat([header, _factor(self.common), *self.factors])


@dataclass(frozen=True)
class _Descent:
    """What stays fixed while one round descends, in the eigenbasis of its first B."""

    start: _Point
    excess: float
    prior: Spectrum
    roots: Array
    #: The curvature in B's root that the frames hide, since they stay behind when B turns.
    hidden: Array | None
    overhang: float
    dtype: type

    def drag(self, factor: Array) -> tuple[float, Array]:
        """What the hidden curvature charges for moving B to this factor, and its gradient."""
        assert self.hidden is not None
        if self.overhang:
            return self._drag_on_constraints(factor, self.hidden)
        shares = self.roots[:, None] / (self.roots[:, None] + self.roots)
        move = 2 * symmetric(shares * (factor - np.diag(self.roots)))
        tension: Array = move.astype(self.dtype) @ self.hidden
        return float(np.vdot(move, tension)), 4 * shares * symmetric(tension)

    def _drag_on_constraints(self, factor: Array, hidden: Array) -> tuple[float, Array]:
        """tr(dB R dB hidden) with R = (B + overhang)^-1, less the moves that would stall a fit.

        Adding multiples of R^-1 and R^-2 to B leaves the span of U and R U as it is. Adding R
        raises the least eigenvalues, which the first, narrow frames let collapse.
        """
        sizes = np.exp(self.start.common.logs)
        resolvent = 1 / (sizes + self.overhang)
        free = np.linalg.qr(resolvent[:, None] ** [1, -1, -2]).Q

        def charged(move: Array) -> Array:
            return move - np.diag(free @ (np.diag(move) @ free))

        move = charged(gram(factor) - np.diag(sizes))
        tension: Array = (resolvent[:, None] * move).astype(self.dtype) @ hidden
        slope: Array = charged(symmetric(tension)).astype(self.dtype)
        return float(np.vdot(move, tension)), 4 * factor.astype(self.dtype) @ slope


class LowRank(Regularised):
    """sum_t gamma D(A_t, B) + gamma0 D(prior, B), with no d x d matrix for any task."""

    relaxed = True

    def __init__(
        self,
        losses: Sequence[FramedLoss],
        divergence: Compressible,
        gamma: float,
        gamma0: float,
        prior: Array,
    ) -> None:
        self._losses = losses
        super().__init__(losses, prior)
        slopes = np.concatenate([np.linalg.diagonal(m).ravel() for m in self.slope_scales])
        self._tie = Tie(divergence, gamma, divergence.overhang(slopes.mean(), gamma))
        self._gamma0, self._d = gamma0, len(prior)
        isotropic = Spectrum(np.log(np.diag(prior) + TINY), np.eye(self._d))
        self._prior = isotropic if multiple_of_identity(prior) else Spectrum.of(prior)
        # The best B is a weighted average that holds the prior.
        self._least_log = self._prior.logs[0] + np.log(gamma0 / (gamma * self.count + gamma0))
        self._proof_level: int | None = None
        self._growth = 0

    def total(self, matrices: Iterable[Array]) -> Array:
        """The sum over all tasks, in the common coordinates."""
        return summed(map(frames.spread, matrices, (loss.basis for loss in self._losses)))

    def bind(self, executor: Executor) -> None:
        """New workers have no frames."""
        self._executor, self._placed, self._growth = executor, False, 0

    def start(self) -> Array:
        """The prior, shrunk by the share of the pull that the ties pass on; the tasks likewise."""
        gamma = self._tie.gamma
        passed = (spectral(lambda x: abs(x) / (1 + abs(x) / gamma), m) for m in self.slope_scales)
        common = Spectrum.of_gram(self.shrunk_prior(self._gamma0, self.total(passed)))
        factors = [frames.start(loss, common, gamma) for loss in self._losses]
        return _Point(1, False, np.inf, 0.5, common, factors).packed()

    def warm(self, point: Array) -> Array:
        """The jumps under other weights say nothing."""
        return np.append([point[0], False, np.inf], point[3:])

    def factors(self, point: Array) -> list[Array]:
        """Each loss's factor, which is the columns for its own axes."""
        pairs = zip(self._split(point[HEADER:], int(point[0]))[1], self._losses, strict=True)
        return [factor[..., : loss.rank] for factor, loss in pairs]

    def accuracy(self, tol: float) -> float:
        """The bound is good to second order, and the multipliers are what takes the rounds."""
        return 10 * tol

    def stretch(self, point: Array, stretch: float) -> Array:
        """All metrics times `stretch`."""
        return np.append(point[:HEADER], np.sqrt(stretch) * point[HEADER:])

    def penalty(self, point: Array) -> float:
        """The divergences within the frames."""
        opened = self._open(point)
        return self._ties(opened, None) + self._to_prior(opened.common)

    def sketch(self, point: Array) -> Array:
        """Lift the tasks cheaply."""
        opened = self._open(point)
        stacks = self._executor.step(frames.sketch, opened.factors, opened.common, self._tie)
        return _table(opened.common, stacks)

    def linear_bound(self, point: Array, slopes: list[Array], slack: float) -> float:
        """The relaxation's bound."""
        (logs, vectors), tie = self._open(point).common, self._tie
        squares, total = self._executor.gather(
            frames.tangent, slopes, logs, self._proof_level, tie, slack / self.count
        )
        prior, anchor = self._turned_prior(vectors).matrix(), Spectrum(logs, np.eye(self._d))
        problem = LinearProblem([], tie.gamma, self._gamma0, prior, anchor, slack)
        return tie.divergence.bound_of_tangents(total, sum(squares), self.count, problem)

    def certify(self, found: Candidate, smoothing: Smoothing, last: bool) -> Candidate | None:
        """Once the relaxation is solved, lift the tasks. Decide whether the frames must grow."""
        point, objective, bound, surveys = found
        close, own_gap = smoothing.tol * max(objective, GAP_FLOOR), objective - bound
        opened = self._open(point)
        self._growth = int(opened.unsettled)
        if own_gap > 100 * close and not last:
            return None
        logs, level, ties = opened.common.logs, opened.level, self._ties(opened, None)
        if own_gap > 0.7 * close and not last:
            missed = max(self._ties(opened, level + 1) - ties, 0)
            # The proof's larger frames win back most of what these miss, but not all.
            if own_gap + missed / 10 > close:
                if missed > max(3 * close, own_gap / 3):
                    self._growth = self._blocks_to_add(missed / close)
                return None
        lifting = logs, level + PROOF_BLOCKS, self._tie, smoothing.tol / (3 * level**2)
        missed = sum(self._executor.step(frames.lift, opened.factors, *lifting)) - ties
        objective += missed
        if objective - bound > 0.9 * close:
            self._proof_level = level + PROOF_BLOCKS
            slack, goal = max(close, own_gap), objective - 0.9 * close
            bound = max(bound, self.lower_bound(point, surveys, slack, goal))
            self._proof_level = None
        proven = None
        if last or objective - bound <= close:
            items = [None] * len(surveys)
            parts = self._executor.step(frames.evaluate, items, opened.common, self._tie, smoothing)
            objective = sum(value for value, _ in parts) + self._to_prior(opened.common)
            proven = _table(opened.common, [stack for _, stack in parts]), objective
        if objective - bound - own_gap > close / 2:
            self._growth = self._blocks_to_add(missed / close)
        return Candidate(*(proven or (point, np.inf)), bound, surveys)

    def prepare(
        self, point: Array, surveys: Sequence[Survey], excess: float
    ) -> tuple[Array, Precondition]:
        """Descend in B's eigenbasis, on a factor of B and on each task's offset from it."""
        opened, d, weight = self._widened(self._open(point)), self._d, self._gamma0
        (logs, vectors), divergence = opened.common, self._tie.divergence
        items = list(zip(opened.factors, surveys, strict=True))
        prepared, (slope, pull, curvature, held, hidden) = self._executor.gather(
            frames.prepare, items, logs, self._tie, excess / self.count
        )
        offsets, alone = zip(*prepared, strict=True)
        hidden *= opened.damping
        hold = np.diag(pull) + np.diag(held) + weight + np.sqrt(weight * excess / d)
        roots, prior = np.sqrt(np.exp(logs) + 0.01 * excess / d / hold), self._turned_prior(vectors)
        anchor = divergence.anchor_of(Spectrum(2 * np.log(roots), np.eye(d)))
        own, factor = divergence.curvature(prior.matrix(), anchor).times(weight), np.diag(roots)
        slope += weight / 2 * divergence.from_prior(prior, factor)[1] / roots[:, None]
        term = (
            (own.quadratic * np.outer(roots, roots), own.quadratic) if own.quadratic.any() else None
        )
        flat = hidden + held + own.flat + np.sqrt(excess / d) * own.quadratic
        together = Preconditioner(
            factor, symmetric(slope), pull, curvature / np.sqrt(self.count), flat, term
        )
        single = all(s.single_precision for s in surveys) and np.ptp(logs) < np.log(FLOAT32_SPREAD)
        dtype: type = np.float32 if single else np.float64
        together.cast(dtype)
        hidden = hidden.astype(dtype) if hidden.any() else None
        self._descent = _Descent(opened, excess, prior, roots, hidden, self._tie.overhang, dtype)

        # B's factor stays triangular: a step above the diagonal is turned into its equal below.
        lower: Array = np.tri(d).astype(dtype)
        turned: Array = np.tril(roots / roots[:, None], -1).astype(dtype)

        def precondition(gradient: Array) -> Array:
            first, parts = self._split(gradient, opened.level)
            steps = (invert(part) for invert, part in zip(alone, parts, strict=True))
            first = first.astype(dtype)
            step = 0.7 * together(lower * first + (turned * first).T)
            return _flat([lower * step + turned * step.T, *steps]) / OVERSHOOT

        return _flat([factor, *offsets]), precondition

    def smoothed(self, point: Array, executor: Executor) -> tuple[float, Array]:
        """Fan out the tasks; each worker sums its share of B's gradient."""
        descent = self._descent
        common, offsets = self._split(point, descent.start.level)
        parts, total = executor.gather(
            frames.smoothed, offsets, common.astype(descent.dtype), self._tie
        )
        value, gradient = self._tie.divergence.from_prior(descent.prior, common)
        value = self._gamma0 * value + sum(own for own, _ in parts)
        if descent.hidden is not None:
            drag, pull = descent.drag(common)
            value, total = value + drag, total + pull
        return value, _flat([self._gamma0 * gradient + total, *(own for _, own in parts)])

    def finish(self, point: Array) -> Array:
        """Move the tasks to the frames of the new B, and to larger ones if that does not settle."""
        descent, start = self._descent, self._descent.start
        factor, offsets = self._split(point, start.level)
        logs, turn = Spectrum.of_gram(factor)
        floored = logs[0] < self._least_log
        common = Spectrum(np.maximum(logs, self._least_log), start.common.vectors @ turn)
        # The frames come from B as it is packed, so that a resumed fit builds the same ones.
        shared = factor, turn, _common(_factor(common)), start.level, floored, self._tie
        factors, jumps = zip(*self._executor.step(frames.finish, offsets, *shared), strict=True)
        jump, damping = sum(jumps), start.damping
        if descent.hidden is not None:
            damping *= np.clip(1.5 * jump / max(descent.drag(factor)[0], TINY), 0.2, 4)
        unsettled = abs(jump) > max(start.jump / 2, descent.excess / 100)
        return _Point(start.level, unsettled, abs(jump), damping, common, list(factors)).packed()

    def _blocks_to_add(self, missed: float) -> int:
        """To frames that miss this multiple of the gap allowed. A resolvent's block does much."""
        return 2 if missed > 200 and not self._tie.overhang else 1

    def _widened(self, point: _Point) -> _Point:
        growth, self._growth = self._growth, 0
        if not growth:
            return point
        level = min(point.level + growth + point.level // 3, self._d)
        if level > USUAL_LEVEL:
            ranks = [np.full(loss.basis.shape[:-2] or 1, loss.rank) for loss in self._losses]
            if bytes_held(np.concatenate(ranks), self._d, level) > available_memory():
                return point
        shared = point.common.logs, level, self._tie
        factors = self._executor.step(frames.widen, point.factors, *shared)
        return replace(point, level=level, jump=np.inf, factors=factors)

    def _open(self, point: Array) -> _Point:
        level = int(point[0])
        factor, factors = self._split(point[HEADER:], level)
        common = _common(factor)
        if not self._placed:
            self._executor.step(frames.place, [None] * len(factors), common, level, self._tie)
            self._placed = True
        return _Point(level, bool(point[1]), point[2], point[3], common, factors)

    def _split(self, flat: Array, level: int) -> tuple[Array, list[Array]]:
        d = self._d
        parts, end = [], d * d
        for loss in self._losses:
            shape = *loss.basis.shape[:-2], *[min(level * loss.rank, d)] * 2
            parts.append(flat[end : (end := end + prod(shape))].reshape(shape))
        return flat[: d * d].reshape(d, d), parts

    def _ties(self, point: _Point, level: int | None) -> float:
        shared = point.common.logs, level, self._tie
        return sum(self._executor.step(frames.penalty, point.factors, *shared))

    def _turned_prior(self, vectors: Array) -> Spectrum:
        logs, own = self._prior
        return self._prior if self._prior.isotropic else Spectrum(logs, vectors.T @ own)

    def _to_prior(self, common: Spectrum) -> float:
        prior, factor = self._turned_prior(common.vectors), np.diag(np.exp(common.logs / 2))
        return self._gamma0 * self._tie.divergence.from_prior(prior, factor)[0]


def pays(divergence: Compressible, ranks: Array, d: int, dense_bytes: float) -> bool:
    """Whether tasks of these ranks are solved faster so than with a whole matrix each."""
    narrow = np.sqrt(np.mean(np.square(ranks)))
    if d >= max(divergence.low_rank_ratio * narrow, divergence.low_rank_dimensions):
        return True
    return bool(d >= 2 * narrow and dense_bytes > max(GENEROUS_BYTES, bytes_held(ranks, d)))


def bytes_held(ranks: Array, d: int, level: int = USUAL_LEVEL) -> float:
    """The most that a fit holds with frames of this level."""
    frames, proof = (np.minimum(ranks * blocks, d) for blocks in (level, level + PROOF_BLOCKS))
    vectors = 2 * ranks + frames + proof + 3 * np.minimum(3 * ranks, d)
    return 8.0 * (COPIES * (np.square(frames).sum() + 1.5 * d**2) + d * vectors.sum())


def roots(table: Array) -> tuple[Array, list[tuple[Array, Array]]]:
    """Of a certified point: B's root, and for each task the w and V that add V' diag(w) V to it."""
    first, *tasks = np.split(table[:-1, 1:], np.searchsorted(table[:, 0], np.arange(table[-1, 0])))
    return compose(first[:, 0], first[:, 1:].T), [(own[:, 0], own[:, 1:]) for own in tasks]


def _factor(common: Spectrum) -> Array:
    return (common.vectors * np.exp(common.logs / 2)).T


def _common(factor: Array) -> Spectrum:
    factor = np.ascontiguousarray(factor)
    roots = np.linalg.norm(factor, axis=1)
    return Spectrum(2 * np.log(roots), factor.T / roots)


def _flat(arrays: Iterable[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays])


def _table(common: Spectrum, stacks: list[list[Array]]) -> Array:
    """Rows [owner w v]. B is owner -1, and an empty last row closes the tasks."""
    tasks = [task for stack in stacks for task in stack]
    first = np.column_stack([np.exp(common.logs / 2), common.vectors.T])
    parts = first, *tasks, 0 * first[:1]
    owners = np.repeat(np.arange(-1, len(tasks) + 1), list(map(len, parts)))
    return np.column_stack([owners, np.concatenate(parts)])
