"""The one splitter, the scores, and the one search."""

from typing import Any

# Predictions settle long before the objective does, so a fit that is only scored may stop here.
WHILE_TUNING: dict[str, Any] = {"tol": 0.02, "max_iter": 10}
#: A fit can start from one that differs only in these.
PATH_PARAMETERS = frozenset({"gamma", "gamma0"})
#: Our estimators read these when they predict, so changing one needs no new fit.
PREDICTION_PARAMETERS = frozenset({"pooled", "n_votes", "unknown_task"})
