"""The one summary of a run: every mean, interval and difference that a command prints."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtml.exceptions import InputError, suggestion
from mtml.experiments.evaluation import SET_ASIDE
from mtml.experiments.methods import Method, get_method
from mtml.experiments.protocol import SHARE
from mtml.experiments.settings import setting_identity
from mtml.experiments.statistics import (
    mean_interval,
    paired_test,
    pooled_errors,
    sampling_half_width,
)
from mtml.selection import is_regression_score, is_search_score
from mtml_flows.report import by_class
from mtml_flows.report.formats import share
from mtml_flows.report.measures import Measure

SIGNIFICANCE = 0.05
REFERENCES = ("auto", "von_neumann", "tml_nn")
SEARCH = "search"
#: The name of the benchmark whose estimators are rivals, and not the user's own.
FEW_ROWS = "few-rows"
_PER_TASK = ("error", "balanced_error", "n_train", "n_test", "geometry")


def describe(name: str, *, is_numeric: bool | None = None) -> Method:
    """A built-in method, also one that this release does not know."""
    try:
        return get_method(name, is_numeric=is_numeric)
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

    If the run has set rows aside, the errors and scores are those of these rows. A cell's own test
    rows then give only its `test_error`, and the `choosing_loss` by which settings are ranked.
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
    has_set_aside: bool = False
    #: The method that a reader has asked to see the others compared with.
    focus: str | None = None
    #: Their rows are all of one class, so that most scores are NaN there.
    one_class_tasks: Sequence[str] = ()
    #: The class whose recall is the sensitivity, if there are two and the run keeps their names.
    positive_class: str | None = None

    @property
    def searches(self) -> bool:
        """Whether a score of search or of pairs decides."""
        return is_search_score(self.measure)

    @property
    def is_regression(self) -> bool:
        return is_regression_score(self.measure)

    @property
    def error_measure(self) -> str:
        """The usual error: the share of wrong classes, or the RMSE."""
        return "rmse" if self.is_regression else "error"

    @property
    def grid_measure(self) -> Measure:
        """What the settings of a grid are compared by."""
        return Measure.deciding(self.measure)

    def describe(self, method: str) -> Method:
        if method in self.own_methods:
            return Method(method, method, estimator=None, family="own")
        return describe(method, is_numeric=self.is_regression)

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
        return bool((self.cells.groupby("method")["setting"].nunique() > 1).any())

    @cached_property
    def reference(self) -> str:
        """The method that the others are tested against: fixed in advance if possible."""
        own = [name for name in self.method_order if name in self.own_methods]
        ours = [SEARCH, *REFERENCES] if self.searches else REFERENCES
        preferred = (name for name in (self.focus, *own, *ours) if name and name in self.methods)
        return next(preferred, None) or self.best(self.ratios[0])

    def select(self, method: str, ratio: float) -> pd.DataFrame:
        """The cells of a method's best setting at one ratio, one for each repeat."""
        return self._best_settings.get((method, ratio), self.cells.iloc[:0])

    def all_settings(self, method: str, ratio: float) -> pd.DataFrame:
        """A method's cells at one ratio, of every setting."""
        return self.cells[(self.cells["method"] == method) & (self.cells["ratio"] == ratio)]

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
        """A mean over the repeats. On rows set aside, its interval also covers their choice."""
        found = self.estimate(self.scores(method, ratio, measure, task), ratio, task, measure)
        if not (self.has_set_aside and Measure(measure or self.measure).is_share):
            return found
        rows = np.fmax.reduce(self.per_task[f"{SET_ASIDE}n_test"], axis=0)
        of_rows = sampling_half_width(found.mean, rows if task is None else rows[[task]])
        return Estimate(found.mean, float(np.hypot(found.half_width, of_rows)))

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
        if measure in by_class.TWO_CLASS_SCORES:
            rows = self.per_task[f"n_{measure}"].max(axis=0)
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
        chosen = {}
        for key, cells in self.cells.groupby(["method", "ratio"]):
            winner = standings(cells).index[0]
            # An earlier release fitted a setting again each time that it was drawn.
            chosen[key] = cells[cells["setting"] == winner].drop_duplicates("repeat")
        return chosen


def standings(cells: pd.DataFrame) -> pd.DataFrame:
    """The `repeats` and mean `loss` of each setting among one method's cells, the winner first.

    More repeats come first, so that no setting wins by having had only an easy split.
    """
    losses = cells.drop_duplicates(["setting", "repeat"]).groupby("setting")["choosing_loss"]
    table = losses.agg(repeats="size", loss="mean").round(12)
    return table.sort_values(["repeats", "loss", "setting"], ascending=[False, True, True])


