"""The rows that score a winner enter no fit and no score that chose it."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

from mtml.baselines.svm import LibSVC
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import make_split, reporting_rows, set_aside_rows, tuning_draws
from mtml_flows.cli import main
from mtml_flows.experiment import Experiment
from mtml_flows.report import summary_text
from mtml_flows.report.results import read_results, standings
from mtml_flows.sweep import best_estimator, run_experiment
from mtml_storage import load_model, open_run, read_run

LINES = np.arange(360)
PATIENTS = Dataset("table", LINES[:, None], LINES // 2 % 6, LINES // 120, groups=LINES // 2)


@pytest.fixture
def guesser(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    from small_estimators import Guesser

    return Guesser()


def noise(seed, rows):
    rng = np.random.default_rng(seed)
    return Dataset("noise", rng.normal(size=(rows, 2)), np.arange(rows) % 2, np.zeros(rows))


@pytest.fixture(scope="module")
def grid_run(tmp_path_factory):
    rng, labels = np.random.default_rng(0), np.arange(160) % 2
    data = Dataset("blobs", rng.normal(size=(160, 3)) + labels[:, None], labels, LINES[:160] // 80)
    store = tmp_path_factory.mktemp("winner") / "run.zarr"
    experiment = Experiment(
        methods=["euclidean", "lda"],
        ratios=0.3,
        repeats=3,
        grid={"n_votes": [1, 3, 9]},
        protocol={"keep_predictions": True},
    )
    run_experiment(experiment, store, datasets=[data], workers=0)
    return store


@pytest.mark.parametrize(
    ("keys", "size"),
    [
        ({}, 0.3),
        ({}, 0.95),
        ({"folds": 3}, 2 / 3),
        ({"test_share": 0.3, "tuning": "holdout"}, 0.7),
        ({"tuning": "resplit"}, 0.3),
        ({"unit": "rows_per_task"}, 20),
        ({"unit": "rows_per_class", "leave_out": "task"}, 2),
        ({"unseen_classes": True, "scoring": "map"}, 0.5),
        ({"unseen_classes": True, "scoring": "map", "folds": 3}, 2 / 3),
    ],
)
def test_no_split_and_no_tuning_uses_a_group_that_is_set_aside(keys, size):
    protocol, groups = Protocol(set_aside=0.25, **keys), PATIENTS.groups
    aside = set_aside_rows(PATIENTS, protocol)
    splits = [make_split(PATIENTS, protocol, size, repeat) for repeat in range(4)]
    tuning = tuning_draws(PATIENTS, protocol, size) if "tuning" in keys else []
    for train, test in splits + tuning:
        assert len(train) and len(test)
        assert set(groups[aside]).isdisjoint([*groups[train], *groups[test]])
    for split in splits:
        reporting = reporting_rows(PATIENTS, protocol, split)
        assert set(reporting) <= set(aside)
        assert set(PATIENTS.task[reporting]) == set(PATIENTS.task[split.test])
        assert set(PATIENTS.y[reporting]) == set(PATIENTS.y[split.test])


def test_a_ratio_stays_a_share_of_all_rows():
    data, protocol = replace(PATIENTS, groups=None), Protocol(set_aside=0.25)
    assert len(set_aside_rows(data, protocol)) == 90
    assert len(make_split(data, protocol, 0.3, 0).train) == 108


@pytest.mark.slow
def test_the_best_of_many_guesses_is_reported_at_chance(guesser, out):
    experiment = Experiment(methods=[guesser], ratios=0.2, grid={"salt": range(150)})
    datasets = [replace(noise(seed, 120), name=f"noise{seed}") for seed in range(4)]
    run_experiment(experiment, out, datasets=datasets, workers=0)
    winners = pd.concat(
        results.select("Guesser", 0.2) for results in read_results(read_run(out))[0]
    )
    assert winners["choosing_loss"].mean() < 0.38
    assert winners["error"].mean() == pytest.approx(0.5, abs=0.09)  # Two standard errors.


def test_best_ranks_by_the_test_rows_and_reports_the_rows_set_aside(grid_run, tmp_path, capsys):
    assert main(["best", str(grid_run), "--top", "2", "--out", str(tmp_path / "best.csv")]) == 0
    table = pd.read_csv(tmp_path / "best.csv")
    assert table["method"].tolist() == ["euclidean", "euclidean", "lda"]
    means = open_run(grid_run).sel({"method": "euclidean"}).mean(["ratio", "repeat", "task"])
    ranked = means.sortby("error").isel(n_votes=slice(2))
    values = [json.loads(text)["n_votes"] for text in table["parameters"][:2]]
    assert values == ranked.n_votes.values.tolist()
    np.testing.assert_allclose(table["choosing_score"][:2], ranked.error)
    np.testing.assert_allclose(table["error"][:2], ranked.set_aside_error)
    assert f"n_votes = {values[0]}" in capsys.readouterr().out
    assert f"n_votes = {values[0]}" in summary_text(grid_run)
    assert main(["best", str(grid_run), "--out", str(tmp_path / "best.csv")]) == 2
    assert main(["best", str(grid_run), "--top", "0"]) == 2


def test_a_score_that_is_added_later_is_honest_too(grid_run):
    cube = open_run(grid_run, scores=["accuracy"])
    np.testing.assert_allclose(cube.set_aside_accuracy, 1 - cube.set_aside_error)
    np.testing.assert_allclose(cube.accuracy, 1 - cube.error)
    run = read_run(grid_run)
    assert set(run.predictions()["row"]).isdisjoint(run.set_aside("blobs", 0.3, 0))


def test_the_interval_covers_the_choice_of_the_rows_set_aside(guesser, out):
    experiment = Experiment(methods=[guesser], ratios=0.2, repeats=3, grid={"salt": [1, 2]})
    run_experiment(experiment, out, datasets=[noise(0, 400)], workers=0)
    [results], _ = read_results(read_run(out))
    # Every repeat gives the same answers, on 100 rows.
    assert results.interval("Guesser", 0.2).half_width == pytest.approx(0.098, abs=0.005)


def test_a_setting_counts_each_repeat_once():
    cells = pd.DataFrame(
        {
            "setting": ["often", "often", "often", "good", "good", "unfinished"],
            "repeat": [0, 0, 1, 0, 1, 0],
            "choosing_loss": [0.1, 0.1, 0.6, 0.3, 0.3, 0.0],
        }
    )
    assert standings(cells).index.tolist() == ["good", "often", "unfinished"]


def test_without_rows_set_aside_the_winner_is_called_optimistic(stand_in, out):
    stand_in.sweep(out, grid={"gamma": [1, 2]}, protocol={"set_aside": 0})
    assert "winner was chosen on the test rows" in summary_text(out)


def test_rows_stay_set_aside_and_cannot_be_set_aside_later(stand_in, tmp_path):
    varied = {"methods": ["von_neumann"], "grid": {"gamma": [1, 2]}}
    stand_in.sweep(tmp_path / "first", **varied)
    stand_in.sweep(tmp_path / "first", methods=["euclidean"])
    assert open_run(tmp_path / "first").set_aside_error.notnull().all()
    stand_in.sweep(tmp_path / "second", methods=["euclidean"])
    with pytest.raises(InputError, match="none are left to score"):
        stand_in.sweep(tmp_path / "second", **varied)


def test_too_few_rows_to_set_aside_are_refused(stand_in, out):
    with pytest.raises(InputError, match="too few rows or groups"):
        stand_in.sweep(out, datasets=[noise(0, 4)], grid={"gamma": [1, 2]})


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    folder, rng, labels = (
        tmp_path_factory.mktemp("table"),
        np.random.default_rng(0),
        LINES[:120] % 2,
    )
    frame = pd.DataFrame(rng.normal(size=(120, 3)) + labels[:, None], columns=["a", "b", "c"])
    frame = frame.assign(site=np.repeat(["north", "south"], 60), y=np.array(["no", "yes"])[labels])
    frame.to_csv(folder / "t.csv", index=False)
    experiment = Experiment(
        data={"table": folder / "t.csv", "label": "y", "task": "site"},
        methods=["logistic", "rbf_svm"],
        estimators={"near": KNeighborsClassifier()},
        ratios=0.4,
        repeats=2,
        grid={"n_neighbors": [1, 9], "width": [1, 5]},
        protocol={"pca": 2},
    )
    run_experiment(experiment, folder / "run.zarr", workers=0)
    return folder, frame, experiment


def winning_values(folder, method):
    [results], _ = read_results(read_run(folder / "run.zarr"))
    return json.loads(results.select(method, 0.4)["parameters"].iloc[0])


def test_fit_and_python_build_the_same_winner(table_run, capsys):
    folder, frame, _ = table_run
    command = ["fit", str(folder / "t.csv"), "--from-run", str(folder / "run.zarr")]
    command += ["--out", str(folder / "model.zarr")]
    assert main([*command, "--pca", "3"]) == main([*command, "--method", "near"]) == 2
    assert "best_estimator" in capsys.readouterr().err
    assert main([*command, "--method", "rbf_svm"]) == 0
    model = load_model(folder / "model.zarr")
    assert (model.preprocessor.pca, model.preprocessor.standardize) == (2, False)
    # The run left C at its default, so `fit` does not tune it either.
    expected = LibSVC(kernel="rbf", **winning_values(folder, "rbf_svm")).get_params()
    assert model.estimator.get_params() == expected
    X = frame.drop(columns="y")
    pipeline = best_estimator(folder / "run.zarr", method="rbf_svm").fit(X, frame["y"])
    np.testing.assert_array_equal(pipeline.predict(X), model.predict(frame))


def test_a_users_own_winner_needs_its_experiment(table_run):
    folder, frame, experiment = table_run
    with pytest.raises(InputError, match="never imported"):
        best_estimator(folder / "run.zarr", method="near")
    pipeline = best_estimator(folder / "run.zarr", method="near", experiment=experiment)
    assert pipeline[-1].estimator.n_neighbors == winning_values(folder, "near")["n_neighbors"]
    X = frame.drop(columns="y")
    assert pipeline.fit(X, frame["y"]).score(X, frame["y"]) > 0.7
