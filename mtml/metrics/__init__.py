"""A fitted set of metrics, one for each task and a common one, and those with a closed form."""

from mtml.metrics.dense import DenseMetrics
from mtml.metrics.low_rank import LowRankMetrics

#: What the rules and the estimators work with.
Metrics = DenseMetrics | LowRankMetrics

__all__ = ["DenseMetrics", "LowRankMetrics", "Metrics"]
