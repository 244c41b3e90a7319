"""Sets of classes and thresholds for a sensitivity, from held-out probabilities.

Both are one cutoff. Of n held-out values, a new one reaches the kth smallest with a chance of
1 - k / (n + 1). For a set, the values are the probabilities of the true classes, and the set holds
the classes that reach the cutoff (the least ambiguous sets of Sadinle, Lei and Wasserman, 2019).
For a sensitivity, they are the positive rows' probabilities of being positive.

The same rows chose the members' weights, so the rates are estimates and not guarantees.
"""

from collections.abc import Sequence
from math import ceil, floor

import numpy as np

from mtml.ensemble.held_out import HeldOutProbabilities
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array

_ROUNDING = 1e-9


def rows_needed(share: float) -> int:
    """The fewest held-out values whose smallest is reached by this share of new values."""
    return max(ceil(share / (1 - share) - _ROUNDING), 1)


def cutoff(values: Array, share: float, weights: Array | None = None) -> float:
    """The highest of the values that a new one reaches with at least this chance."""
    order = np.argsort(values)
    counts = np.ones(len(values)) if weights is None else weights[order] / weights.mean()
    rank = np.searchsorted(counts.cumsum(), (len(values) + 1) * (1 - share) + _ROUNDING)
    return float(values[order[max(int(rank), 1) - 1]])


def in_set(probabilities: Array, cutoffs: Array | float) -> Array:
    """With one cutoff, or one for each row. A class that a row cannot have is never in its set."""
    return (probabilities >= np.reshape(cutoffs, (-1, 1))) & (probabilities > 0)


def set_cutoff(sources: Sequence[HeldOutProbabilities], coverage: float) -> float:
    """The probability that puts a class in the set, by the first source with enough rows."""
    rows = _first_with_enough(sources, coverage, "coverage", "held-out rows")
    return cutoff(rows.probability_of(rows.labels), coverage)


def sensitivity_cutoff(
    sources: Sequence[HeldOutProbabilities], sensitivity: float, positive: int, name: object
) -> float:
    """The probability that flags a row, by the first source with enough positive rows.

    Where a class is common, its rows get high probabilities, and there are many of them. Pooled,
    they would set the cutoff too high for the other tasks. So the mean of the tasks' sensitivities
    must reach the request too.
    """
    positives = [source[source.labels == positive] for source in sources]
    rows = _first_with_enough(
        positives, sensitivity, "sensitivity", f"held-out rows of class {name!r}"
    )
    values, by_task = rows.probability_of(positive), 1 / np.bincount(rows.tasks)[rows.tasks]
    return min(cutoff(values, sensitivity), cutoff(values, sensitivity, by_task))


def _first_with_enough(
    candidates: Sequence[HeldOutProbabilities], share: float, rate: str, rows: str
) -> HeldOutProbabilities:
    needed = rows_needed(share)
    for candidate in candidates:
        if len(candidate) >= needed:
            return candidate
    count = max(map(len, candidates))
    digits = max(len(str(count)), 2)
    most = floor(10**digits * count / (count + 1)) / 10**digits
    fix = f"Ask for at most {most:g}, or fit on more rows." if count else "Fit on more rows."
    raise InputError(
        f"A {rate} of {share:g} needs at least {needed:,} {rows}, and the model has "
        f"{count:,}. {fix}"
    )
