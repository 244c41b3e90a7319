"""Which rows a split lends to an estimator without their labels."""

import numpy as np

from mtml.data.unlabelled_rows import UNTIED, UnlabelledRows
from mtml.experiments.dataset import Dataset
from mtml.experiments.protocol import GIVEN, UNTRAINED, Protocol
from mtml.experiments.splits import Split, set_aside_rows


def lent_rows(dataset: Dataset, protocol: Protocol, split: Split) -> UnlabelledRows | None:
    """Their ties are lines of the data set. No label of a line is read."""
    if protocol.unlabelled is None:
        return None
    groups, barred = dataset.group_codes, set_aside_rows(dataset, protocol)
    if protocol.unlabelled != UNTRAINED:
        barred = np.concatenate([barred, split.test])
    is_free = ~np.isin(groups, groups[barred])
    lines = np.setdiff1d(np.flatnonzero(is_free), split.train)
    lines = lines[:0] if protocol.unlabelled == GIVEN else lines
    rows = UnlabelledRows(dataset.X[lines], dataset.task[lines], lines, groups[lines])
    if (given := dataset.unlabelled) is not None:
        rows = rows.joined(given[(given.ties == UNTIED) | is_free[given.ties]])
    return rows or None
