"""What a run records of its classes, so that reports know which scores a task can have."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mtml.experiments.dataset import Dataset

_NEGATIVE_WORDS = {
    *("0", "-1", "no", "n", "false", "neg", "negative", "-", "-ve", "absent", "none"),
    *("healthy", "well", "normal", "control", "benign", "alive", "survived", "ok", "good", "ham"),
}
_POSITIVE_WORDS = {"yes", "true", "pos", "positive", "ill", "sick", "case", "disease", "malignant"}


def positive_class(classes: Sequence[str]) -> int:
    """Which of two sorted classes is to be detected: by their names, or else the second."""
    first, second = (name.casefold() for name in classes)
    is_first = second in _NEGATIVE_WORDS or first in _POSITIVE_WORDS
    is_second = first in _NEGATIVE_WORDS or second in _POSITIVE_WORDS
    return 0 if is_first and not is_second else 1


def class_facts(dataset: Dataset) -> dict[str, Any]:
    """The class of each task that has only one, and of two classes the positive, as codes."""
    sizes = dataset.class_sizes
    facts: dict[str, Any] = {
        "only_class": {
            task: int(own.argmax())
            for task, own in zip(dataset.tasks, sizes, strict=True)
            if np.count_nonzero(own) == 1
        }
    }
    if len(dataset.classes) == 2:
        facts["positive_class"] = positive_class(dataset.classes)
    return facts
