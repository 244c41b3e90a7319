"""The metric for search and verification: closed forms and a von Neumann fit, tuned for a score."""

import warnings
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state

from mtml.data.examples import Examples
from mtml.data.neighbors import bridging_targets
from mtml.data.tasks import TaskColumn
from mtml.estimators.checks import require_classes
from mtml.estimators.metric import MetricClassifier
from mtml.estimators.parameters import FLAG, NONE, NOT_NEGATIVE, Allowed, one_of, with_parameters
from mtml.metrics import ChainedMetrics
from mtml.metrics.closed_forms import class_axes, local_fisher, whitening
from mtml.metrics.learners.base import Learned
from mtml.metrics.learners.reduced import learn_reduced
from mtml.metrics.learners.supervision import Targets, Task, labelled_tasks
from mtml.numerics.linalg import Array
from mtml.selection import ACROSS, PREDICTION_PARAMETERS, WHILE_TUNING, is_search_score
from mtml.selection.folds import Layout
from mtml.selection.retrieval_folds import MOST_QUERIES, sample_of_classes, search_splits
from mtml.selection.retrieval_scores import goal_scores
from mtml.selection.scores import Scorer, get_score
from mtml.selection.tuner import ScorerOnFold, Tuner

#: Of more rows, a sample serves for tuning and for the targets across tasks.
MOST_ROWS = 3000
#: Search looks far beyond the nearest rows, so a row has more targets than for classifying.
N_TARGETS = 10
#: The values that are tried. A tie goes to the first.
CHOICES: dict[str, tuple[Any, ...]] = {
    "form": ("whitening", "rca", "lfda"),
    "shrinkage": (1.0, 0.9, 0.7, 0.4, 0.1, 0.01, 0.001),
    "cut": ("none", "means", "weighted"),
    "unit_length": (False, True),
    "von_neumann": (0.0, 1.0, 0.03),
}
#: What is tuned together, and from where. All else is as in the best point so far.
STAGES: tuple[tuple[tuple[str, ...], dict[str, Any]], ...] = (
    (("shrinkage", "cut", "unit_length"), {}),
    (("form", "cut", "unit_length"), {}),
    (("von_neumann", "unit_length"), {}),
    (("von_neumann", "unit_length"), {"form": "whitening", "shrinkage": 1.0, "cut": "none"}),
)
_SCORE = Allowed("a score such as 'map' or 'pair_roc_auc_across'", is_search_score)


