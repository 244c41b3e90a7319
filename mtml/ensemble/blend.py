"""Rules on several metrics, calibrated and averaged by how they do on held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from mtml.data.examples import Examples, allowed_classes, positions_by
from mtml.data.tasks import UNKNOWN
from mtml.ensemble.base import Gallery, Rule
from mtml.ensemble.judging import (
    MOST_JUDGED,
    SEVERITY,
    AnyView,
    Member,
    MetricView,
    Verdict,
    ViewLearner,
    embedded,
    fan_out,
    fit_rules,
    is_per_task,
    judge,
)
from mtml.ensemble.newcomer import Newcomer
from mtml.ensemble.prototypes import Prototypes
from mtml.metrics.views import View
from mtml.numerics.linalg import Array
from mtml.solver import solving

#: The metric of the estimator that holds the blend.
LEARNED = "learned"
#: Every plan has this member. It serves unknown tasks, whatever their classes, and exports.
FALLBACK = Member(LEARNED, Prototypes(np.inf))
LEAST_WEIGHT = 0.01


@dataclass(frozen=True, eq=False)
class Blend:
    """Inside, classes and tasks keep the codes of the fit, whatever `add_task` adds."""

    #: Of those with no weight, only the ones in `strangers` are fitted.
    members: tuple[Member, ...]
    #: The members' weights for an unknown task.
    strangers: Array
    views: dict[str, View]
    #: The views see the columns divided by these.
    scales: Array
    sharpness: float
    allowed: Array
    #: Where the gallery has the fit's rows now, and its classes and tasks.
    rows: Array
    classes: Array
    tasks: Array
    newcomers: tuple[Newcomer, ...] = ()

    @classmethod
    def fit(
        cls,
        rows: Array,
        scales: Array,
        verdict: Verdict,
        learners: Mapping[str, ViewLearner],
        gallery: Gallery,
    ) -> Self:
        """Fit the members that count on these rows of the gallery."""
        known, judged = scaled(gallery.examples[rows], scales), verdict.members
        weights = _pruned(np.array([member.weight for member in judged]))
        losses = np.array([np.inf if m.rule.alone else np.nan_to_num(m.loss) for m in judged])
        strangers = _pruned(softmax(-SEVERITY * min(len(known), MOST_JUDGED) * losses))
        needed = (weights + strangers > 0) | [_is_fallback(member) for member in judged]
        places = _by_metric(judged, needed)
        rules = {name: [judged[at].rule for at in own] for name, own in places.items()}
        others = [name for name in rules if name != LEARNED]
        found = fan_out(partial(_fit_view, known), [(learners[n], rules[n]) for n in others])
        fitted = dict(zip(others, found, strict=True))
        views = {name: view for name, (view, _) in fitted.items()}
        fitted[LEARNED] = _fit_view(
            known, (lambda _: MetricView(gallery.embed, scales), rules[LEARNED])
        )
        final = [replace(m, weight=float(w)) for m, w in zip(judged, weights, strict=True)]
        for name, own in places.items():
            for at, rule in zip(own, fitted[name][1], strict=True):
                final[at] = replace(final[at], rule=rule)
        codes = rows, np.arange(known.n_classes), np.arange(known.n_tasks)
        allowed = allowed_classes(known.class_sizes)
        return cls(tuple(final), strangers, views, scales, verdict.sharpness, allowed, *codes)

    @classmethod
    def on_own_metrics(cls, plan: list[Member], gallery: Gallery) -> Self:
        """The metrics are not learned again in the folds, so they flatter the members a little."""
        rows = sorted_rows(gallery.examples)
        known, learners = gallery.examples[rows], {LEARNED: lambda _: MetricView(gallery.embed)}
        with solving(map_fits=None):
            verdict = judge(suited(plan, known), learners, known, None, 0)
        return cls.fit(rows, np.ones(known.rows.shape[1]), verdict, learners, gallery)

    def probabilities(self, gallery: Gallery, queries: Array, tasks: Array) -> Array:
        """Each class's probability (n, n_classes)."""
        inner = np.full(gallery.examples.n_tasks + 1, UNKNOWN)
        inner[self.tasks] = np.arange(len(self.tasks))
        inner, found = inner[tasks], np.zeros((len(queries), gallery.examples.n_classes))
        for is_stranger, asked in positions_by(inner == UNKNOWN):
            weights = self.strangers if is_stranger else [m.weight for m in self.members]
            average = self._average(gallery, weights, queries[asked], inner[asked])
            found[asked[:, None], self.classes] = average
        for newcomer in self.newcomers:
            if len(asked := np.flatnonzero(tasks == newcomer.task)):
                found[asked] = newcomer.probabilities(gallery, queries[asked], found[asked])
        return found

    def extended(self, gallery: Gallery, classes: Array, tasks: Array) -> Self:
        """For a gallery with new tasks, in which the old classes and tasks have these codes."""
        newcomers = [newcomer.recoded(classes, tasks) for newcomer in self.newcomers]
        moved = replace(self, classes=classes[self.classes], tasks=tasks[self.tasks])
        shared = bool(self.strangers.any() and (self.allowed == self.allowed[0]).all())
        for task in np.setdiff1d(np.arange(gallery.examples.n_tasks), tasks).tolist():
            own = gallery.examples[replace(gallery, pooled=False).voters(task)]
            before = replace(moved, newcomers=()).probabilities(gallery, own.rows, own.tasks)
            newcomers.append(Newcomer.fit(gallery, task, before, moved.classes, shared))
        return replace(moved, newcomers=tuple(newcomers))

    def without_rows(self) -> Self:
        """Of all that it has learned, only the class means over all tasks."""
        bare = [replace(member, rule=member.rule.unfitted()) for member in self.members]
        strangers = np.zeros(len(bare))
        for at, member in enumerate(self.members):
            if _is_fallback(member) and (summary := member.rule.summary()):  # type: ignore[attr-defined]
                bare[at], strangers[at] = replace(member, rule=summary), 1.0
        nothing: dict[str, Any] = {"views": {}, "rows": self.rows[:0], "newcomers": ()}
        return replace(self, members=tuple(bare), strangers=strangers, sharpness=1.0, **nothing)

    def _average(self, gallery: Gallery, weights: Any, queries: Array, tasks: Array) -> Array:
        allowed = np.vstack([self.allowed, self.allowed.any(axis=0)])[tasks]
        codes, known = np.append(self.tasks, UNKNOWN), gallery.examples
        learned = MetricView(lambda rows, task: gallery.embed(rows, codes[task]), self.scales)
        total, seen = 1e-300 * allowed, {}

        def lookup(view: AnyView, per_task: bool, positions: Array) -> Array:
            rows = self.rows[positions]
            own = np.searchsorted(self.tasks, known.tasks[rows])
            return embedded(view, known.rows[rows] / self.scales, own, per_task)

        for member, weight in zip(self.members, weights, strict=True):
            if weight:
                view = self.views.get(member.metric, learned)
                key = member.metric, (per_task := is_per_task(view, member.rule))
                if key not in seen:
                    seen[key] = embedded(view, queries / self.scales, tasks, per_task)
                scores = member.rule.scores(seen[key], tasks, partial(lookup, view, per_task))
                total += weight * softmax(np.where(allowed, member.sharpness * scores, -np.inf), 1)
        total = (total / total.max(axis=1, keepdims=True)) ** self.sharpness
        return total / total.sum(axis=1, keepdims=True)


