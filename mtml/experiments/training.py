"""Methods tuned and fitted on a split's training rows, by the protocol's rules."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from mtml.data.examples import Examples
from mtml.data.unlabelled_rows import UnlabelledRows, with_blanks
from mtml.estimators.preprocessing import Preprocessor
from mtml.estimators.regressor import MultiTaskRegressor
from mtml.estimators.solved import SolvedClassifier
from mtml.exceptions import NothingToLearnError
from mtml.experiments.dataset import Dataset
from mtml.experiments.method import Method
from mtml.experiments.preparation import (
    estimator_input,
    fit_arguments,
    followed_by,
    make_preprocessor,
    prepared,
    prepared_beside,
)
from mtml.experiments.protocol import Protocol
from mtml.experiments.refits import Refits
from mtml.experiments.splits import estimator_seed, tuning_draws, tuning_splits
from mtml.experiments.tuning import Choice, Recipe, Validation
from mtml.numerics.cpu_time import ChargedCache
from mtml.selection import tuner
from mtml.selection.refitting import Refitter
from mtml.solver.digest import digest

MOST_BASES = 8


@dataclass(frozen=True)
class Fitted:
    """`seconds` are those of the final fit. `refits` tell how `mtml fit` would grade its votes."""

    estimator: Any
    preprocessor: Preprocessor
    choice: Choice
    seconds: float
    seed: int
    refits: Refits | None = None


#: The latest fits on all tasks but one. Each serves every number of that task's rows.
_bases = ChargedCache[Fitted](MOST_BASES)


def forget() -> None:
    """Drop what earlier runs left in this process: a user's class may have changed since."""
    _bases.clear()
    tuner.forget()


