"""The weighted average of the regressor's members, with the weights from held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

from mtml.data.examples import Examples, positions_by
from mtml.data.tasks import UNKNOWN
from mtml.numerics.linalg import Array
from mtml.regression.columns import ColumnScaling
from mtml.regression.members import Predictor, ProcessRecipe, Recipe, default_recipes
from mtml.regression.outcome import OutcomeScale, constant_outcomes, variance_factors
from mtml.selection.cross_fit import Outputs, cross_fit, fan_out
from mtml.selection.folds import Layout, Split

#: A member with less than this share of the weight is dropped.
LEAST_WEIGHT = 0.03
#: The number of folds, by the most rows that it is for.
FOLDS_BY_SIZE = {300: 8, 600: 5, 5000: 4, np.inf: 3}
#: So many rows serve to measure the error on tasks that were never seen.
UNSEEN_TASK_ROWS, UNSEEN_TASK_FOLDS = 600, 3


@dataclass(frozen=True, eq=False)
class WeightedMember:
    name: str
    #: The root of the mean squared held-out error, in the outcome's unit.
    error: float
    weight: float
    #: None without a weight.
    predictor: Predictor | None


class FittedAverage(NamedTuple):
    average: "Average"
    #: Each row's prediction by members that never saw it.
    held_out: Array
    #: The errors on some rows when their whole task was held out. With one task there are none.
    unseen_task_errors: Array


@dataclass(frozen=True, eq=False)
class Average:
    """It takes rows and gives outcomes in the user's units. The members work in standard ones."""

    columns: ColumnScaling
    scale: OutcomeScale
    members: list[WeightedMember]
    #: What the learned metric multiplies each column of X by.
    metric_scales: Array
    #: The outcome of each task in which it never varies, and otherwise NaN.
    constants: Array

    def predict(self, rows: Array, tasks: Array) -> Array:
        rows, standard = self.columns(rows), np.zeros(len(rows))
        for member in self.members:
            if member.predictor is not None:
                standard += member.weight * member.predictor.predict(rows, tasks)
        constants = np.append(self.constants, np.nan)[tasks]
        return np.where(np.isnan(constants), self.scale.restored(standard), constants)

    def with_tasks(self, new: Examples, codes: Array, new_constants: Array) -> Self:
        """With the tasks of `new` learned from its rows. `codes` renumbers the old tasks."""
        standard = self.scale.standardised(new).with_rows(self.columns(new.rows))
        members = [
            replace(member, predictor=member.predictor.with_tasks(standard, codes))
            if member.predictor is not None
            else member
            for member in self.members
        ]
        constants = np.full(new.n_tasks, np.nan)
        constants[codes] = self.constants
        constants[new.tasks] = new_constants[new.tasks]
        return replace(self, members=members, constants=constants)

    def held_out_on_new_tasks(self, new: Examples, codes: Array, seed: int) -> Array:
        """What `with_tasks` predicts for each row of `new` when that row is held out."""
        if Layout.of_examples(new).n_groups < 2:
            return self.predict(new.rows, np.full(len(new), UNKNOWN))
        candidate = partial(_with_tasks_from, self, codes)
        found = cross_fit(new, [candidate], _n_folds(new), stage="new tasks", seed=seed)
        return found.joined("predicted")[np.argsort(found.positions)]


def fit_average(examples: Examples, seed: int) -> FittedAverage:
    """Cross-fit every member, weigh the members, and fit those with a weight on all rows."""
    # A task without any variation would teach the others that the columns do not matter.
    constants = constant_outcomes(examples)
    held_out = constants[examples.tasks]
    varying = np.flatnonzero(np.isnan(held_out))
    columns, scale = ColumnScaling.of(examples.rows), OutcomeScale.linear(examples[varying])
    standard = scale.standardised(examples[varying]).with_rows(columns(examples.rows[varying]))

    recipes = default_recipes(standard, seed)
    found = cross_fit(
        standard, recipes, _n_folds(standard), stage="members", seed=seed, on_threads=True
    )
    recipes = [recipe.settled(folds) for recipe, folds in zip(recipes, found.outputs, strict=True)]
    predicted = np.column_stack([found.joined("predicted", i) for i in range(len(recipes))])
    predicted = predicted[np.argsort(found.positions)]
    errors = predicted - standard.labels[:, None]
    weights = stacking_weights(
        errors, standard.row_weights / variance_factors(standard)[standard.tasks]
    )
    held_out[varying] = scale.restored(predicted @ weights)

    kept = np.flatnonzero(weights).tolist()
    kept_recipes = [recipes[i] for i in kept]
    fitted = fan_out(partial(_fit, standard), kept_recipes, stage="final fits", on_threads=True)
    predictors = dict(zip(kept, fitted, strict=True))
    sizes = scale.unit * np.sqrt(np.average(errors**2, axis=0, weights=standard.row_weights))
    members = [
        WeightedMember(recipe.name, float(sizes[i]), float(weights[i]), predictors.get(i))
        for i, recipe in enumerate(recipes)
    ]
    assert isinstance(recipes[0], ProcessRecipe) and recipes[0].kernel
    average = Average(
        columns=columns,
        scale=scale,
        members=members,
        metric_scales=columns.factors * recipes[0].kernel.scales,
        constants=constants,
    )
    unseen = _unseen_task_errors(standard, kept_recipes, weights[kept])
    return FittedAverage(average, held_out, scale.unit * unseen)


def stacking_weights(errors: Array, row_weights: Array) -> Array:
    """The weights, not negative and summing to 1, whose average of errors (n, members) is least."""
    errors = errors * np.sqrt(row_weights)[:, None]
    errors = errors / (np.linalg.norm(errors, axis=0).min() or 1.0)
    # Any weight on the row of ones gives the constrained solution, up to a factor.
    system = np.vstack([errors, np.ones(errors.shape[1])])
    weights, _ = nnls(system, np.append(np.zeros(len(errors)), 1.0))
    weights[weights < LEAST_WEIGHT * weights.sum()] = 0
    return weights / weights.sum()


def _n_folds(examples: Examples) -> int:
    """A fold's model has fewer rows than the final one, which matters most where there are few."""
    return next(folds for most_rows, folds in FOLDS_BY_SIZE.items() if len(examples) <= most_rows)


def _fit(examples: Examples, recipe: Recipe) -> Predictor:
    return recipe.fit(examples)


def _with_tasks_from(average: Average, codes: Array, train: Examples, test: Examples) -> Outputs:
    refitted = average.with_tasks(train, codes, np.full(train.n_tasks, np.nan))
    return {"predicted": refitted.predict(test.rows, test.tasks)}


def _unseen_task_errors(examples: Examples, recipes: Sequence[Recipe], weights: Array) -> Array:
    sample = examples[examples.sample(UNSEEN_TASK_ROWS)]
    if not np.ptp(sample.tasks):
        return np.empty(0)
    folds = np.unique(sample.tasks, return_inverse=True)[1] % UNSEEN_TASK_FOLDS
    splits = [Split(np.flatnonzero(folds != fold), own) for fold, own in positions_by(folds)]
    found = cross_fit(sample, recipes, splits, stage="unseen tasks", on_threads=True)
    predicted = weights @ [found.joined("predicted", i) for i in range(len(recipes))]
    return sample.labels[found.positions] - predicted
