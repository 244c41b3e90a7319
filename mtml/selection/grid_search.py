"""The one search: score a grid on folds. The grid, the folds and the score are given to it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from mtml.exceptions import InputError, NothingToLearnError
from mtml.numerics.cpu_time import ChargedCache
from mtml.numerics.linalg import Array
from mtml.selection.refitting import Refitter, identity, prediction_parameters
from mtml.solver.context import counting, current, solving
from mtml.solver.digest import digest

Grid = Mapping[str, Sequence[Any]]
MOST_REMEMBERED = 1024

_remembered = ChargedCache[Array](MOST_REMEMBERED)
#: None, or whether a search also scores the other value of `pooled`.
_remembering: ContextVar[bool | None] = ContextVar("remembering", default=None)


class Fold(NamedTuple):
    """One split of the rows, with all that is needed to score a grid on it anywhere."""

    training: tuple[Any, Array]
    held_out: tuple[Any, Array]
    #: Without a scorer, the score is the sum of these over the rows predicted right.
    weights: Array
    scorer: Any = None
    #: Further arguments of `fit`.
    extra: Mapping[str, Any] = {}


def score_grid(estimator: Any, grid: Grid, folds: Sequence[Fold]) -> Array:
    """The held-out scores, over the folds and then the grid's axes."""
    both_ways = _remembering.get()
    if both_ways is None:
        return _score_folds(estimator, grid, folds)
    both_ways &= "pooled" in prediction_parameters(estimator) & {*estimator.get_params()} - {*grid}
    shared = {"pooled": [False, True]} if both_ways else {}
    key = digest(identity(estimator, frozenset(shared)), grid, shared, folds, current().rough)
    scores = _remembered.get(key, lambda: _score_folds(estimator, {**grid, **shared}, folds))
    return scores[..., int(estimator.pooled)] if shared else scores


@contextmanager
def remembering(*, pooled_too: bool) -> Iterator[None]:
    """Within the block, this process makes no search twice.

    With `pooled_too`, the fits of one search serve a model and its pooled variant.
    """
    token = _remembering.set(pooled_too)
    try:
        yield
    finally:
        _remembering.reset(token)


def forget() -> None:
    _remembered.clear()


def best_point(scores: Array) -> tuple[int, ...]:
    """The point with the highest sum over the folds. A tie goes to the first."""
    total = scores.sum(axis=0).round(12)
    return tuple(map(int, np.unravel_index(total.argmax(), total.shape)))


def simplest_good_point(scores: Array) -> tuple[int, ...]:
    """The best point at the first value of the first axis that is as good as the best of all.

    As good means within one standard error of the paired differences.
    """
    means = scores.mean(axis=0).round(12)
    # Of equal means, the first of the last axis counts as the best.
    top = np.unravel_index(means.T.argmax(), means.T.shape)[::-1]
    deficits = scores[:, *top].reshape(-1, *[1] * means.ndim) - scores
    errors = deficits.std(axis=0) / np.sqrt(max(len(scores) - 1, 1))
    first = int(np.argwhere(means.max() - means <= errors)[0, 0])
    return first, *best_point(means[None, first])


def walk(grid: Grid, free: frozenset[str] = frozenset()) -> Iterator[dict[str, int]]:
    """Every point's positions, each a step from the last, with the `free` axes innermost."""
    points: list[dict[str, int]] = [{}]
    for name in sorted(grid, key=lambda name: name in free):
        steps = range(len(grid[name]))
        points = [
            {**outer, name: step}
            for turn, outer in enumerate(points)
            for step in (reversed(steps) if turn % 2 else steps)
        ]
    return iter(points)


def _score_folds(estimator: Any, grid: Grid, folds: Sequence[Fold]) -> Array:
    """On a cluster, folds run side by side. Once the search is slow, each is a checkpoint."""
    context = current()
    checkpoint, is_slow = context.checkpoint, False
    keys = [digest(identity(estimator), grid, fold) if checkpoint else "" for fold in folds]
    saved = [checkpoint.load(key) if checkpoint else None for key in keys]
    missing = [fold for fold, found in zip(folds, saved, strict=True) if not found]
    points, scores = prod(map(len, grid.values())), []
    with counting("tuning", points * len(missing)) as advance:
        # A fold on a cluster cannot report its points.
        each_point = None if context.map_fits else advance
        score_fold = partial(_score_fold, estimator, grid, context.rough, each_point)
        results = iter((context.map_fits or map)(score_fold, missing))
        for key, found in zip(keys, saved, strict=True):
            scores.append(found["scores"] if found else next(results))
            if checkpoint and not found and (is_slow := is_slow or checkpoint.due()):
                checkpoint.save(key, {"scores": scores[-1]})
            if context.map_fits and not found:
                advance(points)
    return np.array(scores)


def _score_fold(
    estimator: Any, grid: Grid, rough: bool, advance: Callable[[int], None] | None, fold: Fold
) -> Array:
    """Where the rows are too few for a point, it scores worst. The final fit then says why."""
    scores, refitter = np.zeros([len(values) for values in grid.values()]), Refitter()
    X, y = fold.held_out
    with solving(executor=None, checkpoint=None, rough=rough):
        for at in walk(grid, prediction_parameters(estimator)):
            index = tuple(at[name] for name in grid)
            fresh = clone(estimator).set_params(**{name: grid[name][at[name]] for name in grid})
            try:
                model = refitter.fit(fresh, *fold.training, **fold.extra)
            except InputError as error:
                # With nothing to learn, all points are level.
                if fold.scorer and not isinstance(error, NothingToLearnError):
                    scores[index] = -np.inf
            else:
                is_right = None if fold.scorer else model.predict(X) == y
                scores[index] = fold.scorer(model, X, y) if fold.scorer else fold.weights @ is_right
            if advance:
                advance(1)
    return scores
