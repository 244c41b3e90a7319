"""The rates to expect of a decision, as counted on held-out rows."""

from typing import NamedTuple, Self

import numpy as np

from mtml.decisions.cutoffs import in_set
from mtml.ensemble.held_out import HeldOutProbabilities
from mtml.numerics.linalg import Array

#: A rate that is counted on fewer independent rows says too little to be shown.
FEWEST_ROWS = 10
_Z = 1.96


class Rate(NamedTuple):
    """A share of some rows, with Wilson's 95% interval."""

    share: float
    low: float
    high: float
    n_rows: int
    can_tell: bool

    @classmethod
    def of(cls, hits: Array, groups: Array) -> Self:
        if not len(hits):
            return cls(share=np.nan, low=0.0, high=1.0, n_rows=0, can_tell=False)
        # A group's rows tell less than as many independent rows, and more than one row.
        count, share = np.sqrt(len(hits) * len(np.unique(groups))), float(hits.mean())
        centre = (share * count + _Z**2 / 2) / (count + _Z**2)
        reach = _Z * np.sqrt(share * (1 - share) * count + _Z**2 / 4) / (count + _Z**2)
        return cls(
            share=share,
            low=max(centre - reach, 0.0),
            high=min(centre + reach, 1.0),
            n_rows=len(hits),
            can_tell=count >= FEWEST_ROWS,
        )


class FlagRates(NamedTuple):
    sensitivity: Rate
    specificity: Rate


class SetRates(NamedTuple):
    #: The share of the rows whose set is not exactly one class.
    referred: float
    #: Among the other rows. NaN if there are none.
    error: float


def flag_rates(held_out: HeldOutProbabilities, positive: int, threshold: float) -> FlagRates:
    """Of flagging the rows whose probability of the class `positive` reaches the threshold."""
    is_flagged = held_out.probability_of(positive) >= threshold
    is_positive, groups = held_out.labels == positive, held_out.groups
    return FlagRates(
        sensitivity=Rate.of(is_flagged[is_positive], groups[is_positive]),
        specificity=Rate.of(~is_flagged[~is_positive], groups[~is_positive]),
    )


def set_rates(held_out: HeldOutProbabilities, cutoff: float) -> SetRates:
    """Of the sets of the classes whose probabilities reach the cutoff."""
    is_decided = in_set(held_out.probabilities, cutoff).sum(axis=1) == 1
    is_missed = held_out.probability_of(held_out.labels) < cutoff
    error = is_missed[is_decided].mean() if is_decided.any() else np.nan
    return SetRates(referred=float(1 - is_decided.mean()), error=float(error))
