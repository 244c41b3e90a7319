import re
import subprocess
import sys

import numpy as np
import pytest

from mtml_flows.benchmarks import few_rows
from mtml_flows.benchmarks.multi_task import BENCHMARKS, experiment
from mtml_flows.cli import main
from mtml_flows.report.results import REFERENCES
from mtml_storage import open_run, read_run
from mtml_storage.store.whole import read_store


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_default_is_the_papers_protocol_and_never_tunes_on_test_rows(name):
    full, quick = experiment(name), experiment(name, quick=True)
    compatible = name in ("vowel", "isolet")
    plain = [m for m in full.methods if m.startswith(("logistic", "lda", "whitened"))]
    assert (len(full.methods) - len(plain), len(plain)) == ((10, 6) if compatible else (5, 3))
    assert (full.repeats, full.protocol.tuning_folds, full.protocol.tune_loss) == (10, 5, True)
    assert full.protocol.tuning == ("holdout" if name == "isolet" else "cv")
    assert quick.methods == full.methods
    assert quick.repeats * len(quick.ratios) < full.repeats * len(full.ratios) / 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["vowel", "--tuning", "resplit"], "only on letters and usps"),
        (["toy", "--ratios", "0.1"], "does not apply"),
        (["usps", "--methods", "von_neuman"], "did you mean 'von_neumann'"),
        (["usps", "--repeats", "0"], "repeats"),
        (["usps"], "zip.train.gz is missing"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, capsys, arguments, message):
    places = ["--data-dir", str(tmp_path), "--out", str(tmp_path / "run.zarr")]
    assert main(["benchmark", *arguments, *places]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_toy_redraws_both_figures_with_the_papers_numbers(tmp_path, capsys):
    store = tmp_path / "toy.zarr"
    assert main(["benchmark", "toy", "--out", str(store), "--workers", "0"]) == 0
    measures = read_store(store, "toy").arrays["scales/measures"]
    assert measures[:, :2].round(4).tolist() == [[0.1225, 0.0213], [0.09, 0.1167]]
    assert "Transfer: von Neumann" in capsys.readouterr().out
    assert (tmp_path / "toy.html").read_text(encoding="utf-8").count("<svg") == 2
    assert main(["verify", str(store)]) == main(["show", str(store)]) == 0


@pytest.mark.slow
def test_vowel_runs_all_methods_on_the_same_splits(shared_data, tmp_path):
    store = str(tmp_path / "vowel.zarr")
    few = ["--quick", "--tuning", "holdout", "--ratios", "0.2", "--repeats", "2", "--workers", "0"]
    assert main(["benchmark", "vowel", "--data-dir", str(shared_data), "--out", store, *few]) == 0
    run = open_run(store)
    assert dict(run["error"].sizes) == {"method": 16, "ratio": 1, "repeat": 2, "task": 2}
    assert (run["error"] < 0.8).all()  # guessing errs on 10 of 11
    assert (run["n_test"].sum("task") == 462).all()
    assert np.nanmax(run["duality_gap"]) <= 1e-3
    assert read_run(store).split("vowel", 0.2, 0).train.max() < 528


FLOW = """
import sys
from mtml_flows.report.summary import post_table
from mtml_flows.runtime.services import run_flow

def body(client):
    from prefect.artifacts import Artifact
    post_table(sys.argv[1])
    print(Artifact.get("mtml-my-run").data)

run_flow("report", body, workers=1)
"""


@pytest.mark.slow
def test_the_table_reaches_a_real_prefect_server(tmp_path):
    (tmp_path / "My run.toml").write_text(
        'methods = ["euclidean"]\nratios = [0.1]\nrepeats = 2\n[data]\nname = "digits"\n'
    )
    store = str(tmp_path / "run.zarr")
    assert main(["sweep", str(tmp_path / "My run.toml"), "--out", store, "--workers", "0"]) == 0
    artifact = subprocess.check_output([sys.executable, "-c", FLOW, store], text=True, cwd=tmp_path)
    assert f"| Euclidean | **{100 * float(open_run(store)['error'].mean()):.2f}" in artifact


def test_few_rows_skips_the_set_without_a_download_and_weights_only_the_mines(tmp_path):
    notes = []
    planned = few_rows.experiment(data_dir=str(tmp_path), note=notes.append)
    assert len(planned.data.names) == 9 and "skipped clinc" in notes[0]
    assert len(planned.methods) == 11 and planned.methods[0] == REFERENCES[0]
    for name, weight in (("landmine", "balanced"), ("heart", None)):
        forest = planned.method("forest").build(scoring=planned.protocol_for(name).scoring)
        assert forest.estimator.class_weight == weight


@pytest.mark.slow
def test_few_rows_gives_ratios_with_intervals(shared_data, tmp_path, capsys, monkeypatch):
    small = {name: few_rows.PROBLEMS[name] for name in ("vowel-speakers", "penguins")}
    monkeypatch.setattr(few_rows, "PROBLEMS", small)
    store, flags = str(tmp_path / "run.zarr"), ["--repeats", "2", "--workers", "0"]
    assert (
        main(["benchmark", "few-rows", "--data-dir", str(shared_data), "--out", store, *flags]) == 0
    )
    assert len(re.findall(r"Geometric mean +\S+ +\S+ to \S+", capsys.readouterr().out)) == 3
    cells = read_run(store).cells()
    assert set(np.unique(cells.n_train[:, -2:].dropna("cell"))) == {55}
    assert main(["report", store]) == 0
    assert "Palmer Station" in (tmp_path / "run.html").read_text(encoding="utf-8")
