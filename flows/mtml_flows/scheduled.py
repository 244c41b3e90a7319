"""The flow that a Prefect deployment schedules: a dated run, checked against a pinned baseline.

Only a Prefect worker imports this module, so it alone may import Prefect at the top.
"""

from prefect import flow, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run
from prefect.states import Completed, Failed, State

from mtml.exceptions import InputError, suggestion
from mtml_flows.benchmarks import multi_task
from mtml_flows.experiment import load_experiment
from mtml_flows.sweep import run_experiment
from mtml_flows.sweep.compare import compare_runs
from mtml_storage import read_run


@flow(name="mtml-scheduled-benchmark", persist_result=False)
def scheduled_benchmark(
    benchmark: str,
    runs: str,
    baseline: str | None = None,
    tolerance: float = 0.5,
    quick: bool = False,
    data_dir: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> State:
    """Run a benchmark into a dated store. End in the state Regression if it has got worse.

    Args:
        benchmark: vowel, letters, usps, coil or isolet, or an experiment's TOML file.
        runs: The folder or s3:// prefix that takes the dated stores.
        baseline: The run to compare with. Without one, nothing is compared.
        tolerance: By how many percentage points a method's error may rise.
        quick: Run a named benchmark's reduced grid.
        data_dir: A copy of the named data sets, in place of their download.
        workers: The size of a local Dask cluster.
        scheduler: The address of a Dask scheduler to use instead.
    """
    if baseline:
        read_run(baseline)  # A wrong name should not come to light after hours of work.
    if benchmark.endswith(".toml"):
        experiment = load_experiment(benchmark, data_dir)
    elif benchmark in multi_task.BENCHMARKS:
        experiment = multi_task.experiment(benchmark, quick=quick, data_dir=data_dir)
    else:
        hint = suggestion(benchmark, multi_task.BENCHMARKS)
        raise InputError(f"{benchmark!r} is neither a .toml file nor a benchmark: {hint}")
    # A retry has the same scheduled time, so it resumes the same store.
    store = f"{runs.rstrip('/')}/{flow_run.scheduled_start_time:%Y-%m-%dT%H%M%SZ}.zarr"
    summary = run_experiment(
        experiment, store, workers=workers, scheduler=scheduler or None, retry_failed=True
    )
    get_run_logger().info("Stored %d cells in %s", summary.planned - summary.failed, store)
    if summary.failed:
        return Failed(message=f"{summary.failed} cells failed: see mtml show {store}")
    if not baseline:
        return Completed(message=f"No baseline is pinned. {store} can be one.")
    comparison = compare_runs(baseline, store)
    indented = "".join(f"    {line}\n" for line in comparison.text().splitlines())
    create_markdown_artifact(indented, key="mtml-regression-check", description=store)
    if regressions := comparison.regressions(tolerance):
        return Failed(name="Regression", message="; ".join(regressions))
    return Completed(message=f"No regression in {store}.")
