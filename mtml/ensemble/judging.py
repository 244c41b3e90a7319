"""How well rules do on held-out rows, each on a metric that has not seen those rows either."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from mtml.data.examples import Examples, allowed_classes, positions_by
from mtml.data.tasks import UNKNOWN
from mtml.ensemble.base import Rule
from mtml.ensemble.probabilities import fit_temperature
from mtml.metrics.views import View
from mtml.numerics.linalg import Array
from mtml.numerics.parallel import streamed
from mtml.selection.folds import Layout, deal
from mtml.solver.context import counting, current, solving

FOLDS = 5
MOST_JUDGED, MOST_CLASSES = 3000, 500
#: A member's weight falls by e for each 1 / this of held-out Brier loss, summed over the rows.
SEVERITY = 0.3


@dataclass(frozen=True, eq=False)
class Member:
    """A rule on a metric, and what held-out rows say of it."""

    metric: str
    rule: Rule
    #: The factor that turns its scores into log-probabilities.
    sharpness: float = 1.0
    #: The mean Brier loss: 0 if it is sure and right, 2 if it is sure and wrong.
    loss: float = np.nan
    weight: float = 0.0


class MetricView(NamedTuple):
    """The view of fitted metrics, on rows that were divided by `scales`."""

    embed: Callable[[Array, int], Array]
    scales: Array | float = 1.0

    def __call__(self, rows: Array, tasks: Array) -> Array:
        parts = [
            (own, self.embed(rows[own] * self.scales, task)) for task, own in positions_by(tasks)
        ]
        embedded = np.empty((len(rows), parts[0][1].shape[1]))
        for own, part in parts:
            embedded[own] = part
        return embedded


AnyView = View | MetricView
ViewLearner = Callable[[Examples], AnyView]


def is_per_task(view: AnyView, rule: Rule) -> bool:
    """A rule that compares the rows of several tasks must see them all under one metric."""
    return rule.alone or isinstance(view, View)


def embedded(view: AnyView, rows: Array, tasks: Array, per_task: bool) -> Array:
    return view(rows, tasks if per_task else np.full_like(tasks, UNKNOWN))


def fit_rules(view: AnyView, rules: Sequence[Rule], known: Examples) -> list[tuple[Rule, Array]]:
    """Each rule fitted, with the embedded rows that it saw."""
    kinds = {is_per_task(view, rule) for rule in rules}
    seen = {k: replace(known, rows=embedded(view, known.rows, known.tasks, k)) for k in kinds}
    return [(r.fit(own := seen[is_per_task(view, r)]), own.rows) for r in rules]


def fan_out(function: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
    """On the cluster if there is one, and else on the fit's threads."""
    map_fits = current().map_fits
    spread, results = map_fits or partial(streamed, work=np.inf), []
    with (
        counting("members", len(jobs)) as advance,
        solving(executor=None, checkpoint=None, on_round=None),
    ):
        for result in spread(function, jobs):
            results.append(result)
            advance(1)
    return results


class Verdict(NamedTuple):
    """The members with their weights, and their average on the held-out rows."""

    members: list[Member]
    #: The exponent that calibrates the average.
    sharpness: float
    #: Its accuracy in each fold.
    accuracies: Array


