"""What a split gives to an estimator without labels, and what it must keep from it."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

from mtml import InputError, Preprocessor
from mtml.data.unlabelled_rows import UNTIED, UnlabelledRows
from mtml.experiments.dataset import Dataset
from mtml.experiments.evaluation import Trial
from mtml.experiments.method import Method
from mtml.experiments.protocol import Protocol

LINES = np.arange(120)
GIVEN = np.arange(1000, 1070)
# The first column names the row. Sixty given rows belong to a patient each, and ten to none.
DATA = Dataset(
    "visits",
    np.column_stack([LINES, np.sin(LINES)]),
    y=LINES // 2 % 2,
    task=np.where(LINES < 60, "a", "b"),
    groups=LINES // 2,
    unlabelled=UnlabelledRows(
        X=np.column_stack([GIVEN, np.sin(GIVEN)]),
        tasks=np.repeat(["a", "b", "a"], [30, 30, 10]),
        ties=np.concatenate([LINES[::2], np.full(10, UNTIED)]),
        people=GIVEN,
    ),
)


def seen_by(protocol, tasks="", learns=True):
    """The trial, and the rows that its estimator got with a label and without."""
    labelled, unlabelled = set(), set()

    class Spy(DummyClassifier):
        learns_from_unlabelled = learns

        def fit(self, X, y):
            has_label = np.array([label is not None for label in y])
            labelled.update(X[has_label, 0])
            unlabelled.update(X[~has_label, 0])
            return super().fit(X[has_label], y[has_label].astype(int))

    trial = Trial(DATA, protocol, 0.25, 0)
    outcome = trial.evaluate(Method("spy", "Spy", Spy(), tasks=tasks))
    assert outcome.per_task["n_test"].sum() == len(trial.split.test)
    assert labelled == set(trial.split.train)
    return trial, unlabelled


@pytest.mark.parametrize("tasks", ["", "separate"])
@pytest.mark.parametrize("source", ["given", "spare", "untrained"])
def test_each_source_lends_its_rows_and_no_label(source, tasks):
    trial, lent = seen_by(Protocol(test_share=0.4, set_aside=0.25, unlabelled=source), tasks)
    train, test = map(set, trial.split)
    barred = set(trial.set_aside) | (set() if source == "untrained" else test)
    given = {row for row in GIVEN if 2 * (row - 1000) not in barred}
    lines = set() if source == "given" else set(LINES) - train - barred
    assert len(trial.set_aside) and lent == given | lines
    assert bool(lent & test) == (source == "untrained")


def test_nothing_is_lent_unasked_or_to_a_method_that_needs_labels():
    assert not seen_by(Protocol())[1]
    assert not seen_by(Protocol(unlabelled="untrained"), learns=False)[1]


def test_the_rows_are_part_of_the_checksum():
    others = (None, DATA.unlabelled[GIVEN > 1000])
    assert len({DATA.checksum, *(replace(DATA, unlabelled=rows).checksum for rows in others)}) == 3


@pytest.mark.parametrize("keys", [{"unlabelled": "all"}, {"unlabelled": "spare", "scoring": "r2"}])
def test_a_wrong_use_of_the_key_is_refused(keys):
    with pytest.raises(InputError, match="unlabelled"):
        Protocol(**keys)


@pytest.mark.parametrize("blank", [None, np.nan])
def test_a_missing_label_is_no_class_when_tasks_are_centred(blank):
    X = np.column_stack([[0, 4, 50, 13, 15, 70, 20, 22], [0, 0, 0, 1, 1, 1, 2, 2]])
    y = ["well", "ill", blank, "ill", "ill", blank, blank, blank]
    steps = Preprocessor(task_column=-1, center_tasks=True).fit(X, y)
    assert steps.task_means_.ravel().tolist() == [2, 12, 21]
