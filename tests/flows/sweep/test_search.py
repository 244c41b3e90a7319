"""The adaptive search: the race alone, and in a run with stand-in fits."""

import json
from collections import Counter

import numpy as np
import pytest

from mtml.exceptions import InputError
from mtml_flows.sections import Distribution
from mtml_flows.sweep import merge_runs
from mtml_flows.sweep.quality import qualities
from mtml_flows.sweep.race import Budget, Race
from mtml_storage import open_run, read_run

RANGES = {"gamma": {"low": 100, "high": 1e5, "log": True}, "mu": {"low": 0.1, "high": 0.9}}


def new_race(budget, repeats=9, ranges=RANGES):
    distributions = {name: Distribution(**keys).model_dump() for name, keys in ranges.items()}
    return Race(distributions, repeats, budget, seed=0)


def loss_of(fit):
    values = json.loads(fit.parameters)
    noise = np.random.default_rng([fit.trial, fit.repeat]).normal(0, 0.01)
    return (np.log10(values["gamma"]) - 3) ** 2 + (values["mu"] - 0.3) ** 2 + noise


def finish(race, workers=1, seed=0, most=None, seconds=1.0):
    """The fits that end, in their order of position. Which of the running ones ends is random."""
    rng, running, finished = np.random.default_rng(seed), [], []
    while len(finished) != most:
        while len(running) < workers and (fit := race.ask()):
            running.append(fit)
        if not running:
            break
        finished.append(fit := running.pop(rng.integers(len(running))))
        race.tell(fit.position, loss_of(fit), seconds)
    return sorted(finished, key=lambda fit: fit.position)


@pytest.fixture(scope="module")
def alone():
    return finish(new_race(Budget(fits=100)))


def searched(stand_in, out, fits=30, ranges=RANGES, **keys):
    return stand_in.sweep(out, repeats=3, optimize={"fits": fits, **ranges}, **keys)


def test_poor_settings_get_few_repeats_and_the_winner_is_near_the_optimum(alone):
    assert [fit.position for fit in alone] == list(range(100))
    repeats = Counter(fit.parameters for fit in alone)
    assert sorted(repeats.values())[len(repeats) // 2] <= 2
    complete = [fit for fit in alone if repeats[fit.parameters] == 9]
    assert min(map(loss_of, complete)) < 0.05


def test_the_fits_depend_neither_on_the_workers_nor_on_the_budget(alone):
    assert finish(new_race(Budget(fits=100)), workers=20, seed=1) == alone
    assert finish(new_race(Budget(fits=41)), workers=3) == alone[:41]


@pytest.mark.parametrize("most", [3, 20, 57])
def test_a_race_goes_on_from_the_fits_that_had_ended(alone, most):
    stored = finish(new_race(Budget(fits=100)), workers=10, seed=most, most=most)
    race = new_race(Budget(fits=100))
    for fit in stored:
        race.place(fit)
        race.tell(fit.position, loss_of(fit), 1.0)
    assert race.fits_left == 100 - most
    assert sorted(stored + finish(race), key=lambda fit: fit.position) == alone


def test_two_generations_are_under_way_at_once():
    race = new_race(Budget(fits=100, generation=10))
    assert len(list(iter(race.ask, None))) == 20


def test_few_possible_settings_are_each_fitted_once_on_each_repeat():
    ranges = {"gamma": {"low": 1, "high": 4, "integer": True}, "mu": {"choices": [0.2, 0.6]}}
    fits = finish(new_race(Budget(fits=500), 3, ranges), workers=4)
    assert len(fits) == len({(fit.parameters, fit.repeat) for fit in fits}) == 4 * 2 * 3


@pytest.mark.parametrize("workers", [1, 8])
def test_a_budget_of_seconds_is_spent_and_not_overdrawn(workers):
    assert len(finish(new_race(Budget(seconds=60)), workers, seconds=2.0)) == 30


def test_an_interrupted_and_enlarged_search_equals_a_whole_one(
    stand_in, tmp_path, monkeypatch, calls, assert_same_run
):
    methods = ["von_neumann", "frobenius", "euclidean"]
    whole = searched(stand_in, tmp_path / "whole", methods=methods)
    assert whole.planned == whole.computed == len(calls()) == 30 + 30 + 3
    countdown = iter(range(25, -1, -1))

    def interrupt(gamma):
        if not next(countdown):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stand_in, "misbehave", interrupt)
        searched(stand_in, tmp_path / "broken", 20, methods=methods)
    assert searched(stand_in, tmp_path / "broken", 20, methods=methods).kept == 25
    assert searched(stand_in, tmp_path / "broken", methods=methods).computed == 20
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    assert searched(stand_in, tmp_path / "broken", methods=methods).computed == 0


