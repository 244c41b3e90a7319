"""What a run computes, keeps and refuses. In this process, with stand-in fits."""

import json
from itertools import pairwise

import numpy as np
import pytest
import xarray as xr

from mtml.exceptions import InputError
from mtml.experiments.splits import make_split
from mtml_flows.sweep import record
from mtml_flows.sweep.jobs import Cell
from mtml_storage import open_run, read_run
from mtml_storage.store.locations import Folder

GRID = {"gamma": [1, 10, 100], "gamma0": [0.1, 5]}


def contents(store):
    return {key: (store / key).read_bytes() for key in Folder(store).find()}


def test_the_cube_holds_each_cell_at_its_labels(stand_in, out):
    stand_in.sweep(out, methods=["euclidean", "von_neumann"], ratios=[0.5, 0.3], grid=GRID)
    cube, cells = open_run(out), read_run(out).cells()
    assert cube.error.dims == ("method", "ratio", "repeat", "task", "gamma", "gamma0")
    assert list(cube.task.values) == ["north", "south"]
    assert cells.sizes["cell"] == 2 * 2 * (1 + 6)
    for _, cell in cells.groupby("key"):
        cell = cell.squeeze("cell")
        labels = {name: cell[name].item() for name in ("method", "ratio", "repeat")}
        found = cube.error.sel(labels | json.loads(cell.parameters.item()))
        assert (found == cell.error).all()  # Euclidean's is the same for every gamma.
    assert (cube.status == "ok").all()


@pytest.mark.filterwarnings("error")
def test_plain_xarray_opens_the_table_and_the_splits(stand_in, out):
    stand_in.sweep(out, grid=GRID)
    plain = xr.open_zarr(out, consolidated=False)
    assert plain.error.shape == (12, 2)
    assert {"method", "ratio", "repeat", "task", "parameters"} <= set(plain.error.coords)
    assert plain.error.mean().compute() == pytest.approx(open_run(out).error.mean())
    tree = xr.open_datatree(out, engine="zarr", consolidated=False)
    train, test = make_split(stand_in.blobs(), stand_in.experiment(grid=GRID).protocol, 0.3, 1)
    np.testing.assert_array_equal(np.flatnonzero(tree["splits"].role[1] == 1), train)
    np.testing.assert_array_equal(read_run(out).split("blobs", 0.3, 1).test, test)


def test_data_sets_with_their_own_tasks_share_one_store(stand_in, out):
    other = stand_in.blobs(1, "other", ("east", "south", "west"))
    stand_in.sweep(out, datasets=[stand_in.blobs(), other])
    error = open_run(out).error
    assert error.dims[0] == "dataset"
    assert list(error.sel(dataset="other").dropna("task").task) == ["east", "south", "west"]
    assert list(error.sel(dataset="blobs").dropna("task").task) == ["north", "south"]


def test_warm_starts_go_from_neighbour_to_neighbour(stand_in, out):
    grid = {"gamma": [1, 2, 3, 4], "gamma0": [1, 2, 3], "mu": [0.25, 0.5]}
    stand_in.sweep(out, grid=grid, repeats=1)
    cells = read_run(out).cells()
    values = dict(zip(cells.key.values, map(json.loads, cells.parameters.values), strict=True))
    assert (cells.parent == "").sum() == 4  # For each mu, twelve points in two paths.
    for key, parent in zip(cells.key.values, cells.parent.values, strict=True):
        if parent:
            assert sum(abs(values[key][name] - values[parent][name]) for name in grid) == 1


def test_a_pooled_variant_follows_its_method_at_each_point(stand_in, out, calls):
    methods = ["von_neumann", "frobenius", "von_neumann_pooled"]
    stand_in.sweep(out, methods=methods, grid={"gamma": [1, 2]}, repeats=1)
    order = [call[1:] for call in calls()]
    for gamma in "12":
        assert (("von_neumann", gamma), ("von_neumann_pooled", gamma)) in pairwise(order)


def test_the_same_run_again_computes_nothing(stand_in, out, calls):
    stand_in.sweep(out, grid=GRID)
    calls()
    summary = stand_in.sweep(out, grid={name: values[::-1] for name, values in GRID.items()})
    assert (summary.kept, summary.computed, calls()) == (12, 0, [])


def test_a_larger_experiment_computes_only_what_is_new(stand_in, out, calls):
    stand_in.sweep(out, grid=GRID)
    before = open_run(out).error
    calls()
    grid = {"gamma": [1.0, 5, 10, 100], "gamma0": [0.1, 5]}
    methods = ["von_neumann", "euclidean"]
    summary = stand_in.sweep(out, grid=grid, repeats=3, ratios=[0.3, 0.4], methods=methods)
    assert (summary.planned, summary.kept, len(calls())) == (54, 12, 42)
    after = open_run(out).error
    assert after.notnull().all()
    np.testing.assert_array_equal(after.sel({name: before[name] for name in before.dims}), before)
    assert stand_in.sweep(out, grid=GRID).computed == 0


def test_without_warm_starts_a_grown_grid_equals_a_fresh_one(stand_in, tmp_path, assert_same_run):
    stand_in.sweep(tmp_path / "grown", grid={"gamma": [1, 100]}, warm_start=False)
    for name in ("grown", "fresh"):
        stand_in.sweep(tmp_path / name, grid={"gamma": [1, 10, 100]}, warm_start=False)
    assert_same_run(tmp_path / "grown", tmp_path / "fresh")


