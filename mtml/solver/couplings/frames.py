"""One task's share of the low-rank model, on the worker that holds the task.

A task's *frame* Q has orthonormal rows: first the r axes U that span the task's rows, then blocks
of functions of B times U, as many in all as the *level*. Vectors are in B's eigenbasis, so `logs`
stands for B = diag(exp(logs)). The task's factor F, with F'F = Q A Q', is square in its frame.
"""

from typing import Any, NamedTuple

import numpy as np

from mtml.numerics.linalg import Array, Spectrum, compose, symmetric, symmetric_factor, triangular
from mtml.solver.divergences.base import Compressible
from mtml.solver.losses.base import Loss, Smoothing, Snapshot, Survey
from mtml.solver.preconditioner import Preconditioner, whitener


class Tie(NamedTuple):
    """The penalty gamma D(A_t, B)."""

    divergence: Compressible
    gamma: float
    #: The tasks' usual `Compressible.overhang`, s. Then A >= 0 binds along about (B + s)^-1 U.
    overhang: float

    def value(self, factor: Array, inner: Spectrum) -> float:
        """Within a frame, where B is `inner`."""
        return self.gamma * self.divergence.terms(factor @ inner.vectors, inner.logs)[0]


class FramedLoss:
    """A loss, or a stack, whose coordinates are the orthonormal rows of `basis`; and its frame."""

    #: `basis` in B's eigenbasis.
    axes: Array
    frame: Array
    #: During descent F = offset + (Q B Q')^(1/2) `follow`, so that B takes the task along.
    follow: Array
    #: w and V of the true metric that `lift` chose, and whether float32 will do for V.
    lifted: tuple[Array, Array, bool]

    def __init__(self, loss: Loss, basis: Array) -> None:
        self._loss, self.basis, self.rank = loss, basis, basis.shape[-2]
        self.pull, self.slope_scale, self.typical = loss.pull, loss.slope_scale, loss.typical
        self.weight, self.size = loss.weight, loss.size
        self._memo: tuple[Any, Any, Any] = None, None, None
        self.work = loss.work + 4.0 * basis.size * basis.shape[-1]

    def inner(self, logs: Array) -> Spectrum:
        """Of Q B Q'. A round asks for the same one many times."""
        frame, known, inner = self._memo
        if frame is not self.frame or not np.array_equal(logs, known):
            inner = _inner(self.frame, logs)
            self._memo = self.frame, logs, inner
        return inner

    def survey(self, factor: Array, smoothing: Smoothing) -> Survey:
        return self._loss.survey(factor, smoothing)

    def confirm(self, factor: Array, smoothing: Smoothing) -> Array:
        return self._loss.confirm(factor, smoothing)

    def smoothed(self, factor: Array) -> tuple[float, Array]:
        return self._loss.smoothed(factor)

    def snapshot(self) -> Snapshot:
        return self._loss.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        self._loss.restore(snapshot)


def place(task: FramedLoss, _: None, common: Spectrum, level: int, tie: Tie) -> None:
    """Build the frame for this B."""
    task.axes = _times(task.basis, common.vectors)
    task.frame = _frame(task.axes, common.logs, level, tie.overhang)


def start(task: FramedLoss, common: Spectrum, gamma: float) -> Array:
    """B's own factor, shrunk towards the margin where the pull outweighs gamma."""
    root = _inner(_times(task.basis, common.vectors), common.logs).root()
    pull = root @ task.slope_scale @ root
    margins = np.linalg.trace(pull) / (np.linalg.trace(root @ task.typical @ root) + 1e-300)
    hold = gamma + margins[..., None, None] / task.rank
    return whitener(np.eye(task.rank) + pull / hold).mT @ root


def penalty(task: FramedLoss, factor: Array, logs: Array, level: int | None, tie: Tie) -> float:
    """The penalty in the task's frame, or in a larger one. The true one is no less."""
    inner = task.inner(logs)
    if level is None:
        return tie.value(factor, inner)
    wider = _frame(task.axes, logs, level, tie.overhang)
    return tie.value(*_carried(task, factor, inner, task.frame, wider, logs, tie))


