"""The pages on users' tables, and the examples, say only what runs."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


QUICKER = {"evaluate": "--methods euclidean lda --folds 2 --repeats 1 --no-keep-predictions"}


@pytest.mark.parametrize(
    "more", [QUICKER, pytest.param({}, marks=pytest.mark.slow)], ids=["quicker", "as written"]
)
def test_the_tutorial_and_the_python_examples_run(mtml, more):
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    lines = "".join(blocks("tutorial.md", "sh")).replace("\\\n", "").splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("mtml ")]
    results = {}
    for name, *arguments in commands:
        results[name] = mtml(name, *arguments, *more.get(name, "").split())
        assert results[name].code == 0, results[name].err
    assert {"evaluate", "fit", "predict", "transform", "add-task", "export"} <= results.keys()
    assert ("Euclidean" if more else "Sharing helps.") in results["evaluate"].out
    assert blocks("tutorial.md", "toml") == [Path("my_benchmark.toml").read_text(encoding="utf-8")]
    assert "18 cells: 18 computed" in results["sweep"].out
    for page in ("tutorial.md", "tables.md", "models.md"):
        for code in blocks(page, "python"):
            exec(code, {})


@pytest.mark.parametrize(
    "script", sorted({path.name for path in ROOT.glob("examples/*.py")} - {"my_method.py"})
)
def test_an_example_script_runs(mtml, capsys, script):
    runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    assert capsys.readouterr().out or list(Path().iterdir())
