"""Find the embedded texts among a table's features, and scale them against the other columns.

If each of a text's 384 columns were standardised, the text would count as 384 columns and drown
the others. If none were, any column of large numbers would drown the text. So a text's columns are
scaled as one block, to the variance of TEXT_WEIGHT standardised columns, or of all the other
columns if those are more. One other column then counts about as much as the direction in which the
texts differ most.

A block is known by its rows, which have length 1 to the last digits. So it is found wherever the
features go: behind a ColumnTransformer, in a fold, or on a cluster.
"""

from collections import Counter

import numpy as np

from mtml.numerics.linalg import Array

TEXT_WEIGHT = 10
LEAST_WIDTH = 32
_SAMPLE, _ROUNDING = 64, 1e-10


def text_blocks(rows: Array) -> list[slice]:
    """The runs of columns that hold an embedding of length 1. Some rows may lack it."""
    if rows.shape[1] <= LEAST_WIDTH:
        return []
    sample = np.nan_to_num(rows[:: len(rows) // _SAMPLE + 1])
    # Cut at 2, a large value still ends a run, and does not swamp the sums.
    sums = np.cumsum(np.square(np.pad(sample, ((0, 0), (1, 0))).clip(-2, 2)), axis=1)
    votes: Counter[tuple[int, int]] = Counter()
    for row in np.unique(sums, axis=0):
        stops = np.searchsorted(row, row + 1 - _ROUNDING).clip(max=len(row) - 1)
        is_run = (abs(row[stops] - row - 1) < _ROUNDING) & (
            stops - np.arange(len(row)) >= LEAST_WIDTH
        )
        votes.update(zip(np.flatnonzero(is_run).tolist(), stops[is_run].tolist(), strict=True))
    blocks: list[slice] = []
    # Of runs that overlap, the shortest wins: the others begin with an indicator that is 0.
    for start, stop in sorted(votes, key=lambda run: (-votes[run], run[1] - run[0])):
        # Indicators and word counts may have length 1 too, but are never negative.
        is_signed = (sample[:, start:stop] < 0).any(axis=0).mean() > 0.5
        is_free = all(stop <= block.start or block.stop <= start for block in blocks)
        if votes[start, stop] >= 3 and is_signed and is_free:
            blocks.append(slice(start, stop))
    return blocks


def with_texts_balanced(rows: Array, spreads: Array) -> Array | None:
    """The columns' standard deviations, with one scale in their place for each embedded text.

    None if the rows hold no text, or nothing but one text.
    """
    blocks = text_blocks(rows)
    n_others = rows.shape[1] - sum(block.stop - block.start for block in blocks)
    if not blocks or (len(blocks) == 1 and not n_others):
        return None
    scales = spreads.copy()
    for block in blocks:
        scales[block] = np.sqrt(np.square(spreads[block]).sum() / max(TEXT_WEIGHT, n_others))
    return scales
