import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import mtml
from mtml.solver import solving
from mtml.solver.losses._compile import kernel


class Memory:
    def __init__(self):
        self.saved = {}

    def load(self, key):
        return self.saved.get(key)

    def save(self, key, snapshot):
        self.saved[key] = {name: np.array(values) for name, values in snapshot.items()}

    def due(self):
        return True


def interrupt_at(call):
    seen = []

    def on_round(number, objective, gap):
        seen.append(number)
        if len(seen) == call:
            raise KeyboardInterrupt

    return on_round, seen


@pytest.mark.parametrize(
    ("model", "call"),
    [
        (mtml.LMNN(), 3),
        (mtml.MultiTaskLMNN(gamma=1, gamma0=1, task_column=0), 3),
        (mtml.TaskRelationshipMetric(task_column=0), 3),
        (mtml.MultiTaskLMNNCV(task_column=0, gammas=[1, 10], gamma0s=[1]), 10),
    ],
    ids=repr,
)
def test_a_resumed_fit_ends_with_the_uninterrupted_result(oracle, model, call):
    assert_resumes(model, *oracle.blobs(n=600, d=5, separation=2), call)


def test_a_resumed_fit_of_low_rank_does_too(oracle):
    X, y = oracle.blobs(n=72, d=30, tasks=12, separation=0.5)
    assert_resumes(
        mtml.MultiTaskLMNN(gamma=1, gamma0=1, task_column=0), X * np.r_[1, [0.2] * 30], y, 5
    )


def assert_resumes(model, X, y, call):
    (count, whole), (recount, rest), checkpoint = interrupt_at(0), interrupt_at(0), Memory()
    with solving(on_round=count):
        expected = clone(model).fit(X, y)
    with solving(checkpoint=checkpoint):
        with solving(on_round=interrupt_at(call)[0]), pytest.raises(KeyboardInterrupt):
            clone(model).fit(X, y)
        with solving(on_round=recount):
            resumed = clone(model).fit(X, y)
    np.testing.assert_array_equal(resumed.metrics_, expected.metrics_)
    assert len(rest) < len(whole)


def test_ctrl_c_keeps_the_best_metric_so_far_with_its_true_gap(oracle):
    X, y = oracle.blobs(n=90)
    X, model = X[:, 1:], mtml.LMNN()
    with solving(on_round=interrupt_at(2)[0]), pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.duality_gap_ > 1e-3
    assert model.objective_ == pytest.approx(oracle.lmnn_loss(X, y, model.metric_))


FIT = """
import numba.core.event, numpy as np, mtml
with numba.core.event.install_recorder("numba:compile") as compiled:
    X = np.random.default_rng(0).normal(size=(30, 3))
    assert mtml.LMNN().fit(X, np.arange(30) % 2).duality_gap_ <= 1e-3
print(len(compiled.buffer), mtml.__file__)
"""


@pytest.mark.slow
def test_cold_processes_share_a_cache_outside_an_unwritable_install(tmp_path):
    shutil.copytree(
        Path(mtml.__file__).parent, tmp_path / "mtml", ignore=shutil.ignore_patterns("__pycache__")
    )
    # Permissions do not stop root, but a file in the cache folder's place does.
    (tmp_path / "mtml" / "solver" / "losses" / "__pycache__").touch()
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}

    def start(cache):
        homes = {"XDG_CACHE_HOME": str(cache), "HOME": str(cache)}
        return subprocess.Popen(
            [sys.executable, "-c", FIT], cwd=tmp_path, env=environment | homes, stdout=-1, text=True
        )

    def compilations(process):
        count, origin = process.communicate()[0].split(maxsplit=1)
        assert process.returncode == 0
        assert origin.startswith(str(tmp_path))
        return int(count)

    nowhere = tmp_path / "mtml" / "py.typed"
    cold = [start(cache) for cache in (tmp_path / "cache", tmp_path / "cache", nowhere)]
    assert sum(map(compilations, cold)) > 0
    assert compilations(start(tmp_path / "cache")) == 0


def test_each_variant_of_a_kernel_is_compiled_once(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    from doubling import double

    hits = []
    for variant in "first", "second", "first":
        compiled = kernel(double, variant)
        assert compiled(2) == 4
        hits.append(sum(compiled.stats.cache_hits.values()))
    assert hits == [0, 0, 1]
