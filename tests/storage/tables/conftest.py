import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "site": np.repeat(["Zürich", "Graz", "NA"], 50),
            "weight": rng.normal(75, 10, 150).round(1),
            "shift": rng.normal(0, 2, 150).round(3),
            "count": rng.integers(0, 5000, 150),
            "diagnosis": np.tile(["007", "none", "sévère"], 50),
        }
    )


@pytest.fixture
def assert_reads_as(frame):
    def check(data):
        np.testing.assert_array_equal(data.X, frame[["weight", "shift", "count"]].to_numpy())
        assert data.labels.tolist() == frame["diagnosis"].tolist()
        assert data.tasks.tolist() == frame["site"].tolist()

    return check


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
