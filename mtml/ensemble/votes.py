"""The nearest training rows vote."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from mtml.data.neighbors import vote_shares
from mtml.ensemble.calibration import NEIGHBORS
from mtml.ensemble.gallery import Gallery
from mtml.numerics.linalg import Array


@dataclass(frozen=True)
class Votes:
    """The rule with nothing to learn. An estimator holds either this or an `Ensemble`."""

    unlabelled_tasks: ClassVar[tuple[()]] = ()

    def probabilities(self, gallery: Gallery, queries: Array, tasks: Array) -> Array:
        """Each class's share of the votes, in which a row counts by its weight."""
        examples = gallery.examples
        if examples.weights is None or gallery.n_votes > 1:
            _, voters = gallery.nearest(queries, tasks, gallery.n_votes)
        else:
            # A lone vote always wins. So the voter is the row with most weight per volume.
            distances, near = gallery.nearest(queries, tasks, NEIGHBORS)
            reaches = np.where(near < 0, 1, examples.weights[near]) ** (1 / queries.shape[1])
            voters = np.take_along_axis(near, (distances / reaches).argmin(axis=1)[:, None], axis=1)
        return vote_shares(voters, examples.labels, examples.n_classes, examples.weights)

    def with_new_tasks(self, gallery: Gallery, classes: Array, tasks: Array) -> Self:
        return self

    def without_rows(self, gallery: Gallery | None, *, features: Array, classes: Array) -> Self:
        return self
