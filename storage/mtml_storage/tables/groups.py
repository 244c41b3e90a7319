"""Finds the id that repeats in a table, so that no split parts the rows of one patient."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from mtml.data.examples import joint_codes, positions_by
from mtml.exceptions import InputError
from mtml_storage.tables.cells import MISSING_WORDS
from mtml_storage.tables.column_names import names_a_kind, names_an_id, names_an_individual
from mtml_storage.tables.labelled import Part
from mtml_storage.tables.names import count, listing, number_texts, quote, respellings
from mtml_storage.tables.outcomes import halves, outcomes_of
from mtml_storage.tables.rules import MAX_LEVELS, Reason, are_short, classify
from mtml_storage.tables.schema import Column, Schema

USUAL_FOLDS = 5
_FEWEST_UNNAMED_IDS = 8
_SAMPLE = 100
_LETTER = re.compile("[A-DF-Za-df-z]")  # An e may be that of 1e-3.
_LAST_NUMBER = re.compile(r"(\d{1,15})\D*$")

#: The rule for each column, or None for one that is not used.
Verdicts = Mapping[str, Column | Reason | None]


@dataclass(frozen=True)
class Ids:
    """A column that may name individuals: its filled cells, and their task and class codes."""

    column: str
    texts: np.ndarray
    tasks: np.ndarray
    classes: np.ndarray

    @cached_property
    def codes(self) -> np.ndarray:
        return number_texts(self.texts)[1]

    @cached_property
    def restarts(self) -> bool:
        """Whether each task numbers its own individuals, so that one id stands for several.

        The same patients at every site look alike in their numbers. Their labels tell them apart.
        """
        in_task = joint_codes(self.tasks, self.codes)
        if _n_values(in_task) == _n_values(self.codes):
            return False
        return self._is_numbered_afresh() and not self._labels_agree_across_tasks(in_task)

    @cached_property
    def groups(self) -> np.ndarray:
        return joint_codes(self.tasks, self.codes) if self.restarts else self.codes

    @property
    def repeats(self) -> bool:
        return _n_values(self.groups) < len(self.texts)

    @property
    def has_one_label_each(self) -> bool:
        return _determines(self.groups, self.classes)

    @property
    def mirrors_task_or_label(self) -> bool:
        return _determines(self.tasks, self.codes) or _determines(self.classes, self.codes)

    def can_fill(self, folds: int) -> bool:
        if _n_values(self.codes) >= folds:
            return True
        # Mice 1 to 4 in each of several laboratories are many mice, but visits 1 to 4 are not.
        strata = _n_values(joint_codes(self.tasks, self.classes))
        return self.has_one_label_each and _n_values(self.groups) >= max(folds, strata + 1)

    def _is_numbered_afresh(self) -> bool:
        """Whether every task's numbers begin at the same one, and have few gaps."""
        found = [_LAST_NUMBER.search(text) for text in number_texts(self.texts)[0]]
        if not all(found):
            return False
        numbers = np.array([int(match[1]) for match in found if match])[self.codes]
        first = numbers.min()
        each = (np.unique(numbers[rows]) for _, rows in positions_by(self.tasks))
        return all(len(own) + 1 >= 0.8 * (own[-1] - first + 1) for own in each)

    def _labels_agree_across_tasks(self, in_task: np.ndarray) -> bool:
        """Compare the label of each id's first row in a task with that in the previous task."""
        firsts = np.unique(in_task, return_index=True)[1]
        firsts = firsts[np.argsort(self.codes[firsts], kind="stable")]
        is_same_id = np.diff(self.codes[firsts]) == 0
        agreement = np.mean(np.diff(self.classes[firsts])[is_same_id] == 0)
        chance = np.sum((np.bincount(self.classes[firsts]) / len(firsts)) ** 2)
        return bool(agreement - chance >= (1 - chance) * 2 / 3)


