"""Headers of several rows, and files as R writes them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mtml import InputError
from mtml_storage.tables import ReadOptions, read_table
from mtml_storage.tables.new_rows import RowStream

X = np.random.default_rng(0).normal(5, 2, size=(12, 4)).round(2)
SITES, LABELS = ["north", "south", "east"] * 4, ["no", "yes"] * 6
ROWS = [
    [site, *values, label] for site, values, label in zip(SITES, X.tolist(), LABELS, strict=True)
]
ANSWERS = [["Agree", "Neutral", "Disagree"][n // 4] for n in range(12)]
IMPORT_IDS = [f'{{"ImportId":"QID{n}"}}' for n in range(6)]
NAMES = ["site", "a", "b", "c", "d", "y"]
QUESTIONS = ["Which office?", "Hours at a desk", "Minutes", "Hours asleep", "Age", "Will you stay?"]
VISITS = ["Visit 1 a", "Visit 1 b", "Visit 2 a", "Visit 2 b"]


def read(path, **options):
    return read_table(path, label="y", task="site", options=ReadOptions(**options))


def save(path, rows, merged=()):
    if path.suffix == ".csv":
        pd.DataFrame(rows).to_csv(path, header=False, index=False)
        return path
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([cell or None for cell in row])
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def assert_whole(path, names):
    data = read(path)
    assert (data.feature_names, data.X.tolist()) == (names, X.tolist())
    assert (data.tasks.tolist(), data.labels.tolist()) == (SITES, LABELS)
    (again,) = RowStream(path, data.schema, SITES[:3], ReadOptions())
    assert again.X.tolist() == X.tolist()
    assert data.notes


HEADERS = {
    "Qualtrics": ([NAMES, QUESTIONS, IMPORT_IDS], [], NAMES[1:5]),
    "questions": ([NAMES, QUESTIONS], [], NAMES[1:5]),
    "short descriptions": (
        [NAMES, ["Office", "Desk", "Way", "Sleep", "Age", "Stays"]],
        [],
        NAMES[1:5],
    ),
    "descriptions and units": ([NAMES, QUESTIONS, ["", "h", "min", "h", "", ""]], [], NAMES[1:5]),
    "questions first": ([QUESTIONS, NAMES], [], NAMES[1:5]),
    "SurveyMonkey": (
        [["site", "Rate these", "", "c", "d", "y"], ["Response", "a", "b", *["Response"] * 3]],
        [],
        NAMES[1:5],
    ),
    "tall": (
        [["site", "Blood", "", "c", "d", "y"], ["", "a", "b", "", "", ""]],
        ["A1:A2", "B1:C1", "D1:D2", "E1:E2", "F1:F2"],
        NAMES[1:5],
    ),
    "one wide group": (
        [["site", "Blood", "", "", "", "y"], ["", "a", "b", "c", "d", ""]],
        ["A1:A2", "B1:E1", "F1:F2"],
        NAMES[1:5],
    ),
    "grouped": (
        [["", "Visit 1", "", "Visit 2", "", ""], ["site", "a", "b", "a", "b", "y"]],
        ["B1:C1", "D1:E1"],
        VISITS,
    ),
    "tall and grouped under a title": (
        [
            ["Study", *[""] * 5],
            ["site", "Visit 1", "", "Visit 2", "", "y"],
            ["", "a", "b", "a", "b", ""],
        ],
        ["A1:F1", "A2:A3", "B2:C2", "D2:E2", "F2:F3"],
        VISITS,
    ),
    "three rows": (
        [
            ["site", "Left", "", "Right", "", "y"],
            ["", "eye", "ear", "eye", "ear", ""],
            ["", "mm", "mm", "mm", "mm", ""],
        ],
        ["A1:A3", "B1:C1", "D1:E1", "F1:F3"],
        ["Left eye", "Left ear", "Right eye", "Right ear"],
    ),
}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("kind", HEADERS)
def test_a_header_of_several_rows(tmp_path, kind, suffix):
    header, merged, names = HEADERS[kind]
    assert_whole(save(tmp_path / f"t{suffix}", header + ROWS, merged), names)


def test_years_may_name_the_columns_of_a_merged_group(tmp_path):
    header = [["site", "Sales", "", "Costs", "", "y"], ["", 2023, 2024, 2023, 2024, ""]]
    path = save(tmp_path / "t.xlsx", header + ROWS, ["A1:A2", "B1:C1", "D1:E1", "F1:F2"])
    assert_whole(path, ["Sales 2023", "Sales 2024", "Costs 2023", "Costs 2024"])


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_two_levels_of_names_as_pandas_saves_them(tmp_path, suffix):
    names = [("site", ""), *(tuple(name.rsplit(" ", 1)) for name in VISITS), ("y", "")]
    frame, path = (
        pd.DataFrame(ROWS, columns=pd.MultiIndex.from_tuples(names)),
        tmp_path / f"t{suffix}",
    )
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path)
    assert_whole(path, VISITS)


def survey(*header):
    rows = zip(SITES, ANSWERS, ANSWERS[::-1], LABELS, strict=True)
    return [["site", "Q1", "Q2", "y"], *header, *map(list, rows)]


WORDS = ["Which office are you in?", "My desk is quiet.", "My tools are good.", "Will you stay?"]


@pytest.mark.parametrize("header", [[WORDS], [WORDS, IMPORT_IDS[:4]], [["Response"] * 4]])
def test_a_surveys_questions_are_no_answers(tmp_path, header):
    rows = survey(*header)
    data = read(save(tmp_path / "t.csv", rows + rows))  # two exports, one after the other
    assert (data.tasks.tolist(), data.labels.tolist()) == (SITES * 2, LABELS * 2)
    assert "skipped row 2" in data.notes[0]


def test_a_second_row_that_could_be_either_needs_the_flag(tmp_path):
    path = save(tmp_path / "t.csv", survey(["Office", "Desk", "Tools", "Stays"]))
    with pytest.raises(InputError, match=r"row 2 could be data .* --header-row 1"):
        read(path)
    assert len(read(path, header_row=1).X) == 13


def test_a_first_answer_that_is_partly_unusual_is_data(tmp_path):
    assert len(read(save(tmp_path / "t.csv", survey(["west", "No idea", "Why?", "no"]))).X) == 13


def test_a_first_row_below_the_limits_holds_no_units(tmp_path):
    data = read(save(tmp_path / "t.csv", [NAMES, ["west", *["<0.5"] * 4, "maybe"], *ROWS]))
    assert data.X[0].tolist() == [0.5] * 4


def as_r_writes(separator, rows, names=None):
    header = separator.join(f'"{name}"' for name in ("site", "x", "kind", "y"))
    firsts = [f'"{name}"{separator}' for name in names] if names else [""] * len(rows)
    lines = (first + separator.join(row) for first, row in zip(firsts, rows, strict=True))
    return "\n".join([header, *lines, ""])


@pytest.mark.parametrize("separator", [",", " ", "\t", ";"])
@pytest.mark.parametrize("copies", [4, 60], ids=["first rows", "later rows"])
def test_rs_bare_na_is_missing_and_its_quoted_na_is_text(write, separator, copies):
    rows = [
        ['"a"', "1.5", '"NA"', '"p"'],
        ['"a"', "NA", '"Europe, NA, Asia"', '"NA"'],
        ['"b"', "2.5", "NA", '"p"'],
        ['"b"', "3.5", '"NA"', "NA"],
    ]
    path = write(as_r_writes(separator, rows * copies))
    data = read_table(path, label="y", task="site", as_is=["y", "x", "kind"])
    assert data.feature_names == ["x", "kind=NA"]
    np.testing.assert_array_equal(data.X, [[1.5, 1], [np.nan, 0], [2.5, np.nan]] * copies)
    assert data.labels.tolist() == ["p", "NA", "p"] * copies


@pytest.mark.parametrize("separator", [",", " ", "\t"])
@pytest.mark.parametrize("plain_rows", [2, 120])
def test_a_quote_after_a_backslash(write, separator, plain_rows):
    written = ['"p"'] * plain_rows + [r'"5\" disk"', r'"say \"hi\""', r'"a\", b"', r'"C:\dir\"'] * 2
    rows = [['"a"', f"{n}.5", '"k"', label] for n, label in enumerate(written)]
    data = read(write(as_r_writes(separator, rows)))
    assert data.labels[-4:].tolist() == ['5" disk', 'say "hi"', 'a", b', "C:\\dir\\"]


@pytest.mark.parametrize("start", ["", '"",'], ids=["write.table", "write.csv"])
@pytest.mark.parametrize("quotes", ['"', ""])
def test_the_names_of_resampled_rows_are_no_feature(write, start, quotes):
    rows = [['"a"', f"{n}.25", '"k"', f'"{"pq"[n % 2]}"'] for n in range(6)]
    text = start + as_r_writes(",", rows, ["7", "3", "7.1", "12", "7.2", "3.1"])
    data = read(write(text.replace('"', quotes)))
    assert (data.feature_names, data.X[:2].tolist()) == (["x"], [[0.25], [1.25]])
