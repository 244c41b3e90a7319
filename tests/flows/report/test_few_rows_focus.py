"""The few-rows benchmark gives its rivals as estimators, but it is not about them."""

from pathlib import Path

import pytest

from mtml_flows.benchmarks import few_rows
from mtml_flows.cli import main
from mtml_flows.report.results import read_results
from mtml_storage import read_run


def test_the_ratios_centre_on_our_method(
    tmp_path: Path, capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    nearest = {"1-NN": few_rows.rivals()["1-NN"]}
    svms = dict.fromkeys(["SVM", "SVM pooled"], nearest["1-NN"])
    monkeypatch.setattr(few_rows, "rivals", lambda: nearest | svms)
    monkeypatch.setattr(few_rows, "PROBLEMS", {"digits": {"rows_per_task": 20}, "clinc": {}})
    store = str(tmp_path / "run.zarr")
    flags = ["--methods", "euclidean", "--repeats", "2", "--workers", "0", "--out", store]
    monkeypatch.setenv("MTML_DATA_CACHE", str(tmp_path))
    monkeypatch.delenv("MTML_DATA_MIRROR", raising=False)
    assert main(["benchmark", "few-rows", *flags]) == 0
    assert "of 1-NN over" not in capsys.readouterr().out
    for focus, reference in ((None, "euclidean"), ("1-NN", "1-NN")):
        [results], _ = read_results(read_run(store), focus=focus)
        assert results.reference == reference
