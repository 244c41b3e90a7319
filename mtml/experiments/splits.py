"""Seeded splits that respect tasks, classes and groups, and depend on nothing but their inputs."""

from enum import IntEnum

import numpy as np

from mtml.data.examples import joint_codes, positions_by
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.protocol import PER_CLASS, SHARE, Protocol
from mtml.selection import is_search_score
from mtml.selection.folds import Layout, Split, deal
from mtml.selection.retrieval_folds import (
    CLASS_TURNS,
    deal_for_search,
    fold_of_classes,
    held_out_classes,
    search_splits,
    without_classes,
)

LEFT_OUT_TEST_SHARE = 1 / 3
_GROUPS_TO_SPLIT = 2  # One to train on and one to test.


class _Stream(IntEnum):
    """Independent random streams. Stored results depend on these numbers."""

    TEST_ROWS = 0
    TRAINING_ROWS = 1
    FOLDS = 2
    TUNING_ROWS = 3
    ESTIMATOR = 4
    LEFT_OUT = 5
    CLASSES = 6
    SET_ASIDE = 7


def make_split(dataset: Dataset, protocol: Protocol, ratio: float, repeat: int) -> Split:
    """The training and test rows of one repeat.

    `ratio` is a share of all rows, not counting the data's own test rows, or a number of rows.
    The rows that the protocol sets aside are in neither part.
    """
    if protocol.leave_out:
        split = _leave_task_out(dataset, protocol, ratio, repeat)
    elif protocol.folds:
        split = _fold(dataset, protocol, protocol.folds, repeat)
    else:
        test = _fixed_test_rows(dataset, protocol)
        # A larger number of rows holds the smaller one's.
        rng = _generator(protocol, _Stream.TRAINING_ROWS, ratio * (protocol.unit == SHARE), repeat)
        split = _draw_training_rows(dataset, protocol, ratio, rng)
        split = split if test is None else Split(split.train, test)
    if protocol.unseen_classes:
        split = _without_classes(dataset, protocol, split, repeat)
    # Fixed test rows, and the rows of unseen classes, still include some that are set aside.
    set_aside = set_aside_rows(dataset, protocol)
    split = Split(*(rows[~np.isin(rows, set_aside)] for rows in split))
    if not protocol.leave_out:
        split = _without_unseen_tasks(dataset, split)
    if not len(split.test):
        raise InputError(
            f"{dataset.name}: the split leaves no test row in a task that has training rows; "
            "use a smaller training ratio, fewer folds, or more rows and groups in each task"
        )
    return split


def set_aside_rows(dataset: Dataset, protocol: Protocol) -> np.ndarray:
    """The rows that no split uses: whole groups, in the same share of every task and class."""
    if not protocol.set_aside:
        return np.arange(0)
    if _has_fixed_test_rows(dataset, protocol):
        # Fixed test rows train nothing, so one half can choose and the other can report.
        rows, share, kept = _fixed_test_rows(dataset, protocol), 0.5, 0
    else:
        rows, share, kept = np.arange(len(dataset.X)), protocol.set_aside, _GROUPS_TO_SPLIT
    assert rows is not None
    layout, rng = _layout(dataset, rows), _generator(protocol, _Stream.SET_ASIDE, 0.0, 0)
    strata = layout.stratified_groups(rng.random(layout.n_groups))
    sizes = np.array([len(groups) for groups in strata])
    # Rounding the running total keeps the share right also where all strata are small.
    counts = np.diff(np.floor(share * np.cumsum(sizes) + 0.5), prepend=0)
    counts = np.minimum(counts, np.maximum(sizes - kept, 0)).astype(int)
    chosen = [groups[:count] for groups, count in zip(strata, counts, strict=True)]
    return rows[np.isin(layout.groups, np.concatenate(chosen))]


def reporting_rows(dataset: Dataset, protocol: Protocol, split: Split) -> np.ndarray:
    """Those of the rows set aside that ask of a model what the split's test rows ask."""
    rows, tasks, labels = set_aside_rows(dataset, protocol), dataset.task_codes, dataset.label_codes
    rows = rows[np.isin(tasks[rows], tasks[split.test if protocol.leave_out else split.train])]
    if protocol.unseen_classes:
        rows = rows[np.isin(labels[rows], labels[split.test])]
    return rows


def left_out_tasks(dataset: Dataset, protocol: Protocol) -> np.ndarray:
    """The codes of the tasks that can be both taught and tested, in the order of the repeats."""
    tasks, strata = dataset.task_codes, joint_codes(dataset.task_codes, dataset.label_codes)
    if dataset.is_test is None:
        firsts = np.unique(joint_codes(strata, dataset.group_codes), return_index=True)[1]
        able = np.unique(tasks[np.bincount(strata[firsts])[strata] > 1])
    else:
        able = np.unique(tasks[dataset.is_test])
    if len(dataset.tasks) < 2 or not len(able):
        raise InputError(
            "leaving a task out needs two tasks or more, and in one of them two rows or groups of "
            "a class; check the columns of the task and the group"
        )
    return _generator(protocol, _Stream.LEFT_OUT, 0.0, 0).permutation(able)


