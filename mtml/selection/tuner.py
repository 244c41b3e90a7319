"""The one tuner: cross-fit a grid of settings, and choose among them by a named rule.

"best" takes the highest mean score. "one_standard_error" suits scores on few rows, which are noisy:
it takes the first value of the grid's first axis that is within one standard error of the best.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.base import clone

from mtml.data.examples import Examples
from mtml.exceptions import InputError, NothingToLearnError
from mtml.numerics.cpu_time import ChargedCache
from mtml.numerics.linalg import Array
from mtml.selection.cross_fit import Outputs, cross_fit, step_done
from mtml.selection.folds import Split
from mtml.selection.refitting import Refitter, identity, prediction_parameters
from mtml.selection.scores import Scorer
from mtml.solver.digest import digest

#: The values along each axis. An axis with a tuple of names has a tuple of values at each step,
#: so that settings that were drawn together stay together.
Grid = Mapping[Any, Sequence[Any]]
MOST_REMEMBERED = 1024

_remembered = ChargedCache[Array](MOST_REMEMBERED)
#: None, or whether a search also scores the other value of `pooled`.
_remembering: ContextVar[bool | None] = ContextVar("remembering", default=None)


class FoldInputs(NamedTuple):
    """One fold, in the form that the estimator takes."""

    X_train: Any
    y_train: Array
    X_test: Any
    y_test: Array
    fit_arguments: Mapping[str, Any] = {}


#: From a fold's training rows and its held-out rows.
MakeInputs = Callable[[Examples, Examples], FoldInputs]
#: From a fitted model, the fold's inputs and its held-out rows. Higher is better.
FoldScore = Callable[[Any, FoldInputs, Examples], float]


def with_task_column(training: Examples, held_out: Examples) -> FoldInputs:
    """The inputs of an estimator with ``task_column=-1``."""
    return FoldInputs(
        X_train=training.with_task_column,
        y_train=training.labels,
        X_test=held_out.with_task_column,
        y_test=held_out.labels,
    )


@dataclass(frozen=True)
class WeightedAccuracy:
    """A fold's score, such that the mean over the folds is the weighted accuracy of all of them."""

    #: For each of the tuner's examples.
    weights: Array

    @classmethod
    def over(cls, splits: Sequence[Split], weights: Array) -> "WeightedAccuracy":
        return cls(weights * len(splits) / sum(weights[test].sum() for _, test in splits))

    def __call__(self, model: Any, inputs: FoldInputs, held_out: Examples) -> float:
        is_right = model.predict(inputs.X_test) == inputs.y_test
        return float(self.weights[held_out.positions] @ is_right)


@dataclass(frozen=True)
class ScorerOnFold:
    """A fold's score by a scikit-learn scorer. One of ours is told the rows' tasks and groups."""

    scorer: Any
    #: For a score of search, only this many of the first rows are queries.
    most_queries: int | None = None

    def __call__(self, model: Any, inputs: FoldInputs, held_out: Examples) -> float:
        scorer = self.scorer
        if isinstance(scorer, Scorer):
            queries = np.arange(len(held_out))[: self.most_queries] if self.most_queries else None
            shares = scorer.shares_labels
            scorer = replace(
                scorer,
                shares_labels=held_out.shares_labels if shares is None else shares,
                tasks=held_out.tasks,
                groups=held_out.groups,
                queries=queries,
            )
        return scorer(model, inputs.X_test, inputs.y_test)


class Tuned(NamedTuple):
    """The chosen settings, their place in the grid, and the scores (folds, *axes) behind them."""

    params: dict[str, Any]
    point: tuple[int, ...]
    scores: Array


@dataclass(frozen=True)
class Tuner:
    """Folds and a score, on which grids are searched."""

    examples: Examples
    splits: Sequence[Split]
    score: FoldScore
    make_inputs: MakeInputs = with_task_column
    #: Whether the solver may stop without a proof.
    rough: bool = False

    def tune(
        self, estimator: Any, grid: Grid, rule: Literal["best", "one_standard_error"]
    ) -> Tuned | None:
        """Choose a point of the grid. None if no fold has the scores that the rule needs."""
        scores = self.scores(estimator, grid)
        by_fold = scores.reshape(len(scores), -1)
        if rule == "best":
            # A point without a score is the worst, unless its fold has no score at all.
            usable, choose = ~np.isnan(by_fold).all(axis=1), best_point
        else:
            usable, choose = np.isfinite(by_fold).all(axis=1), one_standard_error_point
        if not usable.any():
            return None
        scores = np.where(np.isnan(scores), -np.inf, scores)[usable]
        index = choose(scores)
        return Tuned(setting_at(grid, index), index, scores)

    def scores(self, estimator: Any, grid: Grid) -> Array:
        """The held-out scores, over the folds and then the grid's axes."""
        pooled_too = _remembering.get()
        if pooled_too is None:
            return self._cross_fit(estimator, grid)
        is_free = "pooled" in prediction_parameters(estimator) & estimator.get_params().keys()
        both = {"pooled": [False, True]} if pooled_too and is_free and "pooled" not in grid else {}
        key = digest(identity(estimator, frozenset(both)), grid, both, self)
        scores = _remembered.get(key, lambda: self._cross_fit(estimator, {**grid, **both}))
        return scores[..., int(estimator.pooled)] if both else scores

    def _cross_fit(self, estimator: Any, grid: Grid) -> Array:
        found = cross_fit(
            self.examples,
            [_GridOnFold(estimator, grid, self.make_inputs, self.score)],
            self.splits,
            stage="tuning",
            rough=self.rough,
            steps_per_job=prod(map(len, grid.values())),
        )
        return np.array([fold["scores"] for fold in found.outputs[0]])


def setting_at(grid: Grid, point: Sequence[int]) -> dict[str, Any]:
    """The value of each parameter at a point of the grid."""
    setting: dict[str, Any] = {}
    for (axis, values), step in zip(grid.items(), point, strict=True):
        is_joint = isinstance(axis, tuple)
        setting.update(zip(axis, values[step], strict=True) if is_joint else [(axis, values[step])])
    return setting


def best_point(scores: Array) -> tuple[int, ...]:
    """The point with the highest mean over the folds. A tie goes to the first."""
    means = scores.mean(axis=0).round(12)
    return tuple(map(int, np.unravel_index(means.argmax(), means.shape)))


def one_standard_error_point(scores: Array) -> tuple[int, ...]:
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


@dataclass(frozen=True)
class _GridOnFold:
    """A candidate for `cross_fit`. It walks the grid, so that each fit starts from the last."""

    estimator: Any
    grid: Grid
    make_inputs: MakeInputs
    score: FoldScore

    def identity(self) -> str:
        return digest(identity(self.estimator), self.grid, self.make_inputs, self.score)

    def __call__(self, training: Examples, held_out: Examples) -> Outputs:
        grid, inputs, refitter = self.grid, self.make_inputs(training, held_out), Refitter()
        scores = np.zeros([len(values) for values in grid.values()])
        for at in walk(grid, prediction_parameters(self.estimator)):
            index = tuple(at[name] for name in grid)
            fresh = clone(self.estimator).set_params(**setting_at(grid, index))
            try:
                model = refitter.fit(fresh, inputs.X_train, inputs.y_train, **inputs.fit_arguments)
            except NothingToLearnError:
                pass  # All points are then level.
            except InputError:
                # The rows are too few for this point, so it scores worst. A final fit says why.
                scores[index] = 0.0 if isinstance(self.score, WeightedAccuracy) else -np.inf
            else:
                scores[index] = self.score(model, inputs, held_out)
            step_done()
        return {"scores": scores}
