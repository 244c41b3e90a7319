"""A model fitted on a table: it reads new tables by column name, and knows its tasks by name."""

import re
import warnings
from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import Any

import numpy as np

from mtml.data.examples import positions_by
from mtml.data.tasks import UNKNOWN
from mtml.decisions.suggestions import typical_rows, uncertainty
from mtml.ensemble.calibration import class_distances, graded_votes
from mtml.ensemble.ensemble import Ensemble
from mtml.estimators.pairs import PairDecisions
from mtml.estimators.preprocessing import Preprocessor
from mtml.exceptions import InputError
from mtml.numerics.caching import Caching
from mtml_storage.models.deciding import TableDecisions
from mtml_storage.models.support import Support
from mtml_storage.options import ReadOptions
from mtml_storage.tables.names import listing, match_value, select_columns, suggestion
from mtml_storage.tables.new_rows import RowStream
from mtml_storage.tables.new_tasks import read_new_tasks
from mtml_storage.tables.plain_rows import PlainRows
from mtml_storage.tables.ranges import Ranges, TrainingRanges
from mtml_storage.tables.schema import Origins, Schema, TableData

_PLAIN_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(eq=False, repr=False)
class TableModel(PairDecisions, TableDecisions, Caching):
    """What `mtml fit` stores, and `load_model` gives back.

    The methods take a DataFrame, or the path of any table that the command line reads. Fitted
    attributes such as `metrics_`, `classes_` and `duality_gap_` are the estimator's.

    Attributes
    ----------
    tasks : list of str
        Task ``tasks[i]`` is task ``i`` of the preprocessor and the estimator.
    unknown_task : {"error", "common"}
        Whether rows of any other task are refused, or classified with the common metric.
    importance : ndarray of shape (2, tasks, features), optional
        The rise of the held-out Brier score when a feature is shuffled, and its standard error.
    numeric_labels : bool or None
        Whether `predict` and `classes_` give whole numbers, in place of their text. By default
        they do if every label is a plain whole number.
    as_is : tuple of str
        The columns that are taken as written. At first, those that `fit` was given.
    ranges : ndarray of shape (4, features), optional
        The training columns' minima, maxima, means and standard deviations. An export has none.
    added_ranges : dict of str to ndarray
        The same for each task that was added later.
    support : Support, optional
        How many groups the means and categories rest on, which decides what an export may hold.
    """

    method: str
    schema: Schema
    tasks: list[str]
    preprocessor: Preprocessor
    estimator: Any
    spread: np.ndarray  # each column's standard deviation as it enters PCA, or the estimator
    origins: Origins | None = None
    distance_power: float | None = None
    notes: list[str] = field(default_factory=list)
    unknown_task: str = "error"
    importance: np.ndarray | None = None
    numeric_labels: bool | None = None
    threshold_: float | None = None
    ranges: np.ndarray | None = None
    added_ranges: dict[str, np.ndarray] = field(default_factory=dict)
    support: Support | None = None

    def __repr__(self) -> str:
        return f"TableModel({self.method!r}, label={self.schema.label!r}, tasks={self.tasks})"

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_"):
            return getattr(self.estimator, name)
        raise AttributeError(f"'TableModel' object has no attribute {name!r}")

    @property
    def tasks_(self) -> np.ndarray:
        return np.array(self.tasks)

    @property
    def classes_(self) -> np.ndarray:
        classes = self.estimator.classes_
        return np.sort(self._as_numbers(classes)) if self._gives_numbers else classes

    @property
    def as_is(self) -> tuple[str, ...]:
        return self.schema.as_is

    @as_is.setter
    def as_is(self, columns: Sequence[str]) -> None:
        known = [*(column.name for column in self.schema.columns), self.schema.label]
        known += [name for name in self.as_is if name not in known]
        names = select_columns(ReadOptions(as_is=columns).as_is, known, "the model", "as_is", known)
        self.schema = replace(self.schema, as_is=tuple(names))

    def predict(self, table: Any, *, task: str | None = None, **options: Any) -> np.ndarray:
        """Predict the class, or the numeric outcome, of each row of a table.

        Parameters
        ----------
        table : DataFrame, path or array
            An array has the feature columns alone, in their order.
        task : str, optional
            The task of all rows, in place of a task column.
        **options
            Fields of `ReadOptions`, such as `as_is` and `missing`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Whole numbers or text, as `numeric_labels` says. A regressor gives floats.
        """
        classes = self.classify(self._prepared(table, task, options))
        return self._as_numbers(classes) if self._gives_numbers else classes

    def predict_interval(
        self, table: Any, coverage: float = 0.9, *, task: str | None = None, **options: Any
    ) -> np.ndarray:
        """Give an interval that holds each row's numeric outcome with about this chance.

        Parameters
        ----------
        table, task, **options
            As in `predict`.
        coverage : float, default=0.9
            The share of the outcomes that the intervals should hold.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper ends.
        """
        return self.intervals(self._prepared(table, task, options), coverage)

    def predict_proba(self, table: Any, *, task: str | None = None, **options: Any) -> np.ndarray:
        """Give each row's class probabilities.

        Parameters
        ----------
        table, task, **options
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`.
        """
        return self._by_class(self.probabilities(self._prepared(table, task, options)))

    def suggest(self, table: Any, n: int, *, task: str | None = None, **options: Any) -> np.ndarray:
        """Choose the rows of a table that are most worth labelling.

        Parameters
        ----------
        table, task, **options
            As in `predict`. Any labels in the table are not looked at.
        n : int
            How many rows to choose.

        Returns
        -------
        ndarray of shape (n,)
            The rows' positions, the most useful first. They are fewer if the table is shorter.
        """
        return self.suggestions(self._prepared(table, task, options), n)

    def transform(
        self, table: Any, *, task: str | None = None, common: bool = False, **options: Any
    ) -> np.ndarray:
        """Embed the rows, so that their Euclidean distances are the learned ones.

        Parameters
        ----------
        table, task, **options
            As in `predict`.
        common : bool, default=False
            Embed all rows by the common metric, in place of their tasks' own.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
        """
        return self.embed(self._prepared(table, task, options), common=common)

    def kneighbors(
        self,
        table: Any = None,
        n_neighbors: int = 3,
        *,
        task: str | None = None,
        common: bool = False,
        **options: Any,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find each row's nearest training rows.

        Parameters
        ----------
        table, task, **options
            As in `predict`. Without a table, each training row asks for the others.
        n_neighbors : int, default=3
            How many neighbours to find.
        common : bool, default=False
            Search the rows of all tasks, by the common metric.

        Returns
        -------
        distances, positions : ndarray of shape (n_rows, n_neighbors)
            The positions are those in `origins`.
        """
        prepared = None if table is None else self._prepared(table, task, options)
        if prepared is not None and not common:
            return self.neighbors(prepared, n_neighbors)
        rows = None if prepared is None else self.estimator_input(prepared)
        return self._embedder().kneighbors(rows, n_neighbors, common=common)

    def pair_distance(self, pairs: Any, task: Any = None, *, common: bool = False) -> np.ndarray:
        """Measure the distance between the rows of two tables, first with first.

        Parameters
        ----------
        pairs : tuple of two tables
            The first and the second row of each pair, in tables of equal length.
        task : str, optional
            The task of all rows, in place of a task column.
        common : bool, default=False
            Use the common metric, as rows of two tasks always do.

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        if not isinstance(pairs, tuple | list) or len(pairs) != 2:
            raise InputError("give the pairs as two tables, (first, second), with a row for each")
        sides = [self.estimator_input(self._prepared(table, task, {})) for table in pairs]
        if len(sides[0]) != len(sides[1]):
            raise InputError(
                f"the pairs' two tables have {len(sides[0]):,} and {len(sides[1]):,} rows; give "
                "each pair one row in both"
            )
        return self._embedder().pair_distance(np.stack(sides, axis=1), common=common)

    def get_mahalanobis_matrix(self, task: str | None = None) -> np.ndarray:
        """Give a task's metric, over the preprocessed features.

        Parameters
        ----------
        task : str, optional
            It may be left out if the model has only one.

        Returns
        -------
        ndarray of shape (n_features, n_features)
        """
        if task is None and len(self.tasks) > 1:
            raise InputError(f"name a task: the model has {listing(self.tasks)}")
        code = 0 if task is None else self.task_codes(np.array([str(task)]))[0]
        return self._able("get_mahalanobis_matrix", "a metric").get_mahalanobis_matrix(code)

    # The commands read tables through the next two methods, to stream them and print notes.

    def read_rows(self, tables: Any, options: ReadOptions, task: str | None = None) -> RowStream:
        return RowStream(
            tables,
            schema=self.schema,
            tasks=self.tasks,
            ranges=self._training_ranges(exempts_new_tasks=self._exempts_new_tasks),
            options=options,
            task_name=task,
        )

    def read_new_tasks(
        self,
        tables: Any,
        options: ReadOptions,
        task: str | None = None,
        unlabelled: Sequence[Any] | None = None,
    ) -> TableData:
        return read_new_tasks(
            tables,
            schema=self.schema,
            tasks=self.tasks,
            classes=self.text_classes.tolist(),
            ranges=self._training_ranges(exempts_new_tasks=self.preprocessor.center_tasks),
            options=options,
            task_name=task,
            unlabelled=unlabelled,
        )

    @property
    def text_classes(self) -> np.ndarray:
        """The classes as they are written, in the order of `probabilities`."""
        return getattr(self.estimator, "classes_", np.empty(0, object))

    @property
    def label_free_tasks(self) -> list[int]:
        """The codes of the tasks that were learned from unlabelled rows alone."""
        return [own.task for own in getattr(getattr(self, "rule_", None), "unlabelled_tasks", ())]

    # The methods below take prepared rows: the preprocessed features, then the task's code.

    def prepare(self, X: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        codes = self.task_codes(tasks)
        return np.column_stack([self.preprocessor._transform_checked(X, codes), codes])

    def task_codes(self, tasks: np.ndarray) -> np.ndarray:
        names, inverse = np.unique(tasks, return_inverse=True)
        codes = {name: code for code, name in enumerate(self.tasks)}
        for name in set(names.tolist()) - codes.keys():
            code = match_value(name, self.tasks)
            if code is None and self.unknown_task != "common":
                raise UnknownTaskError(name, self.tasks)
            codes[name] = UNKNOWN if code is None else code
        return np.array([codes[name] for name in names.tolist()])[inverse]

    def classify(self, prepared: np.ndarray, probabilities: np.ndarray | None = None) -> np.ndarray:
        """Given their `probabilities`, an ensemble need not be evaluated again."""
        if probabilities is not None and isinstance(getattr(self, "rule_", None), Ensemble):
            return self.estimator.classes_[probabilities.argmax(axis=1)]
        return self._able("predict", "classes").predict(self._with_voters(prepared))

    def probabilities(self, prepared: np.ndarray) -> np.ndarray:
        if self.schema.is_numeric:
            raise InputError("a regressor gives no probabilities; for intervals, give a coverage")
        if self.distance_power is None:
            estimator = self._able("predict_proba", "probabilities")
            return estimator.predict_proba(self._with_voters(prepared))
        distances = class_distances(self._able("kneighbors", "votes"), self._with_voters(prepared))
        return graded_votes(distances, self.distance_power)

    def suggestions(self, prepared: np.ndarray, count: int) -> np.ndarray:
        if hasattr(self.estimator, "suggest"):
            return self._able("suggest", "suggestions").suggest(self._with_voters(prepared), count)
        if not hasattr(self.estimator, "predict_proba"):
            raise InputError(
                "this model gives no probabilities of classes, so it cannot tell which rows it is "
                "unsure of; give the default classifier, or leave the model out for typical rows"
            )
        return typical_rows(prepared[:, :-1], count, uncertainty(self.probabilities(prepared)))

    def intervals(self, prepared: np.ndarray, coverage: float) -> np.ndarray:
        if not hasattr(self.estimator, "predict_interval"):
            raise InputError(
                "only the default regressor gives intervals; fit one with --goal regression and "
                "no --method"
            )
        return self._able("predict_interval", "intervals").predict_interval(prepared, coverage)

    def neighbors(self, prepared: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        estimator = self._able("kneighbors", "nearest rows")
        return estimator.kneighbors(self._with_voters(prepared), count)

    def embed(self, prepared: np.ndarray, *, common: bool = False) -> np.ndarray:
        return self._embedder().transform(self.estimator_input(prepared), common=common)

    def estimator_input(self, prepared: np.ndarray) -> np.ndarray:
        """Estimators that know no tasks get the features alone."""
        if getattr(self.estimator, "task_column", None) is None:
            return prepared[:, :-1]
        if (prepared[:, -1] == UNKNOWN).any() and not self._can_fall_back:
            raise InputError(
                f"a {self.method} model has no common metric to fall back on; give only rows of "
                f"its tasks, {listing(self.tasks)}"
            )
        return prepared

    def with_tasks(self, data: TableData, *, may_replace: bool = False) -> "TableModel":
        """A copy that also has the tasks of `data`. The other tasks' metrics stay as they are."""
        if not hasattr(self.estimator, "add_task"):
            raise InputError(
                f"a {self.method} model cannot take a new task; fit it again on all the rows, "
                + "serve that task with --unknown-task common, " * self._can_fall_back
                + (
                    "or use the default method"
                    if self.schema.is_numeric
                    else "or use --method von_neumann"
                )
            )
        names = np.unique(data.tasks).tolist()
        label_free = data.unlabelled.other_tasks(names) if data.unlabelled else []
        if label_free and not self.estimator.shared_classes_:
            raise InputError(
                f"the task {listing(label_free)} has no label, and the model's tasks do not share "
                "their classes; label some of its rows, which `mtml suggest` picks"
            )
        if known := [name for name in label_free if match_value(name, self.tasks) is not None]:
            raise InputError(
                f"the model already has the task {listing(known)}, and rows without a label cannot "
                "replace it; give its labelled rows too, or name a new task with --task-name"
            )
        names = sorted([*names, *label_free])
        present = [name for name in names if match_value(name, self.tasks) is not None]
        if present and not may_replace:
            raise InputError(
                f"the model already has the task {listing(present)}; give only the rows of new "
                "tasks, name the new one with --task-name, or learn it again with --replace"
            )
        if present and "replace" not in signature(self.estimator.add_task).parameters:
            raise InputError(
                f"a {self.method} model cannot replace a task; fit it again on all the rows"
            )
        grown = replace(deepcopy(self), schema=replace(self.schema, columns=data.schema.columns))
        grown.tasks += [name for name in names if name not in present]
        grown.notes += data.notes
        grown._learn_tasks(data, self._training_ranges().fitted, n_known=len(self.tasks))
        return grown

    def _learn_tasks(self, data: TableData, fitted: Ranges, *, n_known: int) -> None:
        """`tasks` has their names already. Those among the first `n_known` are replaced."""
        X, labels, tasks, all_groups = data.with_unlabelled_rows()
        codes, n_labelled = self.task_codes(tasks), len(data.X)
        coded = np.column_stack([X, codes])
        self.preprocessor.add_task(coded, labels, replace=True)
        prepared = np.asarray(self.preprocessor.transform(coded))
        if self.schema.is_numeric and self.origins is not None:  # A regressor drops the old rows.
            stays = ~np.isin(self.estimator.train_tasks_, codes)
            self.origins = Origins(**{n: own[stays] for n, own in self.origins.columns.items()})
        # The replaced tasks go in together, since one refit serves them all.
        turns = np.where(codes < n_known, -1, codes)
        for turn, rows in positions_by(turns):
            groups = None if all_groups is None else all_groups[rows]
            extra = {"replace": True} if turn < 0 else {}
            self.estimator.add_task(prepared[rows], labels[rows], groups=groups, **extra)
        codes, turns = codes[:n_labelled], turns[:n_labelled]
        for code, rows in positions_by(codes):
            own = fitted.including(data.X[rows], recenter=self.preprocessor.center_tasks)
            self.added_ranges[self.tasks[code]] = np.array(own)
        if self.support is not None and n_labelled:
            added = Support.of_table(replace(data, tasks=codes))
            self.support = self.support.with_tasks(added, np.unique(codes))
        self.describe_label_free_tasks(data)
        if n_labelled:
            self.origins = _joined(self.origins, data.origins, np.argsort(turns, kind="stable"))

    def describe_label_free_tasks(self, data: TableData) -> None:
        """Keep the ranges and the support of those tasks of `data` that have no labelled row."""
        if not (rows := data.unlabelled) or not (names := rows.other_tasks(data.tasks.tolist())):
            return
        rows = rows[np.isin(rows.tasks, names)]
        codes, fitted = self.task_codes(rows.tasks), self._training_ranges().fitted
        for code, own in positions_by(codes):
            ranges = fitted.including(rows.X[own], recenter=self.preprocessor.center_tasks)
            self.added_ranges[self.tasks[code]] = np.array(ranges)
        if self.support is not None:
            added = Support.of_unlabelled(replace(rows, tasks=codes))
            self.support = self.support.with_tasks(added, np.unique(codes))

    @property
    def _can_fall_back(self) -> bool:
        return hasattr(self.estimator, "unknown_task") or not getattr(self.estimator, "per_task", 1)

    @property
    def _exempts_new_tasks(self) -> bool:
        """An unknown task that is refused is to be refused as that, and not for its values."""
        return self.preprocessor.center_tasks or self.unknown_task != "common"

    @property
    def _plain_rows(self) -> PlainRows:
        """Made on first use, and again once `as_is` has changed the schema."""
        reader = vars(self).get("_reader")
        if reader is None or reader.schema is not self.schema:
            reader = self._reader = PlainRows(self.schema, self.tasks, self._training_ranges())
        return reader

    @property
    def _gives_numbers(self) -> bool:
        if self.schema.is_numeric:
            return False  # They are numbers already.
        if self.numeric_labels is None:
            return all(map(_PLAIN_WHOLE_NUMBER.fullmatch, self.estimator.classes_.tolist()))
        return self.numeric_labels

    def _training_ranges(self, *, exempts_new_tasks: bool = False) -> TrainingRanges:
        """Where the model holds no ranges, its preprocessing still tells their size and place."""
        steps = self.preprocessor
        if self.ranges is not None:
            fitted = Ranges(*self.ranges)
        else:
            means = steps.task_means_ if steps.center_tasks else steps.mean_[None]
            # After rows are scaled to length 1, the steps know nothing of the columns as written.
            spread = np.full_like(self.spread, np.nan) if steps.l2_normalize else self.spread
            fitted = Ranges.estimated(means, spread * steps.scale_)
        return TrainingRanges(
            fitted=fitted,
            added={task: Ranges(*own) for task, own in self.added_ranges.items()},
            exempts_new_tasks=exempts_new_tasks,
            scales_rows=steps.l2_normalize,
        )

    def _prepared(self, table: Any, task: str | None, options: dict[str, Any]) -> np.ndarray:
        task = None if task is None else str(task)
        if not options and (plain := self._plain_rows.read(table, task)):
            prepared, notes = self.prepare(plain.X, plain.tasks), plain.notes
        else:
            table = self._named(table) if isinstance(table, np.ndarray) else table
            stream = self.read_rows(table, ReadOptions(**options), task)
            prepared = np.concatenate([self.prepare(rows.X, rows.tasks) for rows in stream])
            notes = stream.value_notes()
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return prepared

    def _named(self, array: np.ndarray) -> Any:
        import pandas as pd

        names = [column.name for column in self.schema.columns]
        if array.ndim != 2 or array.shape[1] != len(names):
            raise InputError(
                f"an array needs the {len(names)} columns {listing(names)} in this order, not the "
                f"shape {array.shape}; name its task with task=, or pass a DataFrame"
            )
        return pd.DataFrame(array, columns=names)

    def _able(self, method: str, result: str) -> Any:
        if not hasattr(self.estimator, method):
            raise InputError(
                f"a {self.method} model gives no {result}; fit one that does, such as the default"
            )
        if not hasattr(self.estimator, "unknown_task") or self.unknown_task != "common":
            return self.estimator
        lenient = copy(self.estimator)
        lenient.unknown_task = "common"
        return lenient

    def _embedder(self) -> Any:
        return self._able("transform", "embeddings")

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        """From the order of the estimator's classes to that of `classes_`."""
        if self._gives_numbers:
            return values[:, np.argsort(self._as_numbers(self.estimator.classes_))]
        return values

    def _as_numbers(self, labels: np.ndarray) -> np.ndarray:
        try:
            classes = {name: np.int64(name) for name in self.estimator.classes_.tolist()}
        except (ValueError, OverflowError):
            classes = {}
        if len(set(classes.values())) < len(self.estimator.classes_):
            raise InputError(
                f"the classes {listing(self.estimator.classes_.tolist())} are not different whole "
                "numbers; set numeric_labels = False"
            )
        return np.array([classes[name] for name in labels.tolist()])

    def _with_voters(self, prepared: np.ndarray) -> np.ndarray:
        rows = self.estimator_input(prepared)
        if not hasattr(self.estimator, "kneighbors"):
            return rows
        voting = getattr(self.estimator, "train_tasks_", np.empty(0, int))
        votes_by_task = rows is prepared and not getattr(self.estimator, "pooled", False)
        served = {UNKNOWN, *np.flatnonzero(np.bincount(voting)).tolist(), *self.label_free_tasks}
        lacking = sorted(set(prepared[:, -1].tolist()) - served)
        if not len(voting) or (votes_by_task and len(lacking)):
            which = f" of task {self.tasks[int(lacking[0])]!r}" if len(voting) else ""
            raise InputError(
                f"this model comes from a metric-only export, so it has no training rows{which} "
                "to classify by; use `mtml transform`, or add labelled rows with `mtml add-task`"
            )
        return rows


class UnknownTaskError(InputError):
    def __init__(self, task: str, known: Sequence[str]) -> None:
        self.task = task
        hint = suggestion(task, known) or "."
        self.problem = f"the model has no task {task!r}{hint} It has {listing(known)}"
        super().__init__(f"{self.problem}. For the common metric, set unknown_task = 'common'")

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


def _joined(old: Origins | None, new: Origins, order: np.ndarray) -> Origins:
    columns = {name: values[order] for name, values in new.columns.items()}
    if old is not None:
        columns = {name: np.concatenate([old.columns[name], own]) for name, own in columns.items()}
    return Origins(**columns)
