"""Frames: the small subspaces in which the low-rank model solves for each task.

A task's loss sees only the r axes U that span its rows. Its best metric differs from B by about a
function of B applied to U on either side: for von Neumann, A = exp(log B - G / gamma) with G in the
span of U. That lies, very nearly, in a block Krylov space. The task's *frame* is an orthonormal
basis Q of

    span{U, T_1(log B) U, T_2(log B) U, ...}

cut off after a few *blocks*, where the T_k are Chebyshev polynomials. The task's metric is then a
square factor F of Q A Q', of r times that many rows, in place of a d x d matrix.

Q has orthonormal rows, and the first r are U. All vectors are in B's eigenbasis, so `logs` stands
for B = diag(exp(logs)). `projected` is always the spectrum of Q B Q'. Every function also takes a
stack of tasks. `low_rank` explains the model, and `framed_tasks` has each task's share of a round.
"""

from typing import NamedTuple

import numpy as np

from mtml.numerics.linalg import Array, Spectrum, symmetric, symmetric_factor, triangular
from mtml.solver.divergences.base import Compressible
from mtml.solver.losses.base import Loss, Smoothing, Snapshot, Survey


class TaskPenalty(NamedTuple):
    """gamma D(A_t, B)."""

    divergence: Compressible
    gamma: float
    #: The tasks' usual `Compressible.resolvent_shift`.
    shift: float

    def value(self, factor: Array, projected: Spectrum) -> float:
        """Within a frame."""
        return self.gamma * self.divergence.terms(factor @ projected.vectors, projected.logs)[0]


class FramedLoss:
    """A loss, or a stack, whose coordinates are the orthonormal rows of `basis`; and its frame."""

    #: U: `basis` in B's eigenbasis.
    axes: Array
    #: Q.
    frame: Array

    def __init__(self, loss: Loss, basis: Array) -> None:
        self._loss, self.basis, self.rank = loss, basis, basis.shape[-2]
        self.pull, self.slope_scale, self.typical = loss.pull, loss.slope_scale, loss.typical
        self.weight, self.size = loss.weight, loss.size
        self.work = loss.work + 4.0 * basis.size * basis.shape[-1]
        self._latest: _Projection | None = None

    def projected(self, logs: Array) -> Spectrum:
        """The spectrum of Q B Q'. A round asks for the same one many times."""
        known = self._latest
        if known is None or known.frame is not self.frame or not np.array_equal(logs, known.logs):
            known = self._latest = _Projection(self.frame, logs, project(self.frame, logs))
        return known.spectrum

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


class _Projection(NamedTuple):
    frame: Array
    logs: Array
    spectrum: Spectrum


class InFrame(NamedTuple):
    """A task's metric and B, both projected on a frame."""

    frame: Array
    factor: Array
    projected: Spectrum


def build_frame(
    axes: Array, logs: Array, n_blocks: int, shift: float, *, with_root: bool = False
) -> Array:
    """Chebyshev polynomials of log B times U.

    Given a `shift`, one of the blocks is (B + shift I)^-1 U. `with_root`, one is B^(1/2) U.
    """
    if n_blocks == 1:
        return axes
    r, d = axes.shape[-2:]
    angles = np.arccos(np.clip(2 * (logs - logs[0]) / (np.ptp(logs) or 1) - 1, -1, 1))
    functions = np.cos(np.outer(range(min(n_blocks, -(-d // r))), angles))
    if shift:
        # The resolvent, less its constant part, which the first block has.
        rises = np.expm1(logs - logs[0])
        resolvent = rises / (rises + 1 + shift * np.exp(-logs[0]))
        functions = np.insert(functions, 1, resolvent, axis=0)[:-1]
    if with_root:
        functions = np.insert(functions, 1, np.exp(logs / 2), axis=0)[:-1]
    blocks = np.concatenate([axes * function for function in functions], axis=-2)
    columns, triangle = np.linalg.qr(blocks[..., :d, :].mT)
    # With these signs, a warm start finds its factors' frames nearly as it left them.
    frame = np.multiply(
        columns.mT, np.copysign(1, np.linalg.diagonal(triangle))[..., None], order="C"
    )
    frame[..., :r, :] = axes
    return frame


def project(frame: Array, logs: Array) -> Spectrum:
    """The spectrum of Q B Q'."""
    return Spectrum.of_gram((frame * np.exp(logs / 2)).mT)


def transferred(
    task: FramedLoss, old: InFrame, frame: Array, logs: Array, divergence: Compressible
) -> InFrame:
    """The task in another frame, with the same loss and the same gradient of the divergence."""
    target = task.projected(logs) if frame is task.frame else project(frame, logs)
    if frame.shape[-2] == task.rank:
        return InFrame(frame, old.factor, target)
    _, slope, _ = divergence.terms(old.factor @ old.projected.vectors, old.projected.logs)
    overlaps = old.projected.vectors.mT @ (old.frame @ frame.mT) @ target.vectors
    root = divergence.root_at(symmetric(overlaps.mT @ slope @ overlaps), target.logs)
    root = target.vectors @ root @ target.vectors.mT
    return InFrame(frame, _with_columns(root, old.factor[..., : task.rank]), target)


def true_root(task: InFrame, logs: Array, rank: int) -> tuple[Array, Array, Array]:
    """In a frame `with_root`: a true metric's root, and the eigenpairs of what it adds to B's."""
    # The frame holds B^(1/2) U, so the root maps U into it, and the loss stays as it was.
    common = (task.frame * np.exp(logs / 2)) @ task.frame.mT
    moved = task.factor + common - task.projected.root()
    root = symmetric_factor(_with_columns(moved, task.factor[..., :rank]))
    return root, *np.linalg.eigh(root - common)


def expanded_sum(matrices: Array, frame: Array) -> Array:
    """The sum of the d x d matrices Q' M Q over a stack."""
    return all_rows(frame).T @ all_rows(matrices @ frame)


def all_rows(stack: Array) -> Array:
    return stack.reshape(-1, stack.shape[-1])


def times(stack: Array, matrix: Array) -> Array:
    """stack @ matrix as one product, which is much faster."""
    return (all_rows(stack) @ matrix).reshape(*stack.shape[:-1], -1)


def _with_columns(factor: Array, columns: Array) -> Array:
    """The nearest factor whose first columns have the same inner products as `columns`."""
    r, square = columns.shape[-1], triangular(columns)
    left, _, right = np.linalg.svd(factor[..., :r] @ square.mT, full_matrices=False)
    return np.concatenate([left @ right @ square, factor[..., r:]], axis=-1)
