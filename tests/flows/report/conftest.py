import numpy as np
import pytest

from mtml.experiments.dataset import Dataset
from mtml.experiments.protocol import Protocol
from mtml_flows.experiment import Experiment
from mtml_flows.sweep import run_experiment


@pytest.fixture(scope="session")
def awkward_names():
    """Task names that a page, a figure, a spreadsheet or LaTeX could each take for code."""
    return ["<img src=x onerror=alert(1)></svg>", "=1+1", r"$a_b^\c$ 50% & 東京 | x"]


@pytest.fixture(scope="session")
def table(awkward_names):
    rng = np.random.default_rng(0)
    y = np.arange(180) % 3
    X = np.hstack(
        [2 * np.eye(3)[y, :2] + 0.6 * rng.normal(size=(180, 2)), rng.normal(size=(180, 3)) * 3]
    )
    return Dataset("../sites", X, y, np.repeat(awkward_names, 60))


@pytest.fixture(scope="session")
def run_store(tmp_path_factory, table):
    store = tmp_path_factory.mktemp("report") / "run.zarr"
    experiment = Experiment(
        name="<b>sites</b>",
        methods=["euclidean", "single_task", "von_neumann", "von_neumann_pooled", "lda"],
        ratios=[0.2, 0.4],
        repeats=3,
        protocol=Protocol(tuning="resplit", tuning_folds=1, quick=True, keep_predictions=True),
    )
    assert run_experiment(experiment, store, datasets=[table], workers=0).failed == 0
    return store
