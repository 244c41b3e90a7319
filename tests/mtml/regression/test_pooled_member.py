"""The member that ignores the tasks, for tables of few groups."""

import numpy as np
import pytest

from mtml import MultiTaskRegressor

NAME = "ridge without tasks"


def table(tasks: np.ndarray, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(len(tasks), 3))
    return np.column_stack([tasks, rows]), rows.sum(axis=1) + 0.5 * rng.normal(size=len(tasks))


def weight(model: MultiTaskRegressor) -> float:
    return dict(zip(model.members_["name"], model.members_["weight"], strict=True))[NAME]


@pytest.mark.parametrize(("n_groups", "is_member"), [(100, True), (101, False)])
def test_it_joins_only_where_the_groups_are_few(n_groups: int, is_member: bool) -> None:
    groups = np.arange(202) % n_groups
    model = MultiTaskRegressor(task_column=0).fit(*table(groups % 4), groups=groups)
    assert (NAME in model.members_["name"]) == is_member


def test_it_has_next_to_no_weight_where_the_tasks_differ_in_level() -> None:
    X, y = table(np.arange(60) % 4)
    assert weight(MultiTaskRegressor(task_column=0).fit(X, y + 10 * X[:, 0])) < 0.05


def test_an_added_task_gets_its_own_level_although_the_first_tasks_share_one() -> None:
    fits = (
        MultiTaskRegressor(task_column=0).fit(*table(np.arange(60) % 4, seed)) for seed in range(3)
    )
    model = max(fits, key=weight)
    assert weight(model) > 0.5
    X, y = table(np.full(220, 4), seed=9)
    model.add_task(X[:20], y[:20] + 5)
    assert np.mean(model.predict(X[20:]) - y[20:]) == pytest.approx(5, abs=0.8)
