"""Bregman divergences between metrics. A new one subclasses `Divergence`."""

from mtml.solver.divergences.base import Divergence
from mtml.solver.divergences.frobenius import Frobenius
from mtml.solver.divergences.von_neumann import VonNeumann

__all__ = ["Divergence", "Frobenius", "VonNeumann"]

BY_NAME: dict[str, type[Divergence]] = {"von_neumann": VonNeumann, "frobenius": Frobenius}


def get_divergence(divergence: str | Divergence) -> Divergence:
    """The divergence of that name, or the one given."""
    return BY_NAME[divergence]() if isinstance(divergence, str) else divergence
