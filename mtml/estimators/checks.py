"""What the models for one task refuse to learn from."""

from typing import Any

import numpy as np

from mtml.exceptions import InputError, NothingToLearnError
from mtml.numerics.limits import check_size
from mtml.numerics.linalg import Array


def require_classes(estimator: Any, labels: Array, rows: Array | None = None) -> None:
    """Refuse one class. Given `rows`, also those too wide for a metric or with none to learn."""
    name, counts = type(estimator).__name__, np.bincount(labels)
    if len(counts) < 2:
        raise InputError(f"{name} has nothing to learn from one class. Give it at least two.")
    if rows is None:
        return
    check_size(max(rows.shape), rows.shape[1], 1)
    if counts.max() < 2:
        raise NothingToLearnError(
            f"{name} has nothing to learn from one row in every class. "
            "Give it a second row of at least one class."
        )
    if not np.ptp(rows, axis=0).any():
        raise InputError(f"{name} has nothing to learn: all rows are equal. Check the features.")
