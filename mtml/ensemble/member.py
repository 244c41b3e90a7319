"""A member of an ensemble is a rule on a metric. The rule knows nothing of how that was learned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from mtml.data.examples import Examples
from mtml.metrics.embeddings import Embedding
from mtml.numerics.linalg import Array

#: The name of the metric that the ensemble's own estimator has learned.
LEARNED = "learned"

#: Gives the embedded training rows at some positions, so that a rule need not store them again.
Lookup = Callable[[Array], Array]
#: Learns a metric from training rows. It must be picklable, to run on a cluster.
MetricLearner = Callable[[Examples], Embedding]


class Rule(Protocol):
    """From embedded rows to class scores, which an `Ensemble` calibrates and averages.

    It is a frozen dataclass of its settings and of what it has learned.
    """

    @property
    def per_task(self) -> bool:
        """Whether each task learns from its own rows alone. Such a rule serves no unknown task."""

    @property
    def title(self) -> str: ...

    def fit(self, examples: Examples) -> Self:
        """A copy that has learned from these embedded rows."""

    def unfitted(self) -> Self:
        """A copy with the settings alone."""

    def scores(self, queries: Array, tasks: Array, training_rows: Lookup) -> Array:
        """Higher for a likelier class (n, n_classes). A task may be UNKNOWN."""


@dataclass(frozen=True, eq=False)
class Member:
    """A rule, the name of its metric, and what held-out rows have said of the two."""

    metric: str
    rule: Rule
    #: Its probabilities are softmax(inverse_temperature x its scores).
    inverse_temperature: float = 1.0
    #: Its mean held-out Brier loss: 0 if it is sure and right, 2 if it is sure and wrong.
    loss: float = np.nan
    weight: float = 0.0


class EmbeddedRows:
    """Some rows as each rule sees them under one metric, computed once for all of its rules."""

    def __init__(self, embedding: Embedding, rows: Array, tasks: Array) -> None:
        self._embedding, self._rows, self._tasks = embedding, rows, tasks
        self._seen: dict[bool, Array] = {}

    def seen_by(self, rule: Rule) -> Array:
        """A rule that compares the rows of several tasks must see them all in one space."""
        common = not rule.per_task
        if common not in self._seen:
            self._seen[common] = self._embedding(self._rows, self._tasks, common=common)
        return self._seen[common]


#: Fits the rules of one metric, as `fit_rules` does. It must be picklable too.
RuleFitter = Callable[[Sequence[Rule], Examples, EmbeddedRows], list[Rule]]


def fit_rules(rules: Sequence[Rule], examples: Examples, embedded: EmbeddedRows) -> list[Rule]:
    return [rule.fit(examples.with_rows(embedded.seen_by(rule))) for rule in rules]


def by_metric(members: Sequence[Member]) -> dict[str, list[Member]]:
    """The members of each metric, in the order in which the metrics first appear."""
    found: dict[str, list[Member]] = {}
    for member in members:
        found.setdefault(member.metric, []).append(member)
    return found
