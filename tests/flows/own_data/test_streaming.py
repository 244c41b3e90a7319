import io
import json
import shutil
import sys

import numpy as np
import pytest

from mtml_flows.cli import main
from mtml_flows.own_data import streaming


@pytest.fixture(autouse=True)
def files(mtml, model):
    shutil.copytree(model.parent, ".", dirs_exist_ok=True)


@pytest.fixture
def stream(mtml, monkeypatch):
    def stream(lines, options=""):
        as_bytes = (x if isinstance(x, bytes) else json.dumps(x).encode() for x in lines)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\n".join(as_bytes))))
        result = mtml(f"predict model.zarr --stream {options}")
        assert result.code == 0, result.err
        return [json.loads(line, parse_constant=pytest.fail) for line in result.out.splitlines()]

    return stream


def test_top_ranks_the_probabilities_and_keep_picks_columns(mtml):
    full = mtml("predict model.zarr --probabilities test.csv").table
    short = mtml("predict model.zarr test.csv --top 2 --keep Site,id").table
    tops = [f"top_{rank}_{name}" for rank in (1, 2) for name in ("label", "probability")]
    assert list(short) == ["site", "id", "prediction", *tops]
    shares = full.filter(like="probability_").to_numpy()
    expected = -np.sort(-shares)[:, :2]
    np.testing.assert_array_equal(short[["top_1_probability", "top_2_probability"]], expected)
    second = np.array(["007", "None", "flu"])[np.argsort(-shares)[:, 1]]
    assert short["top_2_label"].tolist() == second.tolist()
    assert short["top_1_label"].tolist() == full["prediction"].tolist()
    assert list(mtml("predict model.zarr test.csv --keep", "").table) == ["prediction"]
    assert "top_4_label" not in mtml("predict model.zarr test.csv --top 9").table
    assert mtml("predict model.zarr test.csv --keep sight").is_refusal("--keep", "'site'")


def test_a_stream_gives_the_tables_results(mtml, stream, visits):
    options = "--probabilities --top 2 --explain 1"
    table = mtml(f"predict model.zarr test.csv {options}").table
    answers = stream(visits(1).to_dict("records"), options)
    for answer, row in zip(answers, table.to_dict("records"), strict=True):
        answer.pop("notes", None)
        assert list(answer) == list(row)
        assert answer == pytest.approx(row, abs=1e-9)


def test_a_bad_line_gets_its_error_and_the_stream_goes_on(stream, monkeypatch):
    monkeypatch.setattr(streaming, "MOST_LINE_BYTES", 10_000)
    good = {"id": 7, "site": "north", "a": 1, "b": 2, "noise": 3}
    bad = {
        "cannot be read": b'{"a": 1',
        "not an object": [1, 2],
        "too deeply": b"[" * 9000,
        "not UTF-8": b'{"a": "\xff"}',
        "longer than": b'{"a": "' + b"x" * 30_000 + b'"}',
        "lacks the column 'a'": {},
        "no task 'east'": good | {"site": "east"},
        "no column 'site'": {"a": 1, "b": 2, "noise": 3},
        "is not a number": good | {"a": "high"},
        "too large": good | {"a": float("inf")},
        "not Unicode": good | {"b": "\ud800"},
        "no value": good | dict.fromkeys(["a", "b", "noise"]),
    }
    answers = stream([line for wrong in bad.values() for line in (wrong, good)], "--keep id")
    assert len(answers) == 2 * len(bad)
    for number, cause in enumerate(bad):
        refused, answered = answers[2 * number : 2 * number + 2]
        assert cause in refused["error"] and refused["line"] == 2 * number + 1
        assert "prediction" not in refused
        assert answered == {"id": 7, "prediction": answers[1]["prediction"]}
    assert answers[-2]["id"] == 7


def test_a_line_has_its_own_notes_and_cannot_pose_as_an_error(stream):
    row = {"site": "north", "a": 1, "b": 2, "noise": 3}
    far, gap, plain = stream([row | {"a": 5e4}, row | {"b": None}, row | {"error": 1}])
    assert "check the units" in far["notes"][0] and "filled 1 missing" in gap["notes"][0]
    assert plain.keys() == {*row, "input_error", "prediction"}


def test_each_answer_is_flushed_before_the_next_line_is_read(monkeypatch):
    written = io.BytesIO()
    answers_before_each_read = []

    class Lines(io.BytesIO):
        def readline(self, size):
            answers_before_each_read.append(written.getvalue().count(b"\n"))
            return super().readline(size)

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Lines(b"{}\n{}\n")))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written))
    assert main(["predict", "model.zarr", "--stream"]) == 0
    assert answers_before_each_read == [0, 1, 2]


def test_a_stream_takes_no_files(mtml):
    assert mtml("predict model.zarr").is_refusal("TABLE", "--stream")
    assert mtml("predict model.zarr test.csv --stream").is_refusal("TABLE")
    assert mtml("predict model.zarr --stream --out a.csv").is_refusal("--out")
