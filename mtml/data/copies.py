"""Find the rows that are copies of one another, so that no split separates them.

A copy on the other side of a split is predicted from memory, which flatters any score. But where
the columns are coarse, different cases have equal rows by chance, and grouping those would hold out
whole regions of the data. So a repeated row counts as copied only if chance does not explain it:

    number of rows x product over the columns of the share of distinct rows with its value

is how many equal rows independent columns would give, and must be below LEAST_CHANCE.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mtml.data.examples import codes, joint_codes
from mtml.numerics.linalg import Array

LEAST_CHANCE = 0.05
#: Columns that depend on each other make equal rows likelier than the formula says. That shows when
#: more than this share of the supposed copies differ in their label.
MOST_CONFLICTS = 0.2
#: With fewer distinct rows than this, the columns' shares say nothing.
FEWEST_DISTINCT = 10
#: Copies may chain the given groups together, but not into more than this share of the rows.
LARGEST_CHAIN = 0.3


def originals(rows: Array, labels: Array, tasks: Array) -> Array:
    """For each row, the position of the first of its copies. Most often that is its own."""
    own = np.arange(len(rows))
    # Adding 0 turns -0.0 into 0.0, and as bytes NaN equals NaN.
    as_bytes = np.ascontiguousarray(rows + 0.0).view(np.dtype((np.void, 8 * rows.shape[1]))).ravel()
    _, firsts, kinds, counts = np.unique(
        as_bytes, return_index=True, return_inverse=True, return_counts=True
    )
    if not FEWEST_DISTINCT <= len(firsts) < len(rows):
        return own
    log_chances = np.full(len(firsts), np.log(len(rows)))
    for column in rows[firsts].T:
        values = codes(column)
        log_chances += np.log(np.bincount(values)[values] / len(firsts))
    is_copied = ((counts > 1) & (log_chances < np.log(LEAST_CHANCE)))[kinds]
    if not is_copied.any() or _often_conflict(
        kinds[is_copied], labels[is_copied], tasks[is_copied]
    ):
        return own
    return np.where(is_copied, firsts[kinds], own)


def count_copies(rows: Array, labels: Array, tasks: Array) -> int:
    """How many rows are copies of an earlier one."""
    return int(np.count_nonzero(originals(rows, labels, tasks) != np.arange(len(rows))))


def are_copies_of(others: Array, rows: Array, labels: Array, tasks: Array) -> Array:
    """Which of the `others`, which have no labels, are copies of one of these labelled rows."""
    if not (len(rows) and len(others)):
        return np.zeros(len(others), bool)
    # As a task of their own, they cannot conflict with any label.
    apart = np.full(len(others), -1)
    labels, tasks = (np.concatenate([codes(column), apart]) for column in (labels, tasks))
    return originals(np.vstack([rows, others]), labels, tasks)[len(rows) :] < len(rows)


def groups_with_copies(
    rows: Array, labels: Array, tasks: Array, groups: Array | None
) -> Array | None:
    """The codes of groups that hold the given ones and the copies whole. None without either."""
    firsts = originals(rows, labels, tasks)
    if np.array_equal(firsts, np.arange(len(rows))):
        return groups
    if groups is None:
        return codes(firsts)
    size = groups.max() + 1
    links = coo_array((np.ones(len(rows)), (groups, groups[firsts])), shape=(size, size))
    joined = connected_components(links, directed=False)[1][groups]
    most = max(LARGEST_CHAIN * len(rows), 2 * np.bincount(groups).max())
    is_too_large = np.bincount(joined)[joined] > most
    return codes(np.where(is_too_large, size + groups, joined))


def _often_conflict(kinds: Array, labels: Array, tasks: Array) -> bool:
    """Tasks may label one row differently, so only the copies within a task are compared."""
    sets = joint_codes(kinds, codes(tasks))
    one_of_each_label = np.unique(joint_codes(sets, codes(labels)), return_index=True)[1]
    n_labels = np.bincount(sets[one_of_each_label])[np.bincount(sets) > 1]
    return int(np.count_nonzero(n_labels > 1)) > max(MOST_CONFLICTS * len(n_labels), 2)
