"""A run's winner as something to fit: its method, its values and its preprocessing."""

import json
import os
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from mtml.exceptions import InputError, suggestion
from mtml.experiments.method import Method
from mtml.experiments.methods import get_method
from mtml.experiments.preparation import make_preprocessor
from mtml.experiments.protocol import Protocol
from mtml.experiments.tuning import Recipe
from mtml.selection import is_regression_score
from mtml_flows.experiment import Experiment, load_experiment
from mtml_flows.report.results import Results, method_of, read_results, standings
from mtml_flows.sweep.record import protocols_of
from mtml_flows.sweep.refit import same_estimators
from mtml_storage.runs.reader import Run, read_run
from mtml_storage.store.locations import Target


@dataclass(frozen=True)
class Winner:
    """The best setting on one data set, at one training size.

    Attributes
    ----------
    parameters : dict
        The values that the experiment fixed, and those that won.
    tuned : dict
        Of the values that tuning chose inside the splits, those that it chose most often.
    """

    dataset: str
    method: str
    ratio: float
    parameters: dict[str, Any]
    tuned: dict[str, Any]
    protocol: Protocol

    def recipe(self, method: Method, seed: int) -> Recipe:
        """How to fit it on a table. What the run did not tune is not tuned there either."""
        protocol = self.protocol
        if protocol.tuning == "none":
            method = replace(method, search=(), quick_search=None, tunes_itself=None, inherits=None)
        searched = {name for stage in method.search for name in stage}
        # Such as the loss, which a run may tune once for all its methods.
        not_searched = {name: self.tuned[name] for name in self.tuned.keys() - searched}
        return Recipe(
            method=method,
            params=self.parameters | (not_searched if protocol.tune_loss else {}),
            scoring=None if protocol.scoring == "accuracy" else protocol.scoring,
            seed=seed,
            unseen_classes=protocol.unseen_classes,
        )


def find_winner(
    run: Run, method: str | None = None, dataset: str | None = None, size: float | None = None
) -> Winner:
    """By default that of all methods, at the largest size. The score that chooses decides."""
    results = _results_of(run, dataset)
    ratio = results.ratios[-1] if size is None else size
    if ratio not in results.ratios:
        sizes = ", ".join(f"{each:g}" for each in results.ratios)
        raise InputError(f"the run has no result at the size {ratio:g}: choose from {sizes}")
    cells = results.cells[results.cells["ratio"] == ratio]
    if method is not None:
        cells = cells[cells["method"] == method_of(run, method)]
    if cells["choosing_loss"].isna().all():
        raise InputError(f"{method or 'the run'} has no result at the size {ratio:g}")
    cells = cells.assign(setting=cells["method"] + cells["setting"])
    cells = cells[cells["setting"] == standings(cells).index[0]]
    name, varied = cells["method"].iloc[0], json.loads(cells["parameters"].iloc[0])
    choices = Counter(json.dumps(json.loads(text).get("chosen", {})) for text in cells["details"])
    return Winner(
        dataset=results.dataset,
        method=name,
        ratio=ratio,
        parameters=run.attributes["settings"]["methods"][name]["fixed"] | varied,
        tuned=json.loads(choices.most_common(1)[0][0]),
        protocol=protocols_of(run.attributes)[results.dataset],
    )


def best_estimator(
    run: Target,
    *,
    method: str | None = None,
    dataset: str | None = None,
    size: float | None = None,
    task_column: int | str | None = None,
    experiment: Experiment | str | os.PathLike[str] | None = None,
) -> Pipeline:
    """The winner of a run as an unfitted estimator, behind the run's preprocessing.

    Parameters
    ----------
    run : str or Path
        A folder, an ``s3://`` address or a packed file.
    method : str, optional
        Whose best setting to take. By default, that of the method that did best.
    dataset : str, optional
        Needed if the run has several.
    size : float, optional
        One of the run's ratios or numbers of rows. By default the largest.
    task_column : int or str, optional
        Where X will have its tasks. By default this is the name that the run's table had for them.
        Without one it is the last column, or no column if the data had a single task.
    experiment : Experiment, str or Path, optional
        The experiment or its file. It is needed if the winner is an estimator of your own, since
        the code that a store names is never imported.

    Returns
    -------
    sklearn.pipeline.Pipeline
        Its last step is the classifier. A parameter that was tuned inside the splits has the value
        that was chosen most often.

    """
    stored = read_run(run)
    winner = find_winner(stored, method, dataset, size)
    chosen, protocol = _method(stored, winner.method, experiment), winner.protocol
    if task_column is None and len(stored.datasets[winner.dataset]["tasks"]) > 1:
        task_column = (stored.config["data"] or {}).get("task") or -1
    # The preprocessor moves the tasks to the end, unless they come first.
    moved_column = task_column if task_column in (None, 0) else -1
    steps = [("preprocessor", make_preprocessor(protocol).set_params(task_column=task_column))]
    if moved_column is not None and not chosen.multi_task:
        dropped = [("task", "drop", [moved_column])]
        steps.append(("without_task", ColumnTransformer(dropped, remainder="passthrough")))
    estimator = chosen.build(
        winner.tuned | winner.parameters,
        task_column=moved_column,
        seed=protocol.seed,
        scoring=protocol.scoring,
        unseen_classes=protocol.unseen_classes,
    )
    return Pipeline([*steps, ("regressor" if chosen.is_numeric else "classifier", estimator)])


def _results_of(run: Run, dataset: str | None) -> Results:
    found = {results.dataset: results for results in read_results(run, details=True)[0]}
    if not found:
        raise InputError("no cell of the run has finished, so it has no winner")
    if dataset is None and len(found) > 1:
        raise InputError(f"the run has a winner on each of {', '.join(found)}: name the dataset")
    if dataset is not None and dataset not in found:
        raise InputError(f"the run has no result on {dataset!r}: {suggestion(dataset, found)}")
    return found[dataset or next(iter(found))]


def _method(run: Run, name: str, experiment: Experiment | str | os.PathLike[str] | None) -> Method:
    rules = run.attributes["settings"]["methods"][name]
    if "estimator" not in rules:
        return get_method(name, is_numeric=is_regression_score(run.config["protocol"]["scoring"]))
    if experiment is not None and not isinstance(experiment, Experiment):
        experiment = load_experiment(experiment)
    if experiment is None or name not in experiment.own_methods:
        raise InputError(
            f"the winner {name} is an estimator of your own, and the code that a store names is "
            "never imported: give the experiment that has it, as in experiment='sweep.toml'"
        )
    return same_estimators({name: rules}, experiment, "the experiment")[name].method
