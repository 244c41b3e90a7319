import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from mtml_flows.cli import main


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def table(self):
        assert self.code == 0, self.err
        return pd.read_csv(io.StringIO(self.out), dtype={"prediction": str}, keep_default_na=False)

    def is_refusal(self, *words):
        message = self.err.splitlines()[-1]
        return self.code == 2 and all(word in message for word in ("mtml: error:", *words))


@pytest.fixture
def mtml(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def mtml(command, *more):
        code = main([*command.split(), *map(str, more)])
        return Result(code, *capsys.readouterr())

    return mtml


def draw_visits(seed, sites=("north", "south", "west"), per_class=6):
    """Classes differ in a - b, under noise that moves a and b together."""
    rng = np.random.default_rng(seed)
    n = len(sites) * 3 * per_class
    classes = np.arange(n) % 3
    drift = 8 * rng.normal(size=n)
    return pd.DataFrame(
        {
            "id": [f"secret-{seed}-{row}" for row in range(n)],
            "site": np.repeat(sites, 3 * per_class),
            "a": (drift + classes + 0.2 * rng.normal(size=n)).round(4),
            "b": (drift - classes + 0.2 * rng.normal(size=n)).round(4),
            "noise": (1000 * rng.normal(size=n)).round(2),
            "dx": np.array(["007", "None", "flu"])[classes],
        }
    )


@pytest.fixture(scope="session")
def visits():
    return draw_visits


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A fitted store, with its train.csv and a test.csv beside it."""
    folder = tmp_path_factory.mktemp("fitted")
    draw_visits(0).to_csv(folder / "train.csv", index=False)
    draw_visits(1).to_csv(folder / "test.csv", index=False)
    settings = ["--label", "dx", "--task", "site", "--gamma", "1", "--gamma0", "0.01", "--out"]
    assert main(["fit", str(folder / "train.csv"), *settings, str(folder / "model.zarr")]) == 0
    return folder / "model.zarr"
