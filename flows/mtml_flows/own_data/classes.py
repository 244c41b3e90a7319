"""What an error rate hides: the recall of a rare class, and tasks that show one class only."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from mtml_storage.tables.names import quote

_MOST_LISTED = 20


def are_uneven(sizes: Iterable[int]) -> bool:
    """Whether one class has twice the rows of another."""
    sizes = list(sizes)
    return bool(sizes) and max(sizes) >= 2 * min(sizes)


def recall_text(tested: Counter[str], found: Counter[str]) -> str:
    """As in "'ill' 12.5% (1 of 8), 'well' 99.9% (791 of 792)", from the lowest recall up."""
    classes = sorted(tested, key=lambda name: (found[name] / tested[name], name))
    text = ", ".join(
        f"{quote(name)} {found[name] / tested[name]:.1%} ({found[name]:,} of {tested[name]:,})"
        for name in classes[:_MOST_LISTED]
    )
    others = classes[_MOST_LISTED:]
    return f"{text}, and {len(others):,} more classes that do no worse" if others else text


def one_class_fact(tasks: np.ndarray, labels: np.ndarray) -> dict[str, str]:
    """A line that names the tasks whose rows are all of one class, if there are any."""
    pairs = set(zip(tasks, labels, strict=True))
    classes_per_task = Counter(task for task, _ in pairs)
    found = [
        f"{quote(task)} (all {quote(label)})"
        for task, label in sorted(pairs)
        if classes_per_task[task] == 1
    ]
    if others := found[_MOST_LISTED:]:
        found[_MOST_LISTED:] = [f"and {len(others):,} more"]
    return {"one class only": ", ".join(found)} if found else {}
