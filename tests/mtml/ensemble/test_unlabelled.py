"""The default classifier with rows whose label is missing."""

import pickle
from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mtml import MultiTaskClassifier, MultiTaskLMNN
from mtml.data.examples import Examples
from mtml.data.unlabelled import Given, split_off_unlabelled
from mtml.decisions import screening
from mtml.ensemble import self_training
from mtml.ensemble.gaussian_classes import GaussianClasses
from mtml.ensemble.task_shift import shifted_share
from mtml.exceptions import InputError
from mtml_storage import load_model, save_model
from mtml_storage.models import metric_only

WIDTH = 20
RNG = np.random.default_rng(0)
MEANS = 0.75 * RNG.normal(size=(4, WIDTH))


def draw(seed, n, tasks=(0, 1), n_classes=3, shift=0.0):
    """Gaussian classes, in n rows of each task. The task is the first column."""
    rng = np.random.default_rng(seed)
    y = np.tile(np.arange(n) % n_classes, len(tasks))
    rows = MEANS[y] + rng.normal(size=(len(y), WIDTH)) + shift
    return np.column_stack([np.repeat(tasks, n), rows]), y


def with_pool(X, y, pool):
    return np.vstack([X, pool]), np.append(y, np.full(len(pool), np.nan))


def fit(X, y, **params):
    return MultiTaskClassifier(task_column=0, **params).fit(X, y)


def errors(model, X, y):
    return np.count_nonzero(model.predict(X) != y)


X, Y = draw(1, 9)
POOL, _ = draw(2, 300)
TEST = draw(3, 1000)


@pytest.fixture(scope="module")
def alone():
    return fit(X, Y)


@pytest.fixture(scope="module")
def helped():
    return fit(*with_pool(X, Y, POOL))


def copy_of(model):
    return pickle.loads(pickle.dumps(model))


def test_unlabelled_rows_close_most_of_the_gap_to_the_bayes_rule(alone, helped):
    distances = np.square(TEST[0][:, None, 1:] - MEANS[:3]).sum(axis=2)
    least = np.count_nonzero(distances.argmin(axis=1) != TEST[1])
    assert errors(helped, *TEST) - least < 0.6 * (errors(alone, *TEST) - least)
    assert helped.classes_.tolist() == [0, 1, 2]
    assert 400 < helped.n_unlabelled_ <= len(POOL)
    assert helped.members_["weight"].sum() == pytest.approx(1)


def test_the_score_without_them_is_that_of_a_fit_without_them(alone, helped):
    assert helped.supervised_score_ == alone.best_score_ == alone.supervised_score_
    assert alone.n_unlabelled_ == 0


@pytest.mark.parametrize(
    ("y", "labels"),
    [
        (["a", None, "nan", np.nan], ["a", "nan"]),
        (["a", np.nan, "b", np.nan], ["a", "b"]),
        ([-1, None, 2, pd.NA], [-1, 2]),
        (np.array([[-1], [np.nan], [2], [np.nan]]), [-1.0, 2.0]),
        (pd.Series(["a", None, "b", None], dtype="string"), ["a", "b"]),
        (pd.Series(["a", None, "b", None], dtype="category"), ["a", "b"]),
        (pd.Series([True, None, False, None], dtype="boolean"), [True, False]),
        (pd.Series([2**60 + 1, None, 7, None], dtype="Int64"), [2**60 + 1, 7]),
    ],
)
def test_every_spelling_of_a_missing_label(y, labels):
    rows = np.arange(4.0)[:, None]
    given = Given(rows, np.zeros(4), y, sample_weight=[1, 1, 2, 0], groups=[5, None, 6, None])
    labelled, unlabelled = split_off_unlabelled(given)
    assert [(type(v), v) for v in labelled.y.tolist()] == [(type(v), v) for v in labels]
    assert labelled.groups.tolist() == [5, 6]
    assert labelled.sample_weight.tolist() == [1, 2]
    assert unlabelled.rows.tolist() == [[1.0]]


def test_in_a_pipeline_minus_one_stays_a_class():
    rows, y = with_pool(X, Y - 1, POOL[:50])
    pipeline = make_pipeline(StandardScaler(), MultiTaskClassifier()).fit(rows[:, 1:], y)
    assert pipeline.classes_.tolist() == [-1, 0, 1]
    assert pipeline[-1].n_unlabelled_ > 0


def test_what_cannot_use_them_says_so():
    with pytest.raises(InputError, match="no label at all"):
        fit(X, np.full(len(X), np.nan))
    with pytest.raises(InputError, match="Only MultiTaskClassifier"):
        MultiTaskLMNN(task_column=0).fit(*with_pool(X, Y, POOL[:1]))


