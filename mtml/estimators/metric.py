"""The estimator with a linear metric for each task: it joins learned metrics to a rule."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from mtml.data.corrupt import without_corrupt_values
from mtml.data.examples import Examples, group_codes
from mtml.data.tasks import UNKNOWN, feature_labels
from mtml.data.unlabelled import Given
from mtml.data.weights import row_weights
from mtml.ensemble.ensemble import Ensemble
from mtml.ensemble.gallery import Gallery
from mtml.ensemble.plans import RULES
from mtml.ensemble.votes import Votes
from mtml.estimators.deciding import Decider
from mtml.exceptions import InputError
from mtml.metrics import DenseMetrics, Metrics
from mtml.metrics.dense import leading_map
from mtml.metrics.learners.base import Learned
from mtml.numerics.linalg import Array, gram

# `predict` holds the probabilities of at most this many rows and classes at once.
BLOCK_CELLS = 1 << 21


class MetricClassifier(ClassifierMixin, Decider):
    """A subclass has a constructor, and says in `_learn` how metrics follow from examples."""

    # Where a subclass lacks one of these parameters, this value applies.
    unknown_task: str = "error"
    n_components: int | None = None
    pooled: bool = False
    rule: str = "votes"
    class_weight: Any = None
    prior: Any = None
    n_refreshes: int = 0
    warm_start: bool = False
    shared_classes: bool | str = "auto"
    #: The papers' models solve the problem as it is posed, and so take every value as it is.
    _mends_corrupt_values: ClassVar[bool] = False

    metric_set_: Metrics

    @abstractmethod
    def _learn(self, examples: Examples) -> Learned: ...

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the metrics from labelled rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        y : array-like of shape (n_rows,)
            Each row's class.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._adopt(self._learn(self._remember(X, y)))
        return self

    @property
    def components_(self) -> Array:
        """The maps L with metric = L'L: (r, d), or (T, r, d) with a task column."""
        maps = self.metric_set_.maps
        return maps[0] if self.task_column is None else maps

    @property
    def metrics_(self) -> Array:
        """The metrics (T, d, d) in the order of `tasks_`, in the units of X."""
        check_is_fitted(self)
        return gram(self.metric_set_.maps)

    @property
    def metric_(self) -> Array:
        """The metric (d, d) of a model with one task."""
        if len(self.metric_set_) > 1:
            raise AttributeError("This model has several tasks: use metrics_.")
        return self.get_mahalanobis_matrix()

    @property
    def common_metric_(self) -> Array:
        """The metric (d, d) that the tasks share, or else the mean of theirs."""
        return self.metric_set_.common

    def get_mahalanobis_matrix(self, task: Any = None) -> Array:
        """Give one task's metric as a matrix.

        Parameters
        ----------
        task : str or int, optional
            The task. A model with one task does not need it.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            The matrix A in the squared distance ``(u - v)' A (u - v)``, in the units of X.
        """
        return gram(self._map(self._one_task(task)))

    def predict_proba(self, X: Any) -> Array:
        """Give each class's probability.

        For a model that classifies by votes, this is the class's share of the `n_votes` nearest
        training rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        features, tasks = self._read_queries(X)
        return self.rule_.probabilities(self._voting_gallery(tasks), features, tasks)

    def predict(self, X: Any) -> Array:
        """Predict the most probable class. A tied vote goes to the class of the nearest row.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predicted classes.
        """
        features, tasks = self._read_queries(X)
        gallery = self._voting_gallery(tasks)
        winners = [
            self.rule_.probabilities(gallery, features[block], tasks[block]).argmax(axis=1)
            for block in gen_batches(len(tasks), BLOCK_CELLS // len(self.classes_) + 1)
        ]
        return self.classes_[np.concatenate(winners)]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "metric_set_")

    def _remember(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Examples:
        """Begin a fit, and keep its rows."""
        return self._remember_given(Given(*self._begin(X), y, sample_weight, groups))

    def _begin(self, X: Any) -> tuple[Array, Array]:
        # If this fit fails, the last one's metrics must not pass for these rows'.
        self.__dict__.pop("metric_set_", None)
        return self._read(X, reset=True)

    def _remember_given(self, given: Given) -> Examples:
        examples = self._coded_examples(given)
        if (self.n_components or 0) > examples.rows.shape[1]:
            raise InputError(
                f"n_components={self.n_components} exceeds the {examples.rows.shape[1]} features "
                "of X. Lower it, or leave it None."
            )
        weights = row_weights(examples, self.classes_, given.sample_weight, self.class_weight)
        groups = group_codes(given.groups, examples.rows)
        shared = None if self.shared_classes == "auto" else bool(self.shared_classes)
        examples = replace(examples, weights=weights, groups=groups, shared_classes=shared)
        self._keep_rows(self._without_corrupt_values(examples, given.positions))
        return self._examples

    def _without_corrupt_values(self, examples: Examples, positions: Array | None) -> Examples:
        if not self._mends_corrupt_values:
            return examples
        names = feature_labels(self)
        return examples.with_rows(without_corrupt_values(examples.rows, names, positions))

    def _keep_rows(self, examples: Examples) -> None:
        self.shared_classes_ = examples.shares_labels
        self.train_rows_ = examples.rows.copy()
        self.train_labels_, self.train_tasks_ = examples.labels, examples.tasks
        self.train_weights_, self.train_groups_ = examples.weights, examples.groups

    def _adopt(self, learned: Learned) -> None:
        """End a fit: keep the metrics, and fit the rule on them."""
        self._keep_metrics(learned)
        if self.rule != "votes":
            self.rule_ = Ensemble.on_fitted_metrics(RULES[self.rule], self._gallery())
        self._keep_certificate(learned)

    def _keep_metrics(self, learned: Learned) -> None:
        self.metric_set_ = learned.metrics.cut(self.n_components, self.train_rows_)
        if self._is_cut:
            common = self.metric_set_.map(UNKNOWN)
            self.common_map_ = leading_map(common, self.train_rows_, self.metric_set_.width)
        self.rule_ = Votes()  # Until another is fitted, should Ctrl-C come first.

    def _keep_certificate(self, learned: Learned) -> None:
        """A fit that Ctrl-C ended keeps its best metrics with their gap, and raises that again."""
        if learned.certificate and learned.interrupted:
            self.certificate_ = learned.certificate
            raise KeyboardInterrupt
        if learned.certificate:
            self._certify(learned.certificate)

    @property
    def _examples(self) -> Examples:
        return Examples(
            self.train_rows_,
            self.train_labels_,
            self.train_tasks_,
            n_classes=len(self.classes_),
            n_tasks=len(self.tasks_),
            weights=self.train_weights_,
            groups=self.train_groups_,
            shared_classes=self.shared_classes_,
        )

    def _gallery(self, asked: Array | None = None) -> Gallery:
        """The training rows, once it is sure that the tasks `asked` have some."""
        if not len(getattr(self, "train_rows_", ())):
            raise InputError(
                "This model holds no training rows, only metrics, so it cannot classify. "
                "Use transform, or give it labelled rows with add_task."
            )
        unlabelled = [own.task for own in self.rule_.unlabelled_tasks]
        gallery = Gallery(self._examples, self._embed, self.pooled, self.n_votes, unlabelled)
        with_rows = np.flatnonzero(np.bincount(self.train_tasks_)).tolist()
        for task in [] if asked is None else sorted(set(asked.tolist()).difference(with_rows)):
            if not len(gallery.voters(task)):
                raise InputError(
                    f"This model holds no training rows of task {self.tasks_[task].item()!r}. "
                    "Use transform for that task, or the model from before the export."
                )
        return gallery

    def _voting_gallery(self, asked: Array) -> Gallery:
        if not getattr(self, "labelled_", True):
            raise InputError(
                "This model was fitted without labels, so it cannot classify. Use transform or "
                "kneighbors, or pass y to fit beside the constraints."
            )
        return self._gallery(asked)

    def _embed(self, rows: Array, task: int) -> Array:
        if task == UNKNOWN and self._is_cut:
            return rows @ self._map(task).T
        return self.metric_set_.embed(rows, task)

    def _map(self, task: int) -> Array:
        return self.common_map_ if task == UNKNOWN and self._is_cut else self.metric_set_.map(task)

    @property
    def _is_cut(self) -> bool:
        """Whether the tasks' maps were cut after the fit, which leaves the common one whole."""
        return bool(self.n_components) and isinstance(self.metric_set_, DenseMetrics)

    @property
    def _n_features_out(self) -> int:
        return self.metric_set_.width
