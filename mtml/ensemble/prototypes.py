"""The nearest class mean, with each task's means shrunk to what all tasks show."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from mtml.data.examples import Examples, means_by, positions_by
from mtml.data.neighbors import squared_distances
from mtml.data.tasks import UNKNOWN
from mtml.ensemble.base import Lookup
from mtml.metrics.closed_forms import task_offsets
from mtml.numerics.linalg import Array

# A mean of fewer rows would give them away.
FEWEST_ROWS_BEHIND_A_MEAN = 3
_NOTHING = partial(np.empty, 0)


@dataclass(frozen=True, eq=False)
class Prototypes:
    """Gaussian classes of one spherical spread."""

    #: As how many of a task's own rows the class's mean over all tasks counts.
    pooling: float
    #: Whether that mean is moved by the task's offset.
    aligned: bool = False

    pooled: Array = field(default_factory=_NOTHING)
    offsets: Array = field(default_factory=_NOTHING)
    #: The mean of each class that a task has, task by task.
    own: Array = field(default_factory=_NOTHING)
    #: By task, then once for all tasks, and by class.
    sizes: Array = field(default_factory=_NOTHING)
    log_priors: Array = field(default_factory=_NOTHING)
    variance: float = 1.0

    @property
    def alone(self) -> bool:
        return not self.pooling

    @property
    def title(self) -> str:
        sharing = "pooled" if self.pooling == np.inf else "partly pooled" if self.pooling else "own"
        return f"prototypes, {sharing}" + ", aligned" * self.aligned

    def fit(self, known: Examples) -> Self:
        rows, weights = known.rows, known.row_weights
        offsets = task_offsets(known) if self.aligned else np.zeros((known.n_tasks, rows.shape[1]))
        own = means_by(rows, known.strata, weights=weights)
        masses = np.vstack([known.class_masses, known.class_masses.sum(axis=0)])
        return replace(
            self,
            pooled=means_by(rows - offsets[known.tasks], known.labels, known.n_classes, weights),
            offsets=offsets,
            own=own,
            sizes=np.vstack([known.class_sizes, known.class_sizes.sum(axis=0)]),
            log_priors=np.log(masses + 1),
            variance=float(np.square(rows - own[known.strata]).mean() + 1e-6 * rows.var(0).mean()),
        )

    def unfitted(self) -> Self:
        return type(self)(self.pooling, self.aligned)

    def scores(self, queries: Array, tasks: Array, known: Lookup) -> Array:
        offsets = np.vstack([self.offsets, np.zeros(queries.shape[1])])
        distances = squared_distances(queries - offsets[tasks], self.pooled)
        starts = np.append(0, np.count_nonzero(self.sizes, axis=1).cumsum())
        for task, asked in positions_by(tasks):
            if task != UNKNOWN and len(has := np.flatnonzero(self.sizes[task])):
                trust = (self.sizes[task, has] / (self.sizes[task, has] + self.pooling))[:, None]
                own = self.own[starts[task] : starts[task + 1]]
                means = trust * own + (1 - trust) * (self.pooled[has] + offsets[task])
                distances[asked[:, None], has] = squared_distances(queries[asked], means)
        return self.log_priors[tasks] - distances / (2 * self.variance or 1)

    def summary(self) -> Self | None:
        """What serves unknown tasks, if that gives no row away."""
        if self.sizes[UNKNOWN].min() < FEWEST_ROWS_BEHIND_A_MEAN:
            return None
        totals = {name: getattr(self, name)[UNKNOWN:] for name in ("sizes", "log_priors")}
        return replace(self, offsets=self.offsets[:0], own=self.own[:0], **totals)
