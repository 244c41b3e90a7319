"""The regressor's members, as recipes that `cross_fit` can fit and that then fit all rows."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from mtml.data.examples import Examples
from mtml.numerics.linalg import Array
from mtml.regression.forest import PooledForest
from mtml.regression.kernel import Form, Kernel, learn_kernel
from mtml.regression.outcome import OutcomeScale
from mtml.regression.process import GaussianProcess
from mtml.selection.cross_fit import Outputs
from mtml.selection.folds import Layout

#: A fit that is only scored is smaller than the final one.
FOLD_TREES, FINAL_TREES = 12, 50
FOLD_LANDMARKS, FINAL_LANDMARKS = 300, 900
#: With no more groups than this, what looks like a task's level may be an accident of its groups.
FEW_GROUPS = 100
#: The variance of an added task's intercept in the member that gives the first tasks none.
#: Held-out rows may have shown that those are on one level, but they say nothing of a later one.
ADDED_INTERCEPT = 1.0


class Predictor(Protocol):
    def predict(self, rows: Array, tasks: Array) -> Array:
        """The mean outcome. The task UNKNOWN gets what all tasks share."""

    def with_tasks(self, new: Examples, codes: Array) -> Self:
        """With the tasks of `new` learned from its rows. `codes` renumbers the old tasks."""


class Recipe(Protocol):
    @property
    def name(self) -> str: ...

    def __call__(self, train: Examples, test: Examples) -> Outputs:
        """As a candidate of `cross_fit`. The outputs are "predicted" and what `settled` needs."""

    def settled(self, folds: list[Outputs]) -> Self:
        """The recipe that takes over what the folds have learned, and does not learn it again."""

    def fit(self, examples: Examples) -> Predictor: ...


@dataclass(frozen=True)
class ProcessRecipe:
    """Each fold learns a kernel from its own rows, and the final fit takes their average."""

    name: str
    form: Form = Form.FULL
    scale: OutcomeScale = OutcomeScale()  # noqa: RUF009 - it is frozen
    kernel: Kernel | None = None

    def __call__(self, train: Examples, test: Examples) -> Outputs:
        model = self.fit(train, FOLD_LANDMARKS)
        predicted = model.predict(test.rows, test.tasks)
        return {"predicted": predicted, "sizes": model.kernel.sizes, "scales": model.kernel.scales}

    def settled(self, folds: list[Outputs]) -> Self:
        sizes, scales = (np.array([fold[name] for fold in folds]) for name in ("sizes", "scales"))
        return replace(self, kernel=Kernel.mean_of(sizes, scales))

    def fit(self, examples: Examples, landmarks: int = FINAL_LANDMARKS) -> GaussianProcess:
        standard = self.scale.standardised(examples)
        kernel = self.kernel or learn_kernel(standard, self.form)
        if self.form is not Form.FULL:  # So many span a linear kernel.
            landmarks = min(2 * examples.rows.shape[1] + 100, FINAL_LANDMARKS)
        if self.form is not Form.POOLED:
            return GaussianProcess.fit(examples, kernel, self.scale, landmarks)
        model = GaussianProcess.fit(examples, kernel.with_intercept(0.0), self.scale, landmarks)
        return replace(model, kernel=kernel.with_intercept(ADDED_INTERCEPT))


@dataclass(frozen=True)
class ForestRecipe:
    name: str
    seed: int

    def __call__(self, train: Examples, test: Examples) -> Outputs:
        forest = PooledForest.fit(train, FOLD_TREES, self.seed)
        return {"predicted": forest.predict(test.rows, test.tasks)}

    def settled(self, folds: list[Outputs]) -> Self:
        return self

    def fit(self, examples: Examples) -> PooledForest:
        return PooledForest.fit(examples, FINAL_TREES, self.seed)


def default_recipes(examples: Examples, seed: int) -> list[Recipe]:
    """The first one's metric is the model's."""
    recipes: list[Recipe] = [
        ProcessRecipe("Gaussian process"),
        ProcessRecipe("ridge with task intercepts", Form.RIDGE),
        ForestRecipe("extra trees", seed),
    ]
    if np.ptp(examples.tasks) and Layout.of_examples(examples).n_groups <= FEW_GROUPS:
        recipes.append(ProcessRecipe("ridge without tasks", Form.POOLED))
    if logarithm := OutcomeScale.logarithmic(examples):
        recipes.append(ProcessRecipe("Gaussian process of the logarithm", scale=logarithm))
    return recipes
