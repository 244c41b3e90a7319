"""What an estimator asks of a learner, and what it gets back."""

from dataclasses import dataclass
from typing import Any, Protocol

from mtml.data.examples import Examples
from mtml.metrics import Metrics
from mtml.metrics.learners.auto_weights import Weights
from mtml.metrics.learners.supervision import Supervision, Task
from mtml.solver.certificate import Certificate

MAX_ITER = 100


@dataclass(frozen=True)
class Learned:
    """Metrics, and how they were found."""

    metrics: Metrics
    certificate: Certificate | None = None
    #: Whether Ctrl-C ended the fit, at the best point so far.
    interrupted: bool = False
    #: What its learner needs to start from here with other weights.
    resume: Any = None
    #: The weights of the penalty, if the model has one.
    weights: Weights | None = None


class Learner(Protocol):
    @property
    def supervision(self) -> Supervision: ...

    @property
    def settings(self) -> tuple[Any, ...]:
        """All whose change makes a warm start impossible."""

    def learn(self, tasks: list[Task], examples: Examples, resume: Any = None) -> Learned:
        """Solve for the tasks, which are those of `examples`."""

    def learn_beside(self, task: Task, fitted: Metrics) -> Learned:
        """Solve for one more task, and leave the fitted ones as they are."""