class Training:
    """Lines of a data set, on which methods are fitted one after another.

    A method and its pooled variant share their fits. When only `gamma` and `gamma0` differ from
    the previous call, the fit starts from the previous one. The final fit of a method that can use
    them also gets the `unlabelled` rows.
    """

    def __init__(
        self,
        dataset: Dataset,
        protocol: Protocol,
        lines: np.ndarray,
        ratio: float,
        repeat: int,
        unlabelled: UnlabelledRows | None = None,
    ) -> None:
        self._unlabelled = unlabelled
        self.dataset, self.protocol, self.lines = dataset, protocol, lines
        self._ratio, self._seed = ratio, estimator_seed(protocol, ratio, repeat)
        self._refitter = Refitter()

    @cached_property
    def examples(self) -> Examples:
        """The lines, preprocessed."""
        return prepared(self.dataset.examples[self.lines], self._preprocessor)

    def fit(self, method: Method, given: dict[str, Any]) -> Fitted:
        """Tune what `given` leaves open, and fit. The estimator is valid until the next call."""
        protocol, examples = self.protocol, self.examples
        as_fit = protocol.tuning == "fit"
        seed = protocol.seed if as_fit else self._seed
        recipe = Recipe(method, given, protocol.scoring, seed, protocol.unseen_classes)
        can_pool = self.dataset.label_compatible and len(self.dataset.tasks) > 1
        with tuner.remembering(pooled_too=can_pool):
            if as_fit:
                fresh, choice = recipe.configure(examples)
            else:
                choice = self._validation.choose(method, given)
                fresh = recipe.build(choice.params)
            # A tuned fit starts cold, so that it does not depend on which other methods are run.
            warm, preprocessor, rows = not (choice.params or as_fit), self._preprocessor, examples
            if self._unlabelled and method.learns_from_unlabelled:
                preprocessor = deepcopy(preprocessor)  # The other methods must not see its means.
                rows = followed_by(
                    examples, prepared_beside(self._coded(self._unlabelled), preprocessor)
                )
            X, y = estimator_input(rows, method), with_blanks(examples.labels, len(rows))
            extra = fit_arguments(fresh, rows.groups)
            estimator = self._refitter.fit(fresh, X, y, warm=warm, **extra)
        if method.tunes_itself and hasattr(estimator, "cv_results_"):
            choice = _own_choice(method, estimator, protocol.scoring)
        if method.tunes_for_search and hasattr(estimator, "cv_results_"):
            steps = estimator.best_params_.items()
            choice = Choice({n: v for n, v in steps if getattr(estimator, n) is None})
        has_votes = as_fit and method.is_built_in and not method.is_numeric
        refits = recipe.refits(estimator, examples) if has_votes else None
        seconds = self._refitter.seconds
        return Fitted(estimator, preprocessor, choice, seconds, recipe.seed, refits)

    def fit_alone(self, method: Method, given: dict[str, Any], task: int) -> Fitted | None:
        """On one task's rows, preprocessed with all, if there are enough of them."""
        own = self.lines[self.dataset.task_codes[self.lines] == task]
        alone = Training(self.dataset, self.protocol, own, self._ratio, 0, self._parted(task)[0])
        alone._preprocessor = self._preprocessor
        try:
            return alone.fit(method, given) if len(own) else None
        except NothingToLearnError:
            return None

    def fit_and_add(self, method: Method, given: dict[str, Any], task: int) -> Fitted:
        """Fit without the rows of one task, and then give those to `add_task`."""
        data, is_new = self.dataset, self.dataset.task_codes[self.lines] == task
        others, new = self.lines[~is_new], self.lines[is_new]
        own, theirs = self._parted(task) if method.learns_from_unlabelled else (None, None)
        ties = theirs.ties if theirs else None  # They tell which of the data's rows these are.
        key = digest(data.checksum, self.protocol, others, ties, method.name, given)
        without_task = Training(data, self.protocol, others, self._ratio, 0, theirs)
        base = _bases.get(key, lambda: without_task.fit(method, given))
        if not (len(new) or (own and getattr(base.estimator, "shared_classes_", False))):
            return base
        raw = followed_by(data.examples[new], self._coded(own) if own else None)
        labels = with_blanks(data.targets[new], len(raw))
        preprocessor = deepcopy(base.preprocessor).add_task(raw.with_task_column, labels)
        added, estimator = prepared(raw, preprocessor), deepcopy(base.estimator)
        started = perf_counter()
        is_ours = isinstance(estimator, SolvedClassifier | MultiTaskRegressor)
        extra = {"groups": added.groups} if is_ours else {}
        estimator.add_task(added.with_task_column, labels, **extra)
        seconds = perf_counter() - started
        return replace(base, estimator=estimator, preprocessor=preprocessor, seconds=seconds)

    def _coded(self, unlabelled: UnlabelledRows) -> Examples:
        return unlabelled.beside(self.dataset.examples, self.dataset.tasks)

    def _parted(self, task: int) -> tuple[UnlabelledRows | None, UnlabelledRows | None]:
        """The unlabelled rows of this task, and those of the others."""
        if (rows := self._unlabelled) is None:
            return None, None
        is_own = rows.tasks == self.dataset.tasks[task]
        return rows[is_own] or None, rows[~is_own] or None

    @cached_property
    def _preprocessor(self) -> Preprocessor:
        raw = self.dataset.examples[self.lines]
        return make_preprocessor(self.protocol).fit(raw.with_task_column, raw.labels)

    @cached_property
    def _validation(self) -> Validation:
        dataset, protocol, seed, splits = self.dataset, self.protocol, self._seed, []
        if protocol.tuning == "cv":
            splits = tuning_splits(dataset, protocol, self.lines, seed)
        elif protocol.tuning != "none":
            seed = estimator_seed(protocol, self._ratio, 0)
            splits = tuning_draws(dataset, protocol, self._ratio)
        return Validation(dataset, protocol, splits, seed)


def _own_choice(method: Method, estimator: Any, scoring: str | None) -> Choice:
    """What `MultiTaskLMNNCV` found, in the form of a stage."""
    results = estimator.cv_results_
    choice = Choice({"gamma": estimator.gamma_, "gamma0": estimator.gamma0_})
    axes = {name: list(dict.fromkeys(results[name].tolist())) for name in choice.params}
    scores = results["mean_test_score"].reshape(len(axes["gamma0"]), -1).T
    choice.add(method, axes, scores, scoring)
    return choice
