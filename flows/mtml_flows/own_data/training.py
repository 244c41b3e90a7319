"""Fits a table's rows, in this process or on a cluster, and wraps the result as a TableModel."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from mtml.data.examples import Examples, group_codes
from mtml.data.unlabelled_rows import with_blanks
from mtml.estimators.preprocessing import Preprocessor
from mtml.experiments.preparation import (
    estimator_input,
    fit_arguments,
    followed_by,
    leaves_scales_to,
    prepared,
    prepared_beside,
)
from mtml.experiments.refits import RawTable, Refits
from mtml.experiments.tuning import Recipe
from mtml.selection import is_search_score
from mtml.solver import solving
from mtml.solver.progress import Progress
from mtml_flows.own_data.classes import are_uneven, one_class_fact, recall_text
from mtml_flows.own_data.unlabelled import unused_notes, without_label_free_tasks
from mtml_flows.runtime.progress import Bar, progress_bar
from mtml_storage.models import TableModel
from mtml_storage.models.support import Support
from mtml_storage.tables import TableData
from mtml_storage.tables.names import listing
from mtml_storage.tables.ranges import Ranges

QUIET_SECONDS = 3.0


@dataclass(frozen=True)
class Cluster:
    workers: int | None
    scheduler: str | None
    checkpoint: str


@dataclass(frozen=True)
class FittedTable:
    """A model, and the facts about its table that `fit` prints beside the model's own."""

    model: TableModel
    facts: dict[str, str]


def fit_table(
    data: TableData, recipe: Recipe, steps: Preprocessor, cluster: Cluster | None = None
) -> FittedTable:
    """Preprocess, tune, fit and check on held-out rows, all on the cluster if there is one."""
    tasks, codes = np.unique(data.tasks, return_inverse=True)
    classes, labels = np.unique(data.labels, return_inverse=True)
    if data.schema.is_numeric:
        classes, labels = classes[:0], data.labels
    raw = Examples(
        data.X,
        labels=labels,
        tasks=codes,
        n_classes=len(classes),
        n_tasks=len(tasks),
        groups=group_codes(data.groups, data.X),
    )
    preprocessor = clone(steps).set_params(task_column=-1).set_output(transform="default")
    if leaves_scales_to(recipe.method, steps.pca):
        preprocessor.set_params(standardize=False)
    examples = prepared(raw, preprocessor.fit(raw.with_task_column, labels))
    recipe.check_scoring(examples)
    if reason := _why_tasks_need_labels(recipe, examples):
        data = without_label_free_tasks(data, reason)
    names, all_rows = tasks.tolist(), examples
    if unlabelled := data.unlabelled:
        all_rows = followed_by(
            examples, prepared_beside(unlabelled.beside(raw, names), preprocessor)
        )
        names += unlabelled.other_tasks(names)

    def fit() -> FittedTable:
        estimator, _ = recipe.configure(examples)
        X, y = estimator_input(all_rows, recipe.method), with_blanks(data.labels, len(all_rows))
        estimator.fit(X, y, **fit_arguments(estimator, all_rows.groups))
        model = TableModel(
            method=recipe.method.name,
            schema=data.schema,
            tasks=names,
            preprocessor=preprocessor,
            estimator=estimator,
            spread=_spread(preprocessor, raw, examples),
            origins=data.origins,
            notes=data.notes + unused_notes(data, getattr(estimator, "n_unlabelled_", 0)),
            ranges=np.array(Ranges.of(data.X)),
        )
        if data.schema.is_numeric:
            return FittedTable(model, {})
        refits = recipe.refits(estimator, examples, RawTable(raw.with_task_column, preprocessor))
        model.distance_power, model.importance = refits.distance_power, refits.importance
        model.support = Support.of_table(data)
        model.describe_label_free_tasks(data)
        facts = one_class_fact(data.tasks, data.labels)
        if are_uneven(np.bincount(labels)) and not is_search_score(recipe.scoring):
            facts |= _recall_fact(refits, data.labels, classes)
        return FittedTable(model, facts)

    if cluster is None:
        return fit()
    from mtml_flows.fit.flow import run_on_cluster

    parameters = {"estimator": recipe.method.name, "rows": len(examples)}
    return run_on_cluster(fit, parameters, **vars(cluster))


def _why_tasks_need_labels(recipe: Recipe, examples: Examples) -> str:
    if recipe.method.learns_alone:
        return f"{recipe.method.name} learns each task alone"
    shared = recipe.params.get("shared_classes", "auto")
    if examples.shares_labels if shared == "auto" else shared:
        return ""
    return "the tasks do not share their classes (else pass --shared-classes yes)"


def _recall_fact(refits: Refits, labels: np.ndarray, classes: np.ndarray) -> dict[str, str]:
    held_out = refits.predictions
    truth = labels[held_out.positions]
    found = Counter(truth[classes[held_out.classes] == truth])
    parts = [recall_text(Counter(truth), found)] if len(truth) else []
    if untested := sorted(set(classes) - set(truth)):
        parts.append(f"no row of {listing(untested)} was held out")
    return {"held-out recall": "; ".join(parts)}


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


def _spread(preprocessor: Preprocessor, raw: Examples, examples: Examples) -> np.ndarray:
    if preprocessor.pca is not None:
        examples = prepared(
            raw, clone(preprocessor).set_params(pca=None).fit(raw.with_task_column, raw.labels)
        )
    return examples.rows.std(axis=0)
