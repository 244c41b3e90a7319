"""Gaussian classes whose means and covariances may also rest on rows with guessed labels.

A few labelled rows cannot show a covariance, but many guessed rows can. Each task's class means are
shrunk as in `Prototypes`. Rows are whitened by the covariance within all classes, and along the
leading axes each class has a covariance of its own, which is shrunk to that common one.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from mtml.data.examples import Examples, concatenated, means_by, positions_by
from mtml.data.tasks import UNKNOWN
from mtml.ensemble.member import Lookup
from mtml.numerics.linalg import Array, gram

#: A class's mean over all tasks, and the common covariance, count as so many of its own rows.
MEAN_POOLING, COVARIANCE_POOLING = 10.0, 60.0
#: This share of the mean variance is added in every direction.
FLOOR = 0.1
#: The classes' own covariances cover so many columns, which should be leading principal axes.
OWN_AXES = 30

_NOTHING = partial(np.empty, 0)


@dataclass(frozen=True, eq=False)
class GaussianClasses:
    """A rule for the tasks of its fit."""

    #: Whether the guesses that it learns from are brought to the labelled rows' class shares.
    matched: bool

    #: The classes (T, K) that each task may have, and their whitened means (T, K, d).
    classes: Array = field(default_factory=_NOTHING)
    means: Array = field(default_factory=_NOTHING)
    whitening: Array = field(default_factory=_NOTHING)
    #: Each class's precision matrix on the leading whitened axes, less the identity.
    precisions: Array = field(default_factory=_NOTHING)
    #: For each task and class, the log of its prior over its Gaussian's volume.
    constants: Array = field(default_factory=_NOTHING)

    @property
    def per_task(self) -> bool:
        return True

    @property
    def title(self) -> str:
        return "self-trained Gaussians" + (", matched shares" if self.matched else "")

    def fit(self, examples: Examples, guessed: Examples | None = None) -> Self:
        """A `guessed` row stands once for each class that it may have, weighted by its share."""
        masses, classes = examples.class_masses, examples.class_columns
        # A task without labels takes the mean task's priors.
        log_priors = np.log(np.where(masses.any(1, keepdims=True), masses, masses.mean(axis=0)) + 1)
        examples = replace(examples, weights=None, groups=None)
        if guessed is not None:
            examples = concatenated(examples, guessed)
        rows, labels, weights = examples.rows, examples.labels, examples.row_weights
        own = means_by(rows, examples.strata, weights=weights)
        residuals = (rows - own[examples.strata]) * np.sqrt(weights)[:, None]
        covariance = gram(residuals) / weights.sum()
        floor = FLOOR * np.trace(covariance) / len(covariance) + 1e-6 * rows.var(axis=0).mean()
        # A triangular whitening keeps the leading axes among themselves.
        root = np.linalg.cholesky(covariance + (floor or 1.0) * np.eye(len(covariance)))
        whitening = np.linalg.inv(root).T
        leading = whitening[:OWN_AXES, :OWN_AXES]
        residuals, floors = residuals[:, :OWN_AXES] @ leading, floor * gram(leading)
        covariances = np.tile(np.eye(len(leading)), (examples.n_classes, 1, 1))
        for label, members in positions_by(labels):
            mass = weights[members].sum()
            scatter = gram(residuals[members]) + mass * floors
            covariances[label] *= COVARIANCE_POOLING / (mass + COVARIANCE_POOLING)
            covariances[label] += scatter / (mass + COVARIANCE_POOLING)
        return replace(
            self,
            classes=classes,
            means=_shrunk_means(examples, own, classes) @ whitening,
            whitening=whitening,
            precisions=np.linalg.inv(covariances) - np.eye(len(leading)),
            constants=log_priors - np.linalg.slogdet(covariances)[1] / 2,
        )

    def unfitted(self) -> Self:
        return type(self)(self.matched)

    def of_first_task(self) -> Self:
        return replace(
            self, classes=self.classes[:1], means=self.means[:1], constants=self.constants[:1]
        )

    def scores(self, queries: Array, tasks: Array, training_rows: Lookup | None = None) -> Array:
        scores = np.full((len(queries), len(self.precisions)), -np.inf)
        for task, asked in positions_by(tasks):
            assert task != UNKNOWN
            rows = queries[asked] @ self.whitening
            for label, mean in zip(self.classes[task], self.means[task], strict=True):
                residuals = rows - mean
                leading = residuals[:, :OWN_AXES]
                distances = np.square(residuals).sum(axis=1)
                distances += (leading @ self.precisions[label] * leading).sum(axis=1)
                scores[asked, label] = self.constants[task, label] - distances / 2
        return scores


def _shrunk_means(examples: Examples, own: Array, classes: Array) -> Array:
    """The means (T, K, d) of each task's `classes`, from those of the strata that have rows."""
    tasks, labels = np.nonzero(examples.class_masses)
    masses, offsets = examples.class_masses[tasks, labels], np.zeros((len(classes), own.shape[1]))
    for _ in range(3 if examples.shares_labels else 1):
        pooled = means_by(own - offsets[tasks], labels, examples.n_classes, masses)
        if examples.shares_labels:
            offsets = means_by(own - pooled[labels], tasks, examples.n_tasks, masses)
    means = pooled[classes] + offsets[:, None]
    columns = (classes[tasks] == labels[:, None]).argmax(axis=1)
    trust = (masses / (masses + MEAN_POOLING))[:, None]
    means[tasks, columns] += trust * (own - means[tasks, columns])
    return means
