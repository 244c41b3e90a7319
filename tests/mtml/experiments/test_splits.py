from collections import Counter

import numpy as np
import pytest

from mtml import TaskStratifiedKFold
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import cross_validation, make_split, tuning_draws

LINES = np.arange(240)


def dataset(y=LINES % 3, task=LINES // 120, **more):
    return Dataset("table", LINES[:, None], y, task, **more)


# Each of 120 rows serves both tasks, with another label in each.
SHARED = dataset(y=np.r_[LINES[:120] % 3, LINES[:120] % 4 + 3], groups=LINES % 120)


def test_a_ratio_takes_that_share_of_each_class_in_each_task():
    data = dataset()
    train, test = make_split(data, Protocol(), 0.25, 0)
    assert list(Counter(zip(data.task[train], data.y[train], strict=True)).values()) == [10] * 6
    assert sorted([*train, *test]) == LINES.tolist()


def test_a_split_depends_on_seed_ratio_and_repeat_alone():
    def train(protocol, repeat):
        return make_split(dataset(), protocol, 0.25, repeat).train.tolist()

    assert train(Protocol(), 3) == train(Protocol(tuning="cv", pca=1), 3)
    assert train(Protocol(), 3) != train(Protocol(), 4)
    assert train(Protocol(), 3) != train(Protocol(seed=1), 3)


def test_a_rare_class_keeps_a_training_row():
    data = dataset(y=np.where(LINES < 2, "rare", "common"))
    train, test = make_split(data, Protocol(), 0.05, 0)
    assert (data.y[train] == "rare").sum() == (data.y[test] == "rare").sum() == 1


@pytest.mark.parametrize("protocol", [Protocol(), Protocol(folds=3), Protocol(test_share=0.3)])
@pytest.mark.parametrize("data", [SHARED, dataset(groups=LINES // 8)], ids=["shared", "patients"])
def test_no_group_is_on_both_sides_of_a_split_or_of_its_folds(data, protocol):
    outer = make_split(data, protocol, 0.4, 1)
    folds = cross_validation(data, outer.train, 3, seed=0)
    assert sorted(np.concatenate([fold.test for fold in folds])) == outer.train.tolist()
    for train, test in [outer, *folds]:
        assert not set(data.groups[train]) & set(data.groups[test])


def test_k_fold_tests_each_row_once_per_repetition():
    tests = [make_split(dataset(), Protocol(folds=3), 0, repeat).test for repeat in range(6)]
    for repetition in (tests[:3], tests[3:]):
        assert sorted(np.concatenate(repetition)) == LINES.tolist()
    assert tests[0].tolist() != tests[3].tolist()


@pytest.mark.parametrize(
    ("data", "share", "size"), [(SHARED, 0.3, 60), (dataset(is_test=LINES % 120 >= 96), None, 48)]
)
def test_holdout_tuning_never_touches_the_fixed_test_rows(data, share, size):
    protocol = Protocol(tuning="holdout", test_share=share)
    first, second = (make_split(data, protocol, 0.25, repeat) for repeat in range(2))
    assert first.test.tolist() == second.test.tolist()
    draws = tuning_draws(data, protocol, 0.25)
    assert [len(draw.train) for draw in (first, *draws)] == [size] * 6
    for draw in draws:
        assert not set(data.group_codes[np.r_[draw]]) & set(data.group_codes[first.test])


def test_tasks_share_labels_if_most_labels_are_in_most_tasks():
    assert dataset(y=np.where(LINES == 0, 9, LINES % 3)).label_compatible
    assert not SHARED.label_compatible


def test_the_checksum_covers_what_changes_a_result():
    variants = [dataset(), dataset(y=LINES % 4), dataset(groups=LINES), dataset(task=LINES % 2)]
    assert len({data.checksum for data in variants}) == 4
    assert dataset().checksum == variants[0].checksum


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_split(dataset(), Protocol(), 1.0, 0), "below 1"),
        (lambda: make_split(dataset(), Protocol(test_share=0.5), 0.6, 0), "at most 0.5"),
        (lambda: make_split(dataset(groups=LINES // 120), Protocol(), 0.5, 0), "no test row"),
        (lambda: tuning_draws(dataset(), Protocol(tuning="holdout"), 0.5), "test_share"),
        (lambda: Protocol(tuning="hold-out"), "did you mean 'holdout'"),
        (lambda: Protocol(folds=3, tuning="resplit"), "every row is a test row"),
        (lambda: Protocol(folds=1), "at least 2"),
    ],
)
def test_an_impossible_protocol_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_classes_of_two_rows_are_tuned_on_five_folds():
    assert len(cross_validation(dataset(y=LINES // 2), LINES, 3, seed=0)) == 5


@pytest.mark.parametrize("rows_per_group", [None, 1, 2])
def test_a_class_that_is_rare_in_every_task_is_spread_over_the_folds(rows_per_group):
    lines = np.arange(300)
    groups = rows_per_group and lines // rows_per_group
    data = Dataset("rare", lines[:, None], lines % 30 >= 28, lines // 30, groups)
    X = data.task_codes[:, None]
    for tests in (
        [make_split(data, Protocol(folds=5), 0, fold).test for fold in range(5)],
        [test for _, test in TaskStratifiedKFold(5, task_column=0).split(X, data.y, groups)],
    ):
        assert [data.label_codes[test].sum() for test in tests] == [4] * 5
        assert all(np.bincount(data.task_codes[test]).tolist() == [6] * 10 for test in tests)


def counts(data, rows):
    return np.bincount(3 * data.task_codes[rows] + data.label_codes[rows], minlength=6).tolist()


def test_a_number_of_rows_is_exact_as_far_as_a_class_has_them():
    data = dataset(y=np.select([LINES % 120 < 4, LINES % 120 < 40], [0, 1], 2))

    def drawn(unit, size):
        return make_split(data, Protocol(unit=unit), size, 0)

    assert counts(data, drawn("rows_per_class", 30).train) == [3, 30, 30] * 2
    assert counts(data, drawn("rows_per_task", 30).train) == [2, 9, 19] * 2
    assert counts(data, drawn("rows_per_task", 3).train) == [1, 1, 1] * 2
    assert set(drawn("rows_per_task", 12).train) < set(drawn("rows_per_task", 30).train)
    assert sorted(np.concatenate(drawn("rows_per_task", 30))) == LINES.tolist()


def test_a_number_of_rows_comes_from_half_of_the_speakers_and_the_others_are_tested():
    data = dataset(groups=LINES // 20)
    for size, speakers in ((45, 6), (90, 10)):
        train, test = make_split(data, Protocol(unit="rows_per_task"), size, 0)
        assert counts(data, train) == [size // 3] * 6
        assert len(set(data.groups[train])) == 12 - len(set(data.groups[test])) == speakers


def test_each_task_is_left_out_in_turn_and_its_test_patients_are_never_learned_from():
    data = dataset(task=LINES // 80, groups=np.where(LINES < 30, LINES + 81, LINES))
    protocol, tested = Protocol(leave_out="task", unit="rows_per_class"), []
    for repeat in range(6):
        (none, test), (five, same) = (make_split(data, protocol, n, repeat) for n in (0, 5))
        (task,) = set(data.task[test])
        assert test.tolist() == same.tolist() and task not in data.task[none]
        assert np.bincount(data.label_codes[np.setdiff1d(five, none)]).tolist() == [5] * 3
        assert not set(data.groups[five]) & set(data.groups[test])
        assert len(none) == ((data.task != task) & ~np.isin(data.groups, data.groups[test])).sum()
        tested.append(task)
    assert tested[:3] == tested[3:] and sorted(tested[:3]) == data.tasks


def test_one_long_label_does_not_swell_the_others():
    labels = np.array(["x" * 20_000, *"abc"], dtype=object)[LINES.clip(max=3)]
    assert dataset(y=labels).y.nbytes < 10_000
    assert dataset(y=labels).checksum == dataset(y=labels.astype(str)).checksum
