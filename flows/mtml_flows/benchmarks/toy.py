"""The toy benchmark: the arrays behind the multi-task paper's Figs. 3 and 4, into a store."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mtml.exceptions import InputError
from mtml.experiments import toy
from mtml_flows.report import default_path, formats, write_report
from mtml_flows.report.toy_page import toy_tables
from mtml_flows.runtime.services import run_flow, step
from mtml_storage.store.whole import check_target, read_store, write_store

DRAWS = 100
_TRANSFER_DIMENSIONS = {
    "points": ("draw", "task", "label", "point", "feature"),
    "is_training": ("draw", "task", "label", "point"),
    "metrics": ("draw", "task", "stage", "row", "column"),
    "is_impostor": ("draw", "task", "stage", "label", "point"),
}


def run_toy(out: str | None, *, workers: int | None = None, scheduler: str | None = None) -> str:
    """Write the store and, unless there is one, the page beside it. Return a summary."""
    if not out:
        raise InputError("give --out RUN.zarr, the store to write")
    check_target(out, "toy", force=True)

    def on_cluster(client: Any) -> None:
        from prefect.artifacts import create_markdown_artifact

        step("evaluate", lambda: write_toy(out, lambda *work: client.gather(client.map(*work))))
        create_markdown_artifact(_tables(out, formats.markdown), key="mtml-toy")

    if workers == 0 and scheduler is None:
        write_toy(out)
    else:
        run_flow("benchmark", on_cluster, workers=workers, scheduler=scheduler)
    page = default_path(out)
    figures = f"{page} exists and was left alone" if page.exists() else write_report(out)
    return f"{_tables(out, formats.plain)}\n\nStored in {out}. Figures: {figures}"


def _tables(store: str, render: Callable[[Any], str]) -> str:
    tables = toy_tables(read_store(store, "toy").arrays)
    return "\n\n".join(f"{table.caption}\n\n{render(table.frame)}" for table in tables)


def write_toy(out: str | Path, fan_out: Callable[..., Iterable[Any]] = map) -> None:
    """Compute both figures, the draws of Fig. 4 through `fan_out`. It replaces an earlier toy."""
    scales = toy.compare_divergences()
    results = list(fan_out(toy.transfer_between_tasks, range(DRAWS)))
    variables = {
        "scales/points": (("point", "feature"), scales["points"]),
        "scales/metrics": (("metric", "row", "column"), scales["metrics"]),
        "scales/measure": (("measure",), np.array(toy.MEASURES)),
        "scales/measures": (("other", "measure"), scales["measures"]),
        "transfer/stage": (("stage",), np.array(toy.STAGES)),
        "transfer/targets": (("task", "feature"), toy.TARGETS),
        **{
            f"transfer/{name}": (dimensions, np.stack([result[name] for result in results]))
            for name, dimensions in _TRANSFER_DIMENSIONS.items()
        },
    }
    write_store(out, "toy", variables, {"draws": DRAWS}, force=True)