def test_held_out_labels_do_not_reach_the_members_through_guesses():
    """The labels are random, and each row has unlabelled near copies that could carry its own."""
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(60, 50)), np.arange(60) % 2
    copies = np.repeat(rows, 12, axis=0) + 0.01 * rng.normal(size=(720, 50))
    model = MultiTaskClassifier().fit(*with_pool(rows, y, copies))
    assert model.n_unlabelled_ > 600
    assert model.best_score_ < 0.7
    is_self_trained = model.members_["metric"] == self_training.ALL_ROWS
    assert model.members_["held_out_loss"][is_self_trained].min() > 0.4


def test_a_prediction_depends_neither_on_other_queries_nor_on_the_order_of_the_fit(helped):
    together = helped.predict_proba(TEST[0][::200])
    singly = np.vstack([helped.predict_proba(row[None]) for row in TEST[0][::200]])
    assert singly == pytest.approx(together, abs=1e-12)
    rows, y = with_pool(X, Y, POOL)
    order = np.random.default_rng(0).permutation(len(y))
    assert fit(rows[order], y[order]).predict_proba(TEST[0][::200]) == pytest.approx(together)


def array_lengths(value):
    if isinstance(value, np.ndarray):
        return [max(value.shape, default=0)]
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    parts = value.values() if isinstance(value, dict) else value
    is_nested = isinstance(value, dict | list | tuple)
    return [length for part in parts for length in array_lengths(part)] if is_nested else []


def test_the_model_keeps_no_unlabelled_row(alone, helped):
    assert np.array_equal(helped.train_rows_, X[:, 1:])
    assert max(array_lengths(vars(helped))) < len(POOL) / 10
    assert len(pickle.dumps(helped)) < len(pickle.dumps(alone)) + POOL.nbytes / 2


@pytest.mark.parametrize("kind", ["noise", "huge", "unseen class"])
def test_rows_of_no_known_class_do_no_harm(alone, kind):
    pool, y = draw(4, 400, n_classes=4)
    if kind != "unseen class":
        size = 1.5 if kind == "noise" else 1e12
        pool[:, 1:] = size * np.random.default_rng(0).normal(size=(len(pool), WIDTH))
    model = fit(*with_pool(X, Y, pool[y == 3] if kind == "unseen class" else pool))
    assert errors(model, *TEST) <= 1.1 * errors(alone, *TEST)


def test_too_many_are_sampled_from_every_task(alone, monkeypatch):
    monkeypatch.setattr(screening, "MOST_ROWS", 100)
    tasks = np.repeat(np.arange(50), 10)
    found = screening.sampled(np.arange(500.0)[:, None], tasks, alone._examples)
    assert np.bincount(found.tasks).tolist() == [2] * 50


NEW_POOL, NEW_TEST = draw(5, 400, [7], shift=0.6)[0], draw(6, 1500, [7], shift=0.6)


@pytest.fixture(scope="module")
def with_new_site():
    return fit(*with_pool(X, Y, NEW_POOL))


def test_a_task_without_labels_beats_the_answer_for_an_unknown_task(alone, with_new_site):
    unknown = copy_of(alone).set_params(unknown_task="common")
    assert with_new_site.tasks_.tolist() == [0, 1, 7]
    assert errors(with_new_site, *NEW_TEST) < 0.8 * errors(unknown, *NEW_TEST)
    assert np.array_equal(with_new_site.predict_proba(TEST[0]), alone.predict_proba(TEST[0]))


def test_such_a_task_can_be_added_searched_and_given_labels_later(alone, with_new_site):
    model, queries = copy_of(alone).add_task(NEW_POOL, [None] * len(NEW_POOL)), NEW_TEST[0][:20]
    expected = with_new_site.predict_proba(queries)
    assert model.predict_proba(queries) == pytest.approx(expected)
    assert (model.kneighbors(queries, 2)[1] >= 0).all()
    assert 0 < model.typicality(queries).mean() < 1
    assert model.predict_set(queries).any()

    earlier_task, y = draw(7, 8, [-3], n_classes=4)
    model.add_task(earlier_task, y - 1)
    assert model.predict_proba(queries)[:, 1:] == pytest.approx(expected)

    with pytest.raises(InputError, match="cannot replace"):
        model.add_task(NEW_POOL, [None] * len(NEW_POOL), replace=True)
    rows, y = draw(8, 30, [7], shift=0.6)
    model.add_task(rows, (y + 1) % 3, replace=True)
    assert model.score(NEW_TEST[0], (NEW_TEST[1] + 1) % 3) > 0.7