def tuning_draws(dataset: Dataset, protocol: Protocol, ratio: float) -> list[Split]:
    """Other draws of training rows, each validated on the rest outside the fixed test rows."""
    has_test_rows = _fixed_test_rows(dataset, protocol) is not None
    if protocol.tuning == "resplit" and has_test_rows:
        raise InputError(f"the test rows of {dataset.name} are fixed: tune with 'holdout' or 'cv'")
    if protocol.tuning == "holdout" and not has_test_rows:
        raise InputError(
            f"{dataset.name} has no test rows of its own, so tuning 'holdout' needs test_share"
        )
    streams = (
        _generator(protocol, _Stream.TUNING_ROWS, ratio, draw)
        for draw in range(protocol.tuning_folds)
    )
    return _usable(dataset, [_draw_training_rows(dataset, protocol, ratio, g) for g in streams])


def cross_validation(dataset: Dataset, rows: np.ndarray, folds: int, seed: int) -> list[Split]:
    """Splits of `rows` to tune on: about `folds` of them, or fewer if the rows cannot fill them.

    They are scored all together, so a rare class need not be spread over them.
    """
    layout, rng = _layout(dataset, rows), np.random.default_rng(seed)
    count = layout.tuning_folds(folds)
    fold = deal(layout, count, rng.random(layout.n_groups), spread=False)
    return _usable(dataset, [Split(rows[fold != at], rows[fold == at]) for at in range(count)])


def tuning_splits(dataset: Dataset, protocol: Protocol, rows: np.ndarray, seed: int) -> list[Split]:
    """Splits of `rows` on which to tune for the protocol's scoring."""
    if not is_search_score(protocol.scoring):
        return cross_validation(dataset, rows, protocol.tuning_folds, seed)
    layout, rng = _layout(dataset, rows), np.random.RandomState(seed)
    splits = search_splits(
        str(protocol.scoring), layout, rng, unseen_classes=protocol.unseen_classes
    )
    return _usable(dataset, [Split(rows[train], rows[test]) for train, test in splits])


def estimator_seed(protocol: Protocol, ratio: float, repeat: int) -> int:
    """The seed of every estimator fitted on one split."""
    ratio = 0.0 if protocol.folds or protocol.leave_out else ratio
    repeat = 0 if protocol.leave_out else repeat  # so that one fit serves all of a task's splits
    return int(_generator(protocol, _Stream.ESTIMATOR, ratio, repeat).integers(2**31))


def _generator(
    protocol: Protocol, stream: _Stream, ratio: float, repeat: int
) -> np.random.Generator:
    return np.random.default_rng([protocol.seed, stream, round(ratio * 1e9), repeat])


def _fold(dataset: Dataset, protocol: Protocol, n_folds: int, repeat: int) -> Split:
    repetition, fold = divmod(repeat, n_folds)
    rows = _rows_to_split(dataset, protocol)
    layout = _layout(dataset, rows)
    ranks = _generator(protocol, _Stream.FOLDS, 0.0, repetition).random(layout.n_groups)
    if is_search_score(protocol.scoring):
        folds = deal_for_search(str(protocol.scoring), layout, n_folds, ranks)
    else:
        folds = deal(layout, n_folds, ranks)
    return Split(rows[folds != fold], rows[folds == fold])


def _leave_task_out(dataset: Dataset, protocol: Protocol, size: float, repeat: int) -> Split:
    order, groups = left_out_tasks(dataset, protocol), dataset.group_codes
    is_used = np.isin(np.arange(len(groups)), _rows_to_split(dataset, protocol))
    is_own = is_used & (dataset.task_codes == order[repeat % len(order)])
    rng = _generator(protocol, _Stream.TRAINING_ROWS, 0.0, repeat)
    if dataset.is_test is None:
        share = 1 - (protocol.test_share or LEFT_OUT_TEST_SHARE)
        test = barred = _draw(dataset, np.flatnonzero(is_own), share, rng).test
    else:
        test, barred = np.flatnonzero(is_own & dataset.is_test), np.flatnonzero(dataset.is_test)
    # A test patient who also visited another site must not be learned from there.
    is_free = is_used & ~np.isin(groups, groups[barred])
    taught = np.flatnonzero(is_free & is_own)
    if len(taught):
        taught = _count_out(dataset, taught, protocol.unit, size, rng, keep_some=False).train
    return Split(np.union1d(np.flatnonzero(is_free & ~is_own), taught), test)


def _without_classes(dataset: Dataset, protocol: Protocol, split: Split, repeat: int) -> Split:
    """Unless the test rows are fixed, all rows of the held-out classes are tested."""
    layout, (repetition, turn) = dataset.layout, divmod(repeat, CLASS_TURNS)
    ranks = _generator(protocol, _Stream.CLASSES, 0.0, repetition).random(len(dataset.classes))
    is_held = held_out_classes(layout, turn, ranks)
    if protocol.folds:
        return Split(*fold_of_classes(layout, split.test, is_held))
    pool = np.arange(len(is_held)) if _fixed_test_rows(dataset, protocol) is None else split.test
    return Split(*without_classes(layout, split.train, pool, is_held))