@pytest.mark.parametrize(
    "stop_after", [4, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 7))]
)
def test_an_interrupted_growth_ends_like_an_uninterrupted_one(
    stand_in, tmp_path, monkeypatch, assert_same_run, stop_after
):
    larger = {"gamma": [1, 3, 10, 30, 100], "gamma0": [0.1, 5]}
    for name in ("whole", "broken"):
        stand_in.sweep(tmp_path / name, grid=GRID)
    stand_in.sweep(tmp_path / "whole", grid=larger)
    countdown = iter(range(stop_after, -1, -1))

    def interrupt(gamma):
        if not next(countdown):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stand_in, "misbehave", interrupt)
        stand_in.sweep(tmp_path / "broken", grid=larger)
    assert (open_run(tmp_path / "broken").status == "pending").sum() == 8 - stop_after
    assert stand_in.sweep(tmp_path / "broken", grid=larger).kept == 12 + stop_after
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_more_draws_keep_the_earlier_ones(stand_in, out):
    drawn = {
        "gamma": {"low": 1e2, "high": 1e6, "log": True},
        "n_neighbors": {"low": 1, "high": 3, "integer": True},
        "mu": {"choices": [0.25, 0.75]},
    }
    stand_in.sweep(out, random={"draws": 5, **drawn}, repeats=1)
    first = open_run(out)
    assert stand_in.sweep(out, random={"draws": 200, **drawn}, repeats=1).kept == 5
    cube = open_run(out)
    xr.testing.assert_equal(cube.error.isel(draw=slice(5)), first.error)
    assert set(cube.n_neighbors.values) == {1, 2, 3}
    assert set(cube.mu.values) == {0.25, 0.75}
    decades = np.histogram(np.log10(cube.gamma), bins=[2, 3, 4, 5, 6])[0]
    assert decades.sum() == 200 and decades.min() > 30


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"protocol": {"seed": 1}}, "seed was 0, and is 1"),
        ({"protocol": {"standardize": True}}, "standardize was False"),
        ({"parameters": {"mu": 0.3}}, "mu of von_neumann was not set, and is 0.3"),
        ({"grid": {"gamma": [1]}}, "gamma0 of von_neumann was on the grid"),
        ({"warm_start": False}, "warm_start"),
        ("data", "other data"),
        ("solver", "another solver version"),
    ],
)
def test_a_store_of_another_making_is_left_alone(stand_in, out, monkeypatch, change, message):
    stand_in.sweep(out, grid=GRID)
    before = contents(out)
    if change == "solver":
        monkeypatch.setattr(record, "SOLVER_VERSION", -1)
    keys = {"data": {"datasets": [stand_in.blobs(seed=1)]}, "solver": {}}.get(str(change), change)
    with pytest.raises(InputError, match=message):
        stand_in.sweep(out, **{"grid": GRID, **keys})
    assert contents(out) == before


def test_a_folder_that_is_no_store_is_left_alone(stand_in, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not an mtml store"):
        stand_in.sweep(tmp_path)
    assert contents(tmp_path) == {"notes.txt": b"mine"}


def test_a_failure_is_recorded_and_can_be_retried(stand_in, out, monkeypatch):
    grid = {"gamma": [1, stand_in.RAISES, 100]}
    summary = stand_in.sweep(out, grid=grid)
    assert (summary.computed, summary.failed) == (4, 2)
    cells = read_run(out).cells()
    assert set(cells.message.values[cells.status == "failed"]) == {"ArithmeticError: unlucky"}
    assert open_run(out).error.sel(gamma=stand_in.RAISES).isnull().all()
    monkeypatch.setenv(stand_in.CURED, "1")
    assert stand_in.sweep(out, grid=grid).failed == 2
    summary = stand_in.sweep(out, grid=grid, retry_failed=True)
    assert (summary.kept, summary.computed, summary.failed) == (4, 2, 0)
    assert (open_run(out).status == "ok").all()
    assert read_run(out).cells().sizes["cell"] == 6


def test_a_run_records_how_it_was_made(stand_in, out):
    stand_in.sweep(out)
    run = read_run(out)
    assert run.config["protocol"]["seed"] == 0
    assert run.datasets["blobs"]["checksum"] == stand_in.blobs().checksum
    (execution,) = run.attributes["executions"]
    assert execution["packages"]["numpy"] == np.__version__
    assert len(execution["code"]["sha256"]) == 64


def test_a_key_is_a_fixed_function_of_the_cell():
    cell = Cell("digits", 0.1, 0, "von_neumann", '{"gamma": 10}', -1)
    assert cell.key == cell._replace(parameters='{"gamma": 10.0}').key == "2c28ad831ee31e9809b48de7"
    assert cell.key != cell._replace(repeat=1).key


def test_a_setting_that_is_drawn_again_is_fitted_once(stand_in, out, calls):
    summary = stand_in.sweep(out, random={"draws": 30, "gamma": {"choices": [1, 2, 3]}})
    assert summary.computed == len(calls()) == 3 * 2
    cube = open_run(out)
    assert cube.sizes["draw"] == 30 and (cube.status == "ok").all()
    for _, alike in cube.error.groupby("gamma"):
        assert (alike == alike.isel(draw=0)).all()
