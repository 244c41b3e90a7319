import random
import tomllib
from dataclasses import fields

import numpy as np
import pytest

from mtml.exceptions import InputError
from mtml_flows.cli import main
from mtml_flows.experiment import Data, Experiment, load_experiment
from mtml_flows.sweep.data import load_data
from mtml_storage.tables import ReadOptions

HEAD = 'methods = ["euclidean", "von_neumann"]\nratios = [0.1, 0.2]\n'
DATA = '[data]\nname = "digits"\n'


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "study.toml"
        path.write_text(text, encoding=encoding)
        return path

    return write


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "repeets = 3\n" + DATA, "unknown key 'repeets': did you mean 'repeats'?"),
        (HEAD.replace("methods", "method") + DATA, "did you mean 'methods'?"),
        (HEAD + "seed = 1\n" + DATA, "it belongs under [protocol]"),
        (HEAD + DATA + "repeats = 3", "put it above the first [section]"),
        (HEAD + '[data]\nnmae = "digits"', "did you mean 'name'?"),
        (HEAD + '[data]\nname = "digit"', "did you mean 'digits'?"),
        (HEAD + DATA + "[protocol]\nstandardise = true", "did you mean 'standardize'?"),
        (HEAD + DATA + '[protocol]\ntuning = "vc"', "unknown tuning 'vc'"),
        (HEAD + DATA + "[gird]\ngamma = [1]", "did you mean 'grid'?"),
        (HEAD + DATA + "[grid]\ngama = [1]", "did you mean 'gamma'?"),
        (HEAD + DATA + "[grid]\ngamma = []", "grid.gamma"),
        (HEAD + DATA + "[grid]\ngamma = [1, 1.0]", "listed twice"),
        (HEAD + DATA + "[grid]\ngamma = [nan]", "finite"),
        (HEAD + DATA + "[grid]\ngamma = [1, -1]", "gamma"),
        (HEAD + DATA + "[grid]\ngamma = [1]\n[parameters]\ngamma = 2", "more than one"),
        (HEAD + DATA + "[method_parameters.euclidean]\ngamma = 2", "has no parameter 'gamma'"),
        (HEAD + DATA + "[method_parameters.frobenius]\ngamma = 2", "which `methods` has not"),
        (HEAD + DATA + "[random]\ndraw = 3\ngamma = {low=1, high=2}", "did you mean 'draws'?"),
        (HEAD + DATA + "[random]\ndraws = 3\ngamma = {low=1, hihg=2}", "did you mean 'high'?"),
        (HEAD + DATA + "[random]\ndraws = 3\ngamma = {low=0, high=2, log=true}", "above 0"),
        (HEAD + DATA + "[random]\ndraws = 3\ngamma = [1, 2]", "must be a table"),
        (HEAD + DATA + '[limits]\nmemory = "much"', "limits.memory"),
        (HEAD + DATA + "[protocol]\nfolds = 3", "leave `ratios` out"),
        (HEAD + "rows_per_task = 9\n" + DATA, "either `ratios` or `rows_per_task`"),
        (HEAD.replace("ratios = [0.1, 0.2]", "rows_per_class = 0") + DATA, "0 only with leave_out"),
        (HEAD.replace("ratios = [0.1, 0.2]", "rows_per_class = 99") + DATA, "can spare at most 36"),
        (HEAD + DATA + '[protocol]\nleave_out = "task"', "give `rows_per_class` in place"),
        (HEAD + DATA + '[protocol]\nscoring = "roc_auc"', "no task can have the score"),
        (HEAD + DATA + "[by_dataset.digit]\npca = 3", "did you mean 'digits'?"),
        (HEAD + "repeats = 0\n" + DATA, "repeats"),
        (HEAD + "repeats = 1000000000\n" + DATA, "limits are"),
        (HEAD.replace("von_neumann", "von_neuman") + DATA, "did you mean 'von_neumann'?"),
        (HEAD.replace("0.2", "20") + DATA, "ratios"),
        (HEAD.replace("0.2", "1.0") + DATA, "training ratio"),
        (HEAD + '[data]\ntable = "data\\new.csv"', "write / for each"),
        (HEAD + '[data]\ntable = "~nobody at all/t.csv"', "does not exist"),
        (HEAD + '[data]\ntable = "t.csv"\nheader_row = -1', "data.header_row"),
        (HEAD + DATA + "header_row = 0", "does not apply"),
        (HEAD + DATA + '[grid]\n"a\\nb" = []', "grid.a"),
        pytest.param(HEAD + "repeats = " + "9" * 5000, "not valid TOML", id="long number"),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "nested", id="deep list"),
        pytest.param("a = " + "{a = " * 300 + "1" + "}" * 300, "nested", id="deep table"),
        pytest.param("parameters" + ".a" * 100 + " = 1", "nested", id="deep key"),
        pytest.param("a." * 200_000 + "a = 1", "nested", id="very deep key"),
        pytest.param("# remark\n" * 200_000, "limit", id="long file"),
        (HEAD + '[data]\ntable = "t.csv"\nlabel = "y"', "t.csv"),
        (HEAD + DATA + 'label = "y"', "does not apply"),
        (HEAD, "[data]"),
        (DATA, "'methods' is missing"),
        ("methods = [", "not valid TOML"),
        (HEAD + "repeats =\u00a02", "in 'repeats =\\xa02'"),
    ],
)
def test_a_mistake_is_one_line_before_any_work(file, out, capsys, text, message):
    assert main(["sweep", str(file(text)), "--out", str(out)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not out.exists()


def test_dry_run_counts_a_grid_only_for_methods_that_take_it(file, out, capsys):
    text = HEAD + "repeats = 5\n" + DATA + "[grid]\ngamma = [1, 10, 100]\n"
    text += "[random]\ndraws = 4\ngamma0 = {low = 0.1, high = 10, log = true}"
    assert main(["sweep", str(file(text)), "--out", str(out), "--dry-run"]) == 0
    assert f"study: {2 * 5 * (1 + 3 * 4)} fits" in capsys.readouterr().out
    assert not out.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_table_is_found_beside_the_file_and_standardised(file, encoding):
    path = file(HEAD + '[data]\ntable = "größe.csv"\nlabel = "y"', encoding)
    experiment = load_experiment(path)
    assert experiment.data.table == [str(path.with_name("größe.csv"))]
    assert experiment.protocol.standardize


def test_the_data_section_takes_what_the_reading_flags_take(file, tmp_path):
    assert {field.name for field in fields(ReadOptions)} <= Data.model_fields.keys()
    (tmp_path / "x.csv").write_text("1,2,3,7\n2,-9,1,7\n3,1,2,7\n1,3,3,7\n")
    (tmp_path / "y.txt").write_text("p\nq\np\nq\n")
    keys = 'table = "x.csv"\nlabels = "y.txt"\nheader_row = 0\nmissing = [-9]\nignore = 4'
    (data,) = load_data(load_experiment(file(f"{HEAD}[data]\n{keys}")).data, print)
    assert data.y.tolist() == list("pqpq")
    assert str(data.X[:2].tolist()) == "[[1.0, 2.0, 3.0], [2.0, nan, 1.0]]"
    with pytest.raises(InputError, match="name the column with the classes"):
        load_data(Data(table=tmp_path / "x.csv", header_row=0), print)


WHOLE = """name = "größe"
methods = ["euclidean", "von_neumann"]
ratios = [0.5, 0.6]
repeats = 2
[data]
table = "t.csv"
label = "y"
missing = ["-9"]
decimal = "."
encoding = "utf-8"
header_row = 1
[protocol]
seed = 3
pca = 1
tuning = "none"
[method_parameters.von_neumann]
n_neighbors = 2
[grid]
gamma = [1, 10.0]
[random]
draws = 2
gamma0 = {low = 0.1, high = 10, log = true}
[limits]
seconds = 60
memory = "2GB"
"""
VALUES = ["0", "-1", "1e400", "nan", "9" * 400, "true", '""', '"\\u0000"', '"a\\nb"', "[]", "[[1]]"]
VALUES += ["{}", "{a = 1}", "[{}]", "2024-01-01", "12:00:00", '[1, "a"]', "0.5", '"?"', '"inf GB"']


def damaged(rng):
    lines, data = WHOLE.splitlines(), bytearray(WHOLE.encode())
    line, at = rng.randrange(len(lines)), rng.randrange(len(data))
    match rng.randrange(8):
        case 0:
            return data[:at]
        case 1:
            data[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
            return data
        case 2:
            lines.insert(rng.randrange(len(lines)), lines.pop(line))
        case 3:
            del lines[line : line + rng.randint(1, 3)]
        case _:
            lines[line] = f"{lines[line].partition('=')[0].strip('[]')} = {rng.choice(VALUES)}"
    return "\n".join(lines).encode()


def test_a_damaged_file_gives_what_it_says_or_one_line(tmp_path, out, capsys):
    rng, path, codes = random.Random(0), tmp_path / "study.toml", set()
    (tmp_path / "t.csv").write_text("a,y\n" + "".join(f"{n}.5,{n % 2}\n" for n in range(20)))
    for data in [WHOLE.encode(), *(damaged(rng) for _ in range(200))]:
        path.write_bytes(data)
        codes.add(code := main(["sweep", str(path), "--out", str(out), "--dry-run"]))
        errors = capsys.readouterr().err.splitlines()
        assert code == 0 or (code, len(errors)) == (2, 1), data
        if code == 0:
            said, read = tomllib.loads(data.decode(errors="replace")), load_experiment(path)
            assert (read.ratios, read.repeats) == (
                list(np.ravel(said["ratios"])),
                said.get("repeats", 1),
            )
            assert read.grid == {k: list(np.ravel(v)) for k, v in said.get("grid", {}).items()}
    assert codes == {0, 2}


def test_the_resolved_config_describes_the_same_experiment():
    experiment = Experiment(
        data={"name": "digits"},
        methods="Single-Task",
        protocol={"folds": 4},
        random={"draws": 2, "mu": {"low": 0.1, "high": 0.9}},
        limits={"memory": "2GB"},
    )
    assert (experiment.methods, experiment.ratios) == (["single_task"], [0.75])
    assert (experiment.repeats, experiment.limits.memory) == (4, 2_000_000_000)
    assert Experiment(**experiment.model_dump(mode="json")).model_dump() == experiment.model_dump()


def test_pooling_is_refused_where_tasks_share_no_labels(stand_in, out):
    data = stand_in.blobs()
    apart = type(data)("apart", data.X, data.task + data.y, data.task)
    with pytest.raises(InputError, match="different labels; use euclidean"):
        stand_in.sweep(out, methods=["euclidean_pooled"], datasets=[apart])