@dataclass(frozen=True)
class GroupSearch:
    """The search for a column to group by, among those that the user has given no role.

    Attributes
    ----------
    parts : list of Part
    schema : Schema
        It names the label and the task.
    folds : int
        An id must have at least this many values.
    notes : list of str
        Where the search says what it found.
    """

    parts: Sequence[Part]
    schema: Schema
    folds: int
    notes: list[str]

    def apply(self, verdicts: Verdicts, ignored: Collection[str] = ()) -> Schema:
        """The schema, grouped by the one id among these columns that repeats, if there is one.

        A column that is named as an id goes before one that only looks like one. Among either, one
        that the user has `ignored` comes last.
        """
        found: dict[tuple[bool, bool], list[Ids]] = {}
        for ids, is_named in self._candidates(verdicts):
            if not ids.repeats or ids.mirrors_task_or_label:
                continue
            if ids.can_fill(self.folds):
                found.setdefault((not is_named, ids.column in ignored), []).append(ids)
            elif is_named:
                self.notes.append(
                    f"values of {quote(ids.column)} repeat, but are too few for {self.folds} "
                    f"folds; --group {quote(ids.column)} keeps their rows together all the same"
                )
        if not found:
            return self.schema
        chosen, *others = found[min(found)]
        if others:
            names = [ids.column for ids in (chosen, *others)]
            raise InputError(
                f"{self.parts[0].source}: the ids in {listing(names)} each repeat, and the rows of "
                "one individual must stay on one side of every split; name the column of the "
                f"individuals, as in --group {quote(chosen.column)}, or pass --as-is for the others"
            )
        where = ", numbered afresh in each task," if chosen.restarts else ""
        self.notes.append(
            f"grouped by {quote(chosen.column)}: the rows of each of its "
            f"{count(_n_values(chosen.groups), 'id')}{where} stay on one side of every split "
            f"(--group names another column, and --as-is {quote(chosen.column)} turns this off)"
        )
        return replace(self.schema, group=chosen.column, group_within_task=chosen.restarts)

    def _candidates(self, verdicts: Verdicts) -> Iterator[tuple[Ids, bool]]:
        """Each column that may hold ids, and whether its name says so."""
        for name, verdict in verdicts.items():
            is_named = names_an_id(name) or names_an_individual(name) or names_a_kind(name)
            starts_in_runs = self._starts_in_runs(name)
            if verdict is None and (is_named or starts_in_runs or self._starts_with_a_word(name)):
                verdict = classify(name, self.parts)
            levels = verdict.levels if isinstance(verdict, Column) else None
            is_numbers = levels == () and starts_in_runs
            is_categories = len(levels or ()) >= _FEWEST_UNNAMED_IDS
            if not (
                is_numbers or is_categories or verdict in (Reason.IDENTIFIER, Reason.FREE_TEXT)
            ):
                continue
            if not self._has_repeats(name):
                continue
            texts = read_ids(self.parts, name)
            if not (filled := texts != "").any():
                continue
            ids = Ids(name, texts[filled], self._tasks[filled], self._classes[filled])
            if is_named and verdict is Reason.IDENTIFIER:
                yield ids, True
            elif _number_individuals(ids) if is_numbers else _look_like_ids(ids, is_categories):
                yield ids, False

    @cached_property
    def _tasks(self) -> np.ndarray:
        names = np.concatenate([p.texts(self.schema.task, p.task_name) for p in self.parts])
        return number_texts(_in_usual_spelling(names))[1]

    @cached_property
    def _classes(self) -> np.ndarray:
        if self.schema.outcome:
            return number_texts(halves(outcomes_of(self.parts, self.schema.outcome)))[1]
        return number_texts(np.concatenate([p.texts(self.schema.label) for p in self.parts]))[1]

    def _has_repeats(self, name: str) -> bool:
        """A quick look, which spares a long column of distinct ids the slow ones."""
        columns = [part.cells(name) for part in self.parts if name in part.positions]
        return len(columns) > 1 or len(columns[0].unique()) < len(columns[0])

    def _starts_in_runs(self, name: str) -> bool:
        """Whether the first cells repeat, and each value's rows follow one another."""
        cells = self._first_cells(name, _SAMPLE)
        runs = [value for value, _ in groupby(cells)]
        return 2 < len(runs) == len(set(runs)) <= 0.75 * len(cells)

    def _first_cells(self, name: str, rows: int) -> list[Any]:
        part = next(part for part in self.parts if name in part.positions)
        return part.cells(name)[:rows].to_pylist()

    def _starts_with_a_word(self, name: str) -> bool:
        cells = self._first_cells(name, 5)
        return any(isinstance(cell, str) and _LETTER.search(cell) for cell in cells)


def read_ids(parts: Sequence[Part], column: str) -> np.ndarray:
    """A column of ids, empty where there is none."""
    texts = np.concatenate(
        [part.values(column) if column in part.positions else part.texts(None) for part in parts]
    )
    distinct = set(texts)
    blanks = {text for text in distinct if text.casefold() in MISSING_WORDS}
    if all(re.fullmatch("[A-Z]{2,5}", text) for text in distinct - blanks):
        blanks.discard("NA")  # It is a code among codes such as EU, or someone's initials.
    return np.array(["" if text in blanks else text for text in texts], dtype=object)


def group_names(ids: np.ndarray, tasks: np.ndarray | None = None) -> np.ndarray:
    """A name for each row's group. With `tasks`, ids count within them. A blank id stands alone."""
    names = ids.copy() if tasks is None else tasks + "\n" + ids
    for row in np.flatnonzero(ids == ""):
        names[row] = f"\n{row}"
    return names


def _in_usual_spelling(texts: np.ndarray) -> np.ndarray:
    usual = respellings(Counter(texts))
    return np.array([usual.get(text, text) for text in texts], dtype=object) if usual else texts


def _look_like_ids(ids: Ids, is_categories: bool) -> bool:
    """Whatever the column's name: short values that often repeat, like P017 or with one label."""
    values = number_texts(ids.texts)[0]
    if not (_FEWEST_UNNAMED_IDS <= len(values) <= 0.75 * len(ids.texts) and are_short(values)):
        return False
    if is_categories:
        return all(map(_LAST_NUMBER.search, values)) and ids.has_one_label_each
    patterns = {re.sub(r"\d+", "0", value) for value in values}
    is_serial = len(values) > MAX_LEVELS and len(patterns) == 1 and patterns != {"0"}
    return is_serial or ids.has_one_label_each


def _number_individuals(ids: Ids) -> bool:
    """Whether whole numbers are serial or long, and each has a label that its size does not tell.

    A measurement that decides the label gives one label to all its low values.
    """
    values = number_texts(ids.texts)[0]
    if len(values) < _FEWEST_UNNAMED_IDS or not all(map(re.compile(r"\d{1,15}").fullmatch, values)):
        return False
    numbers = np.array(list(map(int, values)))
    is_serial = len(numbers) >= 0.8 * (np.ptp(numbers) + 1)
    is_long = numbers.min() >= 100_000 and np.any(numbers % 10)
    if not ((is_serial or is_long) and ids.has_one_label_each):
        return False
    firsts = np.unique(ids.codes, return_index=True)[1]
    changes = np.count_nonzero(np.diff(ids.classes[firsts][np.argsort(numbers)]))
    return bool(changes >= max(2 * _n_values(ids.classes), len(numbers) / 5))


def _n_values(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))


def _determines(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether all rows with one value of `first` have one value of `second`."""
    return _n_values(joint_codes(first, second)) == _n_values(first)
