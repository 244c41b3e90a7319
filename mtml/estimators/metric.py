"""The estimator with a linear metric for each task: it joins learned metrics to a rule."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from mtml.estimators.base import Estimator
from mtml.examples import Examples, members
from mtml.exceptions import InputError
from mtml.learners.base import Learned
from mtml.linalg import Array, gram
from mtml.metrics import Metrics
from mtml.metrics.dense import leading_map
from mtml.rules.base import Gallery
from mtml.rules.blend import Blend
from mtml.rules.plans import RULES
from mtml.rules.votes import Votes
from mtml.tasks import UNKNOWN, listing, read_pairs
from mtml.weights import row_weights

# `predict` holds the probabilities of at most this many rows and classes at once.
BLOCK_CELLS = 1 << 21


class MetricClassifier(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, Estimator
):
    """A subclass has a constructor, and says in `_learn` how metrics follow from examples."""

    # Where a subclass lacks one of these parameters, this value applies.
    unknown_task: str = "error"
    n_components: int | None = None
    n_votes: int = 1
    pooled: bool = False
    rule: str = "votes"
    class_weight: Any = None
    prior: Any = None
    n_refreshes: int = 0
    warm_start: bool = False

    metric_set_: Metrics
    rule_: Votes | Blend

    @abstractmethod
    def _learn(self, examples: Examples) -> Learned: ...

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the metrics from rows X, task column included, and their classes y."""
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
        """The metric (d, d) of `task`, which a model with one task does not need."""
        return gram(self._map(self._one_task(task)))

    def transform(self, X: Any) -> Array:
        """Embed each row by its task's map, so that Euclidean distance is the learned one."""
        features, tasks = self._read_queries(X)
        embedded = np.empty((len(features), self._n_features_out))
        for task, own in members(tasks):
            embedded[own] = self._embed(features[own], task)
        return embedded

    def pair_distance(self, pairs: Any, task: Any = None) -> Array:
        """The learned distance, not squared, within each pair (n, 2, d) of feature vectors."""
        code = self._one_task(task)
        first, second = read_pairs(pairs, self.n_features_in_ - (self.task_column is not None))
        return np.linalg.norm(self._embed(first - second, code), axis=1)

    def kneighbors(self, X: Any, n_neighbors: int | None = None) -> tuple[Array, Array]:
        """Distances to, and indices of, the nearest training rows (by default `n_votes`).

        Where a task has too few rows, the rest is filled with infinity and -1.
        """
        features, tasks = self._read_queries(X)
        k = self.n_votes if n_neighbors is None else n_neighbors
        return self._gallery(tasks).nearest(features, tasks, k)

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability: with votes, its share of the `n_votes` nearest rows."""
        features, tasks = self._read_queries(X)
        return self.rule_.probabilities(self._voting_gallery(tasks), features, tasks)

    def predict(self, X: Any) -> Array:
        """The most probable class. A tied vote goes to the class with the nearest row."""
        features, tasks = self._read_queries(X)
        gallery = self._voting_gallery(tasks)
        winners = [
            self.rule_.probabilities(gallery, features[block], tasks[block]).argmax(axis=1)
            for block in gen_batches(len(tasks), BLOCK_CELLS // len(self.classes_) + 1)
        ]
        return self.classes_[np.concatenate(winners)]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "metric_set_")

    def _remember(self, X: Any, y: Any, sample_weight: Any = None) -> Examples:
        """Begin a fit, and keep its rows."""
        # If this fit fails, the last one's metrics must not pass for these rows'.
        self.__dict__.pop("metric_set_", None)
        examples = self._read_examples(X, y)
        if (self.n_components or 0) > examples.rows.shape[1]:
            raise InputError(
                f"n_components={self.n_components} exceeds the {examples.rows.shape[1]} features "
                "of X. Lower it, or leave it None."
            )
        self.train_rows_ = examples.rows.copy()
        self.train_labels_, self.train_tasks_ = examples.labels, examples.tasks
        self.train_weights_ = row_weights(examples, self.classes_, sample_weight, self.class_weight)
        return self._examples

    def _adopt(self, learned: Learned, fit_rule: Callable[[Gallery], Blend] | None = None) -> None:
        """End a fit. One that Ctrl-C ended keeps its best metrics, and raises that again."""
        self.metric_set_ = learned.metrics.cut(self.n_components, self.train_rows_)
        self.rule_ = Votes()  # Until another is fitted, should Ctrl-C come first.
        if self.rule != "votes":
            fit_rule = fit_rule or partial(Blend.on_own_metrics, RULES[self.rule])
            self.rule_ = fit_rule(self._gallery())
        if learned.certificate and learned.interrupted:
            self.certificate_ = learned.certificate
            raise KeyboardInterrupt
        if learned.certificate:
            self._certify(learned.certificate)

    @property
    def _examples(self) -> Examples:
        rest = len(self.classes_), len(self.tasks_), getattr(self, "train_weights_", None)
        return Examples(self.train_rows_, self.train_labels_, self.train_tasks_, *rest)

    def _gallery(self, asked: Array | None = None) -> Gallery:
        """The training rows, once it is sure that the tasks `asked` have some."""
        if not len(getattr(self, "train_rows_", ())):
            raise InputError(
                "This model holds no training rows, only metrics, so it cannot classify. "
                "Use transform, or give it labelled rows with add_task."
            )
        gallery = Gallery(self._examples, self._embed, self.pooled, self.n_votes)
        for task in [] if asked is None else np.setdiff1d(asked, self.train_tasks_).tolist():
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
        if task == UNKNOWN and self.n_components:
            return rows @ self._map(task).T
        return self.metric_set_.embed(rows, task)

    def _map(self, task: int) -> Array:
        whole = self.metric_set_.map(task)
        if task != UNKNOWN or not self.n_components:
            return whole
        # An export has no training rows to rank the axes by.
        rows = getattr(self, "train_rows_", np.empty(0))
        return leading_map(whole, rows if len(rows) else np.eye(len(whole)), self.n_components)

    @property
    def _n_features_out(self) -> int:
        return self.metric_set_.width

    def _one_task(self, task: Any) -> int:
        check_is_fitted(self)
        if task is not None:
            whole = isinstance(task, float) and task.is_integer()
            return int(self._task_codes(np.array([int(task) if whole else task]))[0])
        if len(self.tasks_) > 1:
            raise InputError(f"Name a task with task=. The model has {listing(self.tasks_)}.")
        return 0