@pytest.mark.slow
def test_a_search_on_a_cluster_equals_one_in_this_process(
    stand_in, tmp_path, monkeypatch, assert_same_run
):
    monkeypatch.setenv("PYTHONPATH", stand_in.__file__.rpartition("/")[0], prepend=":")
    for workers in (0, 2):
        searched(stand_in, tmp_path / str(workers), 60, workers=workers)
    assert_same_run(tmp_path / "0", tmp_path / "2")


def test_a_range_may_change(stand_in, out):
    searched(stand_in, out, 20)
    narrow = RANGES | {"gamma": {"low": 1e4, "high": 1e7}}
    summary = searched(stand_in, out, 40, narrow)
    assert (summary.kept, summary.computed) == (20, 20)
    cells = read_run(out).cells()
    later = cells.parameters.values[cells.position >= 20]
    assert all(1e4 <= json.loads(text)["gamma"] <= 1e7 for text in later)
    with pytest.raises(InputError, match="mu of von_neumann was optimized"):
        searched(stand_in, out, 60, {"gamma": RANGES["gamma"]})


def test_the_cube_has_each_searchs_settings_along_its_draws(stand_in, out):
    searched(stand_in, out, 12, methods=["von_neumann", "frobenius"], grid={"n_votes": [1, 3]})
    cube, cells = open_run(out).squeeze("ratio"), read_run(out).cells()
    assert set(cube.status.values.ravel()) == {"ok", "unused"}
    for _, cell in cells.groupby("key"):
        cell, values = cell.squeeze("cell"), json.loads(cell.parameters.item())
        labels = {name: cell[name].item() for name in ("method", "repeat", "draw")}
        found = cube.sel(labels | {"n_votes": values["n_votes"]})
        assert (found.error == cell.error).all() and found.gamma == values["gamma"]


def test_a_failed_setting_gets_no_more_repeats_and_can_be_retried(stand_in, out, monkeypatch):
    ranges = RANGES | {"gamma": {"choices": [1, stand_in.RAISES]}}
    failed = searched(stand_in, out, 24, ranges).failed
    cells = read_run(out).cells()
    assert failed == len(set(cells.parameters.values[cells.status == "failed"])) > 0
    monkeypatch.setenv(stand_in.CURED, "1")
    summary = searched(stand_in, out, 24, ranges, retry_failed=True)
    assert (summary.computed, summary.failed, summary.planned) == (failed, 0, 24)


def test_a_run_gains_a_search_and_two_searches_of_one_method_do_not_merge(stand_in, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    stand_in.sweep(first, methods=["euclidean"], grid={"n_votes": [1, 3]})
    assert searched(stand_in, first, 8).computed == 8
    assert searched(stand_in, first, 8).computed == 0
    searched(stand_in, second, 8, RANGES | {"mu": {"low": 0.1, "high": 0.2}})
    with pytest.raises(InputError, match="a search of its own"):
        merge_runs([first, second], tmp_path / "merged")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"optimize": {"fits": 3, **RANGES}}, "`fits` is 3, too few for one generation"),
        ({"optimize": {"fits": 30, "generation": 50, **RANGES}}, "at least fits = 50"),
        ({"optimize": RANGES}, "either `fits` or `seconds`"),
        ({"optimize": {"fit": 30, **RANGES}}, "did you mean 'fits'"),
        ({"optimize": {"fits": 30}}, "name a parameter"),
        ({"optimize": {"fits": 30, "mu": {"low": 0.5, "high": 0.5}}}, "optimize.mu: .* is empty"),
        ({"optimize": {"fits": 30, "mu": {"low": 0.5, "high": 2}}}, "mu"),
        ({"optimize": {"fits": 30, **RANGES}, "random": {"draws": 3, **RANGES}}, "keep one"),
        ({"optimize": {"fits": 30, **RANGES}, "shard": "1/2"}, "cannot be divided by --shard"),
    ],
)
def test_a_mistake_is_refused_before_any_work(stand_in, out, keys, message):
    with pytest.raises(InputError, match=message):
        stand_in.sweep(out, **keys)
    assert not out.exists()


def test_qualities_see_through_hard_and_easy_repeats():
    truth, difficulty = np.arange(12.0), np.array([30.0, -20, 0])
    losses = truth[:, None] + difficulty
    losses[3:][np.arange(9)[:, None] % 3 != np.arange(3)] = np.nan
    failed = [np.inf, np.nan, np.nan]
    found = qualities(np.vstack([losses, failed]))
    np.testing.assert_allclose(found[:-1] - found[0], truth, atol=0.5)
    assert found[-1] == np.inf
