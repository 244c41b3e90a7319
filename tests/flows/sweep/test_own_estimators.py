"""Users' estimators in a sweep: from a package, a file beside the experiment, or as objects."""

import json
import runpy
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from mtml import MultiTaskClassifier
from mtml.exceptions import InputError
from mtml.experiments.splits import cross_validation
from mtml_flows.cli import main
from mtml_flows.experiment import Experiment, load_experiment
from mtml_flows.sweep import run_experiment
from mtml_storage import open_run, read_run

SCORES = ["roc_auc", "neg_log_loss", "f1_macro", "average_precision", "balanced_accuracy"]
MINE = """
import sys, time
from pathlib import Path
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

Path("imported").touch()

class Centroids(ClassifierMixin, BaseEstimator):
    def __init__(self, heat=1.0, task_column=None, mood=""):
        self.heat, self.task_column, self.mood = heat, task_column, mood

    def fit(self, X, y):
        print("fitting", len(X))
        if self.mood == "raises":
            raise ArithmeticError("unlucky")
        if self.mood == "exits":
            sys.exit(3)
        if self.mood == "asks":
            input()
        time.sleep({"hangs": 3600, "slow": 0.3}.get(self.mood, 0))
        self.classes_ = np.unique(y)
        self.means_ = np.array([X[y == c, :-1].mean(axis=0) for c in self.classes_])
        return self

    def predict_proba(self, X):
        from helper import soften

        return soften(((X[:, None, :-1] - self.means_) ** 2).sum(axis=2) / self.heat)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)] + 7 * (self.mood == "lies")
"""
HELPER = "from scipy.special import softmax\ndef soften(d):\n    return softmax(-d, axis=1)\n"
DATA = '[data]\ntable = "t.csv"\nlabel = "y"\ntask = "site"\n'
STUDY = f"""
methods = "auto"
rows_per_task = 14
repeats = 2
{DATA}
[protocol]
standardize = false
scores = {SCORES}
keep_predictions = true
[estimators.forest]
class = "sklearn.ensemble:RandomForestClassifier"
tasks = "separate"
parameters = {{ n_estimators = 5 }}
[estimators.mine]
class = "mine:Centroids"
tasks = "column"
[grid]
heat = [2, 5]
"""
ALONE = f'ratios = 0.5\n{DATA}[estimators.mine]\nclass = "mine:Centroids"\n'


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A folder with a table and two modules. Commands run in another."""
    folder, rng, y = tmp_path / "study", np.random.default_rng(0), np.arange(80) % 2
    folder.mkdir()
    table = pd.DataFrame((rng.normal(size=(80, 3)) + y[:, None]).round(3), columns=[*"abc"])
    table.assign(site=np.arange(80) // 40, y=y).to_csv(folder / "t.csv", index=False)
    for name, text in {"mine.py": MINE, "helper.py": HELPER, "study.toml": STUDY}.items():
        (folder / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    yield folder
    for name in ("mine", "helper"):
        sys.modules.pop(name, None)


def sweep(study, text=None, *flags):
    if text:
        (study / "study.toml").write_text(text)
    return main(["sweep", str(study / "study.toml"), "--out", "run.zarr", "--workers", "0", *flags])


def assert_is_the_plain_loop(store, study, monkeypatch):
    table, run = pd.read_csv(study / "t.csv"), read_run(store)
    X, y, site = table[[*"abc", "site"]].to_numpy(), table["y"].to_numpy(), table["site"].to_numpy()
    monkeypatch.syspath_prepend(study)
    centroids, cells = runpy.run_path(study / "mine.py")["Centroids"], run.cells(details=True)
    assert (cells.status == "ok").all() and set(cells.method.values) == {"auto", "forest", "mine"}
    for cell in (cells.isel(cell=at) for at in range(cells.sizes["cell"])):
        method, seed = cell.method.item(), json.loads(cell.details.item()).get("seed")
        train, test = run.split("table", 14, cell["repeat"].item())
        model = MultiTaskClassifier(task_column=-1, random_state=seed)
        if method == "mine":
            model = centroids(**json.loads(cell.parameters.item()))
        for task in (0, 1):
            known, new, columns = train, test[site[test] == task], slice(None)
            if method == "forest":
                model = RandomForestClassifier(5, random_state=seed)
                known, columns = train[site[train] == task], slice(-1)
            if method == "forest" or task == 0:
                model.fit(X[known, columns], y[known])
            found = {name: cell[name].values[task] for name in SCORES}
            found["accuracy"] = 1 - cell.error.values[task]
            expected = {name: get_scorer(name)(model, X[new, columns], y[new]) for name in found}
            assert found == pytest.approx(expected, rel=1e-9)


def test_on_workers_without_the_file_it_is_the_plain_loop(study, processes, monkeypatch, capsys):
    scheduler = processes.scheduler()
    workers = [processes.worker(scheduler)]
    processes.environment["PREFECT_HOME"] = str(home := study / "home")
    command = ("sweep", study / "study.toml", "--out", "run.zarr", "--scheduler", scheduler.address)
    driver = processes.start("-m", "mtml_flows", *command)
    assert driver.wait() == 0, driver.log.read_text()
    output = driver.log.read_text()
    assert "8 cells: 8 computed" in output and "runs the code of 'mine.py', 'helper.py'" in output
    assert not any(word in output for word in ("INFO", "WARN", "Warn", "distributed.", "fitting"))
    assert not home.exists() and "Traceback" not in workers[0].log.read_text()
    assert_is_the_plain_loop("run.zarr", study, monkeypatch)


@pytest.mark.slow
def test_killed_on_a_cluster_and_resumed_it_is_the_same_store(
    study, processes, wait_for, stored_cells, assert_same_run, monkeypatch
):
    slow = STUDY.replace("repeats = 2", "repeats = 12")
    (study / "study.toml").write_text(slow + '[parameters]\nmood = "slow"')
    scheduler = processes.scheduler()
    processes.worker(scheduler), processes.worker(scheduler)
    command = ("sweep", study / "study.toml", "--out", "run.zarr", "--scheduler", scheduler.address)
    driver = processes.start("-m", "mtml_flows", *command)
    wait_for(lambda: stored_cells("run.zarr") or driver.poll() is not None)
    driver.kill()
    driver.wait()
    assert 0 < stored_cells("run.zarr") < 48
    assert processes.start("-m", "mtml_flows", *command).wait() == 0
    run_experiment(load_experiment(study / "study.toml"), "whole.zarr", workers=0)
    assert_same_run("whole.zarr", "run.zarr")
    pd.testing.assert_frame_equal(*(read_run(s).predictions() for s in ("whole.zarr", "run.zarr")))
    assert_is_the_plain_loop("run.zarr", study, monkeypatch)


def test_a_store_is_read_without_its_code_and_refitted_only_with_the_file(study, capsys):
    assert sweep(study, 'methods = "lda"\n' + ALONE) == 0
    assert "fitting" not in capsys.readouterr().out
    Path("imported").unlink()
    del sys.modules["mine"]
    (study / "mine.py").rename("mine.py")  # Where a careless import would find it.
    for command in ("show", "verify", "report", "compare run.zarr", "verify --refit 9"):
        assert main([*command.split(), "run.zarr"]) == 0
    assert open_run("run.zarr").error.notnull().all()
    assert "lack of their --experiment: mine.\nRefitted 1 cells" in capsys.readouterr().out
    assert "mine:Centroids" in Path("run.html").read_text(encoding="utf-8")
    assert not Path("imported").exists() and "mine" not in sys.modules

    refit = ["verify", "run.zarr", "--refit", "9", "--experiment", str(study / "study.toml")]
    (study / "mine.py").write_text(MINE)
    assert main(refit) == 0
    assert "Refitted 2 cells" in capsys.readouterr().out
    (study / "mine.py").write_text(MINE.replace("heat=1.0", "heat=2.0"))
    assert main(refit) == 2


def test_cells_are_never_mixed_after_a_change(study, capsys, monkeypatch):
    both = ALONE + '[estimators.tree]\nclass = "sklearn.tree:DecisionTreeClassifier"\n'
    assert sweep(study, both) == 0

    def refusal(text):
        capsys.readouterr()
        assert sweep(study, text) == 2
        return capsys.readouterr().err

    assert "the tasks of tree was separate, and is pooled" in refusal(both + 'tasks = "pooled"')
    assert "parameters of tree was {}, and is" in refusal(both + "parameters = {max_depth = 1}")
    with monkeypatch.context() as patch:
        patch.setattr(sklearn, "__version__", "0.9")
        assert "and is {'sklearn': '0.9'}" in refusal(both)
    (study / "helper.py").write_text(HELPER.replace("-d", "+d"))
    assert "checksum of the code and parameters of mine was" in refusal(both)
    (study / "helper.py").write_text(HELPER)
    assert sweep(study.rename(study.with_name("moved")), "repeats = 2\n" + both) == 0
    assert "2 computed, 2 kept" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ('class = "absent:Model"', "m.class: cannot import 'absent:Model'.*install that package"),
        ('class = "mine:Centroid"', "m.class: cannot import.*did you mean 'Centroids'"),
        ('class = "broken:Model"', "m.class: cannot import.*SyntaxError"),
        ('class = "json:Model"', "json.py has the name of an installed module; rename"),
        ('class = "../mine.py"', 'm.class: write "module:Class"'),
        ("class = 3", "m.class: int has no fit"),
        ('class = "sklearn.svm:SVR"', "m.class: SVR is a regressor; give a classifier"),
        ('class = "sklearn.decomposition:PCA"', "m.class: PCA has no predict"),
        (
            'class = "sklearn.svm:SVC"\nparameters.c_ = 1',
            "m.parameters: there is no parameter 'c_'",
        ),
        ('class = "sklearn.svm:SVC"\ntune.gama = [1]', "m.tune: .*did you mean 'gamma'"),
        ('class = "sklearn.svm:SVC"\nC = 1', "unknown key 'estimators.m.C'.*goes into parameters"),
        ('class = "sklearn.svm:SVC"\ntasks = "column"', "m.tasks: .*needs a parameter task_column"),
        ('class = "sklearn.svm:SVC"\ntasks = "each"', "m.tasks: should be 'separate'"),
        ('tasks = "pooled"', "the key 'estimators.m.class' is missing"),
        ('class = "sklearn.svm:SVC"\n[grid]\nkernal = [1]', "did you mean 'kernel'"),
        ('class = "sklearn.svm:SVC"\n[protocol]\nscores = "auc"', "scores: unknown scorer 'auc'"),
        (
            'class = "sklearn.svm:SVC"\n[protocol]\nscores = ["neg_log_loss"]',
            "scores: neg_log_loss needs probabilities, and m gives none; .*partly_scored",
        ),
        (
            'class = "sklearn.calibration:CalibratedClassifierCV"\n[grid]\nmethod = ["isotonic"]',
            "results have a 'method' of their own",
        ),
    ],
)
def test_a_mistake_names_its_key_and_the_fix_before_any_work(study, capsys, section, message):
    (study / "broken.py").write_text("def f(:\n")
    (study / "json.py").write_text("")
    assert sweep(study, f"ratios = 0.5\n{DATA}[estimators.m]\n{section}") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert pd.Series([line]).str.contains(message).all(), line
    assert not Path("run.zarr").exists()


def failures():
    cells = read_run("run.zarr").cells()
    moods = (json.loads(text)["mood"] for text in cells.parameters.values)
    return dict(zip(moods, cells.message.values, strict=True))


def test_an_estimator_that_misbehaves_fails_its_own_cell(study):
    assert sweep(study, ALONE + '[grid]\nmood = ["", "raises", "exits", "lies"]') == 1
    assert failures() == {
        "": "",
        "raises": "ArithmeticError: unlucky",
        "exits": "SystemExit: 3",
        "lies": "ValueError: predict must return one of the training labels for each row",
    }


@pytest.mark.slow
def test_an_estimator_that_hangs_or_reads_its_input_fails_its_own_cell(study):
    moods = '[grid]\nmood = ["hangs", "asks", ""]\n[limits]\nseconds = 3'
    assert sweep(study, ALONE + moods) == 1
    assert failures() == {
        "": "",
        "hangs": "timed out: stopped at the limit of 3 s",
        "asks": "EOFError: EOF when reading a line",
    }


def test_a_pipeline_is_tuned_as_by_grid_search_and_varied_like_ours(stand_in, out):
    data, pipeline = stand_in.blobs(), make_pipeline(StandardScaler(), SVC())
    section = {"class": pipeline, "tasks": "pooled", "tune": {"svc__C": [0.01, 0.3, 1000]}}
    experiment = Experiment(
        methods=[DecisionTreeClassifier(max_depth=1)],
        estimators={"svm": section},
        rows_per_class=8,
        protocol={"tuning": "cv", "tuning_folds": 4},
        grid={"svc__gamma": [0.5, "scale"]},
        random={"draws": 2, "min_samples_leaf": {"low": 1, "high": 9, "integer": True}},
    )
    assert run_experiment(experiment, out, datasets=[data], workers=0).computed == 4
    assert open_run(out).error.dims[:2] == ("method", "rows_per_class")
    run = read_run(out)
    cell = run.cells(details=True).isel(cell=-1)
    details, (train, _) = json.loads(cell.details.item()), run.split("blobs", 8, 0)
    folds = cross_validation(data, train, 4, details["seed"])
    model = clone(pipeline).set_params(**json.loads(cell.parameters.item()))
    search = GridSearchCV(model, section["tune"], cv=folds).fit(data.X, data.y)
    assert details["chosen"] == search.best_params_
    errors = details["tuning"][0]["error"]
    np.testing.assert_allclose(errors, 1 - search.cv_results_["mean_test_score"])


def typed_in(power):
    """A pipeline as a notebook would have it: with no file, and a global that a function reads."""
    space = {"__name__": "__main__", "POWER": power, "Base": (ClassifierMixin, BaseEstimator)}
    exec(
        "class First(*Base):\n"
        "    def fit(self, X, y):\n"
        "        self.classes_ = y[:1]\n"
        "        return self\n"
        "    def predict(self, X):\n"
        "        return self.classes_.repeat(len(X))\n"
        "def raised(X):\n"
        "    return X ** POWER",
        space,
    )
    return make_pipeline(FunctionTransformer(space["raised"]), space["First"]())


def test_what_is_typed_into_a_notebook_is_known_by_its_code(stand_in, out):
    def run(power, **keys):
        experiment = Experiment(methods=[typed_in(power)], ratios=0.5, **keys)
        return run_experiment(experiment, out, datasets=[stand_in.blobs()], workers=0)

    assert (run(2).computed, run(2).kept) == (1, 1)
    with pytest.raises(InputError, match="checksum of the code and parameters of Pipeline"):
        run(3)
    with pytest.raises(InputError, match="cannot be sent to another process"):
        run(threading.Lock(), limits={"seconds": 60})


@pytest.mark.slow
def test_what_is_typed_into_a_script_reaches_another_process_and_resumes(processes, tmp_path):
    (tmp_path / "script.py").write_text(
        MINE.replace("from helper import soften", "from scipy.special import softmax as soften")
        + "from mtml_flows.experiment import Experiment\n"
        "from mtml_flows.sweep import run_experiment\n"
        "keys = dict(data={'name': 'digits'}, ratios=0.1, limits={'seconds': 99})\n"
        "print(run_experiment(Experiment(methods=Centroids(), **keys), 'run.zarr', workers=0))"
    )
    for expected in ("kept=0, computed=1", "kept=1, computed=0"):
        script = processes.start("script.py")
        assert script.wait() == 0 and expected in script.log.read_text(), script.log.read_text()
