from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.naive_bayes import GaussianNB

from mtml.experiments.methods import method_names
from mtml.experiments.protocol import Protocol
from mtml_flows.cli import main
from mtml_flows.experiment import Experiment
from mtml_flows.report import diagnostics, formats, summary_text, write_report
from mtml_flows.report.across import overview_table, ratio_tables
from mtml_flows.report.results import Results, read_results
from mtml_flows.report.styles import style
from mtml_flows.sweep import run_experiment
from mtml_storage import open_run, read_run


@pytest.fixture(scope="module")
def exported(run_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    write_report(run_store, folder / "page.html", export=folder / "files")
    assert sorted(path.name for path in folder.iterdir()) == ["files", "page.html"]
    return folder / "files"


def report_of(tmp_path, datasets, **keys):
    store = tmp_path / "run.zarr"
    run_experiment(Experiment(**keys), store, datasets=datasets, workers=0)
    return write_report(store, export=tmp_path / "files").read_text(encoding="utf-8")


def test_the_tables_hold_the_stores_means_and_scipys_tests(run_store, exported):
    errors = open_run(run_store)["error"].mean("task")
    for row in pd.read_csv(exported / "sites-error-table.csv").itertuples():
        values = errors.sel({"method": row.method, "ratio": row.ratio}).values
        assert row.error == pytest.approx(values.mean())
        assert row.half_width == pytest.approx(stats.t.ppf(0.975, 2) * stats.sem(values))
    tests = pd.read_csv(exported / "sites-paired-tests-20.csv").set_index("method")
    expected = stats.ttest_rel(*errors.loc[["euclidean", "von_neumann"], 0.2].values)
    assert tests.loc["euclidean", "p_value"] == pytest.approx(expected.pvalue)
    corrected = expected.statistic / (1 + 3 * 0.8 / 0.2) ** 0.5
    assert tests.loc["euclidean", "corrected_p_value"] == pytest.approx(
        2 * stats.t.sf(corrected, 2)
    )


def test_every_table_and_figure_is_exported(run_store, exported):
    stems = {end: {path.stem for path in exported.glob(f"*.{end}")} for end in ("csv", "md", "tex")}
    assert stems["csv"] == stems["md"] == stems["tex"] != set()
    figures = {path.stem: ElementTree.parse(path) for path in exported.glob("*.svg")}
    assert all((exported / f"{stem}.pdf").read_bytes().startswith(b"%PDF") for stem in figures)
    cells = pd.read_csv(exported / "cells.csv").set_index("key")
    stored = read_run(run_store).cells()
    np.testing.assert_allclose(cells["error"][stored.key.values], stored.error.mean("task"))
    assert {"sites-error", "sites-tuning-20", "sites-convergence", "sites-geometry-40"} <= set(
        figures
    )


def test_names_stay_text_in_every_format(exported, awkward_names):
    assert "\n=1+1" not in (exported / "sites-sharing-20.csv").read_text(encoding="utf-8")
    markdown = (exported / "sites-sharing-20.md").read_text(encoding="utf-8")
    assert "<img" not in markdown
    assert len({line.replace(r"\|", "").count("|") for line in markdown.splitlines()}) == 1
    latex = (exported / "sites-sharing-20.tex").read_text(encoding="utf-8")
    assert r"\$a\_b\textasciicircum{}\textbackslash{}c\$ 50\% \& " in latex
    texts = set(ElementTree.parse(exported / "sites-geometry-20.svg").getroot().itertext())
    assert set(awkward_names) <= texts


def test_bold_cells_and_alignment():
    frame = pd.DataFrame({"Method": ["a", "b"], "Error": ["1.0 ± 0.1", "n/a"]})
    assert formats.markdown(frame, {(0, 1)}).splitlines()[1:3] == [
        "| --- | ---: |",
        "| a | **1.0 ± 0.1** |",
    ]
    assert r"a & \textbf{1.0 $\pm$ 0.1} \\" in formats.latex(frame, {(0, 1)})


def test_bold_is_explained_wherever_it_is_shown(exported):
    texts = [path.read_text(encoding="utf-8") for path in exported.glob("*.[tm][ed]*")]
    bold = [text for text in texts if "**" in text or r"\textbf" in text]
    assert len(bold) > 4 and all("Bold: the " in text for text in bold)


def test_no_two_methods_of_a_run_share_a_colour():
    names = [*method_names(), "mine"]
    results = Results("t", [], names, pd.DataFrame(), {}, own_methods=["mine"])
    assert len({style(results, name)["color"] for name in names}) == len(names)
    few = replace(results, method_order=["mine", "nca", "lda"])
    assert all(style(few, name) == style(results, name) for name in few.method_order)


def test_confusions_and_curves_are_those_of_the_kept_predictions(run_store, exported):
    run = read_run(run_store)
    rows = run.predictions(method="lda", ratio=0.2)
    counts = pd.read_csv(exported / "sites-confusions-20.csv").query("method == 'lda'")
    found = counts.pivot_table("rows", "label", "prediction", "sum", fill_value=0)
    assert found.to_numpy().tolist() == confusion_matrix(rows["label"], rows["prediction"]).tolist()
    figures = {path.stem for path in exported.glob("*.svg")}
    kinds = ("roc", "precision-recall", "calibration", "confusion", "roc-by-task", "time")
    assert {f"sites-{kind}-20" for kind in kinds} <= figures

    lines = diagnostics._lines(diagnostics._joined(run, read_results(run)[0][0], "lda", 0.2))
    own = rows[rows["task"] == run.tasks[1]]
    for part, drawn in ((rows, lines[-1]), (own, lines[1])):
        grades = part.filter(like="probability").to_numpy()
        area = roc_auc_score(pd.get_dummies(part["label"]), grades, average="micro")
        assert np.trapezoid(*drawn["ROC"][::-1]) == pytest.approx(area, abs=2e-3)
        stated, observed = np.mean(drawn["calibration"], axis=1)
        expected = grades.max(axis=1).mean(), (part["label"] == part["prediction"]).mean()
        assert (stated, observed) == pytest.approx(expected, abs=0.01)


def test_tuning_that_saw_test_rows_is_labelled(run_store):
    text = summary_text(run_store)
    assert "MT von Neumann, pooled" in text
    assert "Tuning has seen the test rows" in text


def test_the_page_goes_beside_the_store_and_replaces_nothing(table, tmp_path, capsys):
    store = tmp_path / "my.run.zarr"
    run_experiment(Experiment(methods="lda", ratios=0.3), store, datasets=[table], workers=0)
    page = tmp_path / "my.run.html"
    page.write_text("mine")
    assert main(["report", str(store)]) == 2
    assert main(["report", str(store), "--out", str(store / "zarr.json"), "--force"]) == 2
    assert main(["report", str(tmp_path / "absent.zarr")]) == 2
    assert page.read_text() == "mine"
    assert len(capsys.readouterr().err.splitlines()) == 3
    assert main(["report", f"{store}/", "--force"]) == 0
    assert page.read_text(encoding="utf-8").startswith("<!DOCTYPE html>")


def test_a_sweep_shows_its_grid_and_scores_the_winner_on_rows_set_aside(tmp_path, table):
    grid = {"n_votes": [1, 5], "pooled": [False, True]}
    page = report_of(tmp_path, [table], methods=["euclidean", "lda"], ratios=[0.3], grid=grid)
    assert "sites-grid-30" in page and "Importance in %" in page
    assert "rows that were set aside" in page and "optimistic" not in page
    means = open_run(tmp_path / "run.zarr").sel({"method": "euclidean"}).mean("task")
    best = means.set_aside_error.values.ravel()[means.error.values.argmin()]
    assert pd.read_csv(tmp_path / "files/sites-error-table.csv")["error"][0] == pytest.approx(best)


@pytest.mark.slow
def test_several_data_sets_in_folds_are_ranked(tmp_path, table):
    datasets = [replace(table, name=name) for name in ("one", "two")]
    methods = ["euclidean", "whitened_pooled", "lda_pooled"]
    report_of(tmp_path, datasets, methods=methods, repeats=6, protocol=Protocol(folds=3))
    ranking = pd.read_csv(tmp_path / "files/ranking-plain-classifiers.csv", index_col=0)
    assert ranking.index[-2:].tolist() == ["Points, paired t-test", "Points, corrected t-test"]
    assert ranking.iloc[-2:].astype(float).sum(axis=1).tolist() == [2, 2]
    assert ">rank (1 is best)<" in (tmp_path / "files/ranks.svg").read_text(encoding="utf-8")


def test_a_ratio_is_to_the_rival_that_turned_out_best(tmp_path, table):
    datasets = [table, replace(table, name="other", X=table.X[:, 1:])]
    experiment = Experiment(
        methods=[GaussianNB(), "euclidean", "lda"],
        ratios=0.2,
        repeats=4,
        protocol={"scores": "neg_log_loss"},
    )
    run_experiment(experiment, tmp_path / "run.zarr", datasets=datasets, workers=0)
    tables = ratio_tables(read_results(read_run(tmp_path / "run.zarr"))[0])
    cube = open_run(tmp_path / "run.zarr")
    overview = overview_table(read_results(read_run(tmp_path / "run.zarr"))[0]).data
    np.testing.assert_allclose(
        overview["mean"], cube.error.mean(["ratio", "repeat", "task"]).values.ravel()
    )
    for shown, name in zip(tables, ("error", "neg_log_loss"), strict=True):
        means = abs(cube[name].mean(["ratio", "repeat", "task"]).values)
        ratios = means[:, 0] / means[:, 1:].min(axis=1)
        assert shown.data["ratio"].tolist() == pytest.approx([*ratios, stats.gmean(ratios)])
        assert (shown.data["low"] < shown.data["ratio"]).all()


@pytest.mark.parametrize("methods", [["single_task"], ["single_task", "von_neumann", "euclidean"]])
def test_failed_cells_are_shown_and_left_out(tmp_path, table, methods):
    # With one training row in each class, there is no metric to learn.
    page = report_of(tmp_path, [table], methods=methods, ratios=[0.01], repeats=2)
    assert "Failed cells, left out of every mean" in page
    assert "single_task" in (tmp_path / "files/failures.csv").read_text(encoding="utf-8")
