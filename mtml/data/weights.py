"""What each training row counts, from `sample_weight` and `class_weight`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mtml.data.examples import Examples, count_rows
from mtml.data.tasks import listing
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array


def row_weights(
    examples: Examples, classes: Array, sample_weight: Any, class_weight: Any
) -> Array | None:
    """Weights with a mean of 1 over the rows that count, or None if all count alike."""
    weights = sample_weights(sample_weight, len(examples))
    if isinstance(class_weight, Mapping):
        weights = weights * _by_class(class_weight, classes)[examples.labels]
    masses = count_rows(examples.tasks, examples.labels, examples.class_sizes.shape, weights)
    if not masses.sum(axis=1)[examples.tasks].all():
        raise InputError(
            "Every weight is zero in a task. Give some of its rows a weight, or leave them out."
        )
    if class_weight == "balanced":
        even = masses.sum(axis=1) / np.maximum(np.count_nonzero(masses, axis=1), 1)
        weights = (
            weights * even[examples.tasks] / (masses[examples.tasks, examples.labels] + 1e-300)
        )
    return None if np.ptp(weights) == 0 else weights / weights[weights > 0].mean()


def sample_weights(sample_weight: Any, n_rows: int) -> Array:
    """A user's `sample_weight`, checked. None gives every row the weight 1."""
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.asarray(sample_weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold numbers ({error}).") from None
    if weights.shape not in ((), (n_rows,)):
        raise InputError(
            f"sample_weight needs one value for each of the {n_rows} rows, not the shape "
            f"{weights.shape}."
        )
    if not np.all((weights >= 0) & np.isfinite(weights)):
        raise InputError("sample_weight must be finite and not negative. Use 0 to leave a row out.")
    return np.broadcast_to(weights, n_rows)


def _by_class(class_weight: Mapping[Any, float], classes: Array) -> Array:
    """Names are compared as text, as a table's classes and a JSON file's keys are."""
    given = {str(name): weight for name, weight in class_weight.items()}
    names = [
        str(name).removesuffix(".0") if str(name) not in given else str(name) for name in classes
    ]
    # A fold or a new task may lack a class, which is no mistake as long as all others are named.
    if (unknown := given.keys() - set(names)) and set(names) - given.keys():
        raise InputError(
            f"class_weight names {listing(sorted(unknown))}; the classes are {listing(classes)}."
        )
    return np.array([given.get(name, 1.0) for name in names], dtype=float)