def method_of(run: Any, name: str) -> str:
    """The run's method of that name. A built-in one may be spelt as in any other command."""
    for spelling in (name, describe(name).name):
        if spelling in run.methods:
            return spelling
    raise InputError(f"the run has no method {name!r}: {suggestion(name, run.methods)}")


def read_results(
    run: Any,
    *,
    details: bool = False,
    keys: Collection[str] | None = None,
    focus: str | None = None,
) -> tuple[list[Results], pd.DataFrame]:
    """The results of each data set that has some, and the cells that failed: of `keys`, or all."""
    protocol, methods = run.config["protocol"], run.attributes["settings"]["methods"]
    folds, stored = protocol["folds"], (*_PER_TASK, *run.scores)
    reported = ("error", "balanced_error", *run.scores)
    focus = focus and method_of(run, focus)
    if not focus and run.config["name"] == FEW_ROWS:
        focus = run.config["methods"][0]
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
        if folds and "variances" in facts:
            per_task |= _pooled_numbers(own, per_task, folds, np.array(facts["variances"]))
        elif folds:
            per_task |= _pooled(own, per_task, folds)
        one_class = by_class.one_class_tasks(facts, own)
        has_one_class = np.isin(facts["tasks"], one_class)
        per_task |= by_class.where_defined(per_task, reported, has_one_class)
        own_keys = run.attributes["settings"].get("by_dataset", {}).get(name, {})
        measure = Measure.deciding(own_keys.get("scoring", protocol["scoring"]))
        own = own.assign(
            setting=own["parameters"].map(cache(setting_identity)),
            test_error=_over_tasks(per_task["error"]),
            choosing_loss=measure.loss(_over_tasks(per_task[measure.name])),
        )
        if run.has_set_aside:
            per_task |= {key: table[SET_ASIDE + key].values[rows][:, columns] for key in reported}
            per_task[f"{SET_ASIDE}n_test"] = table[f"{SET_ASIDE}n_test"].values[rows][:, columns]
            per_task |= by_class.where_defined(per_task, reported, has_one_class)
        elif folds:
            per_task |= by_class.two_class_scores(facts, own, folds)
        results.append(
            Results(
                dataset=name,
                tasks=list(facts["tasks"]),
                method_order=list(dict.fromkeys([*run.config["methods"], *own["method"]])),
                cells=own.assign(**{key: _over_tasks(per_task[key]) for key in stored}),
                per_task=per_task,
                folds=folds,
                measure=measure.name,
                title=run.title(name),
                unit=protocol.get("unit", SHARE),
                left_out=len(facts.get("left_out", ())),
                further_scores=run.scores,
                own_methods=[method for method in methods if "estimator" in methods[method]],
                unseen_classes=protocol.get("unseen_classes", False),
                has_set_aside=run.has_set_aside,
                focus=focus,
                one_class_tasks=one_class,
                positive_class=by_class.positive_name(facts),
            )
        )
    return results, cells[~finished]


def _over_tasks(values: np.ndarray) -> pd.Series:
    """Each cell's mean over the tasks that have a value."""
    return pd.DataFrame(values).mean(axis=1)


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


def _pooled_numbers(
    cells: pd.DataFrame, stored: dict[str, np.ndarray], folds: int, variances: np.ndarray
) -> dict[str, np.ndarray]:
    """RMSE, MAE and R², whose means over a round of folds are those of all its predictions."""
    pooled = {name: np.empty_like(stored[name]) for name in ("rmse", "mae", "r2")}
    rounds = cells.groupby(["method", "parameters", "draw", cells["repeat"] // folds])
    for own in rounds.indices.values():
        rmse, mae, tested = (
            np.nan_to_num(stored[name][own])[..., None] for name in ("rmse", "mae", "n_test")
        )
        squares = pooled_errors(rmse**2 * tested, tested)
        root = np.sqrt(np.maximum(squares.mean(axis=0), 0))
        # The square root's tangent at the round's mean keeps that mean.
        pooled["rmse"][own] = (squares + root**2) / np.where(root > 0, 2 * root, 1)
        pooled["mae"][own] = pooled_errors(mae * tested, tested)
        pooled["r2"][own] = 1 - squares / np.where(variances > 0, variances, np.nan)
    return pooled | {"error": pooled["rmse"]}


def _padded(counts: list[list[list[int]]]) -> np.ndarray:
    """(fold, task, class), though tasks have different numbers of classes."""
    width = max(map(len, counts[0]))
    return np.array([[task + [0] * (width - len(task)) for task in fold] for fold in counts], float)
