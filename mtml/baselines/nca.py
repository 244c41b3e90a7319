"""scikit-learn's neighbourhood components analysis, as a classifier that can be stored."""

from sklearn.neighbors import NeighborhoodComponentsAnalysis

from mtml.data.examples import Examples
from mtml.estimators.checks import require_classes
from mtml.estimators.metric import MetricClassifier
from mtml.estimators.parameters import with_parameters
from mtml.exceptions import InputError
from mtml.metrics import DenseMetrics
from mtml.metrics.learners.base import Learned

MOST_ROWS = 10_000


@with_parameters
class NCA(MetricClassifier):
    """Nearest neighbours under the metric of Goldberger et al. (2004), started at the identity.

    Parameters
    ----------
    max_iter : int, default=50
        The most L-BFGS steps. The problem is not convex, so there is no certificate.
    n_votes, n_components
    """

    max_iter: int = 50
    n_votes: int = 1
    n_components: int | None = None

    def _learn(self, examples: Examples) -> Learned:
        rows, labels = examples.rows, examples.labels
        require_classes(self, labels, rows)
        if len(rows) > MOST_ROWS:
            raise InputError(
                f"NCA holds all pairs of rows in memory, and takes at most {MOST_ROWS} rows, not "
                f"{len(rows)}. Fit it on a sample, or use LMNN."
            )
        analysis = NeighborhoodComponentsAnalysis(init="identity", max_iter=self.max_iter)
        analysis.fit(rows, labels)
        self.steps_ = max(analysis.n_iter_, 1)
        return Learned(DenseMetrics.of_factors([analysis.components_]))
