"""The adaptive searches of a run: one race for each method, data set and size, side by side."""

import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mtml_flows.report.measures import Measure
from mtml_flows.sweep.jobs import Cell, Result
from mtml_flows.sweep.plan import Plan
from mtml_flows.sweep.race import Budget, Fit, Race
from mtml_flows.sweep.record import Record, protocols_of
from mtml_storage.runs.reader import Run
from mtml_storage.runs.schema import OK, POSITION


class Study(NamedTuple):
    """What one race is about."""

    dataset: str
    ratio: float
    method: str

    def cell(self, fit: Fit) -> Cell:
        return Cell(self.dataset, self.ratio, fit.repeat, self.method, fit.parameters, fit.trial)


def studies_of(record: Record) -> dict[Study, dict[str, Mapping[str, Any]]]:
    """The searches of the run's current plan, each with the distributions that it draws from."""
    plan = Plan.current(record)
    studies: dict[Study, dict[str, Mapping[str, Any]]] = {}
    for method in plan.methods:
        rules = record["settings"]["methods"][method]
        if not rules.get("optimize"):
            continue
        space = {name: plan.optimize["distributions"][name] for name in rules["optimize"]}
        # The budget is the method's, so the axes of a grid join its search as choices.
        space |= {name: {"choices": plan.grid[name]} for name in rules["grid"]}
        for dataset in plan.datasets:
            studies |= {Study(dataset, ratio, method): space for ratio in plan.ratios_of(dataset)}
    return studies


class Searches:
    """Hands out the cells that the races ask for, and tells them the results.

    Parameters
    ----------
    record : dict
        The run's record.
    run : Run, optional
        The store from whose cells the races go on.
    settled : collection of str
        The keys of the stored cells that stand. Any other stored cell is computed again.

    Attributes
    ----------
    kept, failed : int
        The settled cells of these searches.
    """

    def __init__(self, record: Record, run: Run | None, settled: Collection[str]) -> None:
        self._races = dict(_new_races(record))
        self._measures = {
            name: Measure.deciding(protocol.scoring)
            for name, protocol in protocols_of(record).items()
        }
        self._turns = deque(self._races)
        self._ready: deque[Cell] = deque()
        self._positions: dict[str, int] = {}  # Of the cells that are under way, by their keys.
        self.kept = self.failed = 0
        if run is not None and self._races and POSITION in run.column_names:
            self._restore(run, settled)

    @property
    def fits_left(self) -> int:
        """How many cells are still to come. Under a budget of seconds, this is a guess."""
        return len(self._ready) + sum(race.fits_left for race in self._races.values())

    @property
    def seconds_left(self) -> float:
        """What is left of the budgets of seconds."""
        return sum(race.seconds_left for race in self._races.values())

    def fits_left_by_study(self) -> dict[Study, int]:
        return {study: race.fits_left for study, race in self._races.items()}

    def next_cell(self) -> Cell | None:
        """None if every race is over, or waits for results. The races take turns."""
        if self._ready:
            return self._ready.popleft()
        for _ in range(len(self._turns)):
            study = self._turns[0]
            self._turns.rotate(-1)
            if fit := self._races[study].ask():
                cell = study.cell(fit)
                self._positions[cell.key] = fit.position
                return cell
        return None

    def take(self, result: Result) -> Result:
        """Tell a cell's race of its result, and return that with its position, to be stored."""
        cell, values = result.cell, result.values
        if (position := self._positions.pop(cell.key, None)) is None:
            return result
        self._tell(Study(cell.dataset, cell.ratio, cell.method), position, values)
        return result._replace(values=values | {POSITION: position})

    def _restore(self, run: Run, settled: Collection[str]) -> None:
        measures = {measure.name for measure in self._measures.values()}
        columns = run.columns("key", "status", "seconds", POSITION, *measures, *Cell._fields)
        for row in np.flatnonzero(~np.isnan(columns[POSITION])):
            stored = {name: column[row] for name, column in columns.items()}
            study = Study(stored["dataset"], float(stored["ratio"]), stored["method"])
            if study not in self._races:
                continue
            fit = Fit(
                position=int(stored[POSITION]),
                trial=int(stored["draw"]),
                parameters=stored["parameters"],
                repeat=int(stored["repeat"]),
            )
            self._races[study].place(fit)
            if stored["key"] not in settled:
                self._positions[stored["key"]] = fit.position
                self._ready.append(study.cell(fit))
                continue
            self._tell(study, fit.position, stored)
            if stored["status"] == OK:
                self.kept += 1
            else:
                self.failed += 1

    def _tell(self, study: Study, position: int, values: Mapping[str, Any]) -> None:
        measure = self._measures[study.dataset]
        by_task = [value for value in values.get(measure.name, ()) if not math.isnan(value)]
        # An exact sum is the same for a fresh result and for one that is read from the store.
        mean = math.fsum(by_task) / len(by_task) if by_task else math.nan
        seconds = float(np.nan_to_num(values.get("seconds", 0.0)))
        self._races[study].tell(position, measure.loss(mean), seconds)


def _new_races(record: Record) -> Iterator[tuple[Study, Race]]:
    plan, seed = Plan.current(record), record["settings"]["protocol"]["seed"]
    for study, distributions in studies_of(record).items():
        yield study, Race(distributions, plan.repeats, Budget(**plan.optimize["budget"]), seed)
