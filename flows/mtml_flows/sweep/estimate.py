"""What a run will cost: its tuning fits, and its time and memory as a few cells foretell them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from mtml.estimators.tuned import FOLDS
from mtml.exceptions import InputError
from mtml.experiments.settings import draw_values
from mtml.experiments.splits import make_split, reporting_rows, tuning_draws, tuning_splits
from mtml.experiments.tuning import Validation
from mtml_flows.sweep.agenda import Agenda
from mtml_flows.sweep.flow import Sweep
from mtml_flows.sweep.jobs import Cell, Checkpoint, Job, Result, Step
from mtml_flows.sweep.plan import Plan
from mtml_flows.sweep.record import protocols_of
from mtml_flows.sweep.search import Study, studies_of
from mtml_flows.sweep.supervisor import Supervisor

MOST_JOBS_TIMED = 5  # For one method, data set and size.
# Further jobs of a kind are timed only while those before them have taken less than this.
_ENOUGH_SECONDS = 2.0
_SHARED_TUNINGS = ("holdout", "resplit")  # In these, all repeats share one search.
Steps = tuple[Step, ...]


class Estimate(NamedTuple):
    """`memory` is the most bytes that one fit's process held."""

    cpu_seconds: float
    memory: int
    cells_timed: int
    failures: list[str]

    def text(self) -> str:
        hours, gigabytes = float(f"{self.cpu_seconds / 3600:.2g}"), self.memory / 1e9
        lines = [
            f"Expect {np.format_float_positional(hours, trim='-')} CPU hours "
            f"({self.cpu_seconds:,.0f} s), and {gigabytes:.2f} GB of memory for each worker.",
            f"That is from {self.cells_timed} cells that were timed on this machine.",
        ]
        if self.failures:
            lines.append(f"{len(self.failures)} of them failed, first with: {self.failures[0]}")
        return "\n".join(lines)


@dataclass
class _Work:
    """The jobs that one method has left on one data set at one size."""

    cells: int = 0
    jobs: int = 0
    examples: list[Steps] = field(default_factory=list)

    def add(self, steps: Steps, rng: np.random.Generator) -> None:
        """Count a job, and keep an even sample of all the jobs (reservoir sampling)."""
        self.cells, self.jobs = self.cells + len(steps), self.jobs + 1
        if len(self.examples) < MOST_JOBS_TIMED:
            self.examples.append(steps)
        elif (place := rng.integers(self.jobs)) < MOST_JOBS_TIMED:
            self.examples[place] = steps


def count_tuning_fits(sweep: Sweep, agenda: Agenda) -> int:
    """How many fits the tuning of the missing cells takes, besides their final ones."""
    if sweep.experiment.protocol.tuning == "none":
        return 0
    cells: Counter[Study] = Counter(agenda.searches.fits_left_by_study())
    settings = defaultdict(set)
    for steps in agenda.chains():
        for cell, _ in steps:
            study = Study(cell.dataset, cell.ratio, cell.method)
            cells[study] += 1
            settings[study].add(cell.parameters)
    protocols, total, counted = protocols_of(agenda.record), 0, set[Study]()
    for study, count in cells.items():
        dataset, protocol = sweep.datasets[study.dataset], protocols[study.dataset]
        method = sweep.experiment.method(study.method)
        if method.fixed.get("pooled"):  # One search serves a method and its pooled variant.
            study = study._replace(method=method.fit_key)
        if study in counted:
            continue
        counted.add(study)
        rules = agenda.record["settings"]["methods"][method.name]
        given = {*rules["fixed"], *rules["grid"], *rules["random"], *rules.get("optimize", ())}
        if protocol.tuning in _SHARED_TUNINGS:
            splits = tuning_draws(dataset, protocol, study.ratio)
            count = len(settings[study._replace(method=method.name)]) or count
        else:
            train = make_split(dataset, protocol, study.ratio, 0).train
            tunes_itself = protocol.tuning == "fit" and method.tunes_itself
            folds = replace(protocol, tuning_folds=FOLDS) if tunes_itself else protocol
            splits = tuning_splits(dataset, folds, train, protocol.seed)
        validation = Validation(dataset, protocol, splits, protocol.seed)
        total += count * validation.count_fits(method, given)
    return total