def tangent(
    task: FramedLoss, slope: Array, logs: Array, level: int | None, tie: Tie, slack: float
) -> tuple[float, Array]:
    """`Compressible.tangents` in the task's frame or a larger one: their squares, and their sum."""
    frame = task.frame if level is None else _frame(task.axes, logs, level, tie.overhang)
    inner, vectors = task.inner(logs) if level is None else _inner(frame, logs)
    own = vectors[..., : task.rank, :]
    planes = tie.divergence.tangents(own.mT @ slope @ own, inner, tie.gamma, slack)
    return float(np.vdot(planes, planes)), spread(vectors @ planes @ vectors.mT, frame)


def prepare(
    task: FramedLoss, item: tuple[Array, Survey], logs: Array, tie: Tie, excess: float
) -> tuple[tuple[Array, Preconditioner], Array]:
    """The offset to descend from, and its preconditioner. Then what the task adds to B's: slope,
    pull, curvature, the stiffness of the tie where it slips, and the curvature the frame hides."""
    (factor, survey), (divergence, gamma, overhang), r = item, tie, task.rank
    inner, q = task.inner(logs), factor.shape[-1]
    pull, curvature, slope = (
        _padded(matrix, q) for matrix in (task.slope_scale, survey.curvature, survey.slope)
    )
    hold = np.linalg.trace(pull)[..., None, None] / q + gamma + np.sqrt(gamma * excess / q)
    ridge = np.sqrt(0.01 * excess / q) * whitener(pull + hold * np.eye(q)).mT
    factor = symmetric_factor(np.concatenate([factor, ridge], axis=-2))
    own = divergence.curvature(None, divergence.anchor_of(inner)).times(gamma)
    flat = own.flat + np.sqrt(excess / q) * own.quadratic
    term = (factor @ own.quadratic @ factor, own.quadratic) if own.quadratic.any() else None
    in_a = (
        inner.vectors @ divergence.terms(factor @ inner.vectors, inner.logs)[1] @ inner.vectors.mT
    )
    alone = Preconditioner(factor, slope + gamma * in_a, pull, curvature, flat, term)

    # Two springs hold F, the loss and the tie. It follows B by the tie's share of their stiffness.
    loss = pull / 2 + _mean_field(factor, curvature)
    spring = flat + _mean_field(factor, own.quadratic)
    slip = np.linalg.solve(loss + spring, loss).mT
    task.follow = follow = np.eye(q) - slip
    in_b = _gradients(task, factor, 2 * factor @ slope[..., :r], inner, tie)[2]
    held = r / len(logs) * slip @ spring @ slip.mT
    narrow = follow @ pull @ follow.mT, follow @ curvature @ follow.mT, held
    sums = [spread(in_b, task.frame), *(spread(m[..., :r, :r], task.axes) for m in narrow)]
    if r < q < len(logs):
        sizes = np.exp(inner.logs) + overhang
        hidden = spread(divergence.hidden_curvature(slope, in_a, sizes, gamma), task.frame)
    else:
        hidden = np.zeros_like(sums[0])
    return (factor - inner.root() @ follow, alone), np.stack([*sums, hidden])


def smoothed(
    task: FramedLoss, offset: Array, common: Array, tie: Tie
) -> tuple[tuple[float, Array], Array]:
    """The task's terms at B = common' common, and their gradients in `offset` and in `common`."""
    frame = task.frame.astype(common.dtype, copy=False)
    image = _times(frame, common.T)
    inner = Spectrum.of_gram(image.mT.astype(float, copy=False))
    factor = offset + inner.root() @ task.follow
    loss, pushes = task.smoothed(factor[..., : task.rank])
    value, gradient, slope = _gradients(task, factor, pushes, inner, tie)
    return (loss + value, gradient), _rows((2 * slope).astype(image.dtype) @ image).T @ _rows(frame)


def finish(
    task: FramedLoss,
    offset: Array,
    common: Array,
    turn: Array,
    new: Spectrum,
    level: int,
    floored: bool,
    tie: Tie,
) -> tuple[Array, float]:
    """The factor in the frame of the `new` B, whose eigenvectors are `turn` in the old ones' basis.
    Also by how much the penalty jumps, as the frame moves or B is `floored`."""
    old, inner = task.frame, Spectrum.of_gram(_times(task.frame, common.T).mT)
    factor = offset + inner.root() @ task.follow
    place(task, None, new, level, tie)
    moved, target = _carried(task, factor, inner, _times(old, turn), task.frame, new.logs, tie)
    if level == 1 and not floored:
        return moved, 0.0
    return moved, tie.value(moved, target) - tie.value(factor, inner)


