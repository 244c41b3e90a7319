"""A classifier's decisions: sets of classes, a threshold for a sensitivity, and what to label."""

from typing import Any

import numpy as np
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from mtml.data.examples import positions_by
from mtml.data.tasks import UNKNOWN, listing
from mtml.decisions.cutoffs import in_set, sensitivity_cutoff, set_cutoff
from mtml.decisions.suggestions import typical_rows, uncertainty
from mtml.ensemble.ensemble import Ensemble
from mtml.ensemble.held_out import HeldOutProbabilities
from mtml.ensemble.votes import Votes
from mtml.ensemble.weighting import MOST_CLASSES
from mtml.estimators.parameters import SHARE, check_parameters
from mtml.estimators.searching import NEEDS_REFIT, Searcher
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array

#: `suggest` holds the members' answers on so many rows at once.
BLOCK_ROWS = 10_000


class Decider(Searcher):
    """A classifier whose rule may hold held-out probabilities."""

    rule_: Votes | Ensemble

    def predict_set(self, X: Any, coverage: float = 0.9) -> Array:
        """Give the classes that each row may have.

        The sets hold the true class for about the share `coverage` of rows like the training rows.
        A set is empty where no class is likely enough. Only `MultiTaskClassifier` keeps the
        held-out probabilities that this needs.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        coverage : float, default=0.9
            The share of the rows whose set should hold their class.

        Returns
        -------
        ndarray of bool of shape (n_rows, n_classes)
            Whether each class is in the row's set, in the order of `classes_`.
        """
        features, tasks = self._read_queries(X)
        cutoffs = self._set_cutoffs(tasks, coverage)
        probabilities = self.rule_.probabilities(self._gallery(tasks), features, tasks)
        return in_set(probabilities, cutoffs)

    def sensitivity_threshold(self, sensitivity: float, positive: Any, task: Any = None) -> float:
        """Give the probability from which to flag a row, so as to find a share of one class.

        Only `MultiTaskClassifier` keeps the held-out probabilities that this needs.

        Parameters
        ----------
        sensitivity : float
            The share of the rows of class `positive` that should be flagged.
        positive : str or int
            One of `classes_`.
        task : str or int, optional
            The tasks of the fit share one threshold. Name a task that was added or replaced later
            to get its own.

        Returns
        -------
        float
            Flag a row if its probability of class `positive` is at least this.
        """
        check_is_fitted(self)
        code = UNKNOWN if task is None else int(self._task_codes(np.array([task]))[0])
        return self._sensitivity_cutoff(code, sensitivity, self._class_code(positive))

    def suggest(self, X: Any, n: int) -> Array:
        """Choose the rows that are most worth labelling: uncertain ones, unlike each other.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows to choose from, with their task column if the model has one.
        n : int
            How many rows to choose.

        Returns
        -------
        ndarray of int of shape (min(n, n_rows),)
            Their positions in X. The first stands for the most uncertainty.
        """
        features, tasks = self._read_queries(X)
        gallery = self._gallery(tasks)
        weights = np.concatenate(
            [
                uncertainty(self.rule_.probabilities(gallery, features[block], tasks[block]))
                for block in gen_batches(len(tasks), BLOCK_ROWS)
            ]
        )
        return typical_rows(gallery.embed(features, UNKNOWN), n, weights)

    def _set_cutoffs(self, tasks: Array, coverage: float) -> Array:
        """For each row of these tasks."""
        check_parameters("predict_set", {"coverage": coverage}, {"coverage": SHARE})
        cutoffs = np.empty(len(tasks))
        for task, own in positions_by(tasks):
            cutoffs[own] = set_cutoff(self._held_out_sources(task), coverage)
        return cutoffs

    def _sensitivity_cutoff(self, task: int, sensitivity: float, positive: int) -> float:
        check_parameters(
            "sensitivity_threshold", {"sensitivity": sensitivity}, {"sensitivity": SHARE}
        )
        name = self.classes_.tolist()[positive]
        return sensitivity_cutoff(self._held_out_sources(task), sensitivity, positive, name)

    def _class_code(self, name: Any) -> int:
        if not np.isscalar(name) or name not in (classes := self.classes_.tolist()):
            raise InputError(f"The model has no class {name!r}. It has {listing(self.classes_)}.")
        return classes.index(name)

    def _held_out_sources(self, task: int) -> list[HeldOutProbabilities]:
        """The held-out rows that may set this task's decisions, the best first."""
        if isinstance(self.rule_, Ensemble) and (found := self.rule_.held_out_sources(task)):
            return found
        if hasattr(self, "typicality_") and len(self.classes_) > MOST_CLASSES:
            raise InputError(
                f"With more than {MOST_CLASSES} classes in a task, only some of them are held out, "
                "so the model cannot tell how sure it is. Split the classes over several tasks."
            )
        raise InputError(NEEDS_REFIT)
