import numpy as np
import pandas as pd
import pytest

from mtml import MultiTaskLMNN
from mtml.experiments.methods import get_method
from mtml.geometry import geometry_preserving_probability
from mtml_flows.cli import main
from mtml_flows.report import write_report
from mtml_storage.models import load_model, save_model


def report_of(model, tmp_path):
    save_model(model, tmp_path / "model.zarr")
    write_report(tmp_path / "model.zarr", export=tmp_path / "files")
    return {path.name for path in (tmp_path / "files").iterdir()}


def test_the_report_finds_the_informative_features_and_each_tasks_geometry(table, tmp_path):
    model = MultiTaskLMNN(gamma=1, gamma0=1, task_column=-1, n_refreshes=2)
    model.fit(np.column_stack([table.X, table.task_codes]), table.y)
    files = report_of(model, tmp_path)
    assert {"before-and-after.svg", "convergence.svg", "feature-stress.svg"} <= files
    stress = pd.read_csv(tmp_path / "files/features.csv").groupby("feature")["share"].mean()
    assert set(stress.nlargest(2).index) == {"x0", "x1"}
    rows = table.X[table.task_codes == 1]
    expected = geometry_preserving_probability(model.metrics_[1], model.common_metric_, rows)
    assert pd.read_csv(tmp_path / "files/geometry.csv").iloc[1, 1] == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("task_relationship", "task-covariance.svg"),
        pytest.param("common_subspace", "before-and-after.svg", marks=pytest.mark.slow),
        pytest.param("euclidean", "feature-stress.svg", marks=pytest.mark.slow),
    ],
)
def test_other_models_show_what_they_have(table, tmp_path, name, shown):
    model = get_method(name).build().fit(np.column_stack([table.X, table.task_codes]), table.y)
    assert shown in report_of(model, tmp_path)


@pytest.mark.parametrize(
    "method",
    ["auto", *(pytest.param(m, marks=pytest.mark.slow) for m in ("von_neumann", "svm_pooled"))],
)
def test_a_fitted_table_is_reported_under_its_own_names(table, tmp_path, method):
    frame = pd.DataFrame(table.X, columns=["<i>dose", *"bcde"]).assign(site=table.task, y=table.y)
    frame[::2].to_csv(tmp_path / "table.csv", index=False)
    store = str(tmp_path / "model.zarr")
    fit = ["fit", str(tmp_path / "table.csv"), "--label", "y", "--task", "site", "--out", store]
    one_gamma = ["--gamma", "100"] * (method == "von_neumann")
    assert main([*fit, "--method", method, *one_gamma, "--scoring", "f1_macro"]) == 0
    assert main(["report", store, "--export", f"{store}/tables"]) == 2
    assert main(["report", store, "--export", str(tmp_path)]) == 0
    rises = pd.read_csv(tmp_path / "important-features.csv").groupby("feature")["rise"].mean()
    assert rises[["<i>dose", "b"]].min() > 5 * rises[["c", "d", "e"]].abs().max()
    page = (tmp_path / "model.html").read_text(encoding="utf-8")
    assert "&lt;i&gt;dose" in page
    assert "<i>" not in page
    assert ('id="tuning"' in page) == (method == "von_neumann")
    if method == "auto":
        members = pd.read_csv(tmp_path / "members.csv")
        assert members["weight"].tolist() == pytest.approx(load_model(store).members_["weight"])
        assert "von Neumann" in set(members["metric"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--scoring roc-auc", "did you mean 'roc_auc'"),
        ("--scoring roc_auc", "more than two classes"),
        ("--scoring neg_log_loss --method svm", "needs probabilities, and svm gives none"),
    ],
)
def test_fit_refuses_a_score_that_cannot_be_had(table, tmp_path, capsys, flags, message):
    pd.DataFrame(table.X, columns=[*"abcde"]).assign(y=table.y).to_csv(tmp_path / "t.csv")
    fit = ["fit", str(tmp_path / "t.csv"), "--label", "y", "--out", str(tmp_path / "m.zarr")]
    assert main([*fit, *flags.split()]) == 2
    assert message in capsys.readouterr().err
