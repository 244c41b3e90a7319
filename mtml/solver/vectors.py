"""The vectors that L-BFGS works with: flat arrays in one process, and symbols on a cluster.

L-BFGS only adds vectors, scales them and takes dot products. On a cluster, most of each vector
lies on the workers, and every dot product would cost a round trip. So there the driver keeps a
vector as a linear combination of a few stored ones, and knows the dot products between those. The
two-loop recursion then runs on coefficients alone, and only new dot products travel. This is
vector-free L-BFGS (Chen, Wang and Zhou, "Large-scale L-BFGS using MapReduce", 2014).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from scipy.linalg.blas import daxpy

from mtml.numerics.linalg import Array
from mtml.solver.executor import Losses, PerLoss
from mtml.solver.losses.base import Loss


@dataclass(frozen=True, eq=False)
class Point:
    """A model's variables, or a gradient or a step in them."""

    #: The part that stays on the driver.
    shared: Array
    #: The part of each loss, which stays with that loss. Some models have none.
    own: PerLoss[Array] | None = None


@dataclass(frozen=True)
class Objective:
    """What one descent minimises, from where, and with which preconditioner."""

    start: Point
    #: The value and the gradient at a point.
    evaluate: Callable[[Point], tuple[float, Point]]
    #: An approximate inverse Hessian times a gradient.
    precondition: Callable[[Point], Point]
    #: If the function is only a local model: the least gain that is worth another step.
    resolution: float = 0.0


def space_of(objective: Objective, losses: Losses) -> "FlatSpace | ShardedSpace":
    """The vectors that suit where the objective's variables are."""
    if losses.is_remote and objective.start.own is not None:
        return ShardedSpace(objective, losses)
    return FlatSpace(objective, losses)


class FlatSpace:
    """For points that are all in this process: a vector is their parts, end to end."""

    def __init__(self, objective: Objective, losses: Losses) -> None:
        self._objective, self._losses = objective, losses
        parts = self._parts(objective.start)
        ends = np.cumsum([part.size for part in parts]).tolist()
        self._layout = [
            (slice(end - part.size, end), part.shape) for part, end in zip(parts, ends, strict=True)
        ]

    def start(self) -> Array:
        return self._flat(self._objective.start)

    def point(self, vector: Array) -> Point:
        shared, *own = (vector[place].reshape(shape) for place, shape in self._layout)
        return Point(shared, self._losses.put(own) if own else None)

    def evaluate(self, vector: Array) -> tuple[float, Array]:
        value, gradient = self._objective.evaluate(self.point(vector))
        return value, self._flat(gradient)

    def precondition(self, gradient: Array) -> Array:
        return self._flat(self._objective.precondition(self.point(gradient)))

    def add_scaled(self, total: Array, weight: float, vector: Array) -> Array:
        return daxpy(vector, total, a=weight)

    def stored(self, vector: Array) -> Array:
        return vector

    def _parts(self, point: Point) -> list[Array]:
        return [point.shared, *([] if point.own is None else self._losses.fetch(point.own))]

    def _flat(self, point: Point) -> Array:
        if point.own is None:
            return point.shared.ravel()
        return np.concatenate([part.ravel() for part in self._parts(point)])


@dataclass(frozen=True, eq=False)
class _Stored:
    """A vector whose numbers exist, on the driver and the workers, until no one refers to it."""

    point: Point
    #: For a gradient, its dot product with each stored step. L-BFGS needs no others.
    products: "WeakKeyDictionary[_Stored, float]" = field(default_factory=WeakKeyDictionary)

    def dot(self, other: "_Stored") -> float:
        return self.products[other] if other in self.products else other.products[self]


