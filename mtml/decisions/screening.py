"""Choose the unlabelled rows to learn from.

Self-training gives every row one of the known classes. So two kinds of row are left out: those far
from their task's labelled rows, which may be noise, and those in a cluster with far fewer labels
than chance would give it, which may be of a class that nobody labelled.
"""

import numpy as np
from scipy.special import pdtr

from mtml.data.clusters import k_means
from mtml.data.examples import UNLABELLED, Examples
from mtml.decisions.typicality import Typicality
from mtml.ensemble.ensemble import canonical_order
from mtml.metrics.embeddings import principal
from mtml.numerics.linalg import Array

#: Of more unlabelled rows, or of more rows times classes, a sample is used.
MOST_ROWS, MOST_CELLS = 10_000, 1 << 22
LEAST_TYPICALITY = 0.01
ROWS_FOR_AXES = 400
#: There is a cluster for so many labelled rows. It is left out if its labels are this unlikely few.
ROWS_PER_CLUSTER, MOST_CLUSTERS, LEAST_CHANCE = 8, 50, 0.02


def sampled(rows: Array, tasks: Array, like: Examples, groups: Array | None = None) -> Examples:
    """Enough of these unlabelled rows, whatever order they came in, with the codes of `like`."""
    labels = np.full(len(rows), UNLABELLED)
    found = Examples(
        rows,
        labels,
        tasks,
        like.n_classes,
        like.n_tasks,
        groups=groups,
        shared_classes=like.shares_labels,
    )
    order = canonical_order(found)
    most = min(MOST_ROWS, MOST_CELLS // like.n_classes + 1)
    return found[order[found[order].sample(most, keep_tasks=True)]]


def screened(pool: Examples, labelled: Examples, typicality: Typicality) -> Examples:
    """It looks at where the labelled rows lie, and not at their classes."""
    distances = typicality.measure(labelled, pool.rows, pool.tasks)
    is_near = typicality.shares(distances, pool.tasks) >= LEAST_TYPICALITY
    # Where most rows of a task are far, the others are taken to be near by chance.
    is_mostly_near = 2 * np.bincount(pool.tasks, is_near) >= np.bincount(pool.tasks)
    if not len(pool := pool[is_near & is_mostly_near[pool.tasks]]):
        return pool
    labelled = labelled[canonical_order(labelled)]
    labelled = labelled[np.isin(labelled.tasks, pool.tasks)]
    labelled = labelled[labelled.sample(MOST_ROWS, keep_tasks=True)]
    scales = typicality.scales
    return pool[_is_among_labels(pool.scaled(scales), labelled.scaled(scales))]


def _is_among_labels(pool: Examples, labelled: Examples) -> Array:
    space = principal(labelled.rows, pool.rows[:: len(pool) // ROWS_FOR_AXES + 1])
    rows = space(np.vstack([labelled.rows, pool.rows]))
    tasks, n = np.append(labelled.tasks, pool.tasks), len(labelled)
    chances = np.bincount(labelled.tasks, minlength=pool.n_tasks)[tasks] / np.bincount(tasks)[tasks]
    count = np.clip(min(n, len(pool)) // ROWS_PER_CLUSTER, 2, MOST_CLUSTERS)
    is_among = np.ones(len(pool), bool)
    for seed in range(2):
        _, clusters = k_means(rows, count, seed=seed)
        found = np.bincount(clusters[:n], minlength=count)
        is_among &= (pdtr(found, np.bincount(clusters, chances, count)) > LEAST_CHANCE)[
            clusters[n:]
        ]
    return is_among
