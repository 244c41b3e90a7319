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
#: Ends the name of a score whose rows are matched with those of the other tasks.
ACROSS = "_across"
_OF_SEARCH = re.compile(
    rf"(recall@[1-9][0-9]{{0,8}}|map(@r)?|pair_roc_auc|neg_pair_eer)({ACROSS})?"
)


def is_search_score(name: Any) -> bool:
    """Whether it is the name of a score of search or of pairs."""
    return isinstance(name, str) and bool(_OF_SEARCH.fullmatch(name))


def check_goal(goal: str | None, scoring: str | None, unseen_classes: bool) -> None:
    """Refuse aims that contradict each other."""
    if goal is not None and goal not in GOALS:
        raise InputError(f"unknown goal {goal!r}: {suggestion(str(goal), GOALS)}")
    if goal and scoring and not is_search_score(scoring):
        raise InputError(
            f"the goal {goal} is judged by a score such as {GOALS[goal][0]}, not {scoring!r}; "
            "leave out the goal or the scoring"
        )
    if unseen_classes and not (goal or is_search_score(scoring)):
        raise InputError("unseen classes cannot be predicted: give the goal search or verify")