def _rows_to_split(dataset: Dataset, protocol: Protocol) -> np.ndarray:
    return np.setdiff1d(np.arange(len(dataset.X)), set_aside_rows(dataset, protocol))


def _has_fixed_test_rows(dataset: Dataset, protocol: Protocol) -> bool:
    if protocol.folds:
        return False
    return dataset.is_test is not None or bool(protocol.test_share and not protocol.leave_out)


def _fixed_test_rows(dataset: Dataset, protocol: Protocol) -> np.ndarray | None:
    if dataset.is_test is not None:
        if protocol.test_share:
            raise InputError(f"{dataset.name} has test rows of its own: leave test_share out")
        return np.flatnonzero(dataset.is_test)
    if protocol.test_share is None:
        return None
    rng = _generator(protocol, _Stream.TEST_ROWS, 0.0, 0)
    return _draw(dataset, np.arange(len(dataset.X)), 1 - protocol.test_share, rng).test


def _draw_training_rows(
    dataset: Dataset, protocol: Protocol, ratio: float, rng: np.random.Generator
) -> Split:
    """Training rows from outside the fixed test rows, and the rows that this leaves there."""
    test, pool = _fixed_test_rows(dataset, protocol), _rows_to_split(dataset, protocol)
    pool = pool if test is None else np.setdiff1d(pool, test)
    if protocol.unit != SHARE:
        return _count_out(dataset, pool, protocol.unit, ratio, rng, keep_some=test is None)
    share = ratio / (1 - (protocol.test_share or 0.0))
    if ratio <= 0 or share > 1 + 1e-9 or (test is None and share >= 1):
        limit = "below 1" if test is None else f"at most {1 - (protocol.test_share or 0):g}"
        raise InputError(f"a training ratio must be above 0 and {limit}, not {ratio:g}")
    if test is None and protocol.set_aside:
        # The ratio stays a share of all rows, as far as that leaves enough of the pool to test on.
        share = min(ratio * len(dataset.X) / len(pool), (1 + ratio) / 2)
    return _draw(dataset, pool, share, rng)


def _count_out(
    dataset: Dataset,
    rows: np.ndarray,
    unit: str,
    size: float,
    rng: np.random.Generator,
    keep_some: bool,
) -> Split:
    """That many rows of each task or class, as far as it has them, and the untouched groups' rows.

    They come from half of each stratum's groups, and from further ones only if those run out.
    """
    layout = _layout(dataset, rows)
    turns = np.empty(layout.n_groups)
    for groups in layout.stratified_groups(rng.random(layout.n_groups)):
        turns[groups] = np.maximum(np.arange(len(groups)) + 1 - max(len(groups) // 2, 1), 0)
        turns[groups[-1]] = np.inf if keep_some and len(groups) > 1 else turns[groups[-1]]
    order = np.lexsort((rng.random(len(rows)), turns[layout.groups]))
    order = order[np.isfinite(turns[layout.groups[order]])]
    strata = layout.strata
    places = _places(strata[order])
    if unit != PER_CLASS:
        # Two rows of each class first, and then in proportion to the classes' sizes.
        need = np.where(places < 2, places - 2, (places + 0.5) / np.bincount(strata)[strata[order]])
        order = order[np.argsort(need, kind="stable")]
        places = _places(layout.tasks[order])
    chosen = np.sort(order[places < size])
    return Split(rows[chosen], rows[~np.isin(layout.groups, layout.groups[chosen])])


def _places(keys: np.ndarray) -> np.ndarray:
    """How many equal keys come before each."""
    places = np.empty_like(keys)
    for _, own in positions_by(keys):
        places[own] = np.arange(len(own))
    return places


def _draw(dataset: Dataset, rows: np.ndarray, share: float, rng: np.random.Generator) -> Split:
    """That share of each stratum's groups: at least one, and all only if the share is all."""
    chosen, layout = [], _layout(dataset, rows)
    for groups in layout.stratified_groups(rng.random(layout.n_groups)):
        most = len(groups) if share > 1 - 1e-9 else len(groups) - 1
        chosen.append(groups[: max(1, min(int(share * len(groups) + 0.5), most))])
    is_chosen = np.isin(layout.groups, np.concatenate(chosen))
    return Split(rows[is_chosen], rows[~is_chosen])


def _layout(dataset: Dataset, rows: np.ndarray) -> Layout:
    return dataset.layout.part(rows)


def _without_unseen_tasks(dataset: Dataset, split: Split) -> Split:
    tasks = dataset.task_codes
    return Split(split.train, split.test[np.isin(tasks[split.test], tasks[split.train])])


def _usable(dataset: Dataset, splits: list[Split]) -> list[Split]:
    trimmed = (_without_unseen_tasks(dataset, split) for split in splits)
    return [split for split in trimmed if len(split.test)]
