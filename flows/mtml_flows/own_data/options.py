"""The options of `fit` and `evaluate`, declared once for the commands and for Python."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mtml.exceptions import InputError
from mtml.selection import GOALS, REGRESSION, is_search_score
from mtml_storage.options import Options, option


def at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a whole number of at least 1, not {text!r}")
    return int(text)


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"give a whole number from 0 to 2**32 - 1, not {text!r}")
    return int(text)


def _yes_no_or_auto(text: str) -> bool | str:
    answers: dict[str, bool | str] = {"yes": True, "true": True, "no": False, "false": False}
    if text.lower() not in (*answers, "auto"):
        raise argparse.ArgumentTypeError(f"give yes, no or auto, not {text!r}")
    return answers.get(text.lower(), "auto")


def _count_or_share(text: str) -> int | float:
    is_share = text.startswith(("0.", ".")) and text.partition(".")[2].strip("0").isdecimal()
    return float(text) if is_share else at_least_one(text)


@dataclass(frozen=True)
class LearningOptions(Options):
    """What a model aims at, and how its rows are preprocessed."""

    goal: str | None = (
        None  # `TableOptions` declares its flag, since it decides how labels are read.
    )
    unseen_classes: bool = option(
        False, "aim at classes that training has not seen: hold out a third of them in each split"
    )
    shared_classes: bool | str = option(
        "auto",
        "whether a task's rows may be of a class that only other tasks show. By default the "
        "default method judges that by how far the tasks' classes overlap",
        metavar="{auto,yes,no}",
        parse=_yes_no_or_auto,
    )
    labelled_only: bool = option(
        False, "leave out the rows whose label is empty, which the default method learns from"
    )
    standardize: bool = option(
        True, "keep the columns' scales, in place of giving each mean 0 and deviation 1"
    )
    center_tasks: bool = option(False, "subtract each task's mean, to remove a site's offset")
    l2_normalize: bool = option(False, "scale rows to length 1, for embeddings")
    pca: int | float | None = option(
        None,
        "keep N principal components, or a share of the variance such as 0.95",
        metavar="N",
        parse=_count_or_share,
    )
    seed: int = option(
        0, "the seed of the splits and the methods (default: 0)", metavar="N", parse=_seed
    )


@dataclass(frozen=True)
class EvaluationOptions(LearningOptions):
    """What a user asks of an evaluation. The command declares `methods`, which takes a list."""

    methods: Sequence[Any] | Mapping[str, Any] = ()
    scoring: Sequence[str] = option(
        (),
        "scikit-learn scorers such as roc_auc,f1, or scores of search such as recall@10. The first "
        "is tuned for, and decides the verdict (by default accuracy, balanced on skewed classes)",
        metavar="NAMES",
    )
    folds: int | None = option(
        None, "the number of folds (default: 5, or 3 for search)", metavar="K", parse=at_least_one
    )
    repeats: int | None = option(
        None,
        "how often the folds are drawn (default: enough for 10 splits, 5 if large)",
        metavar="N",
        parse=at_least_one,
    )
    keep_predictions: bool = option(
        True, "store no test row's label or prediction, and so draw no confusion matrix or curve"
    )
    leave_one_task_out: bool = option(
        False, "also show how a new task fares, by its number of labels per class"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in (("folds", 2), ("repeats", 1)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and value >= least):
                raise InputError(
                    f"{name} must be a whole number of at least {least}, not {value!r}"
                )

    @property
    def searches(self) -> bool:
        """Whether a score of search or of pairs decides."""
        return is_search_score(self.scoring[0]) if self.scoring else self.goal in GOALS

    @property
    def is_regression(self) -> bool:
        return self.goal == REGRESSION
