from copy import deepcopy

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits, make_moons
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neighbors import NearestCentroid

from mtml import InputError, MultiTaskClassifier, MultiTaskLMNN, MultiTaskLMNNCV
from mtml.ensemble import weighting
from mtml_storage import load_model, save_model
from mtml_storage.models import codec, metric_only
from mtml_storage.store.whole import read_store

pytestmark = pytest.mark.filterwarnings("error")
MEANS = 1.6 * np.eye(3, 5)


def sites(seed, per_task, tasks=(0, 2, 4)):
    """Three Gaussian classes, and two columns of noise."""
    task, y = np.repeat(tasks, per_task), np.arange(len(tasks) * per_task) % 3
    return np.column_stack(
        [task, np.random.default_rng(seed).normal(size=(len(y), 5)) + MEANS[y]]
    ), y


def fit(X, y, **settings):
    return MultiTaskClassifier(task_column=0, unknown_task="common", **settings).fit(X, y)


TRAINING, TEST = sites(0, 24), sites(1, 600)


@pytest.fixture(scope="module")
def model():
    return fit(*TRAINING)


def test_on_gaussian_classes_it_is_calibrated_and_as_good_as_logistic_regression():
    (X, y), excess_losses, excess_confidences = TEST, [], []
    for rows, labels in (sites(seed, 45) for seed in range(2, 6)):
        model, logistic = fit(rows, labels), LogisticRegression().fit(rows[:, 1:], labels)
        found = model.predict_proba(X)
        excess_losses.append(log_loss(y, found) - log_loss(y, logistic.predict_proba(X[:, 1:])))
        excess_confidences.append(found.max(axis=1).mean() - model.score(X, y))
    assert np.mean(excess_losses) < 0.01
    assert abs(np.mean(excess_confidences)) < 0.03
    np.testing.assert_allclose(softmax(model.decision_function(X), axis=1), found)


def test_it_bends_where_the_classes_do_and_says_so():
    model = MultiTaskClassifier().fit(*make_moons(80, noise=0.1, random_state=0))
    assert model.score(*make_moons(1000, noise=0.1, random_state=1)) > 0.98
    table = model.members_
    assert table["weight"].sum() == pytest.approx(1)
    assert table["held_out_loss"].argmin() == 0
    assert table["rule"][0].startswith(("gaussian", "laplace"))
    assert "von Neumann" in table["metric"]


def test_its_metric_drops_a_direction_of_shared_noise():
    (X, y), (asked, truth) = TRAINING, TEST
    X, asked = (
        rows + np.outer(30 * np.random.default_rng(0).normal(size=len(rows)), [0, 1, 1, 1, 1, 1])
        for rows in (X, asked)
    )
    model = fit(X, y)
    assert np.mean(y[model.kneighbors(asked)[1][:, 0]] == truth) > 0.6


def test_it_finds_the_few_quiet_directions_among_many_noisy_ones():
    rng, y = np.random.default_rng(0), np.arange(1095) // 5 % 3
    X = 0.5 * rng.normal(size=(3, 14))[y] + 0.25 * rng.normal(size=(1095, 14))
    X = np.c_[np.arange(1095) % 5, X + rng.normal(size=(1095, 9)) @ rng.normal(size=(9, 14))]
    plain = LinearDiscriminantAnalysis().fit(X[:95, 1:], y[:95]).score(X[95:, 1:], y[95:])
    assert fit(X[:95], y[:95]).score(X[95:], y[95:]) > plain - 0.03


def test_tasks_that_contradict_each_other_are_kept_apart():
    (X, y), (asked, truth) = sites(0, 45), TEST
    assert fit(X, (y + X[:, 0]) % 3).score(asked, (truth + asked[:, 0]) % 3) > 0.7


def test_the_certificate_is_that_of_the_von_neumann_model_on_the_rescaled_rows(model):
    X, y = TRAINING
    scales = model.metric_set_.scales
    tight = MultiTaskLMNN(gamma=model.gamma_, gamma0=model.gamma0_, tol=1e-6, task_column=0)
    tight.fit(X / [1, *scales], y)
    assert model.lower_bound_ <= tight.objective_ <= model.objective_ * (1 + 1e-6)
    assert model.duality_gap_ <= 1e-3
    np.testing.assert_allclose(model.metrics_ * np.outer(scales, scales), tight.metrics_, atol=0.02)
    difference, embedded = X[0, 1:] - X[1, 1:], model.transform(X[:2])
    assert np.square(embedded[0] - embedded[1]).sum() == pytest.approx(
        difference @ model.metrics_[0] @ difference
    )


