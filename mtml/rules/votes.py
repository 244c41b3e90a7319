"""The nearest training rows vote."""

from dataclasses import dataclass
from typing import Self

from mtml.linalg import Array
from mtml.neighbors import vote_shares
from mtml.rules.base import Gallery


@dataclass(frozen=True)
class Votes:
    """Each class's share of the votes."""

    @classmethod
    def fit(cls, gallery: Gallery) -> Self:
        return cls()

    def probabilities(self, gallery: Gallery, queries: Array, tasks: Array) -> Array:
        _, voters = gallery.nearest(queries, tasks, gallery.n_votes)
        return vote_shares(voters, gallery.examples.labels, gallery.examples.n_classes)
