"""A table model's decisions: sets of classes, a threshold for a sensitivity, and typicality."""

from abc import abstractmethod
from typing import Any

import numpy as np

from mtml.data.tasks import UNKNOWN
from mtml.decisions.typicality import Typicality
from mtml.estimators.deciding import Decider
from mtml.estimators.searching import NEEDS_REFIT
from mtml.exceptions import InputError
from mtml_storage.tables.names import listing, match_value, quote, suggestion
from mtml_storage.tables.schema import Schema


class TableDecisions:
    """The part of `TableModel` that hands tables to its estimator's decisions."""

    schema: Schema
    estimator: Any

    def predict_set(
        self, table: Any, coverage: float = 0.9, *, task: str | None = None, **options: Any
    ) -> np.ndarray:
        """Give the classes that each row may have.

        Parameters
        ----------
        table, task, **options
            As in `predict`.
        coverage : float, default=0.9
            The share of the rows whose set should hold their class.

        Returns
        -------
        ndarray of bool of shape (n_rows, n_classes)
            In the order of `classes_`.
        """
        self.classifier()
        rows = self.estimator_input(self._prepared(table, task, options))
        return self._by_class(self._able("predict_set", "sets").predict_set(rows, coverage))

    def sensitivity_threshold(
        self, sensitivity: float, positive: Any, task: str | None = None
    ) -> float:
        """Give the probability from which to flag a row, so as to find a share of one class.

        Parameters
        ----------
        sensitivity : float
            The share of the rows of class `positive` that should be flagged.
        positive : str or int
            One of `classes_`.
        task : str, optional
            The tasks of the fit share one threshold. Name a task that was added or replaced later
            to get its own.

        Returns
        -------
        float
            Flag a row if its probability of class `positive` is at least this.
        """
        code = UNKNOWN if task is None else int(self.task_codes(np.array([str(task)]))[0])
        return self.classifier()._sensitivity_cutoff(code, sensitivity, self.class_code(positive))

    def typicality(self, table: Any, *, task: str | None = None, **options: Any) -> np.ndarray:
        """Say how much each row is like the training rows of its task.

        Parameters
        ----------
        table, task, **options
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The share of the held-out rows that were no more typical, from 0 to 1.
        """
        return self.typicalities(self._prepared(table, task, options))

    # The commands use the methods below, on prepared rows.

    def typicalities(self, prepared: np.ndarray) -> np.ndarray:
        self.held_out_distances()
        return self._able("typicality", "typicality").typicality(self.estimator_input(prepared))

    def held_out_distances(self) -> Typicality:
        if not hasattr(self.estimator, "typicality_"):
            raise InputError(NEEDS_REFIT)
        return self.estimator.typicality_

    def classifier(self) -> Decider:
        """The estimator, if it is of a kind that can hold held-out probabilities."""
        if self.schema.is_numeric:
            raise InputError("this model predicts a number, so it has no classes to decide between")
        if not isinstance(self.estimator, Decider):
            raise InputError(NEEDS_REFIT)
        return self.estimator

    def class_code(self, name: Any) -> int:
        """The position of a class among the estimator's, in any spelling that is unambiguous."""
        classes = self.classifier().classes_.tolist()
        if (code := match_value(str(name), classes)) is None:
            raise InputError(
                f"the model has no class {quote(str(name))}{suggestion(str(name), classes) or '.'} "
                f"It has {listing(classes)}"
            )
        return code

    @abstractmethod
    def task_codes(self, tasks: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def estimator_input(self, prepared: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _prepared(self, table: Any, task: str | None, options: dict[str, Any]) -> np.ndarray: ...

    @abstractmethod
    def _able(self, method: str, result: str) -> Any: ...

    @abstractmethod
    def _by_class(self, values: np.ndarray) -> np.ndarray: ...