def test_a_wide_table_has_whole_metrics_and_a_class_of_its_own_in_each_task():
    X, y = load_digits(return_X_y=True)
    X = np.column_stack([y // 2, X, X[:, ::-1] / 2])
    model = fit(X[:80], y[:80])
    assert model.metrics_.shape == (5, 128, 128)
    assert model.duality_gap_ <= 1e-3
    assert model.score(X[80:], y[80:]) > 0.9
    assert not model.predict_proba(X[y == 0])[:, 2:].any()
    X[:, 0] = 9
    assert model.score(X[80:], y[80:]) > 0.7


@pytest.mark.parametrize("change", ["1e-3", "1e3", "shuffled", "threads"])
def test_units_order_and_threads_do_not_matter(model, change):
    (X, y), (asked, _) = TRAINING, TEST
    units = np.array([1] + [float(change) if "e3" in change or "e-" in change else 1] * 5)
    order = np.random.default_rng(0).permutation(72) if change == "shuffled" else slice(None)
    other = fit(X[order] * units, y[order], n_jobs=2 if change == "threads" else 1)
    np.testing.assert_allclose(
        other.predict_proba(asked * units), model.predict_proba(asked), atol=0.01
    )


def test_raw_units_cost_nothing_here_and_get_a_warning_elsewhere(model):
    (X, y), (asked, truth) = TRAINING, TEST
    units = np.array([1, 0.01, 1, 0.1, 1e4, 100])
    assert fit(X * units, y).score(asked * units, truth) > model.score(asked, truth) - 0.02
    with pytest.warns(UserWarning, match="ranges of the columns differ"):
        MultiTaskLMNNCV(gammas=[1], gamma0s=[1], task_column=0).fit(X * units, y)


def test_groups_take_away_the_flattery_of_repeated_visits():
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(30), 3)
    X, y = rng.normal(size=(30, 4))[patients] + 0.01 * rng.normal(size=(90, 4)), patients % 2
    assert MultiTaskClassifier().fit(X, y).best_score_ > 0.9
    model = MultiTaskClassifier().fit(X, y, groups=patients)
    assert model.predict_proba(rng.normal(size=(500, 4))).max(axis=1).mean() < 0.65


def test_a_new_task_starts_from_the_others_and_leaves_them_alone(model):
    asked, truth = sites(2, 900, tasks=[1])
    unlabelled = model.score(asked, truth)
    for per_class in (1, 2, 5):
        grown = deepcopy(model).add_task(*sites(per_class, 3 * per_class, tasks=[1]))
        assert grown.score(asked, truth) > unlabelled - 0.02
    np.testing.assert_array_equal(grown.predict_proba(TEST[0]), model.predict_proba(TEST[0]))


def test_new_tasks_follow_their_labels_also_to_new_classes(model, tmp_path):
    (X, y), (asked, truth) = sites(3, 60, tasks=[1]), sites(2, 900, tasks=[1])
    grown = deepcopy(model).add_task(X, (y + 1) % 3)
    X[:, 0] = -5
    save_model(grown.add_task(X, y - 3), tmp_path / "grown.zarr")
    grown = load_model(tmp_path / "grown.zarr")
    assert grown.score(asked, (truth + 1) % 3) > 0.7
    asked[:, 0] = -5
    assert grown.score(asked, truth - 3) > 0.7
    assert grown.predict(TEST[0]).tolist() == model.predict(TEST[0]).tolist()


def test_an_export_holds_no_rows_and_still_helps_a_new_task(model, tmp_path, monkeypatch):
    monkeypatch.setattr(codec, "MOST_VALUES_IN_JSON", -1)
    save_model(metric_only(model), tmp_path / "export.zarr")
    arrays = read_store(tmp_path / "export.zarr", "model").arrays
    lengths = {n for name, array in arrays.items() if "state" in name for n in array.shape}
    # Of tasks, classes, columns, rounds and members, and none of a task's 24 rows or all 72.
    assert lengths <= {0, 1, 3, 5, model.n_iter_, len(model.members_["weight"])}
    export = load_model(tmp_path / "export.zarr")
    with pytest.raises(InputError, match="no training rows"):
        export.predict(TEST[0])
    asked, truth = sites(2, 900, tasks=[1])
    export.add_task(*sites(1, 3, tasks=[1]))
    assert export.score(asked, truth) > model.score(asked, truth) - 0.03


def test_a_class_of_two_rows_leaves_no_mean_in_an_export():
    X, y = sites(0, 12)
    y[:2] = 3
    assert not any(
        member.rule.pooled.size
        for member in metric_only(fit(X, y)).rule_.members
        if hasattr(member.rule, "pooled")
    )


def test_one_row_of_each_class_in_each_task_is_enough():
    assert fit(*sites(0, 3, tasks=range(12))).score(*TEST) > 0.65


def test_of_many_classes_a_sample_is_judged_and_all_are_predicted(monkeypatch):
    monkeypatch.setattr(weighting, "MOST_CLASSES", 30)
    widths, losses = [], weighting.mean_brier_losses
    monkeypatch.setattr(
        weighting, "mean_brier_losses", lambda *a: widths.append(a[0].shape[2]) or losses(*a)
    )
    rng, y = np.random.default_rng(0), np.repeat(range(90), 5)
    X, asked = rng.normal(size=(90, 6))[y] + 0.4 * rng.normal(size=(2, 450, 6))
    model = MultiTaskClassifier().fit(X, y)
    assert set(widths) == {30}
    assert all(rule.startswith(("prototypes", "nearest")) for rule in model.members_["rule"])
    assert (score := model.score(asked, y)) > NearestCentroid().fit(X, y).score(asked, y) - 0.03
    assert model.predict_proba(asked).max(axis=1).mean() == pytest.approx(score, abs=0.08)
