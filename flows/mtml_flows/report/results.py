"""The one summary of a run: every mean, interval and difference that a command prints."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtml.exceptions import InputError
from mtml.experiments.methods import Method, get_method
from mtml.experiments.protocol import SHARE
from mtml.experiments.settings import setting_identity
from mtml.experiments.statistics import mean_interval, paired_test, pooled_errors
from mtml.selection import is_search_score
from mtml_flows.report.formats import share
from mtml_flows.report.measures import Measure

SIGNIFICANCE = 0.05
REFERENCES = ("auto", "von_neumann", "tml_nn")
SEARCH = "search"
_PER_TASK = ("error", "balanced_error", "n_train", "n_test", "geometry")
_ERRORS = {None: "error", "accuracy": "error", "balanced_accuracy": "balanced_error"}


def describe(name: str) -> Method:
    """A built-in method, also one that this release does not know."""
    try:
        return get_method(name)
    except InputError:
        return Method(name, name, estimator="")


class Estimate(NamedTuple):
    """A mean and half its 95% interval."""

    mean: float
    half_width: float


class Difference(NamedTuple):
    """An `Estimate` of a difference on the same splits, with the plain and the corrected t-test."""

    mean: float
    half_width: float
    p_value: float
    corrected_p_value: float

    @property
    def side(self) -> int:
        """1 if the interval lies above zero, -1 if below, else 0."""
        return int(np.sign(self.mean)) if abs(self.mean) > self.half_width else 0

    @property
    def is_clear(self) -> bool:
        return bool(self.side and self.corrected_p_value < SIGNIFICANCE)


@dataclass(frozen=True)
class Results:
    """The finished cells of one data set.

    `cells` has a row for each, with its errors averaged over tasks. Its index numbers the rows of
    the (cell, task) arrays in `per_task`. In k-fold, errors are `pooled_errors` of their round.
    """

    dataset: str
    tasks: list[str]
    method_order: list[str]
    cells: pd.DataFrame
    per_task: dict[str, np.ndarray]
    folds: int | None = None
    #: The measure that decides which method is better.
    measure: str = "error"
    title: str = ""
    #: What a ratio is, as in `Protocol`.
    unit: str = SHARE
    #: If tasks are left out in turn, how many. They, and not the repeats, are then the sample.
    left_out: int = 0
    further_scores: Sequence[str] = ()
    own_methods: Collection[str] = ()
    unseen_classes: bool = False

    @property
    def searches(self) -> bool:
        """Whether a score of search or of pairs decides."""
        return is_search_score(self.measure)

    @property
    def grid_measure(self) -> Measure:
        """What the settings of a grid are compared by."""
        return Measure("error" if Measure(self.measure).is_share else self.measure)

    def describe(self, method: str) -> Method:
        if method in self.own_methods:
            return Method(method, method, estimator=None, family="own")
        return describe(method)

    def name(self, method: str) -> str:
        return self.describe(method).title

    def size(self, ratio: float) -> str:
        return share(ratio) if self.unit == SHARE else f"{ratio:g}"

    def training(self, ratio: float) -> str:
        """As in "10% training" or "5 rows per class"."""
        words = "training" if self.unit == SHARE else self.unit.replace("_", " ")
        return f"{self.size(ratio)} {words.replace('rows', 'row') if ratio == 1 else words}"

    def where(self, ratio: float) -> str:
        return f"{self.title}, {self.training(ratio)}"

    def present(self, ratio: float, measure: str | None = None) -> list[str]:
        """The methods that have a result."""
        return [name for name in self.methods if self.scores(name, ratio, measure).notna().any()]

    @cached_property
    def methods(self) -> list[str]:
        present = set(self.cells["method"])
        return [name for name in self.method_order if name in present]

    @cached_property
    def ratios(self) -> list[float]:
        return sorted(set(self.cells["ratio"]))

    @cached_property
    def has_grid(self) -> bool:
        """Whether a method was run with several settings, of which `select` takes the best."""
        return bool((self.cells.groupby("method")["parameters"].nunique() > 1).any())

    @cached_property
    def reference(self) -> str:
        """The method that the others are tested against: fixed in advance if possible."""
        preferred = (
            name
            for name in (
                *[SEARCH] * self.searches,
                *REFERENCES,
                *self.method_order[: bool(self.own_methods)],
            )
            if name in self.methods
        )
        return next(preferred, None) or self.best(self.ratios[0])

    def select(self, method: str, ratio: float) -> pd.DataFrame:
        """A method's cells at one ratio, one for each repeat."""
        return self._best_settings.get((method, ratio), self.cells.iloc[:0])

    def scores(
        self, method: str, ratio: float, measure: str | None = None, task: int | None = None
    ) -> pd.Series:
        """A measure by repeat, for one task or averaged over all."""
        cells, measure = self.select(method, ratio), measure or self.measure
        stored = Measure(measure).stored
        values = cells[stored] if task is None else self.per_task[stored][cells.index, task]
        scores = pd.Series(np.asarray(values, dtype=float), index=cells["repeat"].to_numpy())
        if self.left_out and task is None:
            scores = scores.groupby(scores.index % self.left_out).mean()
        return scores if measure == stored else 1 - scores

    def interval(
        self, method: str, ratio: float, measure: str | None = None, task: int | None = None
    ) -> Estimate:
        return self.estimate(self.scores(method, ratio, measure, task), ratio, task, measure)

    def compare(
        self,
        first: str,
        second: str,
        ratio: float,
        measure: str | None = None,
        task: int | None = None,
    ) -> Difference:
        """`first` minus `second`, on the repeats that both have finished."""
        a, b = (self.scores(method, ratio, measure, task) for method in (first, second))
        a, b = a.align(b, "inner")
        plain, corrected = (paired_test(a, b, r).p_value for r in (0.0, self.test_to_train(ratio)))
        return Difference(*self.estimate(a - b, ratio, task, measure), plain, corrected)

    def estimate(
        self, values: Any, ratio: float, task: int | None = None, measure: str | None = None
    ) -> Estimate:
        """Of values by repeat. Folds test the same rows again, so their interval is corrected."""
        if not self.folds:
            return Estimate(*mean_interval(values))
        mean, half_width = mean_interval(values, test_to_train=self.test_to_train(ratio))
        if not Measure(measure or self.measure).is_share:
            return Estimate(mean, half_width)
        # The rule of three: n rows without an error still allow an error rate of 3 / n.
        rows = (self.per_task["n_train"] + self.per_task["n_test"]).max(axis=0)
        least = 3 / max(rows.sum() if task is None else rows[task], 1)
        return Estimate(mean, float(np.minimum(np.maximum(half_width, least), 1)))

    def complete(self, repeats: int) -> "Results":
        """Without the methods that lack a split, since the rest would flatter them."""
        return self.without(
            [m for m in self.methods if len(self.select(m, self.ratios[0])) < repeats]
        )

    def without(self, methods: Collection[str]) -> "Results":
        return replace(self, cells=self.cells[~self.cells["method"].isin(list(methods))])

    def test_to_train(self, ratio: float) -> float:
        """Test rows per training row."""
        cells = self.cells[self.cells["ratio"] == ratio]
        return float(cells["n_test"].sum() / cells["n_train"].sum())

    def best(self, ratio: float, measure: str | None = None, among: list[str] | None = None) -> str:
        return self.ranked(ratio, measure, among)[0]

    def ranked(
        self, ratio: float, measure: str | None = None, among: list[str] | None = None
    ) -> list[str]:
        """From the best mean down."""
        sign = Measure(measure or self.measure).sign
        means = {name: self.scores(name, ratio, measure).mean() for name in among or self.methods}
        return sorted(means, key=lambda name: np.nan_to_num(-sign * means[name], nan=np.inf))

    def seconds(self, method: str, ratio: float) -> float:
        """A cell's median time. A pooled variant is charged for the fits that it took over."""
        described = self.describe(method)
        twins = {method, described.fit_key} if described.fixed.get("pooled") else {method}
        return float(np.nanmax([self.select(name, ratio)["seconds"].median() for name in twins]))

    def details(self, method: str, ratio: float, key: str) -> list[Any]:
        """One entry of the cells' details, for each repeat that has it."""
        details = (json.loads(text or "{}") for text in self.select(method, ratio)["details"])
        return [entry[key] for entry in details if key in entry]

    @cached_property
    def _best_settings(self) -> dict[Any, pd.DataFrame]:
        chosen, measure = {}, self.grid_measure
        for key, cells in self.cells.groupby(["method", "ratio"]):
            # An earlier release fitted a setting again each time that it was drawn.
            cells = cells.assign(setting=cells["parameters"].map(setting_identity))
            cells = cells.drop_duplicates(["setting", "repeat"])
            # A setting that finished only an easy repeat must not win by that.
            settings = cells.groupby("setting")[measure.name].agg(["size", "mean"]).round(12)
            best = settings.sort_values(
                ["size", "mean"], ascending=[False, measure.sign < 0]
            ).index[0]
            chosen[key] = cells[cells["setting"] == best]
        return chosen