def scaled(examples: Examples, scales: Array) -> Examples:
    return replace(examples, rows=examples.rows / scales)


def suited(plan: list[Member], known: Examples) -> list[Member]:
    """The members that make sense: no twins, and no pooling of tasks with their own classes."""
    if known.n_tasks == 1:
        return [FALLBACK, *(member for member in plan if not member.rule.alone)]
    return [FALLBACK, *(m for m in plan if m.rule.alone or known.shares_labels)]


def sorted_rows(examples: Examples) -> Array:
    """The counted rows in an order of their own, so that the order they came in has no say."""
    known = examples[examples.counted]
    keys = known.row_weights, *known.rows.T[::-1], known.labels, known.tasks
    return examples.counted[np.lexsort(keys)]


def _is_fallback(member: Member) -> bool:
    return (member.metric, member.rule.title) == (FALLBACK.metric, FALLBACK.rule.title)


def _by_metric(judged: list[Member], needed: Array) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for at in np.flatnonzero(needed).tolist():
        places.setdefault(judged[at].metric, []).append(at)
    return places


def _pruned(weights: Array) -> Array:
    kept = weights * (weights >= LEAST_WEIGHT * weights.sum())
    return kept / kept.sum()


def _fit_view(known: Examples, job: tuple[ViewLearner, list[Rule]]) -> tuple[Any, list[Rule]]:
    learner, rules = job
    view = learner(known)
    return view, [rule for rule, _ in fit_rules(view, rules, known)]
