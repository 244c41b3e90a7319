"""Applies a model to a stream of rows, and sets the results beside the input's columns."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from mtml.exceptions import InputError
from mtml.selection.error_tally import ErrorTally
from mtml_flows.own_data.classes import are_uneven, recall_text
from mtml_flows.own_data.decisions import Columns, DecisionOptions, Decisions
from mtml_storage.models import TableModel
from mtml_storage.models.table_model import UnknownTaskError
from mtml_storage.tables.cells import read_numbers, read_texts
from mtml_storage.tables.labelled import may_mean_no_label
from mtml_storage.tables.names import (
    count,
    listing,
    match_columns,
    match_value,
    quote,
    select_columns,
)
from mtml_storage.tables.new_rows import Rows, RowStream
from mtml_storage.tables.source import Batch

# Of the results for a block of rows. Computing and writing them takes about ten times as much.
BLOCK_BYTES = 8 * 2**20
_NUMBER_BYTES = 8
_FIRST_ROWS = 256


@dataclass
class Application:
    """A model at work on the rows that `start` gives it."""

    model: TableModel
    stream: RowStream = field(init=False)

    def __post_init__(self) -> None:
        self.rows = 0
        self._labelled: Counter[str] = Counter()  # by class
        self._found: Counter[str] = Counter()
        self._errors = ErrorTally()
        self._meant: dict[str, str | None] = {}  # The class that each label in the input names.
        self._row_bytes = _NUMBER_BYTES
        self._decisions: Decisions | None = None

    def start(self, stream: RowStream) -> None:
        """Turn to these rows, and forget the notes on how any earlier ones were read."""
        self.stream = stream
        self._blank_rows: list[int] = []
        self._new_tasks: set[str] = set()
        self._notes: dict[str, None] = {}

    def predictions(
        self, *, probabilities: bool, explain: int, top: int, options: DecisionOptions
    ) -> Callable[[Rows], Columns]:
        """The function from rows to their results, for a table and a stream alike."""
        model = self.model
        if (probabilities or top) and model.schema.is_numeric:
            raise InputError("a regressor gives no probabilities; for intervals, give --coverage")
        classes = model.text_classes
        self._row_bytes = _NUMBER_BYTES * (1 + len(classes)) + _widest(classes)
        decisions = self._decisions = Decisions(model, options)
        needs_shares = probabilities or top or decisions.needs_probabilities
        if explain:
            origins = model.origins.columns.values() if model.origins else ()
            texts: list[Iterable[object]] = [classes, model.tasks, *origins]
            self._row_bytes += explain * (_NUMBER_BYTES + sum(map(_widest, texts)))

        def compute(rows: Rows) -> Columns:
            prepared = self._prepare(rows)
            shares = self.model.probabilities(prepared) if needs_shares else None
            predicted = self.model.classify(prepared, shares)
            self._score(rows, predicted)
            columns = decisions.columns(prepared, predicted, shares)
            decisions.count(columns, is_written=~_is_blank(rows))
            if shares is not None and top:
                columns |= _likeliest(shares, classes, top)
            if shares is not None and probabilities:
                names = [f"probability_{label}" for label in classes]
                columns |= dict(zip(names, shares.round(12).T, strict=True))
            return columns | (self._explanation(prepared, explain) if explain else {})

        return compute

    def embeddings(self, *, common: bool) -> Callable[[Rows], Columns]:
        self._row_bytes = BLOCK_BYTES // _FIRST_ROWS  # The first block shows an embedding's width.

        def compute(rows: Rows) -> Columns:
            embedded = self.model.embed(self._prepare(rows), common=common)
            self._row_bytes = embedded[0].nbytes
            return {f"embedding_{axis + 1}": values for axis, values in enumerate(embedded.T)}

        return compute

    def matrices(self, compute: Callable[[Rows], Columns]) -> Iterator[np.ndarray]:
        for rows in self._blocks():
            matrix = np.column_stack(list(compute(rows).values()))
            matrix[_is_blank(rows)] = np.nan
            yield matrix

    def batches(
        self,
        compute: Callable[[Rows], Columns],
        *,
        keep_features: bool,
        typed: bool,
        keep: Sequence[str] | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """The input's columns, or those to `keep`, and then the computed ones.

        `typed` makes numbers of features.
        """
        header, positions = self._joint_header()
        shown = list(range(len(header)))
        if keep is not None:
            names = select_columns(keep, header, self.stream.sources[0], "--keep", header)
            shown = [header.index(name) for name in names]
        for rows in self._blocks():
            given = self._input_columns(
                rows, header, shown, positions[id(rows.source)], keep_features, typed
            )
            is_blank = _is_blank(rows)
            computed = {
                name: pa.array(np.ma.getdata(values), mask=np.ma.getmaskarray(values) | is_blank)
                for name, values in compute(rows).items()
            }
            names = [self._free_name(name, computed) for name, _ in given] + list(computed)
            yield pa.record_batch([*(cells for _, cells in given), *computed.values()], names=names)

    def reading_notes(self) -> list[str]:
        """How the rows were read, and which of their values are unusual."""
        notes = self.stream.notes() + list(self._notes)
        if self._new_tasks:
            notes.append(f"used the common metric for task {listing(sorted(self._new_tasks))}")
        if self._blank_rows:
            notes.append(
                f"no result for {count(len(self._blank_rows), 'row')} without any measurement "
                f"(row {listing(self._blank_rows)})"
            )
        return notes

    def notes(self) -> list[str]:
        notes = self.reading_notes()
        if labelled := self._labelled.total():
            wrong = labelled - self._found.total()
            notes.append(
                f"{wrong:,} of the {count(labelled, 'row')} with a label in "
                f"{quote(self.model.schema.label)} got another prediction: error "
                f"{wrong / labelled:.1%}"
            )
        if self._errors.count:
            notes.append(
                f"on the {count(self._errors.count, 'row')} with an outcome in "
                f"{quote(self.model.schema.label)}: {self._errors}"
            )
        if are_uneven(self._labelled.values()):
            notes.append(f"recall of each class: {recall_text(self._labelled, self._found)}")
        return notes + (self._decisions.notes() if self._decisions else [])

    def _blocks(self) -> Iterator[Rows]:
        for rows in self.stream:
            start = 0
            while start < len(rows.X):
                part = slice(start, start + max(1, BLOCK_BYTES // self._row_bytes))
                batch = Batch([cells[part] for cells in rows.batch.columns], rows.batch.rows[part])
                yield replace(rows, batch=batch, X=rows.X[part], tasks=rows.tasks[part])
                start = part.stop

    def _prepare(self, rows: Rows) -> np.ndarray:
        self.rows += len(rows.X)
        self._blank_rows += rows.batch.rows[_is_blank(rows)].tolist()
        try:
            prepared = self.model.prepare(rows.X, rows.tasks)
        except UnknownTaskError as error:
            row = rows.batch.rows[(rows.tasks == error.task).argmax()]
            raise InputError(
                f"{rows.source}, row {row}: {error.problem}. Name the right one with --task-name, "
                "use the common metric with --unknown-task common, or run `mtml add-task`"
            ) from None
        for name in set(np.unique(rows.tasks).tolist()) - set(self.model.tasks):
            if (code := match_value(name, self.model.tasks)) is None:
                self._new_tasks.add(name)
            else:
                self._notes[f"read task {quote(name)} as {quote(self.model.tasks[code])}"] = None
        return prepared

    def _score(self, rows: Rows, predicted: np.ndarray) -> None:
        schema = self.model.schema
        if schema.label not in rows.positions:
            return
        if schema.outcome:
            numbers = read_numbers(rows.cells(schema.label), rows.source, schema.outcome.unit)
            self._errors.add((numbers.values - predicted)[~_is_blank(rows)])
            return
        labels = read_texts(rows.cells(schema.label), rows.source.options.missing)
        is_scored = (labels != "") & ~_is_blank(rows)
        pairs = Counter(zip(labels[is_scored], predicted[is_scored], strict=True))
        for (label, guess), times in pairs.items():
            if label not in self._meant:
                self._meant[label] = self._class_meant_by(label)
            if (meant := self._meant[label]) is not None:
                self._labelled[meant] += times
                self._found[meant] += times if meant == guess else 0

    def _class_meant_by(self, label: str) -> str | None:
        """In the model's spelling. None for a word such as NA that is none of its classes."""
        classes = self.model.text_classes.tolist()
        code = classes.index(label) if label in classes else match_value(label, classes)
        if code is not None:
            return classes[code]
        if may_mean_no_label(label):
            self._notes[f"rows with the label {quote(label)} count as unlabelled"] = None
            return None
        return label

    def _explanation(self, prepared: np.ndarray, neighbors: int) -> Columns:
        model = self.model
        distances, found = model.neighbors(prepared, neighbors)
        labels = model.train_labels_[found]
        facts = {
            "label": labels
            if model.schema.is_numeric
            else model.text_classes.astype(object)[labels],
            "distance": distances,
        }
        may_be_of_other_task = (
            getattr(model.estimator, "pooled", 0) or model.unknown_task != "error"
        )
        if may_be_of_other_task and getattr(model.estimator, "task_column", None) is not None:
            facts["task"] = np.array(model.tasks, dtype=object)[model.train_tasks_[found]]
        if model.origins is not None:
            if (model.origins.files != model.origins.files[0]).any():
                facts["file"] = model.origins.files[found]
            facts["row"] = model.origins.rows[found]
            if model.schema.identifier:
                facts["id"] = model.origins.ids[found]
            if model.origins.texts is not None:
                facts["text"] = model.origins.texts[found]
        return {
            f"neighbor_{rank + 1}_{name}": np.ma.masked_array(values[:, rank], found[:, rank] < 0)
            for rank in range(found.shape[1])
            for name, values in facts.items()
        }

    def _joint_header(self) -> tuple[list[str], dict[int, dict[int, int]]]:
        """All tables' columns, and for each table where it has which of them."""
        first, *others = self.stream.sources
        header = list(first.header)
        positions = {id(first): {at: at for at in range(len(header))}}
        for source in others:
            found = match_columns(header, source.header, source)
            own = {header.index(name): at for name, at in found.items()}
            for at in sorted(set(range(len(source.header))) - set(found.values())):
                own[len(header)] = at
                header.append(source.header[at])
            positions[id(source)] = own
        return header, positions

    def _input_columns(
        self,
        rows: Rows,
        header: list[str],
        shown: list[int],
        positions: dict[int, int],
        keep_features: bool,
        typed: bool,
    ) -> list[tuple[str, pa.Array]]:
        schema, is_joint = self.model.schema, len(self.stream.sources) > 1
        used = match_columns([column.name for column in schema.columns], header, rows.source)
        numbers = {
            used[column.name]: start
            for column, start in zip(schema.columns, schema.starts, strict=True)
            if column.name in used and column.is_number
        }
        features = set(used.values())
        columns = [("file", pa.repeat(rows.source.name, len(rows.X)))] if is_joint else []
        for at in shown:
            if at in features and not keep_features:
                continue
            # Decimal commas would not go with the points in the computed columns.
            if at in numbers and (typed or rows.source.decimal == ","):
                cells = pa.array(rows.X[:, numbers[at]], from_pandas=True)
            elif at in positions:
                cells = rows.batch.columns[positions[at]]
                cells = cells.cast(pa.string()) if is_joint else cells  # one type for all files
            else:
                cells = pa.repeat("", len(rows.X))
            columns.append((header[at], cells))
        return columns

    def _free_name(self, name: str, computed: dict[str, pa.Array]) -> str:
        if name not in computed:
            return name
        self._notes["the input's own result columns are kept, with input_ before their names"] = (
            None
        )
        taken = {other for source in self.stream.sources for other in source.header}
        while name in taken:
            name = f"input_{name}"
        return name


def _likeliest(probabilities: np.ndarray, classes: np.ndarray, top: int) -> Columns:
    """Each row's likeliest classes. One that it cannot have, like another task's, is masked."""
    order = np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
    shares, names = np.take_along_axis(probabilities, order, axis=1), classes.astype(object)
    columns: Columns = {}
    for rank, (codes, own) in enumerate(zip(order.T, shares.T, strict=True), 1):
        columns[f"top_{rank}_label"] = np.ma.masked_array(names[codes], own == 0)
        columns[f"top_{rank}_probability"] = np.ma.masked_array(own.round(12), own == 0)
    return columns


def _widest(values: Iterable[object]) -> int:
    """The bytes of the longest as text, at NumPy's four for each letter."""
    return 4 * max((len(str(value)) for value in values), default=0)


def _is_blank(rows: Rows) -> np.ndarray:
    return np.isnan(rows.X).all(axis=1)