def read_results(
    run: Any, *, details: bool = False, keys: Collection[str] | None = None
) -> tuple[list[Results], pd.DataFrame]:
    """The results of each data set that has some, and the cells that failed: of `keys`, or all."""
    protocol, methods = run.config["protocol"], run.attributes["settings"]["methods"]
    folds, stored = protocol["folds"], (*_PER_TASK, *run.scores)
    table = run.cells(details=details or bool(folds or run.scores or protocol.get("leave_out")))
    if keys is not None:
        table = table.isel(cell=pd.Index(table["key"].values).isin(keys))
    flat = {name: table[name].values for name in table.variables if table[name].dims == ("cell",)}
    cells = pd.DataFrame(flat)
    finished = (cells["status"] == "ok").to_numpy()
    all_tasks = {task: at for at, task in enumerate(table["task"].values.tolist())}
    results = []
    for name, facts in run.datasets.items():
        rows = np.flatnonzero(finished & (cells["dataset"] == name).to_numpy())
        if not len(rows):
            continue
        columns = [all_tasks[task] for task in facts["tasks"]]
        per_task = {key: table[key].values[rows][:, columns] for key in stored}
        own = cells.iloc[rows].reset_index(drop=True)
        if folds:
            per_task |= _pooled(own, per_task, folds)
        own = own.assign(**{key: pd.DataFrame(per_task[key]).mean(axis=1) for key in stored})
        order = list(dict.fromkeys([*run.config["methods"], *own["method"]]))
        own_keys = run.attributes["settings"].get("by_dataset", {}).get(name, {})
        scoring = own_keys.get("scoring", protocol["scoring"])
        results.append(
            Results(
                *(name, list(facts["tasks"]), order, own, per_task, folds),
                measure=_ERRORS.get(scoring, scoring),
                title=run.title(name),
                unit=protocol.get("unit", SHARE),
                left_out=len(facts.get("left_out", ())),
                further_scores=run.scores,
                own_methods=[method for method in methods if "estimator" in methods[method]],
                unseen_classes=protocol.get("unseen_classes", False),
            )
        )
    return results, cells[~finished]


