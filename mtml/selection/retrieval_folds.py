"""Folds on which a metric is scored for search or verification.

The held-out rows of a fold search only among each other, so a fold must be large and must hold
matches: there are three folds, and the rows of a small class are dealt into them in twos. To score
search among classes that training never saw, each fold instead holds out a third of the classes,
and the metric is learned on the others.
"""

import numpy as np

from mtml.data.examples import joint_codes, positions_by
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array
from mtml.selection import ACROSS
from mtml.selection.folds import Layout, Split, deal
from mtml.selection.retrieval import Search

#: A third of the classes, or of the rows, is held out at a time.
CLASS_TURNS = FOLDS = 3
MOST_QUERIES = 500


def held_out_classes(layout: Layout, turn: int, ranks: Array) -> Array:
    """Whether each row is of the third of the classes whose turn it is.

    They are dealt in the order of `ranks`, each task's apart if they have their own. At least two
    are held out, since a search among one class cannot fail, and at least two stay.
    """
    require_classes_to_hold_out(layout)
    held = []
    for own in _dealt_apart(layout):
        own = np.roll(own[np.argsort(ranks[own])], -(turn * len(own) // CLASS_TURNS))
        held.append(own[: max(round(len(own) / CLASS_TURNS), 2)])
    return np.isin(layout.classes, np.concatenate(held))


def can_hold_out_classes(layout: Layout) -> bool:
    return bool(_dealt_apart(layout))


def _dealt_apart(layout: Layout) -> list[Array]:
    """All classes, or each task's own, where there are enough to hold some out."""
    first = np.unique(layout.classes, return_index=True)[1]
    homes = np.zeros_like(first) if layout.shares_labels else layout.tasks[first]
    return [own for _, own in positions_by(homes) if len(own) >= 4]


def require_classes_to_hold_out(layout: Layout) -> None:
    if not can_hold_out_classes(layout):
        raise InputError(
            "holding out whole classes needs a task with at least 4 of them, 2 to learn from and "
            "2 to search among; do without unseen classes"
        )


def without_classes(
    layout: Layout, train: Array, pool: Array, is_held: Array
) -> tuple[Array, Array]:
    """Take the held-out classes out of `train`, and find their test rows in `pool`.

    A test row never shares its group with a training row.
    """
    train = train[~is_held[train]]
    return train, pool[is_held[pool] & ~np.isin(layout.groups[pool], layout.groups[train])]


def fold_of_classes(layout: Layout, fold: Array, is_held: Array) -> tuple[Array, Array]:
    """Split all rows so that the held-out classes are tested, and the others trained on.

    A group with both kinds of class is tested if it is in `fold`, and otherwise trained on.
    """
    is_tested = np.isin(layout.groups, layout.groups[fold[is_held[fold]]])
    return without_classes(layout, np.flatnonzero(~is_tested), np.arange(len(is_held)), is_held)


def deal_for_search(name: str, layout: Layout, n_folds: int, ranks: Array) -> Array:
    """Each row's fold. Where most rows would find no match in theirs, groups are dealt in twos.

    Letting them search the training rows instead would flatter the metric that overfits most.
    """
    folds, across = deal(layout, n_folds, ranks, spread=False), name.endswith(ACROSS)
    apart = Search(layout.tasks, joint_codes(layout.classes, folds), layout.groups, across)
    if 2 * np.count_nonzero(apart.matches) > np.count_nonzero(Search(*layout, across).matches):
        return folds
    if across:
        layout = layout._replace(tasks=np.zeros_like(layout.tasks))
    firsts = np.arange(len(ranks))
    for groups in layout.stratified_groups(ranks):
        firsts[groups] = groups[np.arange(len(groups)) // 2 * 2]
    kept, twos = np.unique(firsts, return_inverse=True)
    return deal(layout._replace(groups=twos[layout.groups]), n_folds, ranks[kept], spread=False)


def search_splits(
    name: str, layout: Layout, rng: np.random.RandomState, *, unseen_classes: bool
) -> list[Split]:
    """Training and held-out rows to tune on. Classes are held out only if there are enough."""
    places = deal_for_search(name, layout, FOLDS, rng.permutation(layout.n_groups))
    splits = [(np.flatnonzero(places != at), np.flatnonzero(places == at)) for at in range(FOLDS)]
    ranks = rng.permutation(layout.classes.max() + 1)
    if unseen_classes and can_hold_out_classes(layout):
        splits = [
            fold_of_classes(layout, test, held_out_classes(layout, turn, ranks))
            for turn, (_, test) in enumerate(splits)
        ]
    # Neither ties nor the choice of queries may go by the order of the table.
    return [
        Split(train, rng.permutation(test)) for train, test in splits if len(train) and len(test)
    ]


def sample_of_classes(classes: Array, most: int, rng: np.random.RandomState) -> Array:
    """Draw the positions of at most `most` rows.

    Whole classes are dropped before any gets too small for its rows to find matches.
    """
    if len(classes) <= most:
        return np.arange(len(classes))
    parts = [rng.permutation(own) for _, own in positions_by(classes)]
    each = max(most // len(parts), 12)
    chosen = np.concatenate([parts[at][:each] for at in rng.permutation(len(parts))])
    return np.sort(chosen[:most])
