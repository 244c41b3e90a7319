"""Each task's share of a round of the low-rank model, on the worker that holds the task.

`Losses` calls these functions, so each takes the task, or a stack of tasks, first. The notation is
that of `frames`. During descent the variable is not the factor F but an *offset* from B:

    F = offset + (Q B Q')^(1/2) tracking

The fixed matrix `tracking` is near I where gamma holds the task to B, and near 0 where its loss
holds it in place. A step in B thus takes the tasks along, which alternation would not.
"""

from typing import NamedTuple

import numpy as np

from mtml.numerics.linalg import Array, Spectrum, compose, symmetric, symmetric_factor, triangular
from mtml.solver.couplings.frames import (
    FramedLoss,
    InFrame,
    TaskPenalty,
    all_rows,
    build_frame,
    expanded_sum,
    project,
    times,
    transferred,
    true_root,
)
from mtml.solver.divergences.base import TangentSums
from mtml.solver.losses.base import Smoothing, Survey
from mtml.solver.preconditioner import Kronecker, Preconditioner, whitener


class Prepared(NamedTuple):
    """A task at the start of a descent."""

    offset: Array
    tracking: Array
    preconditioner: Preconditioner


class CommonTerms(NamedTuple):
    """What tasks add to the model of the objective in B, from which B's preconditioner is built."""

    slope: Array
    pull: Array
    curvature: Array
    #: That of the penalty, in the directions in which the task does not track B.
    stiffness: Array
    #: That which fixed frames leave out. See `proximal`.
    omitted_curvature: Array


class SmoothedTerms(NamedTuple):
    """The tasks' terms of the smoothed objective, and their gradient in B's factor."""

    value: float
    gradient: Array


class NewCommon(NamedTuple):
    """The B at which a descent ended."""

    #: Its factor and its eigenvectors, both in the eigenbasis of the B before.
    factor: Array
    rotation: Array
    spectrum: Spectrum
    #: Whether its least eigenvalues were raised, so that `spectrum` differs from the factor's.
    is_floored: bool


class Lifted(NamedTuple):
    """True metrics with the roots B^(1/2) + V' diag(w) V."""

    sizes: Array
    directions: Array
    #: Whether float32 will do for V.
    fits_float32: bool


def place(task: FramedLoss, common: Spectrum, n_blocks: int, penalty: TaskPenalty) -> None:
    """Build the frame for this B."""
    task.axes = times(task.basis, common.vectors)
    task.frame = build_frame(task.axes, common.logs, n_blocks, penalty.shift)


def start(task: FramedLoss, common: Spectrum, gamma: float) -> Array:
    """B's own factor, shrunk towards the margin where the pull outweighs gamma."""
    root = project(times(task.basis, common.vectors), common.logs).root()
    pull = root @ task.slope_scale @ root
    margins = np.linalg.trace(pull) / (np.linalg.trace(root @ task.typical @ root) + 1e-300)
    hold = gamma + margins[..., None, None] / task.rank
    return whitener(np.eye(task.rank) + pull / hold).mT @ root


def loss_factor(task: FramedLoss, factor: Array) -> Array:
    """The columns for the task's own axes, which are all that its loss sees."""
    return factor[..., : task.rank]


def penalty_in_frame(
    task: FramedLoss, factor: Array, logs: Array, n_blocks: int | None, penalty: TaskPenalty
) -> float:
    """The penalty in the task's frame, or in one of `n_blocks`. The true one is no less."""
    here = InFrame(task.frame, factor, task.projected(logs))
    if n_blocks is not None:
        wider = build_frame(task.axes, logs, n_blocks, penalty.shift)
        here = transferred(task, here, wider, logs, penalty.divergence)
    return penalty.value(here.factor, here.projected)


