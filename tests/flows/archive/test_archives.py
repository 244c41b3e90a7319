"""What a run keeps, and what a stranger can do with its zip."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import mtml
from mtml_flows.cli import main
from mtml_flows.experiment import Experiment, load_experiment
from mtml_flows.provenance import environment
from mtml_flows.sweep import run_experiment
from mtml_storage import open_run, read_run
from mtml_storage.datasets import data_files, dataset_names, load_dataset
from mtml_storage.datasets.files import DataFile

MINE = '''
"""My method."""
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from tools.centres import centres

class Centroids(ClassifierMixin, BaseEstimator):
    def __init__(self, power=2):
        self.power = power

    def fit(self, X, y):
        import iniconfig  # A package that mtml does not need.
        self.classes_, self.means_ = centres(X, y)
        return self

    def predict(self, X):
        distances = (abs(X[:, None] - self.means_) ** self.power).sum(axis=2)
        return self.classes_[distances.argmin(axis=1)]
'''
CENTRES = """
import numpy as np
def centres(X, y):
    return np.unique(y), np.array([X[y == c].mean(axis=0) for c in np.unique(y)])
"""
STUDY = """# Table 2 of the paper
methods = ["lda"]
ratios = [0.5]
repeats = 2

[data]
table = "t.csv"  # as exported
label = "y"
task = "site"

