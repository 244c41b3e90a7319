"""The nearest class mean, with each task's means shrunk to what all tasks show.

A task with n rows of a class puts its prototype at

    (n own mean + pooling (pooled mean + task's offset)) / (n + pooling)

so a task with few rows leans on the others. A row's score for the class is the log of the class's
size, less its squared distance to the prototype over twice the variance within classes.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from mtml.data.examples import Examples, means_by, positions_by
from mtml.data.neighbors import Points
from mtml.data.tasks import UNKNOWN
from mtml.ensemble.member import Lookup
from mtml.metrics.closed_forms import task_offsets
from mtml.numerics.caching import Caching
from mtml.numerics.linalg import Array

_NOTHING = partial(np.empty, 0)


class _TaskPrototypes(NamedTuple):
    classes: Array
    means: Points


@dataclass(frozen=True, eq=False)
class Prototypes(Caching):
    """Gaussian classes of one spherical spread."""

    #: The class's mean over all tasks counts as this many of a task's own rows.
    pooling: float
    #: Whether that mean is moved by the task's offset.
    aligned: bool = False

    pooled: Array = field(default_factory=_NOTHING)
    offsets: Array = field(default_factory=_NOTHING)
    #: The mean of each class that a task has, task by task.
    own: Array = field(default_factory=_NOTHING)
    #: The number of rows (tasks + 1, classes). The last line is for all tasks together.
    sizes: Array = field(default_factory=_NOTHING)
    log_priors: Array = field(default_factory=_NOTHING)
    variance: float = 1.0

    @property
    def per_task(self) -> bool:
        return not self.pooling

    @property
    def title(self) -> str:
        sharing = {0: "own", np.inf: "pooled"}.get(self.pooling, "partly pooled")
        return f"prototypes, {sharing}, aligned" if self.aligned else f"prototypes, {sharing}"

    def fit(self, examples: Examples) -> Self:
        rows, weights = examples.rows, examples.row_weights
        offsets = np.zeros((examples.n_tasks, rows.shape[1]))
        if self.aligned:
            offsets = task_offsets(examples)
        own = means_by(rows, examples.strata, weights=weights)
        masses = np.vstack([examples.class_masses, examples.class_masses.sum(axis=0)])
        return replace(
            self,
            pooled=means_by(
                rows - offsets[examples.tasks], examples.labels, examples.n_classes, weights
            ),
            offsets=offsets,
            own=own,
            sizes=np.vstack([examples.class_sizes, examples.class_sizes.sum(axis=0)]),
            log_priors=np.log(masses + 1),
            variance=float(
                np.square(rows - own[examples.strata]).mean() + 1e-6 * rows.var(0).mean()
            ),
        )

    def unfitted(self) -> Self:
        return type(self)(self.pooling, self.aligned)

    def scores(self, queries: Array, tasks: Array, training_rows: Lookup) -> Array:
        distances = np.empty((len(queries), len(self.pooled)))
        for task, asked in positions_by(tasks):
            rows, own = queries[asked], None if task == UNKNOWN else self._prototypes_of(task)
            if own is None or len(own.classes) < len(self.pooled):
                shifted = rows if task == UNKNOWN else rows - self.offsets[task]
                distances[asked] = self._pooled_means.squared_distances(shifted)
            if own is not None:
                distances[asked[:, None], own.classes] = own.means.squared_distances(rows)
        return self.log_priors[tasks] - distances / (2 * self.variance or 1)

    def summary(self) -> Self:
        """What serves unknown tasks: the class means over all tasks, and nothing of any one."""
        totals = {name: getattr(self, name)[UNKNOWN:] for name in ("sizes", "log_priors")}
        return replace(self, offsets=self.offsets[:0], own=self.own[:0], **totals)

    @cached_property
    def _pooled_means(self) -> Points:
        return Points(self.pooled)

    @cached_property
    def _starts(self) -> Array:
        """Where each task's means begin in `own`."""
        return np.append(0, np.count_nonzero(self.sizes, axis=1).cumsum())

    @cached_property
    def _by_task(self) -> dict[int, _TaskPrototypes]:
        return {}

    def _prototypes_of(self, task: int) -> _TaskPrototypes | None:
        """Those of the classes that the task has rows of. They are computed on first use."""
        if task not in self._by_task and len(classes := np.flatnonzero(self.sizes[task])):
            sizes = self.sizes[task, classes]
            trust = (sizes / (sizes + self.pooling))[:, None]
            own = self.own[self._starts[task] : self._starts[task + 1]]
            means = trust * own + (1 - trust) * (self.pooled[classes] + self.offsets[task])
            self._by_task[task] = _TaskPrototypes(classes, Points(means))
        return self._by_task.get(task)
