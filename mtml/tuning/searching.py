"""Folds on which a metric is scored for search or verification."""

import numpy as np

from mtml.examples import members
from mtml.exceptions import InputError
from mtml.linalg import Array
from mtml.tuning.folds import Layout, deal
from mtml.tuning.scores import Scorer, scored_queries
from mtml.tuning.search import Fold

#: One class in so many is held out at a time.
CLASS_TURNS = 3
FOLDS = 3
MOST_QUERIES = 500


def held_out_classes(layout: Layout, turn: int, ranks: Array) -> Array:
    """Whether each row is of the third of the classes whose turn it is.

    They are dealt in the order of `ranks`, each task's apart if they have their own. At least two
    are held out, since a search among one class cannot fail, and at least two stay.
    """
    classes, first = np.unique(layout.classes, return_index=True)
    homes = layout.tasks[first] * (not layout.shares_labels)
    held = []
    for _, own in members(homes):
        if len(own) >= 4:
            own = np.roll(own[np.argsort(ranks[own])], -(turn * len(own) // CLASS_TURNS))
            held.append(classes[own[: max(round(len(own) / CLASS_TURNS), 2)]])
    if not held:
        raise InputError(
            "holding out whole classes needs a task with at least 4 of them, 2 to learn from and "
            "2 to search among; do without unseen classes"
        )
    return np.isin(layout.classes, np.concatenate(held))


def can_hold_out_classes(layout: Layout) -> bool:
    homes = layout.tasks * (not layout.shares_labels)
    return any(len(np.unique(layout.classes[own])) >= 4 for _, own in members(homes))


def without_classes(
    layout: Layout, train: Array, pool: Array, is_held: Array
) -> tuple[Array, Array]:
    """The training rows of the other classes, and the held rows of `pool` outside their groups."""
    train = train[~is_held[train]]
    return train, pool[is_held[pool] & ~np.isin(layout.groups[pool], layout.groups[train])]


def search_folds(
    name: str, X: Array, layout: Layout, rng: np.random.RandomState, *, unseen_classes: bool
) -> list[Fold]:
    """For the score of that name. Classes are held out only if there are enough of them."""
    unseen_classes = unseen_classes and can_hold_out_classes(layout)
    count = CLASS_TURNS if unseen_classes else FOLDS
    places = deal(layout, count, rng.permutation(layout.n_groups), spread=False)
    ranks, y, folds = rng.permutation(layout.classes.max() + 1), layout.classes, []
    for at in range(count):
        train, test = np.flatnonzero(places != at), np.flatnonzero(places == at)
        if unseen_classes:
            is_held = held_out_classes(layout, at, ranks)
            train, test = without_classes(layout, train, np.arange(len(y)), is_held)
        if not (len(train) and len(test)):
            continue
        # A metric draws its training rows together, which would flatter the one that overfits
        # most. So they are searched only where the held-out rows are too few to find each other.
        found = scored_queries(name, layout.part(test)).values()
        lines = test
        if 2 * sum(len(own) for own in found if not isinstance(own, str)) <= len(test):
            lines = np.append(test, train[np.isin(y[train], y[test])])
        lines = rng.permutation(lines)  # Ties must not go by the order of the table.
        queries = np.flatnonzero(np.isin(lines, test))[:MOST_QUERIES]
        known = layout.shares_labels, layout.tasks[lines], layout.groups[lines], queries
        scorer = Scorer(name, *known)
        folds.append(Fold((X[train], y[train]), (X[lines], y[lines]), np.empty(0), scorer))
    return folds


def sample_of_classes(classes: Array, most: int, rng: np.random.RandomState) -> Array:
    """About so many positions. Classes go before they get too small for their rows to match."""
    if len(classes) <= most:
        return np.arange(len(classes))
    parts = [rng.permutation(own) for _, own in members(classes)]
    each = max(most // len(parts), 12)
    chosen = np.concatenate([parts[at][:each] for at in rng.permutation(len(parts))])
    return np.sort(chosen[:most])
