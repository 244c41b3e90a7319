"""The decisions that `mtml predict` adds to its predictions, and what it says of them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from mtml.data.examples import positions_by
from mtml.data.tasks import UNKNOWN
from mtml.decisions.cutoffs import in_set
from mtml.decisions.rates import Rate, flag_rates
from mtml.estimators.parameters import SHARE
from mtml.exceptions import InputError
from mtml_storage.models import TableModel
from mtml_storage.tables.names import count, quote

NONE_OF_THESE = "none of these"
SET_SEPARATOR = "|"
_COUNTED = {"refer": "referred", "flag": "flagged", "rejected": "rejected"}

Columns = dict[str, np.ndarray]  # masked where a row has no value


@dataclass(frozen=True, kw_only=True)
class DecisionOptions:
    """The flags of `mtml predict` that have these names."""

    coverage: float | None = None
    sensitivity: float | None = None
    positive: str | None = None
    reject: float | None = None

    def __post_init__(self) -> None:
        if (self.sensitivity is None) != (self.positive is None):
            raise InputError("--sensitivity and --positive go together; give both, or neither")
        for name in ("coverage", "sensitivity", "reject"):
            if (share := getattr(self, name)) is not None and not SHARE.holds(share):
                raise InputError(f"--{name} is a share between 0 and 1, and not {share:g}")


class Decisions:
    """Decides on prepared rows. A request that the model cannot meet is refused before any row."""

    def __init__(self, model: TableModel, options: DecisionOptions) -> None:
        self._model, self._options = model, options
        self._counts: Counter[str] = Counter()
        self._n_rows = 0
        self._gives_sets = options.coverage is not None and not model.schema.is_numeric
        # The task that came last can fall back on the most held-out rows.
        task = int(getattr(model, "train_tasks_", [UNKNOWN])[-1])
        if self._gives_sets:
            assert options.coverage is not None
            model.classifier()._set_cutoffs(np.array([task]), options.coverage)
        if options.positive is not None:
            self._positive = model.class_code(options.positive)
            self._threshold(task)
        if options.reject is not None:
            _check_reject(model, options.reject, task)

    @property
    def needs_probabilities(self) -> bool:
        return self._gives_sets or self._options.sensitivity is not None

    def columns(
        self, prepared: np.ndarray, predicted: np.ndarray, probabilities: np.ndarray | None
    ) -> Columns:
        """The prediction, and the columns of each decision."""
        model, options = self._model, self._options
        tasks, is_rejected = prepared[:, -1].astype(int), np.zeros(len(prepared), bool)
        columns: Columns = {"prediction": predicted}
        if options.reject is not None:
            typicality = model.typicalities(prepared)
            is_rejected = typicality < options.reject - 1e-12
            columns |= {"typicality": typicality.round(12), "rejected": is_rejected}
            if model.schema.is_numeric:
                columns["prediction"] = np.ma.masked_array(predicted, is_rejected)
            else:
                columns["prediction"] = np.where(is_rejected, NONE_OF_THESE, predicted)
        if options.coverage is not None and model.schema.is_numeric:
            lower, upper = model.intervals(prepared, options.coverage).T
            columns["lower"] = np.ma.masked_array(lower, is_rejected)
            columns["upper"] = np.ma.masked_array(upper, is_rejected)
        if self._gives_sets:
            assert probabilities is not None and options.coverage is not None
            cutoffs = model.classifier()._set_cutoffs(tasks, options.coverage)
            sets = in_set(probabilities, cutoffs) & ~is_rejected[:, None]
            columns["prediction_set"] = _set_texts(sets, probabilities, model.text_classes)
            columns["refer"] = sets.sum(axis=1) != 1
        if options.sensitivity is not None:
            assert probabilities is not None
            columns["flag"] = np.empty(len(prepared), bool)
            for task, own in positions_by(tasks):
                columns["flag"][own] = probabilities[own, self._positive] >= self._threshold(task)
        return columns

    def count(self, columns: Columns, is_written: np.ndarray) -> None:
        """Count the decisions for the notes."""
        self._n_rows += int(is_written.sum())
        for name in _COUNTED:
            if name in columns:
                self._counts[name] += int(columns[name][is_written].sum())

    def notes(self) -> list[str]:
        notes = [
            f"{_COUNTED[name]} {number:,} of {count(self._n_rows, 'row')}"
            for name, number in self._counts.items()
        ]
        if self._options.sensitivity is not None:
            name = quote(self._model.text_classes[self._positive])
            notes.append(
                f"a row is flagged where its probability of {name} reaches the threshold. The "
                "rates to expect are estimates from held-out rows, with 95% intervals:"
            )
            notes += self._expected_rates()
        return notes

    def _threshold(self, task: int) -> float:
        assert self._options.sensitivity is not None
        classifier = self._model.classifier()
        return classifier._sensitivity_cutoff(task, self._options.sensitivity, self._positive)

    def _expected_rates(self) -> Iterator[str]:
        for task, name in enumerate(self._model.tasks):
            try:
                threshold = self._threshold(task)
            except InputError:  # No row of this task was asked for, or that would have stopped.
                yield f"task {quote(name)}: too few labels for a threshold"
                continue
            held_out = self._model.classifier()._held_out_sources(task)[0]
            rates = flag_rates(held_out[held_out.tasks == task], self._positive, threshold)
            yield (
                f"task {quote(name)}: threshold {threshold:.3g}, sensitivity "
                f"{_rate_text(rates.sensitivity)}, specificity {_rate_text(rates.specificity)}"
            )


def _check_reject(model: TableModel, share: float, task: int) -> None:
    available, needed = len(model.held_out_distances().reference(task)), ceil(1 / share - 1.000001)
    if available < needed:
        raise InputError(
            f"--reject {share:g} needs at least {needed:,} held-out rows, and the model has "
            f"{available:,}; ask for a larger share, or fit on more rows"
        )


def _set_texts(sets: np.ndarray, probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each set's classes, the most probable first."""
    order = np.argsort(-probabilities, axis=1, kind="stable")
    ranked = zip(order, sets.sum(axis=1), strict=True)
    return np.array([SET_SEPARATOR.join(classes[own[:size]]) for own, size in ranked], object)


def _rate_text(rate: Rate) -> str:
    if not rate.can_tell:
        return f"unknown (too few labels to tell: {rate.n_rows:,})"
    return f"{rate.share:.0%} ({rate.low:.0%} to {rate.high:.0%}, of {rate.n_rows:,} rows)"
