"""The tutorials and the examples run, and print what their pages show."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
ON_PUBLIC_DATA = {"four_hospitals.py": "hospitals.png", "vowel_study.py": "vowel.png"}
QUICKER = {
    "evaluate": "--methods euclidean lda_pooled --folds 2 --repeats 1 --no-keep-predictions",
    "sweep": "--workers 0",
}
quicker_and_as_written = pytest.mark.parametrize(
    "more", [QUICKER, pytest.param({}, marks=pytest.mark.slow)], ids=["quicker", "as written"]
)


def blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def wording(text):
    """Decimals differ a little between processors, and with them the columns' widths."""
    return " ".join(re.sub(r"\d+\.\d+", "#", text).split())


def follow(page, mtml, more):
    """Do all that a page says in a copy of the examples. Returns each command's last output."""
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    outputs, printed, is_as_shown = {}, "", True
    for language, code in blocks(page):
        if language == "sh":
            lines = code.replace("\\\n", "").splitlines()
            printed = ""
            for _, name, *arguments in (shlex.split(c) for c in lines if c.startswith("mtml ")):
                result = mtml(name, *arguments, *more.get(name, "").split())
                assert result.code == 0, result.err
                outputs[name] = result.out
                printed += result.out
                is_as_shown = name != "evaluate" or not more
        elif language == "text" and is_as_shown:
            for part in code.split("..."):
                assert wording(part) in wording(printed)
        elif language == "python":
            exec(code, {})
    return outputs


@quicker_and_as_written
def test_the_tutorial_on_a_table(mtml, more):
    outputs = follow("docs/tutorial.md", mtml, more)
    assert {"evaluate", "fit", "predict", "transform", "add-task", "export"} <= outputs.keys()
    # The tables are made so that the diagnosis is hidden from the Euclidean distance.
    euclidean, pooled = (
        float(re.search(rf"^{title} +([\d.]+) ±", outputs["evaluate"], re.MULTILINE)[1])
        for title in ("Euclidean", "Shrinkage LDA, pooled")
    )
    assert euclidean < 50 < pooled
    for page in ("docs/tables.md", "docs/models.md"):
        for language, code in blocks(page):
            if language == "python":
                exec(code, {})
    [reading_a_model] = (code for _, code in blocks("docs/formats.md") if "model.zarr" in code)
    exec(reading_a_model, {})


@quicker_and_as_written
def test_the_tutorial_on_a_study(mtml, more):
    outputs = follow("docs/tutorial-study.md", mtml, more)
    assert {"sweep", "best", "report", "pack", "verify"} <= outputs.keys()
    errors = [float(error) for error in re.findall(r"([\d.]+) ±", outputs["best"])]
    euclidean, alone, shared = errors
    assert shared < euclidean < alone


@pytest.mark.slow
def test_the_guide_to_regression(mtml):
    quicker = {"evaluate": "--methods mixed_model task_mean --folds 2"}
    outputs = follow("docs/regression.md", mtml, quicker)
    assert "prediction,lower,upper" in outputs["predict"]
    assert "RMSE" in outputs["check"] and "RMSE" in outputs["compare"]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial-study.md", "docs/example-vowel.md"])
def test_a_quoted_experiment_file_is_one_of_the_examples(page):
    files = {path.read_text(encoding="utf-8") for path in ROOT.glob("examples/*.toml")}
    quoted = {code for language, code in blocks(page) if language == "toml"}
    assert quoted and quoted <= files


@pytest.mark.parametrize(
    "script",
    sorted({path.name for path in ROOT.glob("examples/*.py")} - {"my_method.py", *ON_PUBLIC_DATA}),
)
def test_an_example_script_runs(mtml, capsys, script):
    runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    assert capsys.readouterr().out or list(Path().iterdir())


def run_on_public_data(script, folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script, str(folder)])
    names = runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    assert Path(ON_PUBLIC_DATA[script]).stat().st_size > 10_000
    return names


@pytest.mark.slow
def test_the_four_hospitals_gain_from_learning_together(mtml, shared_data, monkeypatch):
    errors = run_on_public_data("four_hospitals.py", shared_data, monkeypatch)["by_size"].error
    for size in (12, 25):
        assert errors["auto", size] < min(errors["logistic", size], errors["logistic_pooled", size])


@pytest.mark.slow
def test_on_few_vowels_only_sharing_beats_the_euclidean_distance(mtml, shared_data, monkeypatch):
    errors = run_on_public_data("vowel_study.py", shared_data, monkeypatch)["errors"]
    least = errors.sel(ratio=0.1).min(["gamma", "gamma0"]).to_series()
    assert least["von_neumann"] < least["euclidean"] < least["single_task"]
