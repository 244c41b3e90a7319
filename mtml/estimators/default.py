"""The default classifier: several metrics and rules, averaged by how they do on held-out rows."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d

from mtml.data.examples import Examples, allowed_classes, codes
from mtml.data.tasks import UNKNOWN, TaskColumn
from mtml.data.units import ALIKE, UNLIKE, range_ratio, varies
from mtml.ensemble.blend import LEARNED, Blend, scaled, sorted_rows, suited
from mtml.ensemble.judging import MOST_CLASSES, Member, MetricView, Verdict, ViewLearner, judge
from mtml.ensemble.kernel_ridge import KernelRidge
from mtml.ensemble.plans import DEFAULT, view_learners
from mtml.estimators.parameters import with_parameters
from mtml.estimators.solved import SolvedClassifier
from mtml.exceptions import InputError, NothingToLearnError
from mtml.metrics import Metrics, ProjectedMetrics
from mtml.metrics.learners.base import Learner
from mtml.metrics.learners.reduced import learn_reduced, reduced_learner
from mtml.metrics.views import euclidean
from mtml.numerics.limits import check_size
from mtml.numerics.linalg import Array

TOL = 1e-3
#: Ties of the common metric to the Euclidean one. Only the loose one can all but drop a direction.
TIGHT, LOOSE = 1.0, 0.03
#: The second choice must have less than this share of the held-out loss of the first.
CLEARLY = 0.9
# A fit that is only scored on held-out rows stops here.
ROUGH: dict[str, Any] = {"tol": 0.05, "max_iter": 4}


@with_parameters
class MultiTaskClassifier(SolvedClassifier):
    """A classifier for related tasks with few rows each, with nothing to tune.

    It learns a few metrics, puts class prototypes and multi-task kernel ridges on them, refits all
    of that in five folds, and averages the members by their held-out loss.

    One metric is always a von Neumann fit (`MultiTaskLMNN`), on the rescaled columns or, past 64,
    on their 64 leading principal axes. `metrics_`, `transform`, `kneighbors` and the like are that
    fit's. `duality_gap_` proves that it is within 0.1% of its own optimum, and says nothing of the
    other members or of accuracy.

    Parameters
    ----------
    task_column : int, str or None, default=None
        Position or name of the column of X that holds the task. None is one task.
    class_weight : "balanced", dict or None, default=None
        "balanced" lets the classes of each task count alike.
    random_state : int, RandomState or None, default=0
        Seeds the folds.
    unknown_task : {"error", "common"}, default="error"
        With "common", a row of an unseen task is classified by what all tasks share.
    n_jobs : int or None, default=None
        Threads. None is as many as the CPU quota and the BLAS thread limit allow.

    Attributes
    ----------
    members_ : dict of ndarray
        Each member's `metric`, `rule`, `held_out_loss` (Brier) and `weight`, the heaviest first.
    best_score_ : float
        The average's held-out accuracy. The weights saw the same rows, so it is a little high.
    cv_results_ : dict of ndarray
        That score as in `MultiTaskLMNNCV`, for the one pair of `gamma_` and `gamma0_`.
    metrics_, common_metric_, components_, objective_, lower_bound_, duality_gap_, history_, n_iter_
        As in `MultiTaskLMNN`. The metrics are in the units of X.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> X = np.column_stack([np.arange(178) % 3, X])
    >>> model = MultiTaskClassifier(task_column=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.95, model.duality_gap_ <= 1e-3
    (True, True)
    """

    _read_when_predicting: ClassVar[frozenset[str]] = frozenset({"unknown_task"})
    rule = "blend"

    task_column: TaskColumn = None
    class_weight: Any = None
    random_state: Any = 0
    unknown_task: str = "error"
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Rows with the same value in `groups`, such as a patient's, are held out together."""
        examples = self._remember(X, y, sample_weight)
        check_size(min(len(examples), examples.rows.shape[1]), examples.rows.shape[1])
        order = sorted_rows(examples)
        known, groups = examples[order], _group_codes(groups, examples, order)
        if np.bincount(known.labels).max() < 2:
            raise NothingToLearnError(
                "There is nothing to learn from: every class has only 1 sample "
                f"(n_samples={len(known)}). Label at least two rows of some class."
            )
        seed = check_random_state(self.random_state).randint(2**31)
        with self._solving():
            scales = _scales(known, groups, seed)
            learners = view_learners(known)
            verdict, prior = _judge(learners, scaled(known, scales), groups, seed)
            learned, self.gamma_, self.gamma0_ = learn_reduced(known, scales, prior, tol=TOL)
            self._adopt(learned, partial(Blend.fit, order, scales, verdict, learners))
        self.best_score_ = float(verdict.accuracies.mean())
        results = self.gamma_, self.gamma0_, self.best_score_, verdict.accuracies.std()
        names = "gamma", "gamma0", "mean_test_score", "std_test_score"
        self.cv_results_ = {name: np.array([v]) for name, v in zip(names, results, strict=True)}
        return self

    def decision_function(self, X: Any) -> Array:
        """Each class's log-probability (n, classes); with two classes, the second's log-odds."""
        logs = np.log(np.maximum(self.predict_proba(X), 1e-300))
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    @property
    def members_(self) -> dict[str, Array]:
        assert isinstance(self.rule_, Blend)
        ranked = sorted(self.rule_.members, key=lambda member: (-member.weight, member.loss))
        return {
            "metric": np.array(
                ["von Neumann" if m.metric == LEARNED else m.metric for m in ranked]
            ),
            "rule": np.array([member.rule.title for member in ranked]),
            "held_out_loss": np.array([member.loss for member in ranked]),
            "weight": np.array([member.weight for member in ranked]),
        }

    def _learner(self) -> Learner:
        return reduced_learner(self.gamma_, self.gamma0_, tol=TOL)

    def _added(self, new: Examples, fitted: Metrics) -> Metrics:
        assert isinstance(fitted, ProjectedMetrics)
        return super()._added(new.with_rows(fitted.project(new.rows)), fitted.inner)


def _group_codes(groups: Any, examples: Examples, order: Array) -> Array | None:
    if groups is None:
        return None
    check_consistent_length(examples.rows, groups)
    if not (found := codes(column_or_1d(groups)[order])).any():
        raise InputError("All rows are in one group, so none can be held out. Drop the groups.")
    return found


def _scales(known: Examples, groups: Array | None, seed: int) -> Array:
    """What to divide the columns by: one number if they share a unit, else their own spreads."""
    spreads, is_live = known.rows.std(axis=0), varies(known.rows)
    if not is_live.any():
        return np.ones_like(spreads)
    common = np.full_like(spreads, np.sqrt(np.mean(spreads[is_live] ** 2)))
    own, ratio = np.where(is_live, spreads, spreads.max()), range_ratio(known.rows)
    if not ALIKE < ratio <= UNLIKE:
        return common if ratio <= ALIKE else own
    # Principal components, for one, differ this much and do share a unit.
    probe = [Member("", KernelRidge("laplace", 0.1, 0.9 * known.shares_labels))]
    losses = [
        judge(probe, {"": euclidean}, scaled(known, scales), groups, seed).members[0].loss
        for scales in (common, own)
    ]
    return common if losses[0] < CLEARLY * losses[1] else own


def _judge(
    learners: dict[str, ViewLearner], known: Examples, groups: Array | None, seed: int
) -> tuple[Verdict, float]:
    """The members' weights, and which of the two ties the von Neumann fit takes."""
    plan = suited(DEFAULT, known)
    if allowed_classes(known.class_sizes).sum(axis=1).max() > MOST_CLASSES:
        # A kernel member holds a coefficient for each row and class.
        plan = [member for member in plan if not isinstance(member.rule, KernelRidge)]
    plan += [replace(member, metric="loose") for member in plan if member.metric == LEARNED]
    rough = {LEARNED: partial(_rough_fit, TIGHT), "loose": partial(_rough_fit, LOOSE)}
    verdict = judge(plan, learners | rough, known, groups, seed)
    tight, loose = (min(m.loss for m in verdict.members if m.metric == name) for name in rough)
    prior, kept = (LOOSE, "loose") if loose < CLEARLY * tight else (TIGHT, LEARNED)
    members = [replace(m, metric=LEARNED) for m in verdict.members if m.metric == kept]
    members += [member for member in verdict.members if member.metric not in rough]
    return verdict._replace(members=members), prior


def _rough_fit(prior: float, known: Examples) -> MetricView:
    """Its common metric for all tasks, since a fold may lack one."""
    metrics = learn_reduced(known, np.ones(known.rows.shape[1]), prior, **ROUGH)[0].metrics
    return MetricView(lambda rows, _: metrics.embed(rows, UNKNOWN))
