"""The parts of a report that are about parameters, searches and the method in focus."""

import json

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from mtml.exceptions import InputError
from mtml_flows.experiment import Experiment
from mtml_flows.report import parameters
from mtml_flows.report.findings import findings
from mtml_flows.report.results import read_results
from mtml_flows.report.tables import paired_table
from mtml_flows.report.winners import leaderboard
from mtml_flows.sweep import run_experiment
from mtml_storage import read_run


@pytest.fixture(scope="module")
def study(tmp_path_factory, table):
    """The number of neighbours matters, and the size of a leaf changes nothing."""
    store = tmp_path_factory.mktemp("study") / "run.zarr"
    optimize = {
        "fits": 40,
        "n_neighbors": {"low": 1, "high": 17, "integer": True},
        "leaf_size": {"low": 1, "high": 50, "integer": True},
    }
    own = {"class": KNeighborsClassifier()}
    experiment = Experiment(
        methods=["euclidean", "lda"],
        estimators={"mine": own},
        ratios=0.3,
        repeats=3,
        optimize=optimize,
    )
    run_experiment(experiment, store, datasets=[table], workers=0)
    return read_run(store)


def test_the_parameter_that_matters_is_the_important_one(study):
    [results], _ = read_results(study)
    settings = parameters.Settings.of(results, "mine", 0.3)
    assert settings.importance["n_neighbors"] > 0.7
    winner = leaderboard(results).set_index("method").loc["mine"]
    assert settings.values.iloc[0].to_dict() == json.loads(winner["parameters"])
    assert settings.losses[0] == pytest.approx(winner["choosing_score"])


def test_a_search_is_drawn_up_to_its_winner(study):
    [results], _ = read_results(study)
    curve = parameters.leaders(results.all_settings("mine", 0.3), results.grid_measure)
    winner = leaderboard(results).set_index("method").loc["mine"]
    assert curve["choosing"].is_monotonic_decreasing
    assert curve.iloc[-1].tolist() == pytest.approx([40, winner["choosing_score"], winner["error"]])
    progress, grid, points, _, profile = parameters.parameter_blocks(results, 0.3)
    assert grid is None and ">fits spent<" in progress.svg
    assert all(
        ">leaf_size<" in each.svg and ">n_neighbors<" in each.svg for each in (points, profile)
    )


@pytest.mark.parametrize(
    ("focus", "method", "title"), [(None, "mine", "mine"), ("LDA", "lda", "Shrinkage LDA")]
)
def test_the_focus_is_the_users_own_method_unless_another_is_named(study, focus, method, title):
    [results], _ = read_results(study, focus=focus)
    assert set(paired_table(results, 0.3).data["reference"]) == {method}
    assert f"{title} ranks" in findings(results)[0]
    with pytest.raises(InputError, match="did you mean 'mine'"):
        read_results(study, focus="mien")


def test_tuning_draws_its_settings_inside_the_training_rows(tmp_path, table):
    tune = {"draws": 6, "var_smoothing": {"low": 1e-6, "high": 1e3, "log": True}, "priors": [None]}
    experiment = Experiment(
        estimators={"mine": {"class": GaussianNB, "tasks": "pooled", "tune": tune}},
        ratios=0.5,
        protocol={"tuning": "cv", "tuning_folds": 3},
    )
    run_experiment(experiment, tmp_path / "run.zarr", datasets=[table], workers=0)
    run = read_run(tmp_path / "run.zarr")
    [results], _ = read_results(run, details=True)
    [[stage]], [chosen] = (results.details("mine", 0.5, key) for key in ("tuning", "chosen"))
    drawn = stage["drawn"]["var_smoothing"]
    assert len(set(drawn)) == 6 and not run.has_set_aside
    assert chosen["var_smoothing"] == drawn[np.argmin(stage["error"])]
    assert np.ptp(stage["error"]) > 0.05
    [figure] = parameters.tuned_draws_figures(results, 0.5)
    assert ">var_smoothing<" in figure.svg


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({"var_smoothing": {"low": 2, "high": 1}}, "tune: var_smoothing: the range .* is empty"),
        ({"var_smoothing": 3}, "give a list of values, or a distribution"),
        ({"var_smoothing": {"low": 1, "high": 2}, "draws": 0}, "`draws` must be"),
    ],
)
def test_a_mistake_in_tune_is_named(tune, message):
    with pytest.raises(InputError, match=message):
        Experiment(estimators={"mine": {"class": GaussianNB, "tune": tune}}, ratios=0.5)
