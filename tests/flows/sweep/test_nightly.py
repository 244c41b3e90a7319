"""Slowdowns and the trend page. Cells are given their times, so no test reads a clock."""

import gc
import itertools
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from mtml.numerics import cpu_time
from mtml_flows.cli import main
from mtml_flows.nightly.nights import Night, Point, Series
from mtml_flows.nightly.steps import Trend
from mtml_flows.provenance import environment
from mtml_flows.sweep import compute, timing
from mtml_flows.sweep.changes import Conditions
from mtml_flows.sweep.recorder import Recorder
from mtml_storage import read_run

RELEASED = Path(__file__).with_name("format-1.zip")


@pytest.fixture
def night(stand_in, tmp_path, monkeypatch):
    """Runs the benchmark of a day in March, with each cell at these times."""

    def run(day, cpu=0.1, reference=0.003, **keys):
        in_turn = itertools.cycle(np.atleast_1d(cpu))

        def stop():
            return {"seconds": 9.0, "cpu_seconds": next(in_turn), "reference_seconds": reference}

        monkeypatch.setattr(compute, "CellTimer", lambda: SimpleNamespace(stop=stop))
        store = tmp_path / "runs" / f"2030-03-{day:02}T020000Z.zarr"
        stand_in.sweep(store, **keys)
        return str(store)

    return run


def test_a_slowdown_is_judged_against_the_machines_speed(night, capsys):
    baseline, slow = night(1), night(2, cpu=0.3)
    assert main(["compare", baseline, slow, "--slowdown", "2"]) == 1
    assert "von_neumann on blobs at ratio 0.3: 3.0 times slower" in capsys.readouterr().out
    assert main(["compare", baseline, slow, "--slowdown", "3.1"]) == 0
    assert main(["compare", baseline, slow, "--tolerance", "0"]) == 0
    assert main(["compare", slow, baseline, "--slowdown", "2"]) == 0
    busy, on_a_faster_machine = night(3, cpu=0.3, reference=0.009), night(4, reference=0.001)
    assert main(["compare", baseline, busy, "--slowdown", "2"]) == 0
    assert main(["compare", baseline, on_a_faster_machine, "--slowdown", "2"]) == 1


def test_a_few_milliseconds_are_no_slowdown(night):
    baseline = night(1, cpu=0.001)
    assert main(["compare", baseline, night(2, cpu=0.005), "--slowdown", "2"]) == 0
    assert main(["compare", baseline, night(3, cpu=2.5), "--slowdown", "2"]) == 1


def test_nor_is_the_cold_start_of_a_worker(night):
    baseline = night(1, cpu=0.01)
    assert main(["compare", baseline, night(2, cpu=[0.05, 0.012]), "--slowdown", "2"]) == 0
    assert main(["compare", baseline, night(3, cpu=[0.03, 0.03]), "--slowdown", "2"]) == 1
    assert main(["compare", baseline, night(4, cpu=[0.01, 1.0]), "--slowdown", "2"]) == 1


def test_a_slowdown_that_cannot_be_judged_is_no_pass(capsys):
    for factor, message in {"2": "needs CPU times", "0.5": "1 or more", "nan": "1 or more"}.items():
        assert main(["compare", str(RELEASED), str(RELEASED), "--slowdown", factor]) == 2
        assert message in capsys.readouterr().err


@pytest.fixture
def processor(monkeypatch):
    """A CPU clock that moves only when it is told to."""
    fake = SimpleNamespace(now=0.0)
    fake.work = lambda seconds: setattr(fake, "now", fake.now + seconds)
    fake.process_time = fake.perf_counter = lambda: fake.now
    monkeypatch.setattr(cpu_time, "time", fake)
    return fake


def test_a_cell_is_not_charged_for_warming_up(processor, tmp_path, monkeypatch):
    from numba.core.compiler_lock import global_compiler_lock

    class Garbage:
        def __del__(self):
            processor.work(100)

    monkeypatch.setitem(sys.modules, "processor", processor)
    (tmp_path / "slow_to_import.py").write_text("import processor\nprocessor.work(10)\n")
    monkeypatch.syspath_prepend(tmp_path)
    with timing.excluding_warm_up():
        timer = timing.CellTimer()
        processor.work(1)
        import slow_to_import  # noqa: F401

        with global_compiler_lock:
            processor.work(1000)
        cycle = Garbage()
        cycle.itself = cycle
        del cycle
        gc.collect()
        assert processor.now == 1111
        assert timer.stop()["cpu_seconds"] == pytest.approx(1)
    del sys.modules["slow_to_import"]


def test_shared_tuning_costs_each_method_the_same_whichever_comes_first(processor):
    cache, charged = cpu_time.ChargedCache(size=1), []
    for _ in range(2):
        started = cpu_time.CLOCK.read()
        cache.get("the search", lambda: processor.work(7))
        charged.append(cpu_time.CLOCK.read() - started)
    assert charged == pytest.approx([7, 7]) and processor.now == 7


