"""Whether a new task's rows should be moved to where the other tasks' rows lie.

A task's mean may differ because its sensor has an offset, and then moving its rows mends that. It
may also differ because it has more rows of some class, and then moving them does harm. The task's
own rows cannot tell which. So each labelled task is treated as new in turn, both ways.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from mtml.data.examples import Examples, codes, means_by
from mtml.ensemble.calibration import fit_scaled_inverse_temperature
from mtml.ensemble.prototypes import Prototypes
from mtml.ensemble.weighting import FOLDS, effective_count, mean_brier_losses
from mtml.metrics.embeddings import whitened
from mtml.numerics.linalg import Array
from mtml.selection.cross_fit import Outputs, cross_fit
from mtml.selection.folds import Split
from mtml.solver import solving

#: The mean of so many rows is trusted by half.
FEW_ROWS = 5
#: The new task may differ in another way than the others do, so its own rows always count.
MOST_SHARE = 0.75


def shifts(rows: Array, tasks: Array, centre: Array) -> Array:
    """How far each task's mean lies from the `centre`, less what a few rows cannot show."""
    sizes = np.bincount(tasks)[:, None]
    return (means_by(rows, tasks) - centre) * sizes / (sizes + FEW_ROWS)


def shifted_share(examples: Examples) -> float:
    """What the answer on the moved rows should count."""
    folds = codes(examples.tasks) % FOLDS
    if not folds.any():
        return MOST_SHARE / 2
    splits = [
        Split(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in np.unique(folds)
    ]
    with solving(on_progress=None, checkpoint=None):
        found = cross_fit(examples, [_scores_both_ways], splits, stage="new task")
    held_out = examples[found.positions]
    labels, weights = held_out.labels, held_out.row_weights
    probabilities = [
        softmax(fit_scaled_inverse_temperature(scores, labels, weights) * scores, axis=1)
        for scores in found.joined("scores", axis=1)
    ]
    losses = mean_brier_losses(np.array(probabilities), labels, weights)
    return MOST_SHARE * float(softmax(-losses * effective_count(held_out))[1])


def _scores_both_ways(training: Examples, held_out: Examples) -> Outputs:
    pooled = replace(training, tasks=np.zeros_like(training.tasks), n_tasks=1)
    embedding = whitened(pooled)
    rule = Prototypes(np.inf).fit(pooled.with_rows(embedding(pooled.rows, pooled.tasks)))
    moves = shifts(held_out.rows, held_out.tasks, training.rows.mean(axis=0))[held_out.tasks]
    tasks, lookup = np.zeros_like(held_out.tasks), pooled.rows.__getitem__
    both = held_out.rows, held_out.rows - moves
    return {
        "scores": np.array([rule.scores(embedding(rows, tasks), tasks, lookup) for rows in both])
    }