def widen(task: FramedLoss, factor: Array, logs: Array, level: int, tie: Tie) -> Array:
    """Move the task to a frame of another level."""
    old, task.frame = task.frame, _frame(task.axes, logs, level, tie.overhang)
    return _carried(task, factor, _inner(old, logs), old, task.frame, logs, tie)[0]


def lift(
    task: FramedLoss, factor: Array, logs: Array, level: int, tie: Tie, accuracy: float
) -> float:
    """Choose a true metric, with the root B^(1/2) + V' diag(w) V. Returns about its penalty."""
    frame, r = _frame(task.axes, logs, level, tie.overhang, closed=True), task.rank
    factor, inner = _carried(task, factor, task.inner(logs), task.frame, frame, logs, tie)
    root, sizes, vectors = _true_root(factor, inner, frame, logs, r)
    lengths = np.linalg.norm(root[..., :r], axis=-2)[..., None]
    moves_loss = np.abs(sizes[..., None, :] * vectors[..., :r, :]) > accuracy * lengths
    moves_penalty = sizes**2 > accuracy / 10 * np.square(sizes).sum(axis=-1, keepdims=True)
    coarse = np.all(1e-6 * np.abs(sizes).max(axis=-1)[..., None, None] < accuracy * lengths)
    kept = sizes * (moves_loss.any(axis=-2) | moves_penalty)
    task.lifted = kept, vectors.mT @ frame, bool(coarse)
    return tie.value(factor, inner)


def sketch(task: FramedLoss, factor: Array, common: Spectrum, tie: Tie) -> list[Array]:
    """Each [w V] of true metrics that are near enough for a score, with nothing proven."""
    logs, frame = common.logs, _frame(task.axes, common.logs, 2, 0.0, closed=True)
    factor, inner = _carried(task, factor, task.inner(logs), task.frame, frame, logs, tie)
    _, sizes, vectors = _true_root(factor, inner, frame, logs, task.rank)
    table = np.concatenate([sizes[..., None], _times(vectors.mT @ frame, common.vectors.T)], -1)
    return list(table.reshape(-1, *table.shape[-2:]))


def evaluate(
    task: FramedLoss, _: None, common: Spectrum, tie: Tie, smoothing: Smoothing
) -> tuple[float, list[Array]]:
    """The exact terms of the lifted metrics, one dense matrix at a time; and each one's [w V]."""
    (sizes, vectors, coarse), logs, roots = task.lifted, common.logs, np.exp(common.logs / 2)
    del task.lifted
    # V is rounded before the sums, so that they hold for what is returned.
    returned = _times(vectors, common.vectors.T)
    if coarse:
        returned = returned.astype(np.float32).astype(float)
        vectors = _times(returned, common.vectors)
    images = task.axes * roots + (task.axes @ vectors.mT * sizes[..., None, :]) @ vectors
    value, tables = task.confirm(triangular(images.mT), smoothing)[0], []
    for at in np.ndindex(sizes.shape[:-1]):
        kept = sizes[at] != 0
        w, rows = sizes[at][kept], vectors[at][kept]
        value += tie.gamma * tie.divergence.value_of_root(np.diag(roots) + compose(w, rows.T), logs)
        tables.append(np.column_stack([w, returned[at][kept]]))
    return value, tables


def spread(matrices: Array, frame: Array) -> Array:
    """The sum of Q' M Q over a stack."""
    return _rows(frame).T @ _rows(matrices @ frame)


