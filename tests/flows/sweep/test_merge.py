"""Shards, merged runs, and a run that gains a data set."""

import numpy as np
import pytest
import xarray as xr

from mtml.exceptions import InputError
from mtml_flows.cli import main
from mtml_flows.experiment import Experiment
from mtml_flows.sweep import merge_runs, run_experiment
from mtml_storage import open_run, read_run
from mtml_storage.runs.writer import RunWriter
from mtml_storage.store.fence import FencedLocation
from mtml_storage.store.locations import Folder
from mtml_storage.store.manifest import MARKER

KEYS = {"methods": ["euclidean", "von_neumann"], "grid": {"gamma": [1, 2, 3], "mu": [0.2, 0.5]}}


def contents(store):
    return {key: (store / key).read_bytes() for key in Folder(store).find()}


def other_data(stand_in):
    return stand_in.blobs(1, "other", ("east", "south", "west"))


def test_merged_shards_equal_the_whole_run(stand_in, tmp_path, calls, assert_same_run, capsys):
    whole = stand_in.sweep(tmp_path / "whole", **KEYS)
    calls()
    shards = [tmp_path / f"shard-{number}" for number in (1, 2, 3, 4)]
    for number, store in enumerate(shards, start=1):
        assert stand_in.sweep(store, shard=f"{number}/4", **KEYS).computed
    assert len(calls()) == whole.computed
    before = contents(shards[0])
    assert main(["merge", *map(str, shards[:3]), "--out", str(tmp_path / "part")]) == 0
    assert "not finished" in capsys.readouterr().out
    merge_runs(shards, tmp_path / "merged")
    assert_same_run(tmp_path / "whole", tmp_path / "merged")
    assert contents(shards[0]) == before
    assert stand_in.sweep(tmp_path / "merged", **KEYS).computed == 0
    assert main(["verify", str(tmp_path / "merged")]) == 0


def test_a_shard_without_cells_is_a_run_too(stand_in, tmp_path, assert_same_run):
    for name, shard in {"whole": None, "first": "1/2", "second": "2/2"}.items():
        stand_in.sweep(tmp_path / name, repeats=1, shard=shard)
    assert main(["show", str(tmp_path / "second")]) == 0
    merge_runs([tmp_path / "second", tmp_path / "first"], tmp_path / "merged")
    assert_same_run(tmp_path / "whole", tmp_path / "merged")


@pytest.mark.parametrize("shard", ["0/4", "5/4", "1/0", "2", "a/b", "-1/2"])
def test_a_shard_outside_its_count_is_refused(stand_in, out, shard):
    with pytest.raises(InputError, match="--shard"):
        stand_in.sweep(out, shard=shard)
    assert not out.exists()


@pytest.mark.slow
def test_other_methods_data_sets_and_repeats_join_with_their_predictions(stand_in, tmp_path):
    def run(name, datasets, **keys):
        experiment = Experiment(ratios=0.3, protocol={"keep_predictions": True}, **keys)
        run_experiment(experiment, tmp_path / name, datasets=datasets, workers=0)
        return tmp_path / name

    both = [stand_in.blobs(), other_data(stand_in)]
    whole = run("whole", both, methods=["lda", "euclidean"], repeats=2)
    parts = [
        run("a", both[:1], methods=["lda"]),
        run("b", both[1:], methods=["lda"], repeats=2),
        run("c", both, methods=["lda", "euclidean"], repeats=2),
    ]
    assert merge_runs(parts, tmp_path / "merged").shared == 3
    xr.testing.assert_equal(open_run(tmp_path / "merged").error, open_run(whole).error)
    assert read_run(tmp_path / "merged").predictions().equals(read_run(whole).predictions())
    assert read_run(tmp_path / "merged").config["methods"] == ["lda", "euclidean"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"protocol": {"seed": 1}}, "seed was 0, and is 1"),
        ({"parameters": {"mu": 0.3}}, "mu of von_neumann"),
        ({"methods": ["frobenius"], "grid": {"gamma": [1, 2]}}, "the same set_aside"),
        ({"protocol": {"scores": ["f1_macro"]}}, "differ in `scores`"),
        ("data", "other data"),
    ],
)
def test_runs_of_another_making_are_not_merged(stand_in, tmp_path, out, change, message):
    stand_in.sweep(tmp_path / "a")
    keys = {"datasets": [stand_in.blobs(seed=1)]} if change == "data" else change
    stand_in.sweep(tmp_path / "b", **keys)
    with pytest.raises(InputError, match=message):
        merge_runs([tmp_path / "a", tmp_path / "b"], out)
    assert not out.exists()