def _pooled(
    cells: pd.DataFrame, stored: dict[str, np.ndarray], folds: int
) -> dict[str, np.ndarray]:
    """Both errors from the counts of each round of folds."""
    pooled = {name: np.empty_like(stored[name]) for name in ("error", "balanced_error")}
    rounds = cells.groupby(["method", "parameters", "draw", cells["repeat"] // folds])
    for own in rounds.indices.values():
        error, balanced, train, tested = (
            np.nan_to_num(stored[name][own])[..., None] for name in _PER_TASK[:4]
        )
        pooled["error"][own] = pooled_errors(error * tested, tested)
        classes = [json.loads(text or "{}").get("classes") for text in cells["details"].iloc[own]]
        if all(classes):
            counts = (_padded([cell[name] for cell in classes]) for name in ("wrong", "tested"))
            pooled["balanced_error"][own] = pooled_errors(*counts)
        else:
            # Format 1 has no counts, but a fold's part of the round's error, times the folds.
            covered = tested / np.maximum(train + tested, 1)
            errors = pooled_errors(balanced / folds, covered)
            pooled["balanced_error"][own] = errors / np.maximum(errors.mean(axis=0), 1)
    return pooled


def _padded(counts: list[list[list[int]]]) -> np.ndarray:
    """(fold, task, class), though tasks have different numbers of classes."""
    width = max(map(len, counts[0]))
    return np.array([[task + [0] * (width - len(task)) for task in fold] for fold in counts], float)