def tangents(
    task: FramedLoss,
    slope: Array,
    logs: Array,
    n_blocks: int | None,
    penalty: TaskPenalty,
    slack: float,
) -> TangentSums:
    """`Compressible.tangents` in the task's frame, or in one of `n_blocks`."""
    if n_blocks is None:
        frame, projected = task.frame, task.projected(logs)
    else:
        frame = build_frame(task.axes, logs, n_blocks, penalty.shift)
        projected = project(frame, logs)
    vectors = projected.vectors
    own = vectors[..., : task.rank, :]
    planes = penalty.divergence.tangents(own.mT @ slope @ own, projected.logs, penalty.gamma, slack)
    total = expanded_sum(vectors @ planes @ vectors.mT, frame)
    return TangentSums(total, squares=float(np.vdot(planes, planes)))


def prepare(
    task: FramedLoss,
    factor: Array,
    survey: Survey,
    logs: Array,
    penalty: TaskPenalty,
    excess: float,
) -> tuple[Prepared, CommonTerms]:
    """Ready the task for a descent, at a cost well below its share `excess` of the gap."""
    divergence, gamma, projected = penalty.divergence, penalty.gamma, task.projected(logs)
    r, q, d = task.rank, factor.shape[-1], len(logs)
    pull, curvature, slope = (
        _padded(matrix, q) for matrix in (task.slope_scale, survey.curvature, survey.slope)
    )

    # A small ridge lets a direction that the factor has lost grow again.
    hold = np.linalg.trace(pull)[..., None, None] / q + gamma + np.sqrt(gamma * excess / q)
    ridge = np.sqrt(0.01 * excess / q) * whitener(pull + hold * np.eye(q)).mT
    factor = symmetric_factor(np.concatenate([factor, ridge], axis=-2))

    own = divergence.curvature(None, divergence.anchor_of(projected)).times(gamma)
    quadratic, flat = own.quadratic, own.flat + np.sqrt(excess / q) * own.quadratic
    _, in_a, _ = divergence.terms(factor @ projected.vectors, projected.logs)
    gradient = slope + gamma * projected.vectors @ in_a @ projected.vectors.mT
    preconditioner = Preconditioner(
        factor,
        slope=gradient,
        pull=pull,
        curvature=curvature,
        flat=flat,
        penalty=Kronecker(factor @ quadratic @ factor, quadratic) if quadratic.any() else None,
    )

    # Two springs hold F, the loss and the penalty. It tracks B by the penalty's share of them.
    loss_stiffness = pull / 2 + _mean_field(factor, curvature)
    penalty_stiffness = flat + _mean_field(factor, quadratic)
    lag = np.linalg.solve(loss_stiffness + penalty_stiffness, loss_stiffness).mT
    tracking = np.eye(q) - lag

    def on_axes(matrix: Array) -> Array:
        return expanded_sum(matrix[..., :r, :r], task.axes)

    loss_gradient = 2 * factor @ slope[..., :r]
    _, _, in_b = _gradients(factor, loss_gradient, tracking, projected, penalty)
    common = CommonTerms(
        slope=expanded_sum(in_b, task.frame),
        pull=on_axes(tracking @ pull @ tracking.mT),
        curvature=on_axes(tracking @ curvature @ tracking.mT),
        stiffness=on_axes(r / d * lag @ penalty_stiffness @ lag.mT),
        omitted_curvature=_omitted_curvature(task, factor, gradient, logs, penalty),
    )
    return Prepared(factor - projected.root() @ tracking, tracking, preconditioner), common


def first_offset(_: FramedLoss, prepared: Prepared) -> Array:
    return prepared.offset


def precondition(_: FramedLoss, prepared: Prepared, gradient: Array, overshoot: float) -> Array:
    return prepared.preconditioner(gradient) / overshoot


