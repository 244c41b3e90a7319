"""The one splitter, the scores, and the one search."""

import re
from typing import Any

from mtml.exceptions import InputError, suggestion

# Predictions settle long before the objective does, so a fit that is only scored may stop here.
WHILE_TUNING: dict[str, Any] = {"tol": 0.02, "max_iter": 10}
#: A fit can start from one that differs only in these.
PATH_PARAMETERS = frozenset({"gamma", "gamma0"})
#: Our estimators read these when they predict, so changing one needs no new fit.
PREDICTION_PARAMETERS = frozenset({"pooled", "n_votes", "unknown_task"})

#: The usual scores of each goal, the deciding one first.
GOALS = {"search": ("map", "map@r", "recall@1"), "verify": ("pair_roc_auc", "neg_pair_eer")}
#: The goal of predicting a number, and the scorer that decides there unless another is named.
REGRESSION, REGRESSION_SCORING = "regression", "neg_root_mean_squared_error"
#: The errors that every regression records, by the scorers that are their negatives.
ERRORS_OF_SCORERS = {REGRESSION_SCORING: "rmse", "neg_mean_absolute_error": "mae"}
# The ending alone does not tell: "balanced_error" is a measure of classes.
_OF_NUMBERS = re.compile(
    r"rmse|mae|r2|explained_variance|d2_absolute_error_score"
    r"|(neg_)?(root_)?(mean|median|max)_(\w+_)?(error|deviance)"
)
#: Ends the name of a score whose rows are matched with those of the other tasks.
ACROSS = "_across"
_OF_SEARCH = re.compile(
    rf"(recall@[1-9][0-9]{{0,8}}|map(@r)?|pair_roc_auc|neg_pair_eer)({ACROSS})?"
)


def is_search_score(name: Any) -> bool:
    """Whether it is the name of a score of search or of pairs."""
    return isinstance(name, str) and bool(_OF_SEARCH.fullmatch(name))


def is_regression_score(name: Any) -> bool:
    """Whether it is the name of a score of predicted numbers."""
    return isinstance(name, str) and bool(_OF_NUMBERS.fullmatch(name))


def scorer_name(name: str) -> str:
    """Tuning maximises, so an error such as "rmse" stands for its scorer."""
    return next((scorer for scorer, error in ERRORS_OF_SCORERS.items() if error == name), name)


def check_goal(goal: str | None, scoring: str | None, unseen_classes: bool) -> None:
    """Refuse aims that contradict each other."""
    if goal not in (None, REGRESSION, *GOALS):
        raise InputError(f"unknown goal {goal!r}: {suggestion(str(goal), [*GOALS, REGRESSION])}")
    if goal in GOALS and scoring and not is_search_score(scoring):
        raise InputError(
            f"the goal {goal} is judged by a score such as {GOALS[goal][0]}, not {scoring!r}; "
            "leave out the goal or the scoring"
        )
    if unseen_classes and not (goal in GOALS or is_search_score(scoring)):
        raise InputError("unseen classes cannot be predicted: give the goal search or verify")
