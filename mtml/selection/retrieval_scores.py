"""The scores of search and of pairs, by name and task, and which rows count in them."""

import re
from typing import Any

import numpy as np

from mtml.data.examples import positions_by
from mtml.data.tasks import UNKNOWN
from mtml.numerics.linalg import Array
from mtml.selection import ACROSS, GOALS
from mtml.selection.folds import Layout
from mtml.selection.held_out import HeldOut
from mtml.selection.retrieval import Curve, Search, average_precisions, ranked

NO_MATCH = "a query's class has no other row to find"


def goal_scores(goal: str, layout: Layout) -> list[str]:
    """The usual scores of one of `GOALS`, the deciding one first: across tasks where they can."""
    scopes = [s for s in (ACROSS, "") if Search(*layout, across=s == ACROSS).matches.any()]
    if not layout.shares_labels:
        scopes = scopes[-1:]
    return [name + scope for scope in scopes or [""] for name in GOALS[goal]]


def scored_queries(name: str, layout: Layout, asking: Array | None = None) -> dict[int, Any]:
    """For each task, the positions of its rows that count in a score, or why it has none."""
    search, found = Search(*layout, across=name.endswith(ACROSS)), dict[int, Any]()
    asking = np.arange(len(layout.tasks)) if asking is None else asking
    where, are_pairs = "in another task" if search.across else "in its task", "pair" in name
    for task, own in positions_by(layout.tasks[asking]):
        own = asking[own]
        found[task] = own if are_pairs else own[search.matches[own] > 0]
        if not search.matches[own].any():
            found[task] = f"no row has another of its class {where}, outside its group"
            if are_pairs:
                found[task] += ", so that all pairs are of one kind"
        elif are_pairs and np.array_equal(search.matches[own], search.candidates[own]):
            found[task] = "all pairs are of one kind, since there is one class only"
        elif _depth(name) > (most := search.candidates[found[task]].max()):
            found[task] = f"k is beyond the gallery of a task, which has {most:,} rows (lower k)"
    return found


def _depth(name: str) -> int:
    """The k of recall@k, and else 0."""
    return int(re.sub(r"\D", "", name) or 0)


def first_results(name: str, held: HeldOut) -> Array:
    """The class of each row's first result in the search of that score, or else its prediction."""
    _, search, embedded = _searched(name, held)
    return search.nearest_labels(embedded, held.predicted)


def _searched(name: str, held: HeldOut) -> tuple[Layout, Search, Any]:
    layout = Layout.of(held.tasks, held.labels, held.groups)
    layout = layout._replace(tasks=held.tasks, classes=held.labels)  # Results go by these codes.
    search = Search(*layout, across=name.endswith(ACROSS))
    return layout, search, held.embedded_in_common if search.across else held.embedded


def search_score(name: str, held: HeldOut) -> dict[int, Any]:
    """Each task's value of a score of search or of pairs, or in words why it has none."""
    layout, search, embedded = _searched(name, held)
    kind = name.removesuffix(ACROSS)
    found = scored_queries(name, layout, held.queries)
    asked = np.bincount(held.tasks if held.queries is None else held.tasks[held.queries])
    for task, queries in list(found.items()):
        if isinstance(queries, str):
            continue
        if "pair" in kind:
            curve = Curve.of(search, embedded, queries)
            found[task] = curve.area if kind == "pair_roc_auc" else -curve.equal_error_rate
            continue
        if len(queries) < asked[task]:
            found[UNKNOWN] = NO_MATCH
        values = (
            average_precisions(hits, first_r=kind == "map@r")
            if kind.startswith("map")
            else hits[:, : _depth(kind)].any(axis=1)
            for hits in ranked(search.blocks(embedded, queries))
        )
        found[task] = np.concatenate(list(values)).mean()
    return found