def test_an_added_task_learns_from_its_unlabelled_rows(alone):
    rows, y = draw(9, 6, [7], shift=0.6)
    without = copy_of(alone).add_task(rows, y)
    model = copy_of(alone).add_task(*with_pool(rows, y, NEW_POOL))
    assert errors(model, *NEW_TEST) < 0.8 * errors(without, *NEW_TEST)
    assert model.n_unlabelled_ > 200
    assert np.array_equal(model.predict_proba(TEST[0]), alone.predict_proba(TEST[0]))


def test_without_shared_classes_a_task_needs_labels():
    with pytest.warns(UserWarning, match="Task 7 is left out"):
        model = fit(*with_pool(X, Y + 3 * X[:, 0], np.vstack([POOL, NEW_POOL])))
    assert model.tasks_.tolist() == [0, 1]
    assert np.array_equal(model.predict(TEST[0]) // 3, TEST[0][:, 0])
    with pytest.raises(InputError, match="do not share their classes"):
        model.add_task(NEW_POOL, [None] * len(NEW_POOL))


def test_a_store_answers_alike_and_an_export_holds_nothing_of_them(helped, tmp_path):
    model = copy_of(helped).add_task(NEW_POOL, [None] * len(NEW_POOL))
    queries = np.vstack([TEST[0][::100], NEW_TEST[0][:10]])
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(queries), model.predict_proba(queries))
    assert loaded.n_unlabelled_ == model.n_unlabelled_ > helped.n_unlabelled_

    export = metric_only(loaded)
    assert np.array_equal(export.transform(queries), model.transform(queries))
    assert not export.rule_.unlabelled_tasks
    assert not export.rule_.embeddings
    assert not array_lengths(export.rule_.members[-1].rule)[0]
    with pytest.raises(InputError, match="an export holds no labelled rows"):
        export.add_task(draw(1, 5, [8])[0], [None] * 5)


def test_a_new_task_is_moved_only_where_that_helps_the_labelled_ones():
    rng, tasks = np.random.default_rng(0), np.repeat(np.arange(6), 40)

    def share(labels, offsets):
        rows = 3 * np.eye(2)[labels] + rng.normal(size=(240, 2)) + offsets[tasks]
        return shifted_share(Examples(rows, labels, tasks, 2, 6))

    assert share(np.arange(240) % 2, 3 * rng.normal(size=(6, 2))) > 0.7
    is_ill = rng.random(240) < np.where(tasks % 2, 0.9, 0.1)
    assert share(is_ill.astype(int), np.zeros((6, 2))) < 0.05


@pytest.mark.parametrize("tasks", [[0], [1, 1, 7], [7], [7, 7, 8]], ids=str)
def test_a_few_unlabelled_rows_leave_a_sound_model(alone, tasks):
    model = fit(*with_pool(X, Y, np.column_stack([tasks, np.tile(POOL[0, 1:], (len(tasks), 1))])))
    assert errors(model, *TEST) <= 1.1 * errors(alone, *TEST)
    queries = np.column_stack([np.full(len(TEST[1]), tasks[-1]), TEST[0][:, 1:]])
    assert model.score(queries, TEST[1]) > 0.85


def test_a_corrupt_value_does_not_move_a_task_without_labels(alone, with_new_site):
    pool = NEW_POOL.copy()
    pool[0, 1] = 2147483647
    model = copy_of(alone).add_task(pool, [None] * len(pool))
    assert errors(model, *NEW_TEST) <= 1.1 * errors(with_new_site, *NEW_TEST)


def test_a_groups_unlabelled_rows_are_held_out_with_it(monkeypatch):
    rows, y = with_pool(X, Y, np.vstack([X, X, X]) + np.append(0, np.full(WIDTH, 0.01)))
    groups = [f"patient {row}" for row in range(len(X))] * 3 + [None] * len(X)
    seen, plain_fit = [], GaussianClasses.fit

    def spy(self, examples, guessed):
        seen.append((set(examples.groups), set(guessed.groups)))
        return plain_fit(self, examples, guessed)

    monkeypatch.setattr(GaussianClasses, "fit", spy)
    MultiTaskClassifier(task_column=0).fit(rows, y, groups)
    assert min(len(labelled) for labelled, _ in seen) < len(X)
    assert all(guessed == labelled | {-1} for labelled, guessed in seen)
