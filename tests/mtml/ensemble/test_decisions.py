"""Sets, thresholds, typicality and drift, against simulation and brute force."""

from copy import deepcopy

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import binomtest

from mtml import InputError, MultiTaskClassifier, MultiTaskLMNN, Preprocessor
from mtml.data.examples import Examples
from mtml.decisions.cutoffs import cutoff, rows_needed
from mtml.decisions.drift import Sample, find_drift
from mtml.decisions.rates import Rate
from mtml.decisions.typicality import Typicality
from mtml_storage import load_model, save_model
from mtml_storage.models import metric_only


def draw(seed, per_task, tasks=(1, 3, 5), signal=1.5):
    """Two overlapping classes, and an offset for each task. The task is the first column."""
    rng = np.random.default_rng(seed)
    task = np.repeat(tasks, per_task)
    is_ill = np.arange(len(task)) % 2
    rows = rng.normal(size=(len(task), 4))
    rows[:, 0] += signal * is_ill
    rows[:, 1] += task / 2
    return np.column_stack([task, rows]), np.array(["well", "ill"])[is_ill]


def covered(model, X, y, coverage=0.9):
    return model.predict_set(X, coverage)[model.classes_ == y[:, None]].mean()


def decisions(model, X):
    return np.column_stack([model.predict_set(X), model.typicality(X)])


@pytest.fixture(scope="module")
def fitted():
    return MultiTaskClassifier(task_column=0).fit(*draw(0, 100))


@pytest.fixture
def model(fitted):
    return deepcopy(fitted)


@pytest.mark.parametrize(("count", "share"), [(9, 0.9), (19, 0.95), (30, 0.8), (1, 0.5)])
def test_a_new_value_reaches_the_cutoff_as_often_as_asked(count, share):
    assert rows_needed(share) <= count
    values = np.arange(count + 1.0)  # Each of them in turn is the new one.
    reached = np.mean(
        [new >= cutoff(np.delete(values, at), share) for at, new in enumerate(values)]
    )
    assert share <= reached + 1e-9 < share + 1 / (count + 1)


def test_the_rates_on_new_rows_are_those_asked_for(model):
    X, y = draw(1, 1000)
    for share in (0.7, 0.9):
        assert covered(model, X, y, share) == pytest.approx(share, abs=0.05)
        is_flagged = model.predict_proba(X)[:, 0] >= model.sensitivity_threshold(share, "ill")
        assert is_flagged[y == "ill"].mean() == pytest.approx(share, abs=0.07)
    assert np.mean(model.typicality(X) < 0.05) == pytest.approx(0.05, abs=0.03)
    X[:, 3] += 8
    assert np.mean(model.typicality(X) < 0.05) > 0.99


def test_what_cannot_be_decided_is_refused(model):
    X, y = draw(1, 10)
    with pytest.raises(InputError, match="at least 999 held-out rows, and the model has 300"):
        model.predict_set(X, 0.999)
    with pytest.raises(InputError, match="between 0 and 1"):
        model.predict_set(X, 90)
    with pytest.raises(InputError, match="no class 'sick'"):
        model.sensitivity_threshold(0.9, "sick")
    for other in (MultiTaskLMNN(task_column=0, rule="prototypes").fit(X, y), metric_only(model)):
        for method in (other.predict_set, other.typicality):
            with pytest.raises(InputError, match="needs a refit"):
                method(X)


def test_an_added_task_uses_its_own_rows_once_they_are_enough(model):
    old = draw(1, 50)[0]
    before, threshold = decisions(model, old), model.sensitivity_threshold(0.9, "ill")
    # The other tasks' cutoff would cover far too few rows of this task, which has other classes.
    X, y = draw(2, 1200, tasks=[2], signal=0)
    y = np.array(["a", "b", "c", "d"])[np.arange(1200) % 4]
    model.add_task(X[:200], y[:200])
    assert covered(model, X[200:], y[200:]) == pytest.approx(0.9, abs=0.06)
    model.add_task(*draw(3, 4, tasks=[0]))
    assert covered(model, *draw(4, 500, tasks=[0])) > 0.8
    np.testing.assert_array_equal(decisions(model, old)[:, 4:], before)
    assert model.sensitivity_threshold(0.9, "ill") == threshold


