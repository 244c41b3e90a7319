"""An experiment from its description to its store: check, plan, compute what is missing."""

import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtml.data.tasks import listing
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.evaluation import PER_TASK, SCALARS
from mtml.experiments.splits import left_out_tasks, make_split
from mtml.solver import SOLVER_VERSION
from mtml_flows.experiment import Experiment
from mtml_flows.own_estimators import shipment
from mtml_flows.provenance.executions import Provenance
from mtml_flows.runtime.cluster import check_choice
from mtml_flows.runtime.progress import progress_bar
from mtml_flows.runtime.services import run_flow, step
from mtml_flows.sweep import record
from mtml_flows.sweep.checks import check_experiment
from mtml_flows.sweep.compute import compute, ready_for
from mtml_flows.sweep.data import load_data
from mtml_flows.sweep.fit_process import Ready
from mtml_flows.sweep.jobs import Checkpoint, Job, Result, Workload
from mtml_flows.sweep.plan import Schedule
from mtml_flows.sweep.recorder import Recorder
from mtml_flows.sweep.supervisor import Supervisor, Terms
from mtml_storage.runs.reader import Run
from mtml_storage.runs.schema import OK
from mtml_storage.runs.writer import RunWriter, stored_run, write_run
from mtml_storage.store.access import remembering_inputs
from mtml_storage.store.locations import Target, locate

if TYPE_CHECKING:
    from distributed import Client

Parents = dict[str, str | None]


@dataclass(frozen=True)
class Summary:
    """Counts of cells: those of the experiment, and how each of them came to be."""

    planned: int
    kept: int = 0
    computed: int = 0
    failed: int = 0  # Now, or earlier and not retried.

    @property
    def missing(self) -> int:
        return self.planned - self.kept - self.computed - self.failed


@remembering_inputs()
def run_experiment(
    experiment: Experiment,
    out: Target,
    *,
    datasets: Sequence[Dataset] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    retry_failed: bool = False,
    progress: bool = False,
) -> Summary:
    """Compute the cells of an experiment that the store does not have yet.

    Parameters
    ----------
    experiment : Experiment
    out : str or Path
        The run store, a folder or an ``s3://`` address. One made from other data, settings or
        solver version is refused.
    datasets : sequence of Dataset, optional
        Arrays to use in place of ``experiment.data``.
    workers : int, optional
        The size of the local cluster; by default, the CPUs that this process may use. With 0,
        the cells are computed here, without Dask or Prefect.
    scheduler : str, optional
        The address of a Dask scheduler to use instead.
    retry_failed : bool
        Compute again the cells that failed.
    progress : bool
        Show a bar, and the rules that a table was read by, on stderr.
    """
    sweep = Sweep(experiment, datasets, progress=progress)
    return sweep.run(out, workers=workers, scheduler=scheduler, retry_failed=retry_failed)


