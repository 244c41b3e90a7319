"""Asks Optuna's sampler for new settings.

Optuna keeps nothing between two generations. Each gets a new study in memory, which is told the
settings so far, so the run store stays the only record.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState, create_trial

from mtml.experiments.settings import Distributions, rounded_within

Values = dict[str, Any]

# An ask takes time in proportion to the history, so only the best and the latest are told.
BEST_TOLD, LATEST_TOLD = 50, 200
# After so many settings in a row that were tried before, a sampler has nothing new to offer.
_TPE_REPEATS, _RANDOM_REPEATS = 3, 300


class Space:
    """The distributions of the parameters that are searched."""

    def __init__(self, distributions: Distributions) -> None:
        self._given = {name: distributions[name] for name in sorted(distributions)}
        self._distributions = {name: _for_optuna(each) for name, each in self._given.items()}

    def __contains__(self, values: Values) -> bool:
        return all(_allows(each, values[name]) for name, each in self._given.items())

    @property
    def size(self) -> float:
        """How many different settings there are."""
        return math.prod(map(_count, self._given.values()))

    def new_settings(
        self, finished: Sequence[tuple[Values, float]], running: Sequence[Values], seed: int
    ) -> Iterator[Values]:
        """Settings that were not tried before, for as long as the sampler finds some.

        Parameters
        ----------
        finished : sequence of (values, loss)
            In the order in which they were tried. Only the order of the losses matters.
        running : sequence of values
            Settings without a result yet. The sampler keeps away from them.
        seed : int
        """
        tried = {self._point(values) for values in (*(each for each, _ in finished), *running)}
        tpe = _new_study(optuna.samplers.TPESampler(seed=seed, constant_liar=True))
        for values, loss in _bounded(finished):
            tpe.add_trial(self._trial(values, value=loss))
        for values in running[-LATEST_TOLD:]:
            tpe.add_trial(self._trial(values, state=TrialState.RUNNING))
        uniform = _new_study(optuna.samplers.RandomSampler(seed=seed))
        while len(tried) < self.size:
            # Among few possible values, TPE soon offers only its favourites again.
            for study in [tpe] * _TPE_REPEATS + [uniform] * _RANDOM_REPEATS:
                values = self._ask(study)
                if self._point(values) not in tried:
                    break
            else:
                return
            tried.add(self._point(values))
            yield values

    def _ask(self, study: optuna.Study) -> Values:
        values = {}
        for name, value in study.ask(self._distributions).params.items():
            given = self._given[name]
            is_real = not (given["choices"] or given["integer"])
            values[name] = rounded_within(value, given) if is_real else value
        return values

    def _trial(self, values: Values, **outcome: Any) -> optuna.trial.FrozenTrial:
        return create_trial(params=values, distributions=self._distributions, **outcome)

    def _point(self, values: Values) -> tuple[Any, ...]:
        return tuple(values[name] for name in self._given)


def _new_study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # It would announce every study.
    try:
        return optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _bounded(finished: Sequence[tuple[Values, float]]) -> list[tuple[Values, float]]:
    places = range(len(finished))
    best = sorted(places, key=lambda place: finished[place][1])[:BEST_TOLD]
    return [finished[place] for place in sorted({*best, *places[-LATEST_TOLD:]})]


def _for_optuna(given: Mapping[str, Any]) -> BaseDistribution:
    if given["choices"]:
        return CategoricalDistribution(given["choices"])
    if given["integer"]:
        return IntDistribution(int(given["low"]), int(given["high"]), log=given["log"])
    return FloatDistribution(given["low"], given["high"], log=given["log"])


def _allows(given: Mapping[str, Any], value: Any) -> bool:
    if given["choices"]:
        return value in given["choices"]
    if isinstance(value, str) or (given["integer"] and value != int(value)):
        return False
    return bool(given["low"] <= value <= given["high"])


def _count(given: Mapping[str, Any]) -> float:
    if given["choices"]:
        return len(given["choices"])
    return given["high"] - given["low"] + 1 if given["integer"] else math.inf
