"""The rules of a comparison: how rows are split, prepared, and used for tuning."""

from dataclasses import dataclass
from typing import Any

from mtml.exceptions import InputError, suggestion
from mtml.selection import ACROSS, is_regression_score, is_search_score, scorer_name
from mtml.selection.scores import USUAL_FOR_NUMBERS, get_score

TUNINGS = ("none", "cv", "holdout", "resplit", "fit")
SHARE, PER_TASK, PER_CLASS = UNITS = ("ratios", "rows_per_task", "rows_per_class")
LEAVE_OUT = ("task",)
GIVEN, SPARE, UNTRAINED = UNLABELLED_SOURCES = ("given", "spare", "untrained")
USUAL_SET_ASIDE, MOST_SET_ASIDE = 0.25, 0.5


@dataclass(frozen=True)
class Protocol:
    """How the rows are split, prepared and scored, and how methods are tuned.

    Attributes
    ----------
    seed : int
        With the training ratio and the repeat, it fixes every random choice.
    folds : int, optional
        Repeated k-fold in place of training ratios: repeat ``r`` tests fold ``r % folds``.
    test_share : float, optional
        The share of rows set aside once as the test rows of every repeat. Without it, the data's
        own test rows serve, or else all rows that are not drawn for training.
    set_aside : float, optional
        The share of each task's groups that no split trains or tests on. Where a split's test
        rows choose among settings, these rows score the winner. If the test rows are fixed, half
        of those are set aside instead.
    unit : {"ratios", "rows_per_task", "rows_per_class"}
        What a split's "ratio" is: a share of the rows, or their number. An experiment sets it.
    leave_out : {"task"}, optional
        Each repeat leaves out the next task. It is tested on `test_share` of its rows, by default
        a third, after the given number of its other rows has joined those of the other tasks.
    unseen_classes : bool
        Each repeat trains without a third of the classes, and tests on their rows alone. It needs
        a `scoring` of search. A row's prediction is then the class of its first result.
    unlabelled : {"given", "spare", "untrained"}, optional
        Which rows the methods that can use them, such as `auto`, get without labels. "given" are
        those that have no label in the data. "spare" adds the rows that a split neither trains nor
        tests on. "untrained" also adds its test rows, so the scores are those of labelling rows
        that are at hand. Only then does a method see a row of a tested group.
    tuning : {"none", "cv", "holdout", "resplit", "fit"}
        How parameters left open are chosen. "none" keeps the defaults. "cv" cross-validates
        inside each split's training rows. "holdout" chooses once per ratio, on other draws from
        the rows outside a fixed test set. "resplit" does that on all rows, so it sees test rows.
        "fit" builds what `mtml fit` would from each split's training rows.
    tuning_folds : int
        The number of folds or draws to tune on.
    quick : bool
        Search each method's reduced grid.
    tune_loss : bool
        Tune `mu` and `n_neighbors` on the single-task model and give them to every method.
    scoring : str, optional
        What tuning maximises, averaged over tasks. The default is accuracy, or with "fit" the
        method's own. For regression it is "neg_root_mean_squared_error", and "rmse", "mae" and
        "r2" are always stored.
    scores : sequence of str
        The names of further scores to store.
    keep_predictions : bool
        Store each test row's label, prediction and probabilities, so that a new score needs no
        refit. The limit is 20,000,000 rows times classes.
    normalize : bool
        Scale each row to length 1.
    center_tasks : bool
        Subtract each task's mean. Like all preprocessing, it is learned from training rows alone.
    standardize : bool
        Give each column mean 0 and standard deviation 1. In a file that names a `table`, the
        default is true.
    pca : int or float, optional
        Keep this many principal components, or as many as hold this share of the variance.
    """

    seed: int = 0
    folds: int | None = None
    test_share: float | None = None
    tuning: str = "none"
    tuning_folds: int = 5
    quick: bool = False
    tune_loss: bool = False
    scoring: str | None = None
    standardize: bool = False
    center_tasks: bool = False
    normalize: bool = False
    pca: int | float | None = None
    unit: str = SHARE
    leave_out: str | None = None
    scores: tuple[str, ...] | str = ()
    keep_predictions: bool = False
    unseen_classes: bool = False
    set_aside: float | None = None
    unlabelled: str | None = None

    def __post_init__(self) -> None:
        _require_choice("tuning", self.tuning, TUNINGS)
        if self.scoring is None and self.tuning != "fit":
            object.__setattr__(self, "scoring", "accuracy")
        scores = (self.scores,) if isinstance(self.scores, str) else self.scores
        if self.is_regression:
            object.__setattr__(self, "scoring", scorer_name(str(self.scoring)))
            scores = (*USUAL_FOR_NUMBERS, *scores)
        object.__setattr__(self, "scores", tuple(dict.fromkeys(scores)))
        for key, name in (("scoring", self.scoring), *(("scores", name) for name in scores)):
            try:
                if name is not None:
                    get_score(name)
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
        _require_choice("unit", self.unit, UNITS)
        if self.leave_out is not None:
            _require_choice("leave_out", self.leave_out, LEAVE_OUT)
        if self.folds and self.leave_out:
            raise InputError("folds and leave_out both choose the test rows: keep one of them")
        _require_at_least("seed", self.seed, 0)
        _require_at_least("folds", self.folds, 2)
        _require_at_least("tuning_folds", self.tuning_folds, 2 if self.tuning == "cv" else 1)
        if not (isinstance(self.pca, float) and 0 < self.pca < 1):
            _require_at_least("pca", self.pca, 1)
        if self.test_share is not None and not 0 < self.test_share < 1:
            raise InputError(f"test_share must lie between 0 and 1, not {self.test_share}")
        if self.set_aside is not None and not 0 <= self.set_aside <= MOST_SET_ASIDE:
            raise InputError(
                f"set_aside must be a share from 0 to {MOST_SET_ASIDE}, not {self.set_aside}"
            )
        if self.folds and self.test_share:
            raise InputError("folds and test_share both choose the test rows: keep one of them")
        if (self.folds or self.leave_out) and self.tuning in ("holdout", "resplit"):
            key = "folds" if self.folds else "leave_out"
            raise InputError(f"with {key} every row is a test row: use 'cv', not {self.tuning!r}")
        self._check_search()
        if self.unlabelled is not None:
            _require_choice("unlabelled", self.unlabelled, UNLABELLED_SOURCES)
            if self.is_regression or is_search_score(self.scoring):
                raise InputError(
                    "only classifiers learn from unlabelled rows, and this is regression or "
                    "search: leave `unlabelled` out"
                )

    @property
    def is_regression(self) -> bool:
        """Whether a score of predicted numbers decides."""
        return is_regression_score(self.scoring)

    def _check_search(self) -> None:
        names = [str(self.scoring), *self.scores]
        if self.leave_out and (across := [name for name in names if name.endswith(ACROSS)]):
            raise InputError(
                f"leave_out tests one task, and {across[0]} searches others: "
                f"use {across[0].removesuffix(ACROSS)}"
            )
        if not self.unseen_classes:
            return
        if not all(map(is_search_score, names)) or self.keep_predictions:
            raise InputError(
                "unseen classes can be searched, but not predicted: give a scoring such as 'map', "
                "only scores of search or of pairs, and no keep_predictions"
            )
        if self.leave_out:
            raise InputError("leave out either a task or classes, not both")
        if self.tuning in ("holdout", "resplit"):
            raise InputError(f"tuning {self.tuning!r} would see the unseen classes: use 'cv'")


def _require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"unknown {name} {value!r}: {suggestion(str(value), choices)}")


def _require_at_least(name: str, value: Any, least: int) -> None:
    if value is not None and (not isinstance(value, int) or value < least):
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
