"""An experiment from its description to its store: check, plan, compute what is missing."""

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mtml.data.tasks import listing
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.evaluation import SCALARS, per_task_names
from mtml.experiments.splits import left_out_tasks, make_split, reporting_rows
from mtml.solver import SOLVER_VERSION
from mtml_flows.experiment import Experiment
from mtml_flows.own_estimators import shipment
from mtml_flows.provenance.executions import Provenance
from mtml_flows.runtime.cluster import check_choice
from mtml_flows.runtime.progress import progress_bar
from mtml_flows.runtime.services import run_flow, step
from mtml_flows.sweep import record
from mtml_flows.sweep.agenda import Agenda, Summary
from mtml_flows.sweep.checks import check_experiment
from mtml_flows.sweep.compute import compute, ready_for
from mtml_flows.sweep.data import load_data
from mtml_flows.sweep.fit_process import Ready
from mtml_flows.sweep.jobs import Checkpoint, Job, Result, Workload
from mtml_flows.sweep.plan import Schedule, Shard
from mtml_flows.sweep.recorder import Recorder
from mtml_flows.sweep.supervisor import Supervisor, Terms
from mtml_storage.runs.reader import Run
from mtml_storage.runs.schema import POSITION, roles_of
from mtml_storage.runs.writer import RunWriter, stored_run, write_run
from mtml_storage.store.access import remembering_inputs
from mtml_storage.store.locations import Target, locate

if TYPE_CHECKING:
    from distributed import Client

_ONE_SOURCE = (
    'an experiment needs one source of data: a [data] section, such as name = "digits", or else '
    "`datasets` in Python"
)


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
    shard: str | None = None,
) -> Summary:
    """Compute the cells of an experiment that the store does not have yet.

    Parameters
    ----------
    experiment : Experiment
        What to run.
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
    shard : str, optional
        Compute only one share of the cells, such as "2/4" for the second of four. `merge_runs`
        joins the shares.

    Returns
    -------
    Summary
    """
    if datasets is not None and experiment.data:
        raise InputError(_ONE_SOURCE)
    sweep = Sweep(experiment, datasets, progress=progress, shard=shard)
    return sweep.run(out, workers=workers, scheduler=scheduler, retry_failed=retry_failed)


