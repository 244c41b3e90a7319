"""A fitted set of metrics, one for each task and a common one, and those with a closed form."""

from mtml.metrics.chained import ChainedMetrics
from mtml.metrics.dense import DenseMetrics
from mtml.metrics.low_rank import LowRankMetrics
from mtml.metrics.projected import ProjectedMetrics

#: What the rules and the estimators work with.
Metrics = ChainedMetrics | DenseMetrics | LowRankMetrics | ProjectedMetrics

__all__ = ["ChainedMetrics", "DenseMetrics", "LowRankMetrics", "Metrics", "ProjectedMetrics"]
