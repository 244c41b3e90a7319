"""Settings, which are the values given to a method's parameters: their identity, and random ones.

Random values come from a hash rather than from a generator. Each depends only on the seed, the
parameter's name and the number of the draw, so more draws, another parameter or another NumPy
leave the earlier values as they were.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any

#: A distribution has `choices`, or else `low` and `high` with the flags `log` and `integer`.
Distributions = Mapping[str, Mapping[str, Any]]


def setting_identity(parameters: str) -> str:
    """One text for all the ways of writing a setting in JSON, such as with 10 or with 10.0."""
    return json.dumps(json.loads(parameters, parse_int=float), sort_keys=True)


def draw_values(distributions: Distributions, seed: int, draw: int) -> dict[str, Any]:
    """The value that each parameter has in the draw of that number."""
    return {
        name: _quantile(distribution, _uniform(seed, name, draw))
        for name, distribution in distributions.items()
    }


def rounded_within(value: float, distribution: Mapping[str, Any]) -> float:
    """The value to six digits, which read well and are the same on every processor."""
    return min(max(float(f"{value:.6g}"), distribution["low"]), distribution["high"])


def _uniform(seed: int, name: str, draw: int) -> float:
    digest = hashlib.sha256(json.dumps([seed, name, draw]).encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def _quantile(distribution: Mapping[str, Any], share: float) -> Any:
    if choices := distribution["choices"]:
        return choices[int(share * len(choices))]
    low, high = distribution["low"], distribution["high"]
    if distribution["integer"]:
        high += 1  # Rounding down then gives the upper end its full share.
    value = low * (high / low) ** share if distribution["log"] else low + share * (high - low)
    return math.floor(value) if distribution["integer"] else rounded_within(value, distribution)
