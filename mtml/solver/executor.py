"""Where the tasks' losses live: the seam between the solver and a cluster.

The solver never touches a loss. It asks `Losses` to call a function on every loss, and either
leaves the results beside the losses, as a `PerLoss`, or takes their sum. On a cluster, what belongs
to one task therefore stays on its worker, and the driver sees only sums of the size of B.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from mtml.numerics import limits
from mtml.numerics.parallel import each, streamed
from mtml.solver.losses.base import Loss

Value = TypeVar("Value")
Total = TypeVar("Total")


class TasksLostError(RuntimeError):
    """An executor lost the tasks' state; the solver starts it again from its last snapshot."""


class LossPlan(Protocol):
    """The rows and settings of one loss, from which a worker builds it."""

    @property
    def work(self) -> float:
        """Multiplications in one step of descent, roughly. It balances the workers' shares."""

    def build(self) -> Loss: ...


class PerLoss(Generic[Value]):
    """One value for each loss, kept where that loss lives for as long as this object does."""


class Losses(ABC):
    """The losses of one fit, wherever they live.

    Each method calls `function(loss, *arguments)` for every loss, which the function may change.
    An argument that is a `PerLoss` stands for that loss's own value. A sum is of numbers, of
    arrays, of other things with `+`, or of named tuples of those, field by field.
    """

    #: Whether they live in other processes, so that they can be lost and fetching is costly.
    is_remote: bool

    @abstractmethod
    def map(self, function: Callable[..., Value], *arguments: Any) -> PerLoss[Value]:
        """Keep the results beside the losses. The calls may wait for the next sum or fetch."""

    @abstractmethod
    def sum(self, function: Callable[..., Total], *arguments: Any) -> Total:
        """The sum of the results."""

    @abstractmethod
    def map_and_sum(
        self, function: Callable[..., tuple[Value, Total]], *arguments: Any
    ) -> tuple[PerLoss[Value], Total]:
        """For a function with two results: keep the first ones, and sum the second ones."""

    @abstractmethod
    def sum_by_process(self, function: Callable[..., Total], *arguments: Any) -> Total:
        """The sum of `function(*arguments)`, called once in each process that holds losses.

        Here a `PerLoss` stands for the list of that process's values.
        """

    @abstractmethod
    def put(self, values: Sequence[Value]) -> PerLoss[Value]:
        """Give each loss its value."""

    @abstractmethod
    def fetch(self, values: PerLoss[Value]) -> list[Value]:
        """The inverse of `put`."""

    def collect(self, function: Callable[..., Value], *arguments: Any) -> list[Value]:
        """The results themselves, in the order of the losses."""
        return self.fetch(self.map(function, *arguments))

    def can_spread(self) -> bool:
        """Whether starting the executor again would spread the losses over more workers."""
        return False

    def available_memory(self) -> float:
        """The bytes that the losses and their values may take together."""
        return limits.available_memory()

    def close(self) -> None:  # noqa: B027
        """Let go of the losses and of all their values."""


class Executor(Protocol):
    """A place for the losses of fits, such as a cluster."""

    def start(self, plans: Sequence[LossPlan]) -> Losses:
        """Build the losses where they will stay."""

    def available_memory(self) -> float:
        """The bytes that the losses of a fit and their values may take together."""


@dataclass(frozen=True)
class LocalValues(PerLoss[Value]):
    """The values of losses in this process."""

    values: list[Value]


class LocalLosses(Losses):
    """Losses in this process, run on the fit's threads. A worker runs its share with this too."""

    is_remote = False

    def __init__(self, plans: Sequence[LossPlan]) -> None:
        self._losses = each(lambda plan: plan.build(), plans, sum(plan.work for plan in plans))
        self._work = sum(
            loss.work + 10 * loss.pull.size * loss.pull.shape[-1] for loss in self._losses
        )

    def map(self, function: Callable[..., Value], *arguments: Any) -> PerLoss[Value]:
        return LocalValues(list(self._results(function, arguments)))

    def sum(self, function: Callable[..., Total], *arguments: Any) -> Total:
        return add_up(self._results(function, arguments))

    def map_and_sum(
        self, function: Callable[..., tuple[Value, Total]], *arguments: Any
    ) -> tuple[PerLoss[Value], Total]:
        kept: list[Value] = []

        def summands() -> Iterator[Total]:
            for value, summand in self._results(function, arguments):
                kept.append(value)
                yield summand

        return LocalValues(kept), add_up(summands())

    def sum_by_process(self, function: Callable[..., Total], *arguments: Any) -> Total:
        return function(*(a.values if isinstance(a, LocalValues) else a for a in arguments))

    def put(self, values: Sequence[Value]) -> PerLoss[Value]:
        return LocalValues(list(values))

    def fetch(self, values: PerLoss[Value]) -> list[Value]:
        assert isinstance(values, LocalValues)
        return values.values

    def _results(self, function: Callable[..., Value], arguments: Sequence[Any]) -> Iterator[Value]:
        count = len(self._losses)
        columns = [a.values if isinstance(a, LocalValues) else [a] * count for a in arguments]
        calls = zip(self._losses, *columns, strict=True)
        return streamed(lambda call: function(*call), calls, self._work)


def add_up(summands: Iterable[Total]) -> Total:
    """The sum, in order, without keeping the summands. Named tuples are summed field by field."""
    remaining = iter(summands)
    total = next(remaining)
    add = operator.add
    for summand in remaining:
        total = _by_field(add, total, summand)
        add = operator.iadd  # After the first addition, the arrays are ours to change.
    return total


def _by_field(add: Callable[[Any, Any], Any], total: Any, summand: Any) -> Any:
    if hasattr(total, "_fields"):
        return total._make(map(add, total, summand))
    return add(total, summand)
