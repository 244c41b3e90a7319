"""Finds numbers such as -999 that stand for "no value", and stops at those such as 999 that may.

A code is a negative value that lies well apart from its column's other, varied values. How far
apart it must lie depends on the evidence that it is a code: -999 needs little, and -1 much.
"""

import re
from collections.abc import Collection, Sequence
from enum import Enum, auto
from functools import lru_cache

import numpy as np

from mtml_storage.tables.cells import cell_text
from mtml_storage.tables.column_names import names_a_temperature
from mtml_storage.tables.ranges import Range

_USUAL_CODE = re.compile(r"([789])\1+(\.(\1+|25))?|9\.99+|99+[5-8]|(\d)\4\4+")
_INTEGER_LIMITS = {-32767.0, -32768.0, -2147483647.0, -2147483648.0}
_ROUND_CODE = re.compile(r"9|9[78]|\d00+")
_CEILING = re.compile(r"([789])\1+(\.\1+)?|9+[78]")
_MOST_CODES = 5  # in one column, such as a survey's -9, -8 and -7
_COLDEST_WEATHER = -60
_VERY_FAR = 5  # in widths of the other values' range
_SKEWED = 3  # how much longer a skewed column's tail is than its other side


class Evidence(Enum):
    """What a value's look, or its frequency, says about its being a code."""

    STRONG = auto()  # -99, -999.25
    FAIR = auto()  # -9, -200, or any whole number in three rows
    WEAK = auto()  # a whole number in two rows
    SLIGHT = auto()  # a lone -1, or a repeated fraction


@lru_cache(maxsize=4096)
def looks_like_a_code(value: float) -> Evidence | None:
    """The evidence from a value alone."""
    if value >= 0:
        return None
    digits = cell_text(-value)
    if _USUAL_CODE.fullmatch(digits) or value in _INTEGER_LIMITS or value <= -1e30:
        return Evidence.STRONG
    if _ROUND_CODE.fullmatch(digits):
        return Evidence.FAIR
    return Evidence.SLIGHT if value == -1 else None


def find_codes(
    values: np.ndarray, name: str, known: Collection[float] = (), also: Sequence[float] = ()
) -> tuple[float, ...]:
    """The codes among a column's training values.

    `known` are codes in other columns. `also` are further values that the column is known to have.
    """
    values = values[~np.isnan(values)]
    if not len(values) or (lowest := float(values.min())) >= 0:
        return ()
    if not (looks_like_a_code(lowest) or lowest in known or np.sum(values == lowest) > 1):
        return ()
    values = np.concatenate([values, also])
    distinct, counts = np.unique(values, return_counts=True)
    # At least two other values must remain, so that one of a column's two values is no code.
    most = min(_MOST_CODES, int(np.sum(distinct < 0)), len(distinct) - 2)
    for n_codes in range(most, 0, -1):
        candidates = dict(zip(distinct[:n_codes].tolist(), counts.tolist(), strict=False))
        if _are_codes(candidates, values[values >= distinct[n_codes]], name, known):
            return tuple(candidates)
    return ()


def is_new_code(value: float, name: str, training: Range, known: Collection[float]) -> bool:
    """Judge one new cell by its column's training statistics, whatever the other new rows hold."""
    evidence = looks_like_a_code(value)
    if evidence is not Evidence.STRONG:
        if training.low - value <= 2 or not training.width > 0:
            return False  # -1 beside 0, 1, 2 is the next step of a scale.
        if value in known:
            evidence = Evidence.FAIR
        elif evidence is None and value < _COLDEST_WEATHER and training.low >= 0:
            evidence = Evidence.SLIGHT if value.is_integer() else None
    return evidence is not None and _lies_apart(value, evidence, name, training)


def find_ceiling(values: np.ndarray, also: Sequence[float] = ()) -> float | None:
    """A value like 999 far above a column's other, varied training values, if there is one."""
    values = values[~np.isnan(values)]
    distinct, counts = np.unique(np.concatenate([values, also]), return_counts=True)
    for at in range(len(distinct) - 1, 1, -1):
        value = float(distinct[at])
        if not looks_like_a_ceiling(value):
            break
        widths = 1 if counts[at] > 1 or _is_long(value) else _VERY_FAR
        if value - distinct[at - 1] > widths * (distinct[at - 1] - distinct[0]):
            return value
    return None


def is_new_ceiling(value: float, training: Range) -> bool:
    """Judge one new cell like 999 by its column's training statistics."""
    if not looks_like_a_ceiling(value):
        return False
    # A long tail goes on past the training rows, and sooner or later hits 99 or 999.
    is_skewed = training.high - training.mean > _SKEWED * (training.mean - training.low)
    widths = (1 if _is_long(value) else _VERY_FAR) * (_VERY_FAR if is_skewed else 1)
    return training.width > 0 and value - training.high > widths * training.width


def _are_codes(
    counts: dict[float, int], others: np.ndarray, name: str, known: Collection[float]
) -> bool:
    """Whether all these lowest values of a column, with their numbers of rows, are codes."""
    rest, levels = Range.of(others), np.unique(others)
    unknown = [v for v in counts if v == -1 or not (looks_like_a_code(v) or v in known)]
    # What most rows hold is a floor, and several frequent values are a cluster of their own.
    share = sum(counts[value] for value in unknown) / (len(others) + sum(counts.values()))
    if unknown and (share * len(unknown) > 0.5 or len(levels) < 3):
        return False
    for value, rows in counts.items():
        evidence = _evidence_in_training(value, rows, known)
        is_next_step = rest.low - value <= 3 * np.median(np.diff(levels))
        if evidence is None or (is_next_step and evidence is not Evidence.STRONG):
            return False
        if not _lies_apart(value, evidence, name, rest):
            return False
    return True


def _evidence_in_training(value: float, rows: int, known: Collection[float]) -> Evidence | None:
    by_look = looks_like_a_code(value)
    if by_look in (Evidence.STRONG, Evidence.FAIR):
        return by_look
    if value in known or (value.is_integer() and rows > 2):
        return Evidence.FAIR
    if value.is_integer() and rows == 2:
        return Evidence.WEAK
    # A repeated fraction near 0 is what standardising makes of a sparse column's zeros.
    return Evidence.SLIGHT if rows > 1 and value < -3 else by_look


def _lies_apart(value: float, evidence: Evidence, name: str, others: Range) -> bool:
    gap = others.low - value
    if not gap > 0 or (value == -1 and others.high <= 1):
        return False  # -1 is the floor of values that are scaled to [-1, 1].
    if evidence is Evidence.STRONG:
        return others.low >= 0 or gap > 2 * others.std
    may_be_frost = value > _COLDEST_WEATHER and names_a_temperature(name)
    if evidence is Evidence.SLIGHT or may_be_frost:
        return gap > _VERY_FAR * others.width
    if evidence is Evidence.FAIR and others.low >= 0:
        return gap > others.std / 2
    return gap > others.width


@lru_cache(maxsize=4096)
def looks_like_a_ceiling(value: float) -> bool:
    return _CEILING.fullmatch(cell_text(value)) is not None


def _is_long(value: float) -> bool:
    return cell_text(value).startswith("999")
