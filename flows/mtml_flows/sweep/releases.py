"""Whether a run that an earlier release began would have the same cells today.

Only then may it be added to, since old and new numbers must never mix. Whoever changes what a
stored cell would be raises `RESULTS_VERSION`, and says here which runs that affects.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mtml.data.corrupt import corrupt_cells
from mtml.data.text_blocks import text_blocks
from mtml.experiments.dataset import Dataset
from mtml.experiments.methods import get_method
from mtml.selection import PATH_PARAMETERS

RESULTS_VERSION = 3
Record = Mapping[str, Any]
_SHARING_RULE = "judged by another rule whether the tasks share their classes"


def results_version(record: Record) -> int:
    """Before runs recorded it, it rose with the format of their store."""
    return record.get("results_version") or record["format_version"]


def changes_since(stored: Record, new: Record) -> Iterator[str]:
    """Each reason why the cells of the stored run would differ in the new one."""
    if results_version(stored) == RESULTS_VERSION:
        return
    if results_version(stored) != 2:
        yield "which split, tuned and scored by other rules"
        return
    for name, data in stored["datasets"].items():
        if name not in new["datasets"]:
            yield f"and without its data set {name} nothing shows that its cells still hold"
        elif data["checksum"] != new["datasets"][name]["checksum"]:
            yield f"and {name} is other data now: it has changed, or is read or grouped otherwise"
        elif new["datasets"][name]["has_copies"]:
            yield f"whose splits let copies of a row of {name} fall on both sides"
        elif new["datasets"][name]["is_scaled_otherwise"]:
            yield f"which scaled the corrupt values or the embeddings in {name} otherwise"
    if new["settings"]["protocol"]["set_aside"]:
        yield "which set no rows aside to score the best setting"
    settings = [stored["settings"]["protocol"], *stored["settings"].get("by_dataset", {}).values()]
    if any(keys.get("center_tasks") for keys in settings):
        yield "which centred a task on its own mean even where a split gave it one class only"
    is_tuned = stored["settings"]["protocol"]["tuning"] != "none"
    for name, rules in stored["settings"]["methods"].items():
        if "estimator" in rules:  # Its record names the code and the versions that it rests on.
            if rules["estimator"]["tasks"] in ("pooled", "indicator"):
                yield f"in which {name} {_SHARING_RULE}"
        elif name == "auto":
            yield "which had another default classifier (the method auto)"
        elif "rule" in {*rules["fixed"], *rules["grid"], *rules["random"]}:
            yield f"in which the rule of {name} weighed its members otherwise"
        elif get_method(name).pooled:
            yield f"in which {name} {_SHARING_RULE}"
        elif defaults := _weights_at_their_defaults(name, rules, is_tuned):
            yield f"in which {name} had other defaults for {' and '.join(defaults)}"


def has_copies(dataset: Dataset) -> bool:
    """Whether copies of a row join groups that the data itself keeps apart."""
    own = len(dataset.X) if dataset.groups is None else len(np.unique(dataset.groups))
    return dataset.layout.n_groups < own


def is_scaled_otherwise(dataset: Dataset) -> bool:
    """Whether it has corrupt values, or an embedding beside other columns."""
    return bool(corrupt_cells(dataset.X).any() or text_blocks(dataset.X))


def _weights_at_their_defaults(name: str, rules: Record, is_tuned: bool) -> list[str]:
    method = get_method(name)
    given = {*rules["fixed"], *rules["grid"], *rules["random"]}
    if is_tuned:
        given.update(*method.search)
    return sorted(PATH_PARAMETERS.intersection(method.parameter_names()) - given)