class Sweep:
    """An experiment whose data is loaded, and which has passed every check."""

    trial = Workload.trial

    def __init__(
        self,
        experiment: Experiment,
        datasets: Sequence[Dataset] | None = None,
        progress: bool = False,
        shard: str | None = None,
    ) -> None:
        self.experiment, self._progress = experiment, progress
        self._shard = None if shard is None else Shard.parse(shard)
        if self._shard and experiment.optimize:
            raise InputError(
                "[optimize] cannot be divided by --shard, since each generation needs the results "
                "of those before it. Use [random], or leave --shard out and give --scheduler"
            )
        if datasets is not None:  # A [data] section then only says where they were read from.
            found = datasets
        elif experiment.data:
            found = load_data(experiment.data, self._note, experiment.protocol)
        else:
            raise InputError(_ONE_SOURCE)
        self.datasets = {dataset.name: dataset for dataset in found}
        if len(self.datasets) != len(found) or not found:
            raise InputError("give at least one data set, and each under its own name")
        if experiment.protocol.leave_out and "repeats" not in experiment.model_fields_set:
            each_once = max(len(left_out_tasks(data, experiment.protocol)) for data in found)
            self.experiment = experiment.model_copy(update={"repeats": each_once})
        check_experiment(self.experiment, found)
        self._provenance = Provenance(experiment, list(self.datasets))
        to_tune = [name for name, section in experiment.estimators.items() if section.tune]
        if to_tune and experiment.protocol.tuning == "none":
            self._note(f'note: `tune` of {listing(to_tune)} needs tuning = "cv" under [protocol]')
        self._own_methods = shipment(experiment.own_methods)
        if files := [Path(file.path).name for file in self._own_methods.code.files.values()]:
            self._note(f"note: the experiment runs the code of {listing(files)}")

    def agenda(self, out: Target | None, retry_failed: bool = False) -> Agenda:
        """What a run would find to do. Nothing is written or fitted."""
        location = None if out is None else locate(out)
        described = record.new_record(self.experiment, self.datasets, location, self._shard)
        run = None
        if location is not None:
            describe = partial(record.continued, new=described, location=location)
            run = stored_run(location, describe)
            described = describe(run.attributes if run else None)
        return Agenda(described, run, retry_failed=retry_failed)

    def count(self, out: Target | None, retry_failed: bool = False) -> Summary:
        return self.agenda(out, retry_failed).summary

    def run(
        self, out: Target, *, workers: int | None, scheduler: str | None, retry_failed: bool = False
    ) -> Summary:
        is_here = workers == 0 and scheduler is None
        if not is_here:
            check_choice(workers, scheduler)
        if not is_here or self._has_limits:
            self._check_shipment()
        location = locate(out)
        new = record.new_record(self.experiment, self.datasets, location, self._shard)
        describe = partial(record.continued, new=new, location=location)
        protocol = self.experiment.protocol
        scalars = (*SCALARS, POSITION) if self.experiment.optimize else SCALARS
        with write_run(location, describe, per_task_names(protocol), scalars) as writer:
            if writer.keeps_predictions != protocol.keep_predictions:
                how = "with" if writer.keeps_predictions else "without"
                self._note(f"{location} was begun {how} predictions and labels, and goes on so")
            if writer.damage:
                self._provenance.restore(writer)
                self._note(
                    f"repaired {location}: {writer.damage[0]}; "
                    f"{writer.cells_lost} lost cells are computed again"
                )
            agenda = Agenda(writer.attributes, writer, retry_failed=retry_failed)
            before = agenda.summary
            if not before.missing:
                step("split", partial(self._split, writer, agenda.schedule))
                writer.finish()
                return before
            work = partial(self._work, writer, agenda)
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

    def workload(self, described: record.Record) -> Workload:
        rules = described["settings"]["methods"]
        return Workload(
            datasets=self.datasets,
            protocols=record.protocols_of(described),
            fixed={method: rules[method]["fixed"] for method in self.experiment.methods},
            own_methods=self._own_methods,
            checkpoint_seconds=self.experiment.checkpoint_seconds,
            trial=self.trial,
        )

    def terms(self, described: record.Record) -> Terms:
        """What a separate process needs in order to compute the cells."""
        self._check_shipment()
        limits, versions = self.experiment.limits, Ready(version("mtml"), SOLVER_VERSION)
        memory = limits.memory and int(limits.memory)
        return Terms(pickle.dumps(self.workload(described)), versions, limits.seconds, memory)

    def _work(self, writer: RunWriter, agenda: Agenda, client: "Client | None") -> Summary:
        before, search = agenda.summary, self.experiment.optimize
        step("split", partial(self._split, writer, agenda.schedule))
        self._provenance.record(writer, before.missing)
        writer.reserve(before.missing)
        total = None if search and search.seconds else before.planned
        with progress_bar(self.experiment.name, total, self._progress) as bar:
            recorder = Recorder(writer, bar, before.kept + before.failed, agenda.searches.take)
            try:
                recorder.tick()
                jobs = agenda.jobs(writer)
                step("evaluate", partial(self._evaluate, writer, jobs, recorder, client))
            except BaseException:
                with suppress(OSError, InputError):  # The first error is the one to show.
                    recorder.close()
                raise
            recorder.close()
        writer.finish()
        kept, computed, failed = before.kept, recorder.computed, before.failed + recorder.failed
        # Only now is it known how many cells a search has taken.
        return Summary(kept + computed + failed, kept, computed, failed)

    def _split(self, writer: RunWriter, schedule: Schedule) -> None:
        protocols = record.protocols_of(writer.attributes)

        def make(name: str, ratio: float, repeat: int) -> np.ndarray:
            dataset, protocol = self.datasets[name], protocols[name]
            split = make_split(dataset, protocol, ratio, repeat)
            return roles_of(len(dataset.X), *split, reporting_rows(dataset, protocol, split))

        writer.add_splits(schedule.splits(), make)

    def _evaluate(
        self, run: Run, jobs: Iterator[Job | None], recorder: Recorder, client: "Client | None"
    ) -> None:
        if client is not None:
            from mtml_flows.sweep.dispatch import Dispatcher

            terms = self.terms(run.attributes)
            Dispatcher(client, terms, recorder, run.attributes["id"]).run(jobs)
        elif self._has_limits:
            with closing(Supervisor(self.terms(run.attributes), "this process")) as supervisor:
                _one_by_one(jobs, recorder, supervisor.run)
        else:
            workload = self.workload(run.attributes)
            with ready_for(workload):
                _one_by_one(jobs, recorder, lambda job, emit: compute(job, workload, emit))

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


def _one_by_one(
    jobs: Iterator[Job | None], recorder: Recorder, run: Callable[[Job, Any], None]
) -> None:
    def emit(job: Job, event: Result | Checkpoint) -> None:
        recorder.take(job.name, event)
        recorder.tick()
        recorder.wait()  # With no worker to feed, nothing is gained by going on meanwhile.

    while job := next(jobs):  # No result is ever awaited here, so None is the end.
        run(recorder.with_checkpoints(job), partial(emit, job))
        recorder.job_done(job.name)