def smoothed(
    task: FramedLoss, prepared: Prepared, offset: Array, common: Array, penalty: TaskPenalty
) -> tuple[Array, SmoothedTerms]:
    """The A_t update at B = common' common: the gradient in `offset`, and the task's terms."""
    frame = task.frame.astype(common.dtype, copy=False)
    image = times(frame, common.T)
    projected = Spectrum.of_gram(image.mT.astype(float, copy=False))
    factor = offset + projected.root() @ prepared.tracking
    loss, loss_gradient = task.smoothed(factor[..., : task.rank])
    value, gradient, in_b = _gradients(factor, loss_gradient, prepared.tracking, projected, penalty)
    in_common = all_rows((2 * in_b).astype(image.dtype) @ image).T @ all_rows(frame)
    return gradient, SmoothedTerms(loss + value, in_common)


def finish(
    task: FramedLoss,
    prepared: Prepared,
    offset: Array,
    new: NewCommon,
    n_blocks: int,
    penalty: TaskPenalty,
) -> tuple[Array, float]:
    """Rebuild the frame for the new B. Returns the factor in it, and the change of the penalty."""
    projected = Spectrum.of_gram(times(task.frame, new.factor.T).mT)
    factor = offset + projected.root() @ prepared.tracking
    old = InFrame(times(task.frame, new.rotation), factor, projected)
    place(task, new.spectrum, n_blocks, penalty)
    moved = transferred(task, old, task.frame, new.spectrum.logs, penalty.divergence)
    if n_blocks == 1 and not new.is_floored:
        return moved.factor, 0.0
    change = penalty.value(moved.factor, moved.projected) - penalty.value(factor, projected)
    return moved.factor, change


def widen(
    task: FramedLoss, factor: Array, logs: Array, n_blocks: int, penalty: TaskPenalty
) -> Array:
    """Move the task to a frame of more blocks."""
    old = InFrame(task.frame, factor, project(task.frame, logs))
    task.frame = build_frame(task.axes, logs, n_blocks, penalty.shift)
    return transferred(task, old, task.frame, logs, penalty.divergence).factor


def lift(
    task: FramedLoss,
    factor: Array,
    logs: Array,
    n_blocks: int,
    penalty: TaskPenalty,
    accuracy: float,
) -> tuple[Lifted, float]:
    """Choose a true metric near the one in the frame. Also returns about its penalty."""
    frame, r = build_frame(task.axes, logs, n_blocks, penalty.shift, with_root=True), task.rank
    here = InFrame(task.frame, factor, task.projected(logs))
    wide = transferred(task, here, frame, logs, penalty.divergence)
    root, sizes, vectors = true_root(wide, logs, r)

    # Directions that matter to neither the loss nor the penalty are dropped, to keep models small.
    lengths = np.linalg.norm(root[..., :r], axis=-2)[..., None]
    moves_loss = np.abs(sizes[..., None, :] * vectors[..., :r, :]) > accuracy * lengths
    moves_penalty = sizes**2 > accuracy / 10 * np.square(sizes).sum(axis=-1, keepdims=True)
    rounding = 1e-6 * np.abs(sizes).max(axis=-1)[..., None, None]
    lifted = Lifted(
        sizes=np.where(moves_loss.any(axis=-2) | moves_penalty, sizes, 0.0),
        directions=vectors.mT @ frame,
        fits_float32=bool(np.all(rounding < accuracy * lengths)),
    )
    return lifted, penalty.value(wide.factor, wide.projected)


def evaluate(
    task: FramedLoss, lifted: Lifted, common: Spectrum, penalty: TaskPenalty, smoothing: Smoothing
) -> tuple[Array, float]:
    """The `direction_table` of the lifted metrics, and their exact terms of the objective."""
    sizes, vectors, roots = lifted.sizes, lifted.directions, np.exp(common.logs / 2)
    # V is rounded before the sums, so that they hold for what is returned.
    returned = times(vectors, common.vectors.T)
    if lifted.fits_float32:
        returned = returned.astype(np.float32).astype(float)
        vectors = times(returned, common.vectors)
    images = task.axes * roots + (task.axes @ vectors.mT * sizes[..., None, :]) @ vectors
    value = task.confirm(triangular(images.mT), smoothing)[0]
    # The exact divergence needs a dense matrix, which is held for one task at a time.
    for at in np.ndindex(sizes.shape[:-1]):
        kept = sizes[at] != 0
        root = np.diag(roots) + compose(sizes[at][kept], vectors[at][kept].T)
        value += penalty.gamma * penalty.divergence.value_of_root(root, common.logs)
    table = direction_table(sizes, returned)
    return table[sizes.ravel() != 0], value


