"""The flow that a Prefect deployment schedules: a dated run, the trend, and a regression check.

Only a Prefect worker imports this module, so it alone may import Prefect at the top.
"""

from pathlib import Path
from urllib.parse import quote

from prefect import flow, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run
from prefect.states import Completed, Failed, State

from mtml.exceptions import InputError, suggestion
from mtml_flows.benchmarks import multi_task
from mtml_flows.experiment import Experiment, load_experiment
from mtml_flows.nightly.page import write_trend
from mtml_flows.report.formats import markdown_text
from mtml_flows.sweep import run_experiment
from mtml_flows.sweep.compare import check_limits, compare_runs
from mtml_storage import read_run
from mtml_storage.store.addresses import s3_address
from mtml_storage.store.listings import stores_in

TREND_PAGE = "index.html"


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
    slowdown: float | None = 2.0,
    runs_url: str | None = None,
) -> State:
    """Run a benchmark into a dated store. End in the state Regression if it has got worse.

    Args:
        benchmark: vowel, letters, usps, coil or isolet, or an experiment's TOML file.
        runs: The folder or s3:// prefix that takes the dated stores, and their page index.html.
        baseline: The run to compare with. Without one, nothing is compared.
        tolerance: By how many percentage points a method's error may rise.
        quick: Run a named benchmark's reduced grid.
        data_dir: A copy of the named data sets, in place of their download.
        workers: The size of a local Dask cluster.
        scheduler: The address of a Dask scheduler to use instead.
        slowdown: By what factor a method's CPU time may grow. With null, time is not judged.
        runs_url: Where a web server shows `runs`, for the artifact's link to the page.
    """
    # A mistake should not come to light after hours of work.
    check_limits(tolerance, slowdown)
    if baseline:
        read_run(baseline)
    experiment = _experiment(benchmark, quick=quick, data_dir=data_dir)
    # A retry has the same scheduled time, so it resumes the same store.
    store = f"{runs.rstrip('/')}/{flow_run.scheduled_start_time:%Y-%m-%dT%H%M%SZ}.zarr"
    summary = run_experiment(
        experiment, store, workers=workers, scheduler=scheduler or None, retry_failed=True
    )
    get_run_logger().info("Stored %d cells in %s", summary.planned - summary.failed, store)
    artifact = [_refresh_trend(runs, runs_url)]
    try:
        if summary.failed:
            return Failed(message=f"{summary.failed} cells failed: see mtml show {store}")
        if not baseline:
            return Completed(message=f"No baseline is pinned. {store} can be one.")
        comparison = compare_runs(baseline, store)
        artifact.append("".join(f"    {line}\n" for line in comparison.text().splitlines()))
    finally:
        text = "\n\n".join(artifact)
        create_markdown_artifact(text, key="mtml-regression-check", description=store)
    if regressions := comparison.regressions(tolerance, slowdown):
        return Failed(name="Regression", message="; ".join(regressions))
    message = f"No regression in {store}."
    if slowdown is not None and not comparison.has_times:
        message += " Time was not judged, since the baseline has no CPU times: pin a newer run."
    return Completed(message=message)


def _experiment(benchmark: str, *, quick: bool, data_dir: str | None) -> Experiment:
    if benchmark.endswith(".toml"):
        return load_experiment(benchmark, data_dir)
    if benchmark in multi_task.BENCHMARKS:
        return multi_task.experiment(benchmark, quick=quick, data_dir=data_dir)
    hint = suggestion(benchmark, multi_task.BENCHMARKS)
    raise InputError(f"{benchmark!r} is neither a .toml file nor a benchmark: {hint}")


def _refresh_trend(runs: str, runs_url: str | None) -> str:
    """Write the page, and return a line of Markdown that links to it."""
    address = s3_address(runs)
    page = f"{address}/{TREND_PAGE}" if address else Path(runs, TREND_PAGE).expanduser().resolve()
    try:
        write_trend(stores_in(runs), page, force=True)
    except (InputError, OSError) as error:  # Tonight's run must still be judged.
        get_run_logger().error("The trend page was not refreshed: %s", error)
        return markdown_text(f"The trend page was not refreshed: {error}")
    if runs_url:
        link = quote(f"{runs_url.rstrip('/')}/{TREND_PAGE}", safe=":/%")
    else:
        link = page.as_uri() if isinstance(page, Path) else quote(page, safe=":/")
    return f"[The trend over the nights]({link}) is in {markdown_text(str(page))}."