class Sweep:
    """An experiment whose data is loaded, and which has passed every check."""

    trial = Workload.trial

    def __init__(
        self,
        experiment: Experiment,
        datasets: Sequence[Dataset] | None = None,
        progress: bool = False,
    ) -> None:
        self.experiment, self._progress = experiment, progress
        if (datasets is None) == (experiment.data is None):
            raise InputError(
                'an experiment needs one source of data: a [data] section, such as name = "digits"'
                ", or else `datasets` in Python"
            )
        found = load_data(experiment.data, self._note) if experiment.data else datasets or ()
        self._datasets = {dataset.name: dataset for dataset in found}
        if len(self._datasets) != len(found) or not found:
            raise InputError("give at least one data set, and each under its own name")
        if experiment.protocol.leave_out and "repeats" not in experiment.model_fields_set:
            each_once = max(len(left_out_tasks(data, experiment.protocol)) for data in found)
            self.experiment = experiment.model_copy(update={"repeats": each_once})
        check_experiment(self.experiment, found)
        self._provenance = Provenance(experiment, list(self._datasets))
        self._own_methods = shipment(experiment.own_methods)
        if files := [Path(file.path).name for file in self._own_methods.code.files.values()]:
            self._note(f"note: the experiment runs the code of {listing(files)}")

    def count(self, out: Target | None, retry_failed: bool = False) -> Summary:
        """What a run would find, without writing or fitting anything."""
        location = None if out is None else locate(out)
        described, run = record.new_record(self.experiment, self._datasets, location), None
        if location is not None:
            describe = partial(record.continued, new=described, location=location)
            run = stored_run(location, describe)
            described = describe(run.attributes if run else None)
        return _count(Schedule(described), _parents(run, retry_failed) if run else {})

    def run(
        self, out: Target, *, workers: int | None, scheduler: str | None, retry_failed: bool = False
    ) -> Summary:
        is_here = workers == 0 and scheduler is None
        if not is_here:
            check_choice(workers, scheduler)
        if not is_here or self._has_limits:
            self._check_shipment()
        location = locate(out)
        new = record.new_record(self.experiment, self._datasets, location)
        describe = partial(record.continued, new=new, location=location)
        protocol = self.experiment.protocol
        with write_run(location, describe, (*PER_TASK, *protocol.scores), SCALARS) as writer:
            if writer.keeps_predictions != protocol.keep_predictions:
                how = "with" if writer.keeps_predictions else "without"
                self._note(f"{location} was begun {how} predictions and labels, and goes on so")
            if writer.damage:
                self._provenance.restore(writer)
                self._note(
                    f"repaired {location}: {writer.damage[0]}; "
                    f"{writer.cells_lost} lost cells are computed again"
                )
            schedule, parents = Schedule(writer.attributes), _parents(writer, retry_failed)
            before = _count(schedule, parents)
            if not before.missing:
                step("split", partial(self._split, writer, schedule))
                writer.finish()
                return before
            work = partial(self._work, writer, schedule, parents, before)
            if is_here:
                return work(None)

            def body(client: "Client") -> Summary:
                from mtml_flows.report.summary import post_table

                summary = work(client)
                step("report", partial(post_table, str(location)))
                return summary

            self._note("Starting Prefect and Dask" if not scheduler else "Starting Prefect")
            about = {"experiment": self.experiment.name, "cells": before.missing}
            return run_flow(
                "mtml-sweep", body, workers=workers, scheduler=scheduler, parameters=about
            )

    def _work(
        self,
        writer: RunWriter,
        schedule: Schedule,
        parents: Parents,
        before: Summary,
        client: "Client | None",
    ) -> Summary:
        step("split", partial(self._split, writer, schedule))
        self._provenance.record(writer, before.missing)
        writer.reserve(before.missing)
        with progress_bar(self.experiment.name, before.planned, self._progress) as bar:
            recorder = Recorder(writer, bar, before.kept + before.failed)
            jobs = _jobs(writer, schedule, parents)
            try:
                recorder.tick()
                step("evaluate", partial(self._evaluate, writer, jobs, recorder, client))
            except BaseException:
                with suppress(OSError, InputError):  # The first error is the one to show.
                    recorder.close()
                raise
            recorder.close()
        writer.finish()
        failed = before.failed + recorder.failed
        return Summary(before.planned, before.kept, recorder.computed, failed)

    def _split(self, writer: RunWriter, schedule: Schedule) -> None:
        protocols = record.protocols_of(writer.attributes)

        def make(dataset: str, ratio: float, repeat: int) -> Any:
            return make_split(self._datasets[dataset], protocols[dataset], ratio, repeat)

        writer.add_splits(schedule.splits(), make)

    def _evaluate(
        self, run: Run, jobs: Iterator[Job], recorder: Recorder, client: "Client | None"
    ) -> None:
        experiment, limits = self.experiment, self.experiment.limits
        rules = run.attributes["settings"]["methods"]
        fixed = {method: rules[method]["fixed"] for method in experiment.methods}
        protocols, interval = record.protocols_of(run.attributes), experiment.checkpoint_seconds
        workload = Workload(
            self._datasets, protocols, fixed, self._own_methods, interval, self.trial
        )
        if client is None and not self._has_limits:
            with ready_for(workload):
                _one_by_one(jobs, recorder, lambda job, emit: compute(job, workload, emit))
            return
        versions = Ready(version("mtml"), SOLVER_VERSION)
        memory = limits.memory and int(limits.memory)
        terms = Terms(pickle.dumps(workload), versions, limits.seconds, memory)
        if client is None:
            with closing(Supervisor(terms, "this process")) as supervisor:
                _one_by_one(jobs, recorder, supervisor.run)
        else:
            from mtml_flows.sweep.dispatch import Dispatcher

            Dispatcher(client, terms, recorder, run.attributes["id"]).run(jobs)

    @property
    def _has_limits(self) -> bool:
        return bool(self.experiment.limits.seconds or self.experiment.limits.memory)

    def _check_shipment(self) -> None:
        try:
            pickle.dumps(self._own_methods)
        except Exception as error:
            raise InputError(
                f"an estimator cannot be sent to another process ({error}); define it in a module "
                "of its own, or use workers=0 without limits"
            ) from error

    def _note(self, text: str) -> None:
        if self._progress:
            print(text, file=sys.stderr)


def _one_by_one(jobs: Iterator[Job], recorder: Recorder, run: Callable[[Job, Any], None]) -> None:
    def emit(job: Job, event: Result | Checkpoint) -> None:
        recorder.take(job.name, event)
        recorder.tick()
        recorder.wait()  # With no worker to feed, nothing is gained by going on meanwhile.

    for job in jobs:
        run(recorder.with_checkpoints(job), partial(emit, job))
        recorder.job_done(job.name)


def _jobs(run: Run, schedule: Schedule, parents: Parents) -> Iterator[Job]:
    for steps in schedule.chains(parents):
        first = steps[0].cell
        yield Job(first.key, *run.split(first.dataset, first.ratio, first.repeat), steps)


def _parents(run: Run, retry_failed: bool) -> Parents:
    """The cells that are settled: each with its parent's key, or with None if it failed."""
    stored = zip(*run.columns("key", "parent", "status").values(), strict=True)
    incomplete = run.without_predictions()
    return {
        key: parent if status == OK else None
        for key, parent, status in stored
        if (status == OK or not retry_failed) and key not in incomplete
    }


def _count(schedule: Schedule, parents: Mapping[str, str | None]) -> Summary:
    kept = failed = 0
    for key in (cell.key for cell in schedule.cells()) if parents else ():
        if key in parents:
            kept, failed = kept + (parents[key] is not None), failed + (parents[key] is None)
    return Summary(len(schedule), kept, failed=failed)
