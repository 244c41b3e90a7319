"""The one held-out loop: fit on some rows, and answer on rows that the fit never saw.

A *candidate* is anything to be fitted so: a member of the ensemble, a grid of settings, a rough
refit of a model. It is called with a fold's training rows and its held-out rows, and returns named
arrays. Their `positions` count among the examples that were cross-fitted.

Member weights, tuning, calibration and feature importance are all plain functions of these
out-of-fold outputs. Nothing here looks at what the target is.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from mtml.data.examples import Examples
from mtml.numerics.linalg import Array
from mtml.numerics.parallel import streamed
from mtml.selection.folds import Split, stratified_splits
from mtml.solver.context import counting, current, solving
from mtml.solver.digest import digest

Item = TypeVar("Item")
Result = TypeVar("Result")
Outputs = dict[str, Array]
#: From a fold's training rows and its held-out rows. It must be picklable, to run on a cluster.
Candidate = Callable[[Examples, Examples], Outputs]

_advance: ContextVar[Callable[[int], None] | None] = ContextVar("advance", default=None)


@dataclass(frozen=True)
class OutOfFold:
    """What the candidates answered, as `outputs[candidate][fold]`."""

    splits: Sequence[Split]
    outputs: list[list[Outputs]]

    @property
    def positions(self) -> Array:
        """The held-out rows, fold after fold."""
        return np.concatenate([split.test for split in self.splits])

    def joined(self, name: str, candidate: int = 0, axis: int = 0) -> Array:
        """An output that has a value for each row along `axis`, in the order of `positions`."""
        return np.concatenate([fold[name] for fold in self.outputs[candidate]], axis=axis)


class _Job(NamedTuple):
    candidate: int
    fold: int

    @property
    def name(self) -> str:
        return f"{self.candidate}.{self.fold}"


def cross_fit(
    examples: Examples,
    candidates: Sequence[Candidate],
    folds: int | Sequence[Split],
    *,
    stage: str,
    seed: int | None = None,
    rough: bool = False,
    on_threads: bool = False,
    steps_per_job: int = 1,
) -> OutOfFold:
    """Fit every candidate in every fold, and collect its answers on the held-out rows.

    Within `solving(...)`, the jobs run on its cluster, report to its progress callback, and go
    into its checkpoint as they finish.

    Parameters
    ----------
    examples : Examples
    candidates : sequence of Candidate
    folds : int or sequence of Split
        A number of folds, stratified by task and class, which keep the examples' groups whole.
    stage : str
        What the progress bar calls this work.
    seed : int, optional
        Shuffles the rows before they are dealt into a number of folds.
    rough : bool
        Whether the solver may stop without a proof, since these fits are only scored.
    on_threads : bool
        Whether the jobs run side by side on the fit's threads where there is no cluster. Leave it
        off for whole estimators, which use the threads themselves.
    steps_per_job : int
        How often a candidate calls `step_done`, if it does.
    """
    splits = stratified_splits(examples, folds, seed) if isinstance(folds, int) else folds
    jobs = [_Job(*pair) for pair in product(range(len(candidates)), range(len(splits)))]
    rough = rough or current().rough
    run = partial(_run, replace(examples, source_positions=None), candidates, splits, rough)
    finished = _FinishedJobs(run)
    pending = [job for job in jobs if job.name not in finished.outputs]
    fan_out(
        run,
        pending,
        stage=stage,
        on_threads=on_threads,
        steps_per_job=steps_per_job,
        on_result=lambda job, outputs: finished.add(job.name, outputs, is_last=job == pending[-1]),
    )
    outputs_by_candidate: list[list[Outputs]] = [[] for _ in candidates]
    for job in jobs:
        outputs_by_candidate[job.candidate].append(finished.outputs[job.name])
    return OutOfFold(splits, outputs_by_candidate)


def fan_out(
    function: Callable[[Item], Result],
    jobs: Sequence[Item],
    *,
    stage: str,
    on_threads: bool = False,
    steps_per_job: int = 1,
    on_result: Callable[[Item, Result], None] | None = None,
) -> list[Result]:
    """Each job's result, in order. On a cluster, `function` goes to each worker once."""
    spread = current().map_fits or (partial(streamed, work=np.inf) if on_threads else map)
    jobs_report_steps = steps_per_job > 1 and not (current().map_fits or on_threads)
    results = []
    with (
        counting(stage, len(jobs) * steps_per_job) as advance,
        # A job is one whole fit. It neither fans out again, nor saves its rounds.
        solving(executor=None, map_fits=None, checkpoint=None),
    ):
        token = _advance.set(advance if jobs_report_steps else None)
        try:
            for job, result in zip(jobs, spread(function, jobs), strict=True):
                results.append(result)
                if on_result:
                    on_result(job, result)
                if not jobs_report_steps:
                    advance(steps_per_job)
        finally:
            _advance.reset(token)
    return results


def step_done() -> None:
    """Move the progress bar within a long job. On another thread or a worker, it does nothing."""
    if advance := _advance.get():
        advance(1)


def _run(
    examples: Examples,
    candidates: Sequence[Candidate],
    splits: Sequence[Split],
    rough: bool,
    job: _Job,
) -> Outputs:
    train, test = splits[job.fold]
    with solving(rough=rough):
        return candidates[job.candidate](examples[train], examples[test])


class _FinishedJobs:
    """The outputs so far, by job. They are one snapshot of the fit's checkpoint, if it has one."""

    def __init__(self, work: object) -> None:
        self.outputs: dict[str, Outputs] = {}
        self._checkpoint, self._is_saved = current().checkpoint, False
        if self._checkpoint is None:
            return
        self._key = digest(work)
        for path, values in (self._checkpoint.load(self._key) or {}).items():
            job, _, name = path.partition("/")
            self.outputs.setdefault(job, {})[name] = values

    def add(self, job: str, outputs: Outputs, *, is_last: bool) -> None:
        """Work that was slow enough to be saved once is saved again when it is complete."""
        self.outputs[job] = outputs
        if self._checkpoint and (self._checkpoint.due() or (is_last and self._is_saved)):
            snapshot = {
                f"{job}/{name}": values
                for job, own in self.outputs.items()
                for name, values in own.items()
            }
            self._checkpoint.save(self._key, snapshot)
            self._is_saved = True