@pytest.mark.parametrize("moved_rows", [1, 6])
def test_a_cell_may_differ_by_a_row_but_not_by_many(stand_in, tmp_path, monkeypatch, moved_rows):
    def sweep(name, wrong):
        values = {"error": np.array([wrong, 4]) / 40, "n_test": np.full(2, 40)}
        monkeypatch.setattr(stand_in.Trial, "evaluate", lambda *_: stand_in.Outcome(values, {}, {}))
        stand_in.sweep(tmp_path / name)
        return tmp_path / name

    runs = [sweep("a", 4), sweep("b", 4 + moved_rows)]
    if moved_rows == 1:
        assert merge_runs(runs, tmp_path / "merged").cells == 2
    else:
        with pytest.raises(
            InputError, match=r"von_neumann on blobs, ratio 0.3, repeat 0 has error"
        ):
            merge_runs(runs, tmp_path / "merged")


@pytest.mark.slow
def test_a_merge_replaces_nothing_but_its_own_unfinished_output(stand_in, tmp_path, monkeypatch):
    runs, merged = [tmp_path / "a", tmp_path / "b"], tmp_path / "merged"
    stand_in.sweep(runs[0])
    stand_in.sweep(runs[1], methods=["euclidean"])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RunWriter, "finish", lambda self: 1 / 0)
        merge_runs(runs, merged)
    merge_runs(runs, merged)
    assert xr.open_zarr(merged, consolidated=False).sizes["cell"] == 4
    for taken in (merged, runs[0], runs[0] / "inside"):
        with pytest.raises(InputError):
            merge_runs(runs, taken)


def test_a_run_gains_a_data_set(stand_in, tmp_path, calls, assert_same_run):
    both, grown = [stand_in.blobs(), other_data(stand_in)], tmp_path / "grown"
    stand_in.sweep(tmp_path / "whole", datasets=both, **KEYS)
    first = stand_in.sweep(grown, **KEYS)
    calls()
    assert stand_in.sweep(grown, datasets=both, **KEYS).kept == first.computed == len(calls())
    assert_same_run(tmp_path / "whole", grown)
    plain = xr.open_zarr(grown, consolidated=False)
    assert plain.error.sum().compute() == pytest.approx(read_run(grown).cells().error.sum())
    assert stand_in.sweep(grown, **KEYS).computed == 0
    with pytest.raises(InputError, match="list it beside"):
        stand_in.sweep(grown, datasets=[stand_in.blobs(name="third")], **KEYS)


def test_a_crash_while_gaining_a_data_set_loses_nothing(stand_in, out, monkeypatch):
    both, put = [stand_in.blobs(), other_data(stand_in)], FencedLocation.put_in_order
    stand_in.sweep(out)
    before = read_run(out).cells()

    def without_the_marker(self, batches):
        put(self, [files for files in batches if MARKER not in files])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FencedLocation, "put_in_order", without_the_marker)
        stand_in.sweep(out, datasets=both)
    assert (out / "error/c.0.0").exists()
    xr.testing.assert_identical(read_run(out).cells(), before)
    summary = stand_in.sweep(out, datasets=both)
    assert (summary.kept, summary.computed) == (2, 2)
