"""A fitted ensemble: the weighted average of its members' calibrated probabilities.

    p = sum over the members of  weight x softmax(inverse temperature x scores)

That average is raised to a power of its own and normalised. `weighting` finds all of these numbers.
The ensemble keeps no rows: it is given its estimator's, as a `Gallery`.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, cast

import numpy as np
from scipy.special import softmax

from mtml.data.examples import Examples, means_by
from mtml.data.tasks import UNKNOWN
from mtml.ensemble.added_task import AddedTask
from mtml.ensemble.gallery import Gallery
from mtml.ensemble.held_out import HeldOutProbabilities
from mtml.ensemble.member import (
    LEARNED,
    EmbeddedRows,
    Member,
    MetricLearner,
    Rule,
    by_metric,
    fit_rules,
)
from mtml.ensemble.prototypes import Prototypes
from mtml.ensemble.unlabelled_task import UnlabelledTask
from mtml.ensemble.weighting import MemberWeights, cross_fit_members, weigh_members
from mtml.metrics.embeddings import Embedding, TaskEmbedding
from mtml.numerics.caching import Caching
from mtml.numerics.linalg import Array, blocks
from mtml.selection.cross_fit import fan_out
from mtml.solver import solving

#: Every ensemble has this member. It serves unknown tasks, whatever their classes, and exports.
FALLBACK = Member(LEARNED, Prototypes(np.inf))
STACKED_CELLS = 1 << 14


@dataclass(frozen=True, eq=False)
class ReplacedTasks:
    """Tasks that were learned again, and the ensemble that now answers for them alone."""

    tasks: Array
    ensemble: "Ensemble"


@dataclass(frozen=True, eq=False, kw_only=True)
class Ensemble(Caching):
    """Inside it, classes and tasks keep the codes of the fit, whatever `add_task` adds later."""

    #: A member that has no weight, here or for an unknown task, is listed but not fitted.
    members: tuple[Member, ...]
    unknown_task_weights: Array
    #: The members' metrics by name, apart from the estimator's own.
    embeddings: dict[str, Embedding]
    #: Those see the columns divided by these.
    scales: Array
    inverse_temperature: float
    #: Which classes (T, C) a task's rows may be given.
    allowed_classes: Array
    #: Whether they share their classes, if the user has said so.
    shared_classes: bool | None = None
    #: Where the gallery now has the rows of the fit, and the codes of its classes and tasks there.
    rows: Array
    classes: Array
    tasks: Array
    added_tasks: tuple[AddedTask, ...] = ()
    replaced_tasks: tuple[ReplacedTasks, ...] = ()
    unlabelled_tasks: tuple[UnlabelledTask, ...] = ()
    #: In the gallery's codes. None unless the metrics too were learned without the held-out rows.
    held_out: HeldOutProbabilities | None = None

    @classmethod
    def fit(
        cls,
        gallery: Gallery,
        weighted: MemberWeights,
        learners: Mapping[str, MetricLearner],
        *,
        rows: Array,
        scales: Array,
        shared_classes: bool | None = None,
    ) -> Self:
        """Fit the members that have a weight on these `rows` of the gallery."""
        examples = gallery.examples[rows].scaled(scales)
        members, unknown_task_weights = weighted.members, weighted.unknown_task_weights
        needed = by_metric(
            [
                member
                for member, weight in zip(members, unknown_task_weights, strict=True)
                if member.weight or weight or _is_fallback(member)
            ]
        )
        # The estimator's own metric is already learned, and stays in this process.
        learned = TaskEmbedding(gallery.embed, scales)
        fitted = _fit_members(needed.pop(LEARNED), examples, learned)
        embeddings, learn = {}, partial(_learn_metric_and_members, examples, learners)
        results = fan_out(learn, list(needed.values()), stage="members", on_threads=True)
        for (name, own), (embedding, rules) in zip(needed.items(), results, strict=True):
            embeddings[name] = embedding
            fitted |= dict(zip(own, rules, strict=True))
        return cls(
            members=tuple(replace(m, rule=fitted.get(m, m.rule)) for m in members),
            unknown_task_weights=unknown_task_weights,
            embeddings=embeddings,
            scales=scales,
            inverse_temperature=weighted.inverse_temperature,
            allowed_classes=examples.allowed_classes,
            shared_classes=shared_classes,
            rows=rows,
            classes=np.arange(examples.n_classes),
            tasks=np.arange(examples.n_tasks),
            held_out=weighted.held_out,
        )

    @classmethod
    def on_fitted_metrics(cls, members: Sequence[Member], gallery: Gallery) -> Self:
        """An ensemble of rules on the gallery's metrics alone.

        Those metrics are not learned again in the folds, so they flatter the members a little.
        """
        rows = canonical_order(gallery.examples)
        examples = gallery.examples[rows]
        learners = {LEARNED: lambda _: TaskEmbedding(gallery.embed)}
        with solving(map_fits=None, checkpoint=None):  # These fits are too short for either.
            answers = cross_fit_members(suited(members, examples), learners, examples, seed=0)
        weighted = replace(weigh_members(answers), held_out=None)
        return cls.fit(gallery, weighted, {}, rows=rows, scales=np.ones(examples.rows.shape[1]))

    def probabilities(self, gallery: Gallery, queries: Array, tasks: Array) -> Array:
        """Each class's probability (n, n_classes). Tasks and classes have the gallery's codes."""
        codes_of_fit = np.full(gallery.examples.n_tasks + 1, UNKNOWN)
        codes_of_fit[self.tasks] = np.arange(len(self.tasks))
        fit_tasks = codes_of_fit[tasks]
        found = np.zeros((len(queries), gallery.examples.n_classes))
        for is_asked, weights in (
            (fit_tasks != UNKNOWN, [member.weight for member in self.members]),
            (fit_tasks == UNKNOWN, self.unknown_task_weights),
        ):
            if len(asked := np.flatnonzero(is_asked)):
                average = self._average(gallery, weights, queries[asked], fit_tasks[asked])
                found[asked[:, None], self.classes] = average
        for added in self.added_tasks:
            if len(asked := np.flatnonzero(tasks == added.task)):
                found[asked] = added.probabilities(gallery, queries[asked], found[asked])
        for own in self.unlabelled_tasks:
            if len(asked := np.flatnonzero(tasks == own.task)):
                answer = partial(self.for_unknown_task, gallery)
                found[asked] = own.probabilities(queries[asked], answer, found[asked])
        for replaced in self.replaced_tasks:
            if len(asked := np.flatnonzero(np.isin(tasks, replaced.tasks))):
                found[asked] = replaced.ensemble.probabilities(
                    gallery, queries[asked], tasks[asked]
                )
        return found

    def for_unknown_task(self, gallery: Gallery, queries: Array) -> Array:
        return self.probabilities(gallery, queries, np.full(len(queries), UNKNOWN))

    def held_out_sources(self, task: int) -> list[HeldOutProbabilities]:
        """The held-out rows that may set a task's decisions, the best first.

        The tasks of the fit pool theirs. A later task has its own, and then the others' with them.
        """
        for replaced in self.replaced_tasks:
            if task in replaced.tasks:
                found = replaced.ensemble.held_out
                return [found[found.tasks == task], found] if found else []
        for added in self.added_tasks:
            if added.task == task and (own := added.held_out):
                return [own, own.joined(self.held_out)] if self.held_out else [own]
        return [self.held_out] if self.held_out else []

    def with_new_tasks(self, gallery: Gallery, classes: Array, tasks: Array) -> Self:
        """For a gallery with new tasks, in which the old classes and tasks have these codes."""
        base = self._recoded(classes, tasks)
        added = list(base.added_tasks)
        for task in np.setdiff1d(gallery.examples.tasks, tasks).tolist():
            own = gallery.examples[gallery.own_rows(task)]
            before = base.probabilities(gallery, own.rows, own.tasks)
            old_classes = base.classes if base._shares_with(own.labels) else base.classes[:0]
            added.append(AddedTask.fit(gallery, task, before, old_classes))
        return replace(base, added_tasks=tuple(added))

    def with_replaced_tasks(self, tasks: Array, ensemble: "Ensemble") -> Self:
        """In which `ensemble` answers for these tasks."""
        earlier = [
            replace(replaced, tasks=remaining)
            for replaced in self.replaced_tasks
            if len(remaining := np.setdiff1d(replaced.tasks, tasks))
        ]
        return replace(
            self,
            added_tasks=tuple(added for added in self.added_tasks if added.task not in tasks),
            unlabelled_tasks=tuple(own for own in self.unlabelled_tasks if own.task not in tasks),
            replaced_tasks=(*earlier, ReplacedTasks(tasks, ensemble)),
        )

    def without_rows(self, gallery: Gallery | None, *, features: Array, classes: Array) -> Self:
        """Of all that it has learned, keep only the class means over all tasks.

        The masks say which of the gallery's `features` those means may show, and which of its
        `classes` remain. The means go too if a class does, if they may show nothing, or if they
        rest on the old rows of a replaced task.
        """
        remains = classes[self.classes]
        is_stale = any(np.isin(own.tasks, self.tasks).any() for own in self.replaced_tasks)
        members = [replace(member, rule=member.rule.unfitted()) for member in self.members]
        weights = np.zeros(len(members))
        for at, member in enumerate(self.members):
            rule = member.rule
            has_means = _is_fallback(member) and isinstance(rule, Prototypes) and rule.pooled.size
            if has_means and remains.all() and features.any() and not is_stale:
                summary = cast(Prototypes, rule).summary()
                if gallery is not None and len(self.rows) and not features.all():
                    summary = replace(summary, pooled=self._class_means(gallery, features))
                members[at], weights[at] = replace(member, rule=summary), 1.0
        return replace(
            self,
            members=tuple(members),
            unknown_task_weights=weights,
            embeddings={},
            scales=np.ones_like(self.scales),
            inverse_temperature=1.0,
            allowed_classes=self.allowed_classes[:, remains],
            rows=self.rows[:0],
            classes=(np.cumsum(classes) - 1)[self.classes[remains]],
            added_tasks=(),
            replaced_tasks=(),
            unlabelled_tasks=(),
            held_out=None,
        )

    def _recoded(self, classes: Array, tasks: Array) -> Self:
        """For a gallery in which the present classes and tasks have these codes."""
        return replace(
            self,
            members=tuple(replace(m, rule=copy(m.rule)) for m in self.members),  # without caches
            classes=classes[self.classes],
            tasks=tasks[self.tasks],
            added_tasks=tuple(added.recoded(classes, tasks) for added in self.added_tasks),
            replaced_tasks=tuple(
                ReplacedTasks(tasks[replaced.tasks], replaced.ensemble._recoded(classes, tasks))
                for replaced in self.replaced_tasks
            ),
            unlabelled_tasks=tuple(own.recoded(classes, tasks) for own in self.unlabelled_tasks),
            held_out=self.held_out and self.held_out.recoded(classes, tasks),
        )

    def _class_means(self, gallery: Gallery, features: Array) -> Array:
        """Under the common metric, and with all classes alike outside these features."""
        examples = gallery.examples[self.rows]
        rows = np.where(features, examples.rows, examples.rows.mean(axis=0))
        labels = np.searchsorted(self.classes, examples.labels)
        return means_by(gallery.embed(rows, UNKNOWN), labels, len(self.classes), examples.weights)

    def _shares_with(self, labels: Array) -> bool:
        """Whether the rows of a new task with these labels may also be of the old classes.

        Where the old tasks share theirs, only several classes that are all new speak against it.
        """
        if not self.unknown_task_weights.any():
            return False
        if self.shared_classes is not None:
            return self.shared_classes
        has_own_classes = len(np.unique(labels)) > 1 and not np.isin(labels, self.classes).any()
        return bool((self.allowed_classes == self.allowed_classes[0]).all()) and not has_own_classes

    def _average(
        self, gallery: Gallery, weights: Sequence[float] | Array, queries: Array, tasks: Array
    ) -> Array:
        """In the codes of the fit."""
        allowed = self._allowed_classes[tasks]
        gallery_tasks = [*self.tasks.tolist(), UNKNOWN]
        learned = TaskEmbedding(
            lambda rows, task: gallery.embed(rows, gallery_tasks[task]), self.scales
        )
        embeddings = {LEARNED: learned, **self.embeddings}
        queries = queries / self.scales
        asked = {name: EmbeddedRows(own, queries, tasks) for name, own in embeddings.items()}

        def logits_of(member: Member) -> Array:
            rule = member.rule
            lookup = partial(self._training_rows, gallery.examples, embeddings[member.metric], rule)
            scores = rule.scores(asked[member.metric].seen_by(rule), tasks, lookup)
            return member.inverse_temperature * scores

        total, weights = np.where(allowed, 1e-300, 0.0), np.asarray(weights)
        used = np.flatnonzero(weights)
        # For a few rows, one softmax serves all the members.
        for block in blocks(len(used), STACKED_CELLS // max(allowed.size, 1) + 1):
            logits = np.where(allowed, [logits_of(self.members[at]) for at in used[block]], -np.inf)
            total += (weights[used[block], None, None] * softmax(logits, axis=2)).sum(axis=0)
        total = (total / total.max(axis=1, keepdims=True, initial=0)) ** self.inverse_temperature
        return total / total.sum(axis=1, keepdims=True)

    @cached_property
    def _allowed_classes(self) -> Array:
        """With a last line for an unknown task."""
        return np.vstack([self.allowed_classes, self.allowed_classes.any(axis=0)])

    def _training_rows(
        self, examples: Examples, embedding: Embedding, rule: Rule, positions: Array
    ) -> Array:
        """The rows of the fit at these positions, as the rule saw them."""
        rows = self.rows[positions]
        tasks = np.searchsorted(self.tasks, examples.tasks[rows])
        return EmbeddedRows(embedding, examples.rows[rows] / self.scales, tasks).seen_by(rule)


def suited(members: Sequence[Member], examples: Examples) -> list[Member]:
    """FALLBACK, and those of the members that make sense for these tasks.

    With one task, a rule for each task repeats its pooled twin. Tasks that have classes of their
    own have nothing to pool.
    """
    if examples.n_tasks == 1:
        members = [member for member in members if not member.rule.per_task]
    elif not examples.shares_labels:
        members = [member for member in members if member.rule.per_task]
    return [FALLBACK, *members]


def canonical_order(examples: Examples) -> Array:
    """The positions of the counted rows, sorted so that the order they came in does not matter."""
    counted = examples[examples.counted]
    keys = counted.row_weights, *counted.rows.T[::-1], counted.labels, counted.tasks
    return examples.counted[np.lexsort(keys)]


def _is_fallback(member: Member) -> bool:
    return (member.metric, member.rule.title) == (FALLBACK.metric, FALLBACK.rule.title)


def _fit_members(
    members: Sequence[Member], examples: Examples, embedding: Embedding
) -> dict[Member, Rule]:
    embedded = EmbeddedRows(embedding, examples.rows, examples.tasks)
    rules = fit_rules([member.rule for member in members], examples, embedded)
    return dict(zip(members, rules, strict=True))


def _learn_metric_and_members(
    examples: Examples, learners: Mapping[str, MetricLearner], members: Sequence[Member]
) -> tuple[Embedding, list[Rule]]:
    """The metric that these members have in common, and their rules fitted on it."""
    embedding = learners[members[0].metric](examples)
    return embedding, list(_fit_members(members, examples, embedding).values())