def _frame(axes: Array, logs: Array, level: int, overhang: float, *, closed: bool = False) -> Array:
    """Chebyshev polynomials of log B times U.

    They make room for (B + overhang)^-1 U, and in a `closed` frame for B^(1/2) U.
    """
    if level == 1:
        return axes
    r, d = axes.shape[-2:]
    angles = np.arccos(np.clip(2 * (logs - logs[0]) / (np.ptp(logs) or 1) - 1, -1, 1))
    functions = np.cos(np.outer(range(min(level, -(-d // r))), angles))
    if overhang:
        rises = np.expm1(logs - logs[0])
        resolvent = rises / (rises + 1 + overhang * np.exp(-logs[0]))
        functions = np.insert(functions, 1, resolvent, axis=0)[:-1]
    if closed:
        functions = np.insert(functions, 1, np.exp(logs / 2), axis=0)[:-1]
    blocks = np.concatenate([axes * function for function in functions], axis=-2)
    columns, triangle = np.linalg.qr(blocks[..., :d, :].mT)
    # With these signs, a warm start finds its factors' frames nearly as it left them.
    frame = np.multiply(
        columns.mT, np.copysign(1, np.linalg.diagonal(triangle))[..., None], order="C"
    )
    frame[..., :r, :] = axes
    return frame


def _inner(frame: Array, logs: Array) -> Spectrum:
    """Of Q B Q'."""
    return Spectrum.of_gram((frame * np.exp(logs / 2)).mT)


def _gradients(
    task: FramedLoss, factor: Array, pushes: Array, inner: Spectrum, tie: Tie
) -> tuple[float, Array, Array]:
    """The penalty; with the loss's `pushes`, the gradients in the offset and in Q B Q'."""
    logs, vectors = inner
    turned, roots = factor @ vectors, np.exp(logs / 2)
    value, in_a, in_b = tie.divergence.terms(turned, logs)
    gradient = 2 * tie.gamma * turned @ in_a @ vectors.mT
    gradient[..., : task.rank] += pushes
    in_root = symmetric(vectors.mT @ gradient @ task.follow.mT @ vectors)
    slope = tie.gamma * in_b + in_root / (roots[..., None] + roots[..., None, :])
    return tie.gamma * value, gradient, vectors @ slope @ vectors.mT


def _carried(
    task: FramedLoss, factor: Array, inner: Spectrum, old: Array, new: Array, logs: Array, tie: Tie
) -> tuple[Array, Spectrum]:
    """In the frame `new`: the factor with the same loss and gradient of the divergence, and B."""
    target = task.inner(logs) if new is task.frame else _inner(new, logs)
    if new.shape[-2] == task.rank:
        return factor, target
    _, slope, _ = tie.divergence.terms(factor @ inner.vectors, inner.logs)
    overlaps = inner.vectors.mT @ (old @ new.mT) @ target.vectors
    root = tie.divergence.root_at(symmetric(overlaps.mT @ slope @ overlaps), target.logs)
    root = target.vectors @ root @ target.vectors.mT
    return _with_columns(root, factor[..., : task.rank]), target


def _true_root(
    factor: Array, inner: Spectrum, frame: Array, logs: Array, rank: int
) -> tuple[Array, Array, Array]:
    """In a closed frame: a true metric's root, and the eigenpairs of what it adds to B's."""
    # The frame holds B^(1/2) U, so the root maps U into it, and the loss stays as it was.
    common = (frame * np.exp(logs / 2)) @ frame.mT
    root = symmetric_factor(_with_columns(factor + common - inner.root(), factor[..., :rank]))
    return root, *np.linalg.eigh(root - common)


def _with_columns(factor: Array, columns: Array) -> Array:
    """The nearest factor whose first columns have the same inner products as `columns`."""
    r, square = columns.shape[-1], triangular(columns)
    left, _, right = np.linalg.svd(factor[..., :r] @ square.mT, full_matrices=False)
    return np.concatenate([left @ right @ square, factor[..., r:]], axis=-1)


def _mean_field(factor: Array, curvature: Array) -> Array:
    """H such that I kron H is about (F M F') kron M."""
    mean = np.einsum("...ij,...ij->...", factor @ curvature, factor) / factor.shape[-1]
    return mean[..., None, None] * curvature


def _padded(matrix: Array, size: int) -> Array:
    padded = np.zeros((*matrix.shape[:-2], size, size))
    padded[..., : matrix.shape[-1], : matrix.shape[-1]] = matrix
    return padded


def _rows(stack: Array) -> Array:
    return stack.reshape(-1, stack.shape[-1])


def _times(stack: Array, matrix: Array) -> Array:
    """stack @ matrix as one product, which is much faster."""
    return (_rows(stack) @ matrix).reshape(*stack.shape[:-1], -1)
