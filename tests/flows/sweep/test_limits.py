"""Fits that hang, crash or eat memory, each in a real process."""

import pytest

from mtml.exceptions import InputError
from mtml_flows.sweep import supervisor
from mtml_storage import open_run, read_run


def messages(store):
    cells = read_run(store).cells()
    return dict(zip(cells.parameters.values, cells.message.values, strict=True))


@pytest.mark.slow
def test_a_hang_is_stopped_and_recorded(stand_in, out):
    keys = {"grid": {"gamma": [1, stand_in.HANGS]}, "repeats": 1, "limits": {"seconds": 2}}
    summary = stand_in.sweep(out, **keys)
    assert (summary.computed, summary.failed) == (1, 1)
    assert messages(out)['{"gamma": 17}'] == "timed out: stopped at the limit of 2 s"


@pytest.mark.slow
def test_a_hang_and_a_glutton_cost_one_cell_each(stand_in, out, monkeypatch):
    keys = {
        "grid": {"gamma": [1, stand_in.HANGS, 18, stand_in.EATS_MEMORY, 100]},
        "repeats": 1,
        "limits": {"seconds": 3, "memory": "600MB"},
    }
    summary = stand_in.sweep(out, **keys)
    assert (summary.computed, summary.failed) == (3, 2)
    assert messages(out)['{"gamma": 17}'] == "timed out: stopped at the limit of 3 s"
    assert messages(out)['{"gamma": 19}'].startswith("out of memory")
    monkeypatch.setenv(stand_in.CURED, "1")
    assert stand_in.sweep(out, **keys | {"limits": {}}, retry_failed=True).computed == 2
    assert open_run(out).error.notnull().all()


@pytest.mark.slow
def test_a_crash_is_tried_three_times_and_then_recorded(stand_in, out, calls):
    grid = {"gamma": [1, stand_in.CRASHES, 100]}
    summary = stand_in.sweep(out, grid=grid, repeats=1, limits={"seconds": 600})
    assert (summary.computed, summary.failed) == (2, 1)
    assert messages(out)['{"gamma": 23}'] == "the fit's process was killed by SIGABRT"
    assert [gamma for *_, gamma in calls()].count("23") == 3


def test_a_broken_installation_stops_the_run_and_fails_no_cell(stand_in, out, monkeypatch):
    monkeypatch.setattr(supervisor, "_PROGRAM", "something_absent")
    with pytest.raises(InputError, match=r"cannot start fits: .*something_absent"):
        stand_in.sweep(out, limits={"seconds": 600})
    assert (open_run(out).status == "pending").all()