def sketch(task: FramedLoss, factor: Array, common: Spectrum, penalty: TaskPenalty) -> Array:
    """The `direction_table` of true metrics that are near enough for a score."""
    logs, frame = common.logs, build_frame(task.axes, common.logs, 2, 0.0, with_root=True)
    here = InFrame(task.frame, factor, task.projected(logs))
    moved = transferred(task, here, frame, logs, penalty.divergence)
    _, sizes, vectors = true_root(moved, logs, task.rank)
    return direction_table(sizes, times(vectors.mT @ frame, common.vectors.T))


def direction_table(sizes: Array, directions: Array) -> Array:
    """One array for a whole stack. Each row has a task's position in it, a w, and a row of V."""
    owners = np.arange(sizes.size) // sizes.shape[-1]
    return np.column_stack([owners, sizes.ravel(), all_rows(directions)])


def read_direction_table(task: FramedLoss, table: Array) -> list[tuple[Array, Array]]:
    """The w and V of each task of the stack."""
    n_tasks = len(task.basis) if task.basis.ndim == 3 else 1
    parts = np.split(table, np.searchsorted(table[:, 0], np.arange(1, n_tasks)))
    return [(part[:, 1], part[:, 2:]) for part in parts]


def _omitted_curvature(
    task: FramedLoss, factor: Array, gradient: Array, logs: Array, penalty: TaskPenalty
) -> Array:
    """A frame of one block does not depend on B, and one of the whole space omits nothing."""
    if factor.shape[-1] in (task.rank, len(logs)):
        return np.zeros((len(logs), len(logs)))
    own_logs, vectors = task.projected(logs)
    curvature = penalty.divergence.omitted_curvature(
        factor @ vectors,
        vectors.mT @ gradient @ vectors,
        sizes=np.exp(own_logs) + penalty.shift,
        outside=np.exp(np.median(logs)),
        gamma=penalty.gamma,
    )
    return expanded_sum(vectors @ curvature @ vectors.mT, task.frame)


def _gradients(
    factor: Array, loss_gradient: Array, tracking: Array, projected: Spectrum, penalty: TaskPenalty
) -> tuple[float, Array, Array]:
    """The penalty; and of the loss plus the penalty, the gradients in the offset and in Q B Q'."""
    logs, vectors = projected
    turned, roots = factor @ vectors, np.exp(logs / 2)
    value, in_a, in_b = penalty.divergence.terms(turned, logs)
    gradient = 2 * penalty.gamma * turned @ in_a @ vectors.mT
    gradient[..., : loss_gradient.shape[-1]] += loss_gradient
    in_root = symmetric(vectors.mT @ gradient @ tracking.mT @ vectors)
    slope = penalty.gamma * in_b + in_root / (roots[..., None] + roots[..., None, :])
    return penalty.gamma * value, gradient, vectors @ slope @ vectors.mT


def _mean_field(factor: Array, curvature: Array) -> Array:
    """H such that I kron H is about (F M F') kron M."""
    mean = np.einsum("...ij,...ij->...", factor @ curvature, factor) / factor.shape[-1]
    return mean[..., None, None] * curvature


def _padded(matrix: Array, size: int) -> Array:
    padded = np.zeros((*matrix.shape[:-2], size, size))
    padded[..., : matrix.shape[-1], : matrix.shape[-1]] = matrix
    return padded
