"""A fitted set of metrics, one for each task and a common one, and those with a closed form."""

from mtml.metrics.dense import DenseMetrics

#: What the rules and the estimators work with.
Metrics = DenseMetrics

__all__ = ["DenseMetrics", "Metrics"]