class Combination:
    """A linear combination of stored vectors. Its arithmetic touches only the coefficients."""

    # NumPy's scalars then leave `scalar * combination` to us.
    __array_ufunc__ = None

    def __init__(self, weights: dict[_Stored, float]) -> None:
        self.weights = weights

    def __add__(self, other: "Combination") -> "Combination":
        sums = dict(self.weights)
        for stored, weight in other.weights.items():
            sums[stored] = sums.get(stored, 0.0) + weight
            if not sums[stored]:
                del sums[stored]
        return Combination(sums)

    def __sub__(self, other: "Combination") -> "Combination":
        return self + -other

    def __neg__(self) -> "Combination":
        return self * -1.0

    def __mul__(self, factor: float) -> "Combination":
        return Combination({stored: factor * weight for stored, weight in self.weights.items()})

    __rmul__ = __mul__

    def __matmul__(self, other: "Combination") -> float:
        return sum(
            weight * other_weight * stored.dot(other_stored)
            for stored, weight in self.weights.items()
            for other_stored, other_weight in other.weights.items()
        )


class ShardedSpace:
    """For points whose own parts are on workers: a vector is a `Combination`.

    Every stored gradient knows its dot product with every stored step, a word that here includes
    points and preconditioned gradients. Each new vector brings that table up to date.
    """

    def __init__(self, objective: Objective, losses: Losses) -> None:
        self._objective, self._losses = objective, losses
        # Ordered by age, so that a fit's arithmetic is the same each time.
        self._ages = count()
        self._gradients: WeakValueDictionary[int, _Stored] = WeakValueDictionary()
        self._steps: WeakValueDictionary[int, _Stored] = WeakValueDictionary()
        #: Each gradient, preconditioned.
        self._scaled: WeakKeyDictionary[_Stored, _Stored] = WeakKeyDictionary()

    def start(self) -> Combination:
        self._steps[next(self._ages)] = start = _Stored(self._objective.start)
        return Combination({start: 1.0})

    def point(self, vector: Combination) -> Point:
        weights, points = list(vector.weights.values()), [s.point for s in vector.weights]
        if weights == [1.0]:
            return points[0]
        shared = _combined(None, weights, *(point.shared for point in points))
        return Point(shared, self._losses.map(_combined, weights, *(p.own for p in points)))

    def evaluate(self, vector: Combination) -> tuple[float, Combination]:
        value, point = self._objective.evaluate(self.point(vector))
        # The line search accepts nearly every point, so one request can serve both new vectors.
        gradient, scaled = _Stored(point), _Stored(self._objective.precondition(point))
        self._steps[next(self._ages)] = self._scaled[gradient] = scaled
        pairs = [(gradient, step) for step in self._steps.values()]
        pairs += [(older, scaled) for older in self._gradients.values()]
        self._gradients[next(self._ages)] = gradient
        points = [stored.point for pair in pairs for stored in pair]
        products = self._losses.sum(_dot_products, *(point.own for point in points))
        products += _dot_products(None, *(point.shared for point in points))
        for (first, second), product in zip(pairs, products, strict=True):
            first.products[second] = product
        return value, Combination({gradient: 1.0})

    def precondition(self, gradient: Combination) -> Combination:
        return Combination({self._scaled[g]: weight for g, weight in gradient.weights.items()})

    def add_scaled(self, total: Combination, weight: float, vector: Combination) -> Combination:
        return total + weight * vector

    def stored(self, vector: Combination) -> Combination:
        """Its dot products follow from those of its terms, so nothing has to come back."""
        self._steps[next(self._ages)] = step = _Stored(self.point(vector))
        for gradient in self._gradients.values():
            gradient.products[step] = Combination({gradient: 1.0}) @ vector
        return Combination({step: 1.0})


def _combined(_: Loss | None, weights: list[float], *parts: Array) -> Array:
    total: Array = weights[0] * parts[0].ravel()
    for weight, part in zip(weights[1:], parts[1:], strict=True):
        if part.size:  # BLAS refuses empty vectors.
            total = daxpy(part.ravel(), total, a=weight)
    return total.reshape(parts[0].shape)


def _dot_products(_: Loss | None, *parts: Array) -> Array:
    """Of the first two parts, of the next two, and so on."""
    return np.array(list(map(np.vdot, parts[::2], parts[1::2])))
