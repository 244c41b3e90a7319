"""What `MultiTaskRegressor` promises, on made-up tasks whose law is known."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.utils.estimator_checks import check_estimator

from mtml import InputError, MultiTaskRegressor
from mtml.data.corrupt import CorruptValueWarning
from mtml_storage import load_model, save_model

pytestmark = pytest.mark.filterwarnings("error")
NOISE = np.array([0.2, 0.2, 0.2, 1.0, 0.2, 0.2])


def table(per_task=30, seed=0, tasks=range(5)):
    """The task is column 0. Task 3 is noisy, and only the first two features matter."""
    rng, task = np.random.default_rng(seed), np.repeat(tasks, per_task)
    rows = rng.normal(size=(len(task), 4))
    mean = 2 * np.sin(1.5 * rows[:, 0]) + (1 + task / 10) * rows[:, 1] + 2 * np.cos(2 * task)
    return np.column_stack([task, rows]), mean + NOISE[task] * rng.normal(size=len(task))


def fit(X, y, **arguments):
    return MultiTaskRegressor(task_column=0, unknown_task="common").fit(X, y, **arguments)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


X, y = table()
QUERIES, TRUTH = table(300, seed=1)


@pytest.fixture(scope="module")
def model():
    return fit(X, y)


def test_it_beats_ridge_and_its_metric_finds_the_columns_that_matter(model):
    def marked(rows):
        return np.column_stack([rows[:, 1:], np.eye(5)[rows[:, 0].astype(int)]])

    ridge = RidgeCV().fit(marked(X), y)
    assert rmse(model, QUERIES, TRUTH) < 0.65 * rmse(ridge, marked(QUERIES), TRUTH)
    assert model.feature_scales_[0] > 3 * model.feature_scales_[2:].max()
    assert model.members_["weight"].sum() == pytest.approx(1)


def test_a_linear_law_without_noise_is_found():
    slopes = [0, 1, -2, 3, 0]
    model = fit(X, X @ slopes)
    inside = QUERIES[np.abs(QUERIES[:, 1:]).max(axis=1) < 2.5]
    assert rmse(model, inside, inside @ slopes) < 0.02


def test_a_far_row_is_not_typical(model):
    assert np.mean(model.typicality(QUERIES) < 0.05) < 0.1
    assert not model.typicality(QUERIES + np.array([0, 9, 0, 0, 0])).any()


def test_intervals_cover_and_widen_in_noisy_and_unknown_tasks():
    model = fit(*table(120))
    lower, upper = model.predict_interval(QUERIES, coverage=0.8).T
    assert np.mean((lower <= TRUTH) & (upper >= TRUTH)) == pytest.approx(0.8, abs=0.04)
    widths = pd.Series(upper - lower).groupby(QUERIES[:, 0]).mean()
    assert widths[3] > 1.8 * widths.drop(3).median()
    unseen, outcomes = table(300, tasks=[5])
    lower, upper = model.predict_interval(unseen).T
    assert np.mean(upper - lower) > widths.max()
    assert np.mean((lower <= outcomes) & (outcomes <= upper)) > 0.8


@pytest.mark.parametrize(("coverage", "message"), [(90, "between 0 and 1"), (0.999, "1,999")])
def test_a_coverage_out_of_reach_is_refused(model, coverage, message):
    with pytest.raises(InputError, match=message):
        model.predict_interval(X, coverage)


def test_units_offsets_and_the_order_of_the_rows_do_not_matter(model):
    order, units = np.random.default_rng(0).permutation(len(y)), [1, 1024, 1 / 64, 1, 1]
    other = fit(X[order] * units, 1e-6 * y[order] + 5e-3)
    np.testing.assert_allclose(
        (other.predict_interval(QUERIES * units) - 5e-3) * 1e6,
        model.predict_interval(QUERIES),
        atol=1e-6,
    )


def test_copies_change_nothing(model):
    repeated = np.concatenate([np.arange(len(y)), np.tile(np.arange(0, len(y), 2), 3)])
    other = fit(X[repeated], y[repeated])
    np.testing.assert_allclose(other.predict_interval(QUERIES), model.predict_interval(QUERIES))


def test_rows_without_an_outcome_or_a_weight_are_left_out(model):
    more, outcomes = table(4, seed=2, tasks=range(6))
    with pytest.warns(UserWarning, match="left out: 24 of 174"):
        blank = fit(np.vstack([more, X]), [*[None] * 24, *y])
    weightless = fit(np.vstack([more, X]), [*outcomes, *y], sample_weight=[0] * 24 + [3] * 150)
    for other in (blank, weightless):
        assert other.tasks_.tolist() == [0, 1, 2, 3, 4]
        np.testing.assert_allclose(other.predict(QUERIES), model.predict(QUERIES))
        np.testing.assert_array_equal(other.kneighbors(X)[1][:, 0], 24 + np.arange(150))


def test_weights_decide_between_rows_that_disagree():
    is_wrong = np.arange(len(y)) % 3 == 0
    errors = [
        rmse(fit(X, y + 3 * is_wrong, sample_weight=np.where(is_wrong, weight, 1)), QUERIES, TRUTH)
        for weight in (0.01, 1)
    ]
    assert errors[0] < 0.65 * errors[1]


@pytest.mark.parametrize(("column", "value"), [(None, 99), (None, -1e30), (1, 2147483647)])
def test_one_corrupt_value_does_no_harm(model, column, value):
    rows, outcomes = X.copy(), y.copy()
    (outcomes if column is None else rows[:, column])[7] = value
    with pytest.warns(CorruptValueWarning, match="row 7"):
        other = fit(rows, outcomes)
    assert rmse(other, QUERIES, TRUTH) < 1.15 * rmse(model, QUERIES, TRUTH)


@pytest.mark.parametrize("kind", ["one row", "constant", "larger scale"])
def test_an_odd_task_does_the_others_no_harm(model, kind):
    more, outcomes = table(1 if kind == "one row" else 30, tasks=[5], seed=3)
    outcomes = {"constant": 0 * outcomes + 4, "larger scale": 200 * outcomes}.get(kind, outcomes)
    other = fit(np.vstack([X, more]), [*y, *outcomes])
    assert rmse(other, QUERIES, TRUTH) < 1.15 * rmse(model, QUERIES, TRUTH)
    assert rmse(other, more, outcomes) <= 0.5 * outcomes.std() + (kind == "one row")
    assert np.isfinite(other.predict_interval(more)).all()


def test_a_skewed_outcome_is_learned_as_well_as_its_logarithm(model):
    other, truth = fit(X, np.exp(y / 2)), np.exp(TRUTH / 2)
    by_hand = np.sqrt(np.mean((np.exp(model.predict(QUERIES) / 2) - truth) ** 2))
    assert rmse(other, QUERIES, truth) < 1.2 * by_hand
    lower, upper = other.predict_interval(QUERIES).T
    assert np.mean((lower <= truth) & (truth <= upper)) == pytest.approx(0.9, abs=0.05)
    assert np.mean((upper - lower)[truth > 3]) > 2 * np.mean((upper - lower)[truth < 0.5])


def test_groups_keep_the_held_out_error_honest():
    """Each person has an outcome of their own, which says nothing about anyone else."""
    rng, people = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    rows = rng.normal(size=(40, 4))[people] + 0.01 * rng.normal(size=(160, 4))
    rows, outcomes = np.column_stack([people % 2, rows]), rng.normal(size=40)[people]
    assert fit(rows, outcomes).best_score_ > 0.8
    assert fit(rows, outcomes, groups=people).best_score_ < 0.2


def test_a_task_is_added_or_replaced_without_touching_the_others(model):
    new, outcomes = table(15, tasks=[5], seed=2)
    queries, truth = table(300, tasks=[5], seed=3)
    new[:, 0] = queries[:, 0] = -7  # It sorts first, so the others' codes move.
    grown = deepcopy(model).add_task(new, outcomes)
    np.testing.assert_array_equal(grown.predict_interval(QUERIES), model.predict_interval(QUERIES))
    assert rmse(grown, queries, truth) < 0.5 * rmse(model, queries, truth)
    lower, upper = grown.predict_interval(queries).T
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.75
    with pytest.raises(InputError, match="already has task -7"):
        grown.add_task(new, outcomes)
    grown.add_task(new, outcomes - 1, replace=True)
    assert rmse(grown, queries, truth - 1) < 0.6
    assert len(grown.train_rows_) == len(X) + 15
    np.testing.assert_array_equal(grown.predict(QUERIES), model.predict(QUERIES))


def test_neighbours_are_the_nearest_of_the_task_after_transform(model):
    distances, found = model.kneighbors(QUERIES[::100], 2)
    between = np.linalg.norm(model.transform(QUERIES[::100])[:, None] - model.transform(X), axis=2)
    between[QUERIES[::100, :1] != X[:, 0]] = np.inf
    np.testing.assert_array_equal(found, between.argsort(axis=1)[:, :2])
    np.testing.assert_allclose(distances, np.sort(between, axis=1)[:, :2])


def test_a_saved_model_answers_alike(model, tmp_path):
    save_model(model, tmp_path / "model.zarr")
    loaded = load_model(tmp_path / "model.zarr")
    np.testing.assert_array_equal(loaded.predict_interval(QUERIES), model.predict_interval(QUERIES))


@pytest.mark.parametrize(
    ("outcomes", "groups", "message"),
    [
        (np.ones(150), None, "is 1 in every row"),
        (["high"] * 150, None, "must hold numbers"),
        ([np.inf, *y[1:]], None, "infinity"),
        (y, np.zeros(150), "one group"),
    ],
)
def test_mistakes_get_an_input_error(outcomes, groups, message):
    with pytest.raises(InputError, match=message):
        fit(X, outcomes, groups=groups)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass():
    reason = "the copies of a row count once, and a weight counts as it is given"
    kinds = ("dense", "sparse")
    failing = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}
    check_estimator(MultiTaskRegressor(), on_skip=None, expected_failed_checks=failing)
