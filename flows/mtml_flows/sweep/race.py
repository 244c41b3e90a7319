"""An adaptive search for one method, data set and size: which fit to make next.

Settings are raced by successive halving. A new setting is fitted on one repeat. One that is among
the best fifth of those that got as far goes on to 3 repeats, then to 9, and so on up to all. The
rest of the budget goes to new settings from the sampler.

Each setting starts on another repeat, since a sampler that always saw the same split would learn
its accidents. Both the race and the sampler compare settings by their `qualities`.

Each fit has a position, and the positions are cut into generations. A generation is planned from
the results of all generations but the one just before it. So the plan never depends on which fit
happened to finish first, and workers have one generation to compute while the last fits of
another come in. The plan does not depend on the budget either, which only says where to stop.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import Any

import numpy as np

from mtml.experiments.settings import Distributions, setting_identity
from mtml_flows.sections import SMALLEST_GENERATION
from mtml_flows.sweep.quality import qualities

RUNG_FACTOR = 3  # Each rung of the race has this many times the repeats of the one before it.
PROMOTED_ONE_IN = 5
LARGEST_GENERATION = 300
GENERATION_GROWTH = 12  # A generation has one fit for this many before it.


@dataclass(frozen=True)
class Budget:
    """Where a search stops, and how many fits a generation has if they are not to grow."""

    fits: int | None = None
    seconds: float | None = None
    generation: int | None = None

    def generation_at(self, position: int) -> int:
        """The size of the generation that begins at this position."""
        grown = min(max(position // GENERATION_GROWTH, SMALLEST_GENERATION), LARGEST_GENERATION)
        return self.generation or grown


@dataclass(frozen=True)
class Fit:
    """One setting on one repeat. `trial` numbers the settings, and `parameters` is JSON."""

    position: int
    trial: int
    parameters: str
    repeat: int


@dataclass
class _Runner:
    """A setting, with the position of its fit on each repeat that it was given."""

    trial: int
    parameters: str
    values: dict[str, Any]
    positions: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class _Standing:
    """What a generation knows of a setting.

    It was `given` so many repeats, and has `finished` some of them. Its `quality` is a loss, so
    lower is better, and it is infinite if a fit has failed.
    """

    runner: _Runner
    given: int
    finished: int
    quality: float


class Race:
    """Hands out fits with `ask`, and takes their losses with `tell`."""

    def __init__(
        self, distributions: Distributions, repeats: int, budget: Budget, seed: int
    ) -> None:
        from mtml_flows.sweep.sampler import Space  # A run without a search need not load Optuna.

        self._space = Space(distributions)
        self._repeats, self._budget, self._seed = repeats, budget, seed
        self._rungs = _rungs(repeats)
        self._runners: dict[str, _Runner] = {}
        self._trials: set[int] = set()
        self._placed: set[int] = set()
        self._running: set[int] = set()
        self._losses: dict[int, float] = {}
        self._seconds = 0.0
        self._free_trials = (trial for trial in count() if trial not in self._trials)
        self._fits = self._plan()

    def place(self, fit: Fit) -> None:
        """Count a fit as made or under way. To resume, place the stored fits before any `ask`."""
        runner = _Runner(fit.trial, fit.parameters, json.loads(fit.parameters))
        runner = self._runners.setdefault(setting_identity(fit.parameters), runner)
        runner.positions[fit.repeat] = fit.position
        self._trials.add(fit.trial)
        self._placed.add(fit.position)
        self._running.add(fit.position)

    def ask(self) -> Fit | None:
        """The next fit. None if it depends on results that are still to come, or there is none."""
        return next(self._fits, None)

    def tell(self, position: int, loss: float, seconds: float) -> None:
        """Take the result of a fit. Its loss is NaN if it failed."""
        self._losses[position] = math.inf if math.isnan(loss) else loss
        self._seconds += seconds
        self._running.discard(position)

    @property
    def fits_left(self) -> int:
        """How many fits are still to be asked for. Under a budget of seconds, this is a guess."""
        if self._budget.fits:
            left = self._budget.fits - sum(at < self._budget.fits for at in self._placed)
        elif self._seconds:
            left = math.ceil(self.seconds_left * len(self._losses) / self._seconds)
        else:
            left = self._budget.generation_at(0)
        allowed = self._runners_in_range()
        made = sum(repeat < self._repeats for runner in allowed for repeat in runner.positions)
        return int(min(left, self._space.size * self._repeats - made))

    @property
    def seconds_left(self) -> float:
        return max((self._budget.seconds or 0) - self._seconds, 0)

    def _plan(self) -> Iterator[Fit | None]:
        known = start = 0  # The results before `known` decide the generation from `start` on.
        while True:
            end = start + self._budget.generation_at(start)
            proposals = self._proposals(known, start)
            for position in range(start, end):
                if position in self._placed:
                    continue
                while self._must_wait(known):
                    yield None
                if self._is_spent(position) or (proposal := next(proposals, None)) is None:
                    return
                runner, repeat = proposal
                self.place(fit := Fit(position, runner.trial, runner.parameters, repeat))
                yield fit
            known, start = start, end

    def _must_wait(self, known: int) -> bool:
        if not self._running:
            return False
        if self._budget.seconds and self._losses:
            expected = self._seconds * (1 + len(self._running) / len(self._losses))
            if expected >= self._budget.seconds:
                return True
        return min(self._running) < known

    def _is_spent(self, position: int) -> bool:
        if self._budget.seconds:
            return self._seconds >= self._budget.seconds
        return position >= (self._budget.fits or 0)

    def _proposals(self, known: int, start: int) -> Iterator[tuple[_Runner, int]]:
        """The setting and the repeat of each fit that the generation wants, in order of priority.

        After an interruption some of them are stored already, and those are passed over.
        """
        standings = self._standings(known, start)
        judged = [each for each in standings if each.finished]
        ranked = sorted(judged, key=lambda each: each.quality)
        for standing, repeats in self._promotions(ranked):
            yield from self._missing(standing.runner, repeats)
        finished = [(each.runner.values, each.quality) for each in judged]
        running = [each.runner.values for each in standings if not each.finished]
        seed = int(np.random.SeedSequence([self._seed, start]).generate_state(1)[0])
        for values in self._space.new_settings(finished, running, seed):
            parameters = json.dumps(values, sort_keys=True)
            runner = self._runners.get(setting_identity(parameters))
            yield from self._missing(
                runner or _Runner(next(self._free_trials), parameters, values), 1
            )
        # Every setting has been tried, so what is left of the budget completes them.
        for runner in (*(each.runner for each in ranked), *self._runners_in_range()):
            yield from self._missing(runner, self._repeats)

    def _runners_in_range(self) -> list[_Runner]:
        """Oldest first. Those outside today's ranges take no further part."""
        runners = (runner for runner in self._runners.values() if runner.values in self._space)
        return sorted(runners, key=lambda runner: runner.trial)

    def _standings(self, known: int, start: int) -> list[_Standing]:
        """Of the settings from before `start`, by the results from before `known`."""
        runners = self._runners_in_range()
        given, losses = np.zeros(len(runners), int), np.full((len(runners), self._repeats), np.nan)
        for row, runner in enumerate(runners):
            for repeat, position in runner.positions.items():
                if repeat < self._repeats and position < start:
                    given[row] += 1
                    losses[row, repeat] = self._losses[position] if position < known else np.nan
        finished, quality = (~np.isnan(losses)).sum(axis=1), qualities(losses)
        return [
            _Standing(runners[row], int(given[row]), int(finished[row]), float(quality[row]))
            for row in np.flatnonzero(given)
        ]

    def _promotions(self, ranked: list[_Standing]) -> Iterator[tuple[_Standing, int]]:
        """Each setting that goes on, with the number of repeats that it is to reach."""
        sound = [each for each in ranked if math.isfinite(each.quality)]
        # The first leader gets every repeat, so that even a small budget has a complete winner.
        if sound and all(each.given < self._repeats for each in sound):
            yield max(sound, key=lambda each: each.given), self._repeats
        for each in sound:
            if each.given not in self._rungs:  # A generation ended in the middle of its promotion.
                yield each, next(rung for rung in self._rungs if rung > each.given)
        for rung, following in reversed(list(pairwise(self._rungs))):
            entrants = [each for each in sound if each.finished >= rung]
            for each in entrants[: max(len(entrants) // PROMOTED_ONE_IN, 1)]:
                yield each, following

    def _missing(self, runner: _Runner, repeats: int) -> Iterator[tuple[_Runner, int]]:
        """Those of the setting's first so many repeats that it has not been given."""
        in_turn = ((runner.trial + lap) % self._repeats for lap in range(repeats))
        return ((runner, repeat) for repeat in in_turn if repeat not in runner.positions)


def _rungs(repeats: int) -> list[int]:
    rungs = [1]
    while rungs[-1] < repeats:
        rungs.append(min(rungs[-1] * RUNG_FACTOR, repeats))
    return rungs