[estimators.mine]
class = "mine:Centroids"
"""
DIGITS = 'data.name = "digits"\nprotocol.standardize = true'
REFIT = ["--refit", "all", "--experiment", "experiment.toml"]


def table(seed=0):
    rng, y = np.random.default_rng(seed), np.arange(80) % 2
    rows = pd.DataFrame((rng.normal(size=(80, 3)) + y[:, None]).round(3), columns=[*"abc"])
    return rows.assign(site=np.where(np.arange(80) < 40, "east", "west"), y=y)


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    """The current folder, with a table, an experiment, a module and a package."""
    folder = tmp_path / "study"
    (folder / "tools").mkdir(parents=True)
    table().to_csv(folder / "t.csv", index=False)
    for name, text in {"mine.py": MINE, "tools/centres.py": CENTRES, "study.toml": STUDY}.items():
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    yield folder
    for name in ("mine", "tools", "tools.centres"):
        sys.modules.pop(name, None)


def sweep(text=None, *flags):
    if text:
        Path("study.toml").write_text(text)
    return main(["sweep", "study.toml", "--out", "run.zarr", "--workers", "0", *flags])


@pytest.fixture
def as_a_stranger(study, monkeypatch):
    """Pack the run, delete the originals, and go into the unzipped folder reproduce/."""

    def unpack(*flags):
        archive = study.with_name("paper.zip")
        assert main(["pack", "run.zarr", "--out", str(archive), *flags]) == 0
        shutil.unpack_archive(archive, study.with_name("paper"))
        monkeypatch.chdir(study.with_name("paper") / "reproduce")
        shutil.rmtree(study)
        return Path("README.md").read_text(encoding="utf-8")

    return unpack


def commands(readme):
    return [block.splitlines() for block in re.findall(r"```sh\n(.*?)\n```", readme, re.DOTALL)]


def files_here():
    return {path.as_posix() for path in Path().rglob("*") if path.is_file()}


def test_the_zip_alone_refits_ours_and_the_users_method(as_a_stranger, capsys):
    assert sweep() == 0
    readme = as_a_stranger("--with-data")
    assert "The zip now holds your data (t.csv)" in capsys.readouterr().out
    wheel = f"mtml-{version('mtml')}-py3-none-any.whl"
    modules = {"mine.py", "tools/__init__.py", "tools/centres.py"}
    plain = {"README.md", "experiment.toml", "requirements.txt", "t.csv"}
    assert files_here() == {wheel, *modules, *plain}
    assert Path("experiment.toml").read_text().strip() == STUDY.strip()
    with zipfile.ZipFile(wheel) as built:
        assert built.read("mtml/__init__.py") == Path(mtml.__file__).read_bytes()
        assert "mtml_flows/report/page.html" in built.namelist()

    _, first, *pins = Path("requirements.txt").read_text().splitlines()
    pinned = dict(line.split("==") for line in pins)
    assert first == f"./{wheel}" and "mtml" not in pinned and "pytest" not in pinned
    # Direct, indirect, behind an extra, and the user's own.
    for package in ("numpy", "python-dateutil", "distributed", "iniconfig"):
        assert pinned[package] == version(package)

    ((_, second),) = commands(readme)
    assert main(second.split()[1:]) == 0
    assert "Refitted 4 cells: all agree" in capsys.readouterr().out
    assert main(["verify", "../../paper.zip", "--refit", "1", "--method", "lda"]) == 0
    assert main(["sweep", "experiment.toml", "--out", "..", "--workers", "0"]) == 0
    assert "0 computed, 4 kept" in capsys.readouterr().out
    assert main(["pack", "..", "--with-data", "--out", "../../again.zip"]) == 0


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_readmes_two_commands_work_in_a_fresh_environment(as_a_stranger):
    assert sweep(STUDY.replace('"lda"', '"von_neumann"')) == 0
    (both,) = commands(as_a_stranger("--with-data"))
    assert len(both) == 2
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    for command in both:
        done = subprocess.run(command, shell=True, env=clean, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "Refitted 4 cells: all agree" in done.stdout
    assert "von_neumann" in done.stdout and "mine" in done.stdout
    where = [".venv/bin/python", "-c", "import mtml; print(mtml.__file__)"]
    assert subprocess.check_output(where, env=clean, text=True).startswith(str(Path.cwd()))


def test_without_the_data_the_readme_names_it(as_a_stranger, capsys):
    assert sweep() == 0
    content = Path("t.csv").read_bytes()
    readme = as_a_stranger()
    assert "t.csv" not in files_here()
    assert f"`reproduce/t.csv`, SHA-256 {hashlib.sha256(content).hexdigest()}" in readme
    assert main(["verify", "..", *REFIT]) == 2
    Path("t.csv").write_bytes(content)
    assert main(["verify", "..", *REFIT]) == 0


def everything_in(archive):
    """The bytes of each file, also of those in the archives inside it."""
    with zipfile.ZipFile(archive) as opened:
        for name in opened.namelist():
            content = opened.read(name)
            yield name.encode() + content
            if name.endswith(".whl"):
                yield from everything_in(io.BytesIO(content))


def test_no_path_address_or_variable_is_kept(study, tmp_path, monkeypatch, as_a_stranger):
    monkeypatch.setenv("PIP_INDEX_URL", "https://ann:hunter2@packages.invalid/simple")
    (study / "code").mkdir()
    for name in ("mine.py", "tools"):
        (study / name).rename(study / "code" / name)
    text = STUDY.replace('"t.csv"', json.dumps(str(study / "t.csv")))
    assert sweep(f"code_dir = {json.dumps(str(study / 'code'))}\n{text}") == 0
    (execution,) = read_run("run.zarr").attributes["executions"]
    assert execution["processor"] and execution["blas"]
    kept = [io.BytesIO(source) for source in read_run("run.zarr").sources().values()]
    as_a_stranger("--with-data")
    places = [str(tmp_path), sys.prefix, str(Path(mtml.__file__).parent)]
    for archive in (tmp_path / "paper.zip", *kept):
        for content in everything_in(archive):
            assert not [
                s for s in (*places, "hunter2", "packages.invalid") if s.encode() in content
            ]
    assert load_experiment("experiment.toml").data.table == [str(Path("data/t.csv"))]
    assert main(["verify", "..", *REFIT]) == 0


@pytest.mark.parametrize(
    ("places", "given"),
    [(["east/t.csv", "west/t.csv"], None), (["sites/east.csv", "sites/west.csv"], ["sites"])],
    ids=["named by their folders", "a folder"],
)
def test_tables_keep_the_names_of_their_tasks(places, given, as_a_stranger):
    for place, (_, rows) in zip(places, table().groupby("site"), strict=True):
        Path(place).parent.mkdir(exist_ok=True)
        rows.drop(columns="site").to_csv(place, index=False)
    Path(places[0]).with_name("diary.txt").write_text("Nobody else should read this.\n")
    data = f'data = {{ table = {json.dumps(given or places)}, label = "y" }}'
    assert sweep(f'methods = ["lda"]\nratios = [0.5]\n{data}') == 0
    as_a_stranger("--with-data")
    assert not [name for name in files_here() if "diary" in name]
    assert main(["verify", "..", *REFIT]) == main(["verify", "../../paper.zip", "--refit"]) == 0


def test_only_the_runs_own_data_is_packed(capsys):
    assert sweep() == 0
    Path("t.csv").rename("moved.csv")
    table(seed=1).to_csv("t.csv", index=False)
    assert main(["pack", "run.zarr", "--with-data"]) == 2
    assert "its checksum differs" in capsys.readouterr().err and not Path("run.zarr.zip").exists()
    command = ["pack", "run.zarr", "--with-data", "--data", "moved.csv"]
    assert main([*command, "--out", "moved.csv", "--force"]) == 2
    assert main(command) == 0
    with zipfile.ZipFile("run.zarr.zip") as archive:
        assert archive.read("reproduce/data/moved.csv") == Path("moved.csv").read_bytes()
        assert b"data/moved.csv" in archive.read("reproduce/experiment.toml")


@pytest.mark.parametrize("name", [name for name in dataset_names() if name != "digits"])
def test_a_named_data_set_lists_the_file_that_it_reads(name, monkeypatch):
    def read(file, data_dir):
        raise LookupError(file.path)

    monkeypatch.setattr(DataFile, "read", read)
    with pytest.raises(LookupError, match=re.escape(data_files(name)[0].path)):
        load_dataset(name)


def test_public_data_keeps_its_address_and_credit(study, monkeypatch, as_a_stranger):
    rows = np.column_stack([table()[[*"abc"]], table()["y"]])
    monkeypatch.setattr(DataFile, "read", lambda file, data_dir: rows)
    assert (
        sweep('methods = ["lda"]\nratios = [0.5]\ndata = { name = "iris", dir = "/copies" }') == 0
    )
    readme = as_a_stranger("--with-data")
    assert "Iris: Fisher" in readme and data_files("iris")[0].url in readme
    assert load_experiment("experiment.toml").data.dir is None


@pytest.mark.slow
def test_estimators_given_as_objects_are_spelled_out(study, monkeypatch, as_a_stranger):
    monkeypatch.syspath_prepend(study)
    from mine import Centroids

    estimators = {
        "svm": make_pipeline(StandardScaler(), SVC(C=np.float64(0.1), class_weight={0: 2})),
        "mine": {"class": Centroids, "parameters": {"power": 1}},
        "lambda": make_pipeline(FunctionTransformer(lambda X: -X), SVC()),
    }
    data = {"table": study / "t.csv", "label": "y", "task": "site"}
    experiment = Experiment(estimators=estimators, data=data, protocol={"folds": 2})
    run_experiment(experiment, "run.zarr", workers=0)
    readme = as_a_stranger("--with-data")
    assert "The method lambda cannot be refitted from the zip" in readme
    assert main(["verify", "..", *REFIT, "--method", "svm", "--method", "mine"]) == 0
    assert main(["verify", "..", *REFIT, "--method", "lambda"]) == 2
    assert load_experiment("experiment.toml").protocol == experiment.protocol


def test_an_evaluation_is_archived_like_a_sweep(as_a_stranger, capsys):
    flags = ["--label", "y", "--task", "site", "--methods", "lda", "--folds", "2", "--repeats", "1"]
    assert main(["evaluate", "t.csv", *flags, "--ignore", "c", "--out", "run.zarr"]) == 0
    ((_, command),) = commands(as_a_stranger("--with-data"))
    assert main(command.split()[1:]) == 0
    assert "Refitted 2 cells" in capsys.readouterr().out


def test_a_run_resumed_by_a_later_mtml_packs_both(monkeypatch, as_a_stranger, capsys):
    from mtml_flows.provenance import bundles, executions

    assert sweep() == 0
    later = environment.source_files() | {"mtml/later.py": b""}
    with monkeypatch.context() as patch:
        patch.setattr(executions, "wheel", lambda: bundles.bundle(later))
        patch.setattr(environment, "software_id", lambda: "later")
        Path("mine.py").write_text(MINE.replace("power=2", "power=1"))
        assert sweep(STUDY.replace('["lda"]', "[]").replace("s.mine", "s.other")) == 0
    readme = as_a_stranger("--with-data")
    for folder, (_, command), power in zip((".", "part-2"), commands(readme), (2, 1), strict=True):
        monkeypatch.chdir(folder)
        with zipfile.ZipFile(*Path().glob("*.whl")) as wheel:
            assert ("mtml/later.py" in wheel.namelist()) == (power == 1)
        assert f"power={power}" in Path("mine.py").read_text()
        assert main(command.split()[1:]) == 0
        assert f"Refitted {2 * power} cells" in capsys.readouterr().out


def test_a_merged_run_packs_what_each_input_needs(as_a_stranger, monkeypatch, capsys):
    Path("study.toml").write_text(STUDY)
    Path("digits.toml").write_text('methods = ["euclidean"]\nratios = [0.5]\n' + DIGITS)
    inputs = {"a": "study.toml --shard 1/2", "b": "study.toml --shard 2/2", "c": "digits.toml"}
    for store, command in inputs.items():
        assert main(["sweep", *command.split(), "--out", store, "--workers", "0"]) == 0
    assert main(["merge", *inputs, "--out", "run.zarr"]) == 0
    readme = as_a_stranger("--with-data", "--data", "t.csv")
    for folder, (_, command), cells in zip((".", "part-2"), commands(readme), (4, 1), strict=True):
        monkeypatch.chdir(folder)
        assert main(command.split()[1:]) == 0
        assert f"Refitted {cells} cells" in capsys.readouterr().out


def test_a_search_keeps_the_file_of_each_range(as_a_stranger, capsys):
    search = "[optimize]\nfits = {}\ngeneration = 3\npower = {{ low = 1, high = {} }}\n"
    assert sweep(STUDY + search.format(6, 4)) == sweep(STUDY + search.format(10, 2)) == 0
    readme = as_a_stranger("--with-data")
    assert "high = 2" in Path("experiment.toml").read_text()
    assert "high = 4" in Path("other-experiments/1.toml").read_text()
    assert "no one experiment file lists all its cells" in readme
    assert main(["verify", "..", *REFIT, "--method", "mine"]) == 0
    assert "Refitted 10 cells: all agree" in capsys.readouterr().out


def test_cells_of_workers_with_other_software_are_owned_up_to(monkeypatch, capsys):
    from mtml_flows.sweep import compute

    worker = type("Worker", (), {"software_id": lambda: "other", "machine": lambda: "Z80"})
    monkeypatch.setattr(compute, "environment", worker)
    assert sweep() == main(["pack", "run.zarr"]) == 0
    assert "computed 4 cells" in capsys.readouterr().err
    with zipfile.ZipFile("run.zarr.zip") as archive:
        assert b"Workers computed cells on: Z80" in archive.read("reproduce/README.md")


def test_an_earlier_releases_run_gets_no_wheel_that_did_not_run(capsys):
    released = Path(__file__).parents[1] / "sweep" / "format-1.zip"
    assert main(["pack", str(released), "--out", "old.zip"]) == 0
    assert "has not kept the source of the mtml" in capsys.readouterr().err
    shutil.unpack_archive("old.zip", "old")
    names = {path.name for path in Path("old/reproduce").iterdir()}
    assert names == {"README.md", "experiment.toml", "requirements.txt"}
    assert "mtml" not in Path("old/reproduce/requirements.txt").read_text()
    assert load_experiment("old/reproduce/experiment.toml").methods == read_run("old").methods


def test_a_lost_source_is_kept_again_by_the_same_command():
    assert sweep() == 0
    before = read_run("run.zarr").sources()
    for chunk in Path("run.zarr/sources").glob("*/c/0"):
        chunk.write_bytes(b"torn")
    assert main(["pack", "run.zarr"]) == 2
    assert sweep() == 0
    assert read_run("run.zarr").sources() == before


def test_one_number_is_refitted_and_printed(capsys):
    assert sweep() == 0
    number = f"{100 * open_run('run.zarr').error.sel({'method': 'mine'}).mean().item():.2f}%"
    refit = ["verify", "run.zarr", "--refit", "--method", "mine", "--dataset", "t.csv"]
    assert main(refit) == 2
    assert "cannot refit mine" in capsys.readouterr().err
    assert main([*refit, "--experiment", "study.toml"]) == 0
    (row,) = (line for line in capsys.readouterr().out.splitlines() if "2 of 2" in line)
    assert row.split()[-7:] == ["mine", "2", "of", "2", "error", number, number]
    assert main(["verify", "run.zarr", "--refit", "1", "--method", "ldaa"]) == 2
    assert "did you mean 'lda'" in capsys.readouterr().err
    assert main(["verify", "run.zarr", "--method", "lda"]) == 2


def test_a_comment_or_a_reformatting_is_no_change_of_code(capsys):
    assert sweep() == 0
    tidied = MINE.replace("My method.", "Nearest centres.").replace("(X, y)", "(\n X,\n y,\n)")
    Path("mine.py").write_bytes(f"# A remark.\n{tidied}".replace("\n", "\r\n").encode("utf-8-sig"))
    assert main(["verify", "run.zarr", "--refit", "4", "--experiment", "study.toml"]) == 0
    assert sweep(STUDY.replace('"lda"', '"lda", "euclidean"')) == 0
    assert "2 computed, 4 kept" in capsys.readouterr().out
    Path("tools/centres.py").write_text(CENTRES.replace("mean", "max"))
    assert sweep() == 2


def test_nor_is_it_in_a_notebook():
    def checksum(body):
        space = {"__name__": "__main__"}
        exec(f"def scaled(X):\n{body}", space)
        pipeline = make_pipeline(FunctionTransformer(space["scaled"]), SVC())
        (own,) = Experiment(methods=[pipeline], ratios=0.5).own_methods.values()
        return own.record["syntax_checksum"]

    plain = checksum("    return X * 2 if len(X) else (1, 2)[0]")
    spread = '    "Twice."\n    return (\n X * 2  # Why not?\n if len(X) else (\n1,\n2)[0])'
    assert checksum(spread) == plain != checksum("    return X * 3 if len(X) else (1, 2)[0]")


def test_an_estimator_without_a_finished_cell_may_be_mended(capsys, as_a_stranger):
    Path("mine.py").write_text(MINE.replace("return self\n", "return 1 / 0\n"))
    assert sweep(STUDY.replace('["lda"]', "[]")) == 1
    assert main(["verify", "run.zarr", "--refit", "1", "--experiment", "study.toml"]) == 2
    assert "no finished cell" in capsys.readouterr().err
    Path("mine.py").write_text(MINE)
    assert sweep(None, "--retry-failed", "--dry-run") == sweep(None, "--retry-failed") == 0
    as_a_stranger("--with-data")
    assert Path("mine.py").read_text() == MINE and not Path("part-2").exists()