def estimate(sweep: Sweep, agenda: Agenda) -> Estimate:
    """Time a few jobs of each method and data set, at the smallest and the largest size.

    The sizes between are interpolated. Nothing is stored.
    """
    by_method: dict[tuple[str, str], dict[float, _Work]] = defaultdict(dict)
    for study, work in _work_left(agenda).items():
        by_method[study.dataset, study.method][study.ratio] = work
    total, search = 0.0, sweep.experiment.optimize
    supervisor = Supervisor(sweep.terms(agenda.record), "this process", measures=True)
    with closing(supervisor):
        timer = _Timer(sweep, agenda, supervisor)
        for by_size in by_method.values():
            ends = sorted({min(by_size), max(by_size)})
            costs = np.array([timer.costs(by_size[size]) for size in ends])
            for size, work in by_size.items():
                once, each = (np.interp(size, ends, column) for column in costs.T)
                total += each * work.cells + (once if size in ends or timer.shares_tuning else 0)
    if search and search.seconds:  # Its fits were a guess, but its time is known.
        total += agenda.searches.seconds_left
    if timer.cells and timer.cells == len(timer.failures):
        raise InputError(f"every cell that was timed has failed, first with: {timer.failures[0]}")
    return Estimate(total, supervisor.peak_memory, timer.cells, timer.failures)


class _Costs(NamedTuple):
    """In CPU seconds: what is spent once, such as on compiling, and what each cell takes."""

    once: float
    each_cell: float


class _Timer:
    def __init__(self, sweep: Sweep, agenda: Agenda, supervisor: Supervisor) -> None:
        self._datasets, self._supervisor = sweep.datasets, supervisor
        self._protocols = protocols_of(agenda.record)
        self.shares_tuning = sweep.experiment.protocol.tuning in _SHARED_TUNINGS
        self.cells = 0
        self.failures: list[str] = []

    def costs(self, work: _Work) -> _Costs:
        """The first job also pays for what later ones find ready, such as a shared tuning."""
        first, *others = work.examples
        seconds, own_seconds = self._run(first)
        by_cell = [] if self.shares_tuning and others else [own_seconds / len(first)]
        spent = own_seconds
        for steps in others:
            if by_cell and spent >= _ENOUGH_SECONDS:
                break
            all_seconds, own_seconds = self._run(steps)
            # A cell's own time counts a remembered search as if it were made again.
            by_cell.append(min(all_seconds, own_seconds) / len(steps))
            spent += own_seconds
        each_cell = fmean(by_cell)
        return _Costs(max(seconds - each_cell * len(first), 0), each_cell)

    def _run(self, steps: Steps) -> tuple[float, float]:
        """The CPU seconds that a job took, and those of them that were not for warming up."""
        cell, results = steps[0].cell, list[Result | Checkpoint]()
        dataset, protocol = self._datasets[cell.dataset], self._protocols[cell.dataset]
        split = make_split(dataset, protocol, cell.ratio, cell.repeat)
        steps = tuple(Step(each, is_stored=False) for each, _ in steps)
        job = Job(cell.key, *split, steps, set_aside=reporting_rows(dataset, protocol, split))
        before = self._supervisor.cpu_seconds
        self._supervisor.run(job, results.append)
        seconds, own_seconds = self._supervisor.cpu_seconds - before, 0.0
        for result in (each for each in results if isinstance(each, Result)):
            self.cells += 1
            self.failures += [result.failure] if result.failure else []
            own_seconds += result.values.get("cpu_seconds", result.values["seconds"])
        return seconds, min(own_seconds, seconds) or own_seconds


def _work_left(agenda: Agenda) -> dict[Study, _Work]:
    """A chain counts for the method of its first cell."""
    work: dict[Study, _Work] = defaultdict(_Work)
    rng = np.random.default_rng(0)
    for steps in agenda.chains():
        cell = steps[0].cell
        work[Study(cell.dataset, cell.ratio, cell.method)].add(steps, rng)
    for study, count in agenda.searches.fits_left_by_study().items():
        if count:
            cells = count if Plan.current(agenda.record).optimize["budget"]["fits"] else 0
            work[study] = _Work(cells, cells, list(_random_jobs(agenda, study)))
    return work


def _random_jobs(agenda: Agenda, study: Study) -> Iterator[Steps]:
    """Settings from all over a search's ranges."""
    distributions, repeats = studies_of(agenda.record)[study], Plan.current(agenda.record).repeats
    for draw in range(MOST_JOBS_TIMED):
        parameters = json.dumps(draw_values(distributions, 0, draw), sort_keys=True)
        cell = Cell(study.dataset, study.ratio, draw % repeats, study.method, parameters, draw)
        yield (Step(cell, is_stored=False),)
