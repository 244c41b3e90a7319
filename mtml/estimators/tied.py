"""What the estimators with the weights gamma and gamma0 have in common."""

from dataclasses import replace

from mtml.estimators.solved import SolvedClassifier
from mtml.metrics import Metrics
from mtml.metrics.learners.auto_weights import Weight
from mtml.metrics.learners.base import Learned
from mtml.metrics.learners.joint import JointLearner
from mtml.metrics.learners.supervision import Task


class TiedClassifier(SolvedClassifier):
    """Keeps the weights that a fit used, which it may have chosen, as `gamma_` and `gamma0_`."""

    gamma: Weight
    gamma0: Weight

    def _adopt(self, learned: Learned) -> None:
        assert learned.weights is not None
        self.gamma_, self.gamma0_ = learned.weights.gamma, learned.weights.gamma0
        super()._adopt(learned)

    def _learn_beside(self, task: Task, fitted: Metrics) -> Learned:
        """A new task is tied to the common metric as closely as the fitted ones are."""
        learner = self._learner()
        assert isinstance(learner, JointLearner)
        gamma = self.gamma_ if self.gamma == "auto" else self.gamma
        return replace(learner, gamma=gamma).learn_beside(task, fitted)
