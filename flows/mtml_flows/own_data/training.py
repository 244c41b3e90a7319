"""Fits a table's rows, in this process or on a cluster, and wraps the result as a TableModel."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from mtml.estimators.preprocessing import Preprocessor
from mtml.experiments.preparation import Rows, fit_arguments
from mtml.experiments.tuning import Recipe
from mtml.solver import solving
from mtml.solver.progress import Progress
from mtml_flows.runtime.progress import Bar, progress_bar
from mtml_storage.models import TableModel
from mtml_storage.tables import TableData

QUIET_SECONDS = 3.0


@dataclass(frozen=True)
class Cluster:
    workers: int | None
    scheduler: str | None
    checkpoint: str


def fit_table(
    data: TableData, recipe: Recipe, steps: Preprocessor, cluster: Cluster | None = None
) -> TableModel:
    tasks, codes = np.unique(data.tasks, return_inverse=True)
    coded = np.column_stack([data.X, codes])
    preprocessor = clone(steps).set_params(task_column=-1).set_output(transform="default")
    preprocessor.fit(coded)
    prepared = preprocessor.transform(coded)
    rows, columns = Rows(prepared, data.labels), slice(None if recipe.method.multi_task else -1)
    recipe.check_scoring(rows, data.groups)
    estimator, _ = recipe.configure(rows, data.groups)
    estimator = _fit(estimator, prepared[:, columns], data, cluster)
    refits = recipe.refits(estimator, rows, data.groups)
    return TableModel(
        recipe.method.name,
        data.schema,
        tasks.tolist(),
        preprocessor,
        estimator,
        _spread(preprocessor, coded, prepared),
        data.origins,
        refits.sharpness,
        data.notes,
        importance=refits.importance(coded, lambda X: preprocessor.transform(X)[:, columns]),
    )


def _fit(estimator: Any, rows: np.ndarray, data: TableData, cluster: Cluster | None) -> Any:
    extra = fit_arguments(estimator, data.groups)
    if cluster is None:
        return estimator.fit(rows, data.labels, **extra)
    from mtml_flows.fit import fit_on_cluster

    return fit_on_cluster(estimator, rows, data.labels, **extra, **vars(cluster))


@contextmanager
def solver_progress() -> Iterator[None]:
    """Show each stage of a fit, once that has turned out to be long."""
    started = time.monotonic()
    bar: Bar | None = None

    with ExitStack() as stack:

        def on_progress(progress: Progress) -> None:
            nonlocal bar
            if progress.is_first:
                stack.close()
                bar = None
            if bar is None and time.monotonic() - started > QUIET_SECONDS:
                bar = stack.enter_context(progress_bar(progress.stage, progress.total))
            if bar is not None:
                bar.update(done=progress.done, note=progress.note)

        with solving(on_progress=on_progress):
            yield


def _spread(preprocessor: Preprocessor, coded: np.ndarray, prepared: np.ndarray) -> np.ndarray:
    if preprocessor.pca is not None:
        prepared = clone(preprocessor).set_params(pca=None).fit_transform(coded)
    return prepared[:, :-1].std(axis=0)