def judge(
    plan: Sequence[Member],
    learners: Mapping[str, ViewLearner],
    known: Examples,
    groups: Array | None,
    seed: int,
) -> Verdict:
    """Refit every member in folds. Of many rows or classes, a sample is judged."""
    allowed, sample = _sample(known)
    known = known[sample]
    layout = Layout.of(known.tasks, known.labels, None if groups is None else groups[sample])
    ranks = np.random.default_rng(seed).permutation(layout.n_groups)
    folds = deal(layout, FOLDS, ranks, by_size=groups is not None)
    # A row says nothing of a member if its class was not there to be learned.
    tests = [
        own[np.isin(known.labels[own], known.labels[folds != fold])]
        for fold, own in positions_by(folds)
    ]
    if not (tests := [test for test in tests if len(test)]):
        return Verdict([replace(m, weight=1 / len(plan)) for m in plan], 1.0, np.full(1, np.nan))

    # Scores are kept for the classes that a row may have, which come first here.
    columns = np.argsort(~allowed, axis=1, kind="stable")[:, : allowed.sum(axis=1).max()]
    metrics = list(dict.fromkeys(member.metric for member in plan))
    jobs = [
        (learners[name], [m.rule for m in plan if m.metric == name], folds != folds[test[0]], test)
        for name in metrics
        for test in tests
    ]
    found = fan_out(partial(_held_out_scores, known, allowed, columns), jobs)
    plan = [member for name in metrics for member in plan if member.metric == name]
    by_metric = [found[start : start + len(tests)] for start in range(0, len(jobs), len(tests))]
    scores = np.concatenate([np.concatenate(parts, axis=1) for parts in by_metric])
    held_out = known[np.concatenate(tests)]
    truth = (columns[held_out.tasks] == held_out.labels[:, None]).argmax(axis=1)
    verdict, average = _weigh(plan, scores, truth, held_out.row_weights)
    is_right, weights = average.argmax(axis=1) == truth, held_out.row_weights
    in_folds = [own for _, own in positions_by(folds[np.concatenate(tests)])]
    accuracies = [np.average(is_right[own], weights=weights[own]) for own in in_folds]
    return verdict._replace(accuracies=np.array(accuracies))


def brier_losses(probabilities: Array, truth: Array, weights: Array) -> Array:
    """Each member's sum over the rows, which count as so many rows of equal weight."""
    hits = probabilities[:, np.arange(len(truth)), truth]
    losses = np.square(probabilities).sum(axis=2) - 2 * hits + 1
    return losses @ weights * (weights.sum() / (weights @ weights))


def _sample(known: Examples) -> tuple[Array, Array]:
    """The classes that each task's rows may be given while judging, and the rows' positions."""
    allowed, sizes = allowed_classes(known.class_sizes), known.class_sizes.sum(axis=0)
    # A class of one row cannot be both learned and held out, so it goes first.
    order = np.lexsort((np.random.default_rng(0).random(len(sizes)), sizes < 2))
    allowed[:, order[len(sizes) * MOST_CLASSES // allowed.sum(axis=1).max() :]] = False
    kept = np.flatnonzero(allowed[known.tasks, known.labels])
    return allowed, kept[known[kept].sample(MOST_JUDGED)]


def _held_out_scores(known: Examples, allowed: Array, columns: Array, job: tuple) -> Array:
    learner, rules, is_training, test = job
    training, asked = known[is_training], known[test]
    view = learner(training)
    possible = allowed[asked.tasks] & training.class_sizes.any(axis=0)
    queries = {kind: embedded(view, asked.rows, asked.tasks, kind) for kind in (False, True)}
    found = []
    for rule, rows in fit_rules(view, rules, training):
        scores = rule.scores(queries[is_per_task(view, rule)], asked.tasks, rows.__getitem__)
        found.append(
            np.take_along_axis(np.where(possible, scores, -np.inf), columns[asked.tasks], 1)
        )
    return np.array(found)


def _weigh(
    plan: Sequence[Member], scores: Array, truth: Array, weights: Array
) -> tuple[Verdict, Array]:
    sharpnesses = [_sharpness(own, truth, weights) for own in scores]
    probabilities = softmax(np.reshape(sharpnesses, (-1, 1, 1)) * scores, axis=2)
    losses = brier_losses(probabilities, truth, weights)
    shares, count = softmax(-SEVERITY * losses), weights.sum() ** 2 / (weights @ weights)
    judged = [
        replace(member, sharpness=sharpness, loss=float(loss / count), weight=float(share))
        for member, sharpness, loss, share in zip(plan, sharpnesses, losses, shares, strict=True)
    ]
    average = np.tensordot(shares, probabilities, axes=1)
    with np.errstate(divide="ignore"):
        sharpness = fit_temperature(np.log(average), truth, (0.5, 2.0), weights)
    return Verdict(judged, sharpness or 1.0, np.empty(0)), average


def _sharpness(scores: Array, truth: Array, weights: Array) -> float:
    behind = scores.max(axis=1, keepdims=True) - scores
    size = np.sqrt(np.mean(np.square(behind[np.isfinite(behind)]))) or 1.0
    return (fit_temperature(-behind / size, truth, (0.01, 100.0), weights) or 1.0) / size