def test_the_page_marks_each_step_with_what_changed(night, stand_in, tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "commit", lambda: "a" * 40)
    night(1)
    monkeypatch.setattr(environment, "machine", lambda: "<b>Z80</b>")
    night(2, cpu=0.4, reference=0.012)  # Only a slower machine.
    monkeypatch.setattr(environment, "commit", lambda: "b" * 40)
    night(3, cpu=0.3)
    packages = environment.needed_packages() | {"numpy": "99"}
    monkeypatch.setattr(environment, "needed_packages", lambda others=(): packages)
    last = night(4, cpu=0.3, datasets=[stand_in.blobs(seed=1)], protocol={"seed": 1})
    assert main(["pack", last]) == 0

    assert main(["report", str(tmp_path / "runs"), "--export", str(tmp_path / "files")]) == 0
    error, time = pd.read_csv(tmp_path / "files/steps.csv").to_dict("records")
    assert time["Night"] == "2030-03-03T020000Z" and "3.0 times slower" in time["Step"]
    assert time["What changed"] == f"commit: {'a' * 12} -> {'b' * 12}"
    assert error["Night"] == "2030-03-04T020000Z" and error["Step"].startswith("error")
    for change in (f"packages: numpy {np.__version__} -> 99", "data: blobs", "seed was 0"):
        assert change in error["What changed"]
    points = pd.read_csv(tmp_path / "files/nights.csv")
    assert points.cpu_seconds.tolist() == pytest.approx([0.1, 0.1, 0.3, 0.3])
    assert points.error.iloc[-1] == pytest.approx(read_run(last).cells().error.mean().item())
    page = (tmp_path / "runs.html").read_text(encoding="utf-8")
    assert "-&gt; &lt;b&gt;Z80" in page and "<b>" not in page and ">commit</text>" in page


def test_a_damaged_or_unfinished_night_is_left_out(night, stand_in, tmp_path, monkeypatch):
    runs, sound = tmp_path / "runs", night(1)
    torn = shutil.copytree(sound, runs / "2030-03-02T020000Z.zarr")
    (torn / "objective/c/0").write_bytes(b"")
    (runs / "2030-03-03T020000Z.zarr").mkdir()
    (runs / "2030-03-04T020000Z.zarr.zip").write_text("cut short")
    night(5, methods=["von_neumann", "euclidean"], grid={"gamma": [stand_in.RAISES]})
    shutil.copy(RELEASED, runs / "released.zip")
    (runs / "notes").mkdir()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Recorder, "job_done", lambda recorder, job: 1 / 0)
        night(6)

    assert main(["report", str(runs), "--export", str(tmp_path / "files")]) == 0
    left_out = pd.read_csv(tmp_path / "files/left-out.csv")
    assert [name[8:10] for name in left_out.Run] == ["02", "03", "04", "06"]
    assert "objective/c/0" in left_out.Reason[0] and "unfinished: 1 of its 2" in left_out.Reason[3]
    points = pd.read_csv(tmp_path / "files/nights.csv").groupby("night").method.agg(list)
    assert points["2030-03-05T020000Z"] == ["euclidean"] and len(points) == 3
    assert str(tmp_path) not in (tmp_path / "runs.html").read_text(encoding="utf-8")


def test_noise_makes_no_step_and_hides_none(night):
    conditions, rng = Conditions.of(read_run(night(1))), np.random.default_rng(0)
    errors = rng.normal(0.2, 0.002, 100) + np.where(np.arange(100) >= 70, 0.03, 0)
    work = 30 * rng.lognormal(0, 0.08, 100)
    work[40] *= 3
    series = Series("blobs", "mine", "30% training")
    nights = [
        Night(str(at), conditions, {series: Point(errors[at], work[at])}, 0.003, failed=[])
        for at in range(100)
    ]
    found = [(step.night, step.measure) for step in Trend(nights).steps]
    assert found == [(40, "time"), (41, "time"), (70, "error")]


def test_the_flow_fails_on_a_slowdown_and_links_its_page(night, stand_in, tmp_path, monkeypatch):
    from mtml_flows import scheduled

    baseline, artifacts = night(1), []
    stand_ins = {
        "flow_run": SimpleNamespace(scheduled_start_time=datetime(2030, 3, 2, 2, tzinfo=UTC)),
        "get_run_logger": lambda: SimpleNamespace(info=print),
        "create_markdown_artifact": lambda text, **_: artifacts.append(text),
        "run_experiment": lambda _, store, **keys: stand_in.sweep(store),
    }
    for name, thing in stand_ins.items():
        monkeypatch.setattr(scheduled, name, thing)
    night(2, cpu=0.21)
    runs = str(tmp_path / "runs")
    state = scheduled.scheduled_benchmark.fn("vowel", runs, baseline)
    assert state.name == "Regression" and "2.1 times slower" in state.message
    assert (tmp_path / "runs/index.html").as_uri() in artifacts[0]
    assert "2 nights" in (tmp_path / "runs/index.html").read_text(encoding="utf-8")
    state = scheduled.scheduled_benchmark.fn("vowel", runs, runs_url="https://example.org/runs/")
    assert state.is_completed() and "(https://example.org/runs/index.html)" in artifacts[1]