@with_parameters
class SearchMetric(MetricClassifier):
    """Learn a metric for search or verification, in steps that cross-validation chooses.

    The rows are centred, whitened, cut to fewer dimensions, mapped by a von Neumann metric, and
    scaled to length 1. Each step whose parameter is left None is tuned, and may be skipped. Tuning
    uses three folds of at most 3,000 rows. The model also classifies, by the nearest training row.

    Parameters
    ----------
    task_column
    scoring : str or None, default=None
        The score of search or of pairs to tune for. None is "map_across" if several tasks share
        their classes, and otherwise "map".
    unseen_classes : bool, default=False
        Whether to tune for classes that training has not seen. It needs at least four classes.
    form : {"whitening", "rca", "lfda"} or None, default=None
        How to whiten: within classes, within each task's classes as `RCA` does, or locally as
        `LFDA` does.
    shrinkage : float or None, default=None
        How far that covariance moves towards a multiple of the identity, from 0 to 1. At 1 nothing
        is whitened. Tuning tries seven values from 1 to 0.001.
    cut : {"none", "means", "weighted"} or None, default=None
        "means" keeps the span of the class means, which after whitening is linear discriminant
        analysis. "weighted" also damps the axes along which the classes differ little.
    von_neumann : float or None, default=None
        How strongly a `MultiTaskLMNN` fit on the leading 64 axes is tied to the steps before it. 1
        is strong, and 0 skips the fit. Tuning tries 0, 1 and 0.03. For a score across tasks, a
        row's target neighbours come from other tasks, and all tasks get one metric.
    unit_length : bool or None, default=None
        Whether to scale each embedded row to length 1, so that distances rank as cosines do.
        `components_` is the map before this step.
    n_components : int or None, default=None
        The most dimensions to keep after `cut`: those in which the rows vary most.
    n_votes, pooled, unknown_task
    random_state : int, RandomState or None, default=0
        Seeds the folds.

    Attributes
    ----------
    scoring_ : str
        The score that was tuned for.
    best_params_ : dict
        The five steps, as they were given or chosen.
    best_score_ : float
        The held-out score of those steps, if something was tuned.
    cv_results_ : dict of ndarray
        All settings that were tried, with their "mean_test_score", if something was tuned.
    classes_, tasks_, metrics_, metric_, common_metric_, components_

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> model = SearchMetric().fit(*load_wine(return_X_y=True))
    >>> model.scoring_, model.best_score_ > 0.8
    ('map', True)
    """

    _mends_corrupt_values = True
    _stop: ClassVar[dict[str, Any]] = {"tol": 1e-3}
    _allowed: ClassVar = {
        "scoring": _SCORE | NONE,
        "form": one_of(*CHOICES["form"]) | NONE,
        "cut": one_of(*CHOICES["cut"]) | NONE,
        "von_neumann": NOT_NEGATIVE | NONE,
        "unit_length": FLAG | NONE,
    }

    scoring: str | None = None
    unseen_classes: bool = False
    form: str | None = None
    shrinkage: float | None = None
    cut: str | None = None
    von_neumann: float | None = None
    unit_length: bool | None = None
    n_components: int | None = None
    task_column: TaskColumn = None
    n_votes: int = 1
    pooled: bool = False
    unknown_task: str = "error"
    random_state: Any = 0

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose the steps that were left open, and then fit all rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        y : array-like of shape (n_rows,)
            Each row's class.
        groups : array-like of shape (n_rows,), optional
            Rows with the same value, such as one patient's, are held out together.
            They are never counted as matches of each other.

        Returns
        -------
        self
            The fitted estimator.
        """
        examples = self._remember(X, y, groups=groups)
        for name in ("certificate_", "best_score_", "cv_results_"):
            self.__dict__.pop(name, None)
        require_classes(self, examples.labels, examples.rows)
        layout = Layout.of_examples(examples)
        self.scoring_ = self.scoring or goal_scores("search", layout)[0]
        given = {name: value for name in CHOICES if (value := getattr(self, name)) is not None}
        self.best_params_ = {name: values[0] for name, values in CHOICES.items()} | given
        if len(given) < len(CHOICES):
            get_score(self.scoring_).check_labels(layout.classes, layout.tasks, layout.groups)
            self._tune(given, self._tuner(examples, layout))
        self._adopt(self._learn(examples))
        return self

    @property
    def summary_(self) -> str:
        """The steps and the score, in one line."""
        steps = ", ".join(f"{name} {value}" for name, value in self.best_params_.items())
        score = getattr(self, "best_score_", None)
        return steps if score is None else f"{steps}; {self.scoring_} {score:.3f} while tuning"

    def _learn(self, examples: Examples) -> Learned:
        chosen, centre, labels = self.best_params_, examples.rows.mean(axis=0), examples.labels
        rows = examples.rows - centre
        if chosen["form"] == "lfda":
            first = local_fisher(rows, labels, chosen["shrinkage"])
        else:
            classes = examples.strata if chosen["form"] == "rca" else labels
            first = whitening(rows, classes, chosen["shrinkage"])
        if chosen["cut"] != "none":
            first = class_axes(rows @ first.T, labels, weighted=chosen["cut"] == "weighted") @ first
        metrics = ChainedMetrics.of(first, examples.n_tasks).cut(self.n_components, rows)
        first = metrics.first
        metrics = replace(metrics, centre=centre, unit_length=bool(chosen["unit_length"]))
        if not chosen["von_neumann"]:
            return Learned(metrics)
        mapped = examples.with_rows(rows @ first.T)
        learn = partial(learn_reduced, scales=np.ones(len(first)), prior=chosen["von_neumann"])
        if self.scoring_.endswith(ACROSS):
            sample = sample_of_classes(labels, MOST_ROWS, check_random_state(self.random_state))
            learned = learn(mapped[sample], make_tasks=_bridged, **self._stop)[0]
            return replace(learned, metrics=replace(metrics, first=learned.metrics.map(0) @ first))
        apart = partial(labelled_tasks, supervision=Targets(N_TARGETS))
        learned = learn(mapped, make_tasks=apart, **self._stop)[0]
        return replace(learned, metrics=replace(metrics, then=learned.metrics))

    def _tuner(self, examples: Examples, layout: Layout) -> Tuner:
        rng, name = check_random_state(self.random_state), self.scoring_
        matching = layout.classes if name.endswith(ACROSS) else layout.strata
        sample = sample_of_classes(matching, MOST_ROWS, rng)
        layout = layout.part(sample)
        splits = search_splits(name, layout, rng, unseen_classes=self.unseen_classes)
        score = ScorerOnFold(Scorer(name, layout.shares_labels), most_queries=MOST_QUERIES)
        return Tuner(examples[sample], splits, score)

    def _tune(self, given: dict[str, Any], tuner: Tuner) -> None:
        tried: dict[tuple[Any, ...], Array] = {}
        model = _Candidate(scoring=self.scoring_, task_column=-1, unknown_task="common")
        model.n_components = self.n_components
        for names, start in STAGES if tuner.splits else ():
            start = self.best_params_ | start | given
            grid = {n: CHOICES[n] if n in names and n not in given else [start[n]] for n in CHOICES}
            points = list(product(*grid.values()))
            if tried.keys() >= set(points):
                continue
            scores = tuner.scores(model, grid).reshape(len(tuner.splits), -1)
            tried |= zip(points, scores.T, strict=True)
            table = np.array(list(tried.values()))
            table = table[:, np.isfinite(table).any(axis=0)]
            if not table.size:
                break
            means = np.nan_to_num(table, nan=-np.inf, neginf=-np.inf).mean(axis=1)
            best = int(means.round(12).argmax())
            self.best_params_ = dict(zip(CHOICES, list(tried)[best], strict=True))
            self.best_score_ = float(means[best])
            columns = zip(CHOICES, map(np.array, zip(*tried, strict=True)), strict=True)
            self.cv_results_ = dict(columns) | {"mean_test_score": means}
        if not hasattr(self, "best_score_"):
            warnings.warn(
                f"SearchMetric tuned nothing: no fold has the rows for {self.scoring_}. Give it "
                "more rows or groups of each class.",
                stacklevel=3,
            )


class _Candidate(SearchMetric):
    """A rough fit, which serves both values of `unit_length`."""

    _read_when_predicting = PREDICTION_PARAMETERS | {"unit_length"}
    _stop: ClassVar = WHILE_TUNING

    def _embed(self, rows: Array, task: int) -> Array:
        metrics: Any = self.metric_set_
        return replace(metrics, unit_length=self.unit_length).embed(rows, task)


def _bridged(examples: Examples) -> list[Task]:
    """All rows as one task, whose targets are rows of other tasks."""
    rows, labels = examples.rows, examples.labels
    k = max(min(N_TARGETS, np.bincount(labels).max() - 1), 1)
    return [Task(rows, labels, bridging_targets(rows, labels, examples.tasks, k))]