def test_a_replaced_task_is_learned_again_and_the_others_stay(model, tmp_path):
    model.add_task(*draw(5, 10, tasks=[7]))
    X, y = draw(1, 300, tasks=(1, 3, 5, 7))
    is_other, before = X[:, 0] != 3, model.predict_proba(X)
    sets = decisions(model, X)
    rows, labels = draw(2, 120, tasks=[3])
    labels = np.where(labels == "ill", "well", "ill")  # The old labels were the wrong way round.
    rows[:20, 4], labels[:20] = rows[:20, 4] + 9, "new"
    with pytest.raises(InputError, match="replace=True"):
        model.add_task(rows, labels)
    model.add_task(rows, labels, replace=True)

    np.testing.assert_array_equal(model.predict_proba(X)[is_other][:, [0, 2]], before[is_other])
    np.testing.assert_array_equal(decisions(model, X)[is_other][:, [0, 2, 3]], sets[is_other])
    assert np.mean(model.predict(X[~is_other]) != y[~is_other]) > 0.68
    assert set(model.predict(X[~is_other] + [0, 0, 0, 0, 9])) == {"new"}
    assert model.kneighbors(X[~is_other])[1].min() >= 310

    # A task that sorts first moves every code.
    replaced = model.predict_proba(X), decisions(model, X)
    save_model(model.add_task(*draw(6, 6, tasks=[0])), tmp_path / "model.zarr")
    loaded = load_model(tmp_path / "model.zarr")
    np.testing.assert_array_equal(loaded.predict_proba(X), replaced[0])
    np.testing.assert_array_equal(decisions(loaded, X), replaced[1])


@pytest.mark.parametrize("rule", ["votes", "prototypes"])
def test_the_papers_model_forgets_a_replaced_tasks_rows(rule):
    model = MultiTaskLMNN(task_column=0, rule=rule).fit(*draw(0, 12, signal=9))
    X, y = draw(1, 20, signal=9)
    rows, labels = draw(2, 12, tasks=[3], signal=9)
    before = model.predict_proba(X)
    model.add_task(rows, labels[::-1], replace=True)
    np.testing.assert_array_equal(model.predict_proba(X)[X[:, 0] != 3], before[X[:, 0] != 3])
    assert (model.predict(X) != y)[X[:, 0] == 3].all()


def test_pooled_votes_cannot_replace_one_task():
    model = MultiTaskLMNN(task_column=0, pooled=True).fit(*draw(0, 12))
    with pytest.raises(InputError, match="pooled=True"):
        model.add_task(*draw(1, 12, tasks=[3]), replace=True)


def test_a_replaced_task_is_centred_anew():
    steps = Preprocessor(task_column=0, center_tasks=True).fit(draw(0, 20)[0])
    before, rows = steps.task_means_, draw(1, 20, tasks=[3])[0] + [0, 5, 5, 5, 5]
    steps.add_task(rows, replace=True)
    np.testing.assert_allclose(steps.task_means_, [before[0], rows[:, 1:].mean(axis=0), before[2]])


def test_held_out_distances_leave_out_a_rows_group():
    rows, groups = np.random.default_rng(0).normal(size=(30, 3)), np.arange(30) // 3
    examples = Examples(rows, rows[:, 0], np.zeros(30, int), n_classes=0, n_tasks=1, groups=groups)
    near = np.argsort(cdist(rows, rows) + 1e9 * (groups[:, None] == groups))[:, :5]
    expected = np.linalg.norm(rows - rows[near].mean(axis=1), axis=1) / 2
    np.testing.assert_allclose(Typicality.of(examples, np.full(3, 2.0)).distances, expected)


def test_each_task_is_judged_by_its_own_spread():
    rng, tasks = np.random.default_rng(0), np.arange(4000) % 2
    rows = rng.normal(size=(4000, 5)) * np.where(tasks, 10, 1)[:, None]
    known = Examples(rows, rows[:, 0], tasks, n_classes=0, n_tasks=2)[np.arange(600)]
    typicality = Typicality.of(known, np.ones(5))
    shares = typicality.shares(typicality.measure(known, rows[600:], tasks[600:]), tasks[600:])
    for task in (0, 1):
        assert 0.015 < np.mean(shares[tasks[600:] == task] < 0.05) < 0.1


def test_a_rates_interval_is_wilsons():
    rate = Rate.of(np.arange(40) < 34, np.arange(40))
    assert (rate.low, rate.high) == pytest.approx(
        tuple(binomtest(34, 40).proportion_ci(method="wilson")), abs=1e-4
    )
    assert not Rate.of(np.ones(40, bool), np.arange(40) % 2).can_tell


@pytest.mark.parametrize(("n_new", "group_size"), [(30, 1), (3000, 1), (300, 10)])
def test_unchanged_rows_seldom_raise_an_alarm(n_new, group_size):
    rng = np.random.default_rng(0)

    def sample(count):
        groups = np.arange(count) // group_size
        return Sample(rng.normal(size=(count, 6))[groups] + rng.normal(size=(count, 6)) / 2, groups)

    alarms = [find_drift(sample(60), sample(n_new)).is_found for _ in range(200)]
    assert np.mean(alarms) <= 0.05


def test_drift_names_what_moved_and_admits_too_few_rows():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(40, 9)), rng.normal(size=(100, 9))
    new[:, 4] += 2
    assert find_drift(Sample(old), Sample(new)).moved.tolist() == [4]
    assert not find_drift(Sample(old), Sample(new[:2])).can_tell
