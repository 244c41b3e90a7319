import numpy as np
import pytest

from mtml import InputError
from mtml_storage.tables import ReadOptions, read_table

FEATURES = ["weight", "shift", "count"]


@pytest.fixture
def read(write):
    def read(frame, **settings):
        path = write(frame.to_csv(index=False))
        return read_table(path, label="diagnosis", task="site", **settings)

    return read


@pytest.fixture
def read_cells(write):
    def read_cells(cells, **options):
        rows = "".join(f"{cell}\t{'pq'[row % 2]}\n" for row, cell in enumerate(cells * 2))
        data = read_table(write(f"x\ty\n{rows}"), label="y", options=ReadOptions(**options))
        return data.X[: len(cells), 0].tolist()

    return read_cells


def noted(data, *words):
    return any(all(word in note for word in words) for note in data.notes)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\u202f234,5", "1'000"], [1234.5, 1000]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["79,1", "85.4"], [79.1, 85.4]),
        (["(3.5)", "2-", "+1e3", ".5", "1,5E-2"], [-3.5, -2, 1000, 0.5, 0.015]),
        (["5 kg", "7.5kg"], [5, 7.5]),
        (["$5", "-$7.50"], [5, -7.5]),
        (["\uff11\uff12", "3"], [12, 3]),
    ],
)
def test_numbers_are_read_however_they_are_written(read_cells, cells, values):
    assert read_cells(cells) == values


def test_an_ambiguous_number_names_its_cell_and_the_fix(read_cells):
    cells = ["12", "1,234"]
    with pytest.raises(InputError, match=r"table\.csv, row 3, column 'x': '1,234'.*--decimal"):
        read_cells(cells)
    assert read_cells(cells, decimal=",") == [12, 1.234]
    assert read_cells(cells, decimal=".") == [12, 1234]


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999", "<LOD", "12..5", "300 g", "0x1F"])
def test_a_cell_that_is_no_usable_number_stops_the_reading(read_cells, cell):
    with pytest.raises(InputError, match="row 4, column 'x'"):
        read_cells(["1.5", "2.5", cell])


def test_numbers_in_mixed_units_are_not_dropped_as_text(read_cells):
    with pytest.raises(InputError, match="'1 kg' is in 'kg', but the column is in 'g'"):
        read_cells([f"{n} {'kg' if n % 2 else 'g'}" for n in range(30)])


def test_measurements_among_a_frequent_word_are_not_categories(read_cells):
    with pytest.raises(InputError, match="'not done' is not a number"):
        read_cells(["not done"] * 20 + [f"{n}.5" for n in range(10)])


def test_missing_values_are_counted(frame, read):
    frame = frame.astype(object)
    frame.loc[[0, 1, 2, 3, 4], "weight"] = ["", "N/A", "?", "#DIV/0!", "-999.0"]
    data = read(frame, options=ReadOptions(missing=["-999"]))
    assert np.flatnonzero(np.isnan(data.X[:, 0])).tolist() == [0, 1, 2, 3, 4]
    assert noted(data, "5 missing values", "'weight'", "mean")


def test_rows_without_a_label_or_a_measurement_are_left_out(frame, read):
    frame.loc[[3, 9], "diagnosis"] = ""
    frame.loc[20, FEATURES] = np.nan
    data = read(frame)
    assert set(range(2, 152)) - set(data.origins.rows) == {5, 11, 22}
    assert len(data.X) == len(data.labels) == len(data.tasks) == 147
    assert noted(data, "2 rows without a label", "row 5, 11")
    assert noted(data, "1 row without any measurement", "row 22")


def test_labels_stay_as_written_and_tasks_are_unified(frame, read):
    frame.loc[[2, 3], "diagnosis"] = ["Sévère", "7"]
    frame.loc[60, "site"] = "GRAZ"
    data = read(frame)
    assert set(data.labels) == {"007", "7", "none", "sévère", "Sévère"}
    assert set(data.tasks) == {"Zürich", "Graz", "NA"}
    assert noted(data, "row 4", "'Sévère' is kept as a class apart")
    assert noted(data, "'GRAZ' as 'Graz'")


def test_a_row_without_a_task_is_refused(frame, read):
    frame.loc[7, "site"] = ""
    with pytest.raises(InputError, match="row 9, column 'site': the task is empty"):
        read(frame)


ROWS = np.arange(150)
SHUFFLED = np.random.default_rng(0).permutation(150)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("PatientID", SHUFFLED // 2, "an id or index"),
        ("subject", SHUFFLED // 2, "an id or index"),
        ("Unnamed: 0", SHUFFLED, "an id or index"),
        ("", SHUFFLED, "an id or index"),
        ("Pat.-Nr.", 37 * SHUFFLED, "an id or index"),
        ("lfd", ROWS + 1, "an id or index"),
        ("visit", ROWS % 50, "an id or index"),
        ("tube", [f"{7 * n:05}" for n in SHUFFLED], "an id or index"),
        ("tube", [f"T-{n}" for n in ROWS], "an id or index"),
        ("seen", [f"{1 + n % 9}.03.2024" for n in ROWS], "dates"),
        ("visit date", 45000 + SHUFFLED, "dates"),
        ("remark", [f"seen at half past {n % 90}" for n in ROWS], "free text"),
        ("ward", "east", "the same text"),
        ("spare", "", "no values"),
    ],
)
def test_columns_not_to_learn_from_are_left_out_and_named(frame, read, name, values, reason):
    frame.insert(0, name, values)
    data = read(frame)
    assert data.feature_names == FEATURES
    assert noted(data, "left out", name, reason)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("lipid", SHUFFLED),
        ("body mass index", SHUFFLED),
        ("NO", SHUFFLED / 7),
        ("number of falls", SHUFFLED % 4),
        ("dose", ROWS % 6),
        ("age", np.sort(SHUFFLED // 3)),
        ("constant", 0),
    ],
)
def test_measurements_that_resemble_ids_are_kept(frame, read, name, values):
    assert name in read(frame.assign(**{name: values})).feature_names


def test_a_patients_id_is_preferred_to_a_row_count(frame, read):
    frame.insert(0, "#", ROWS)
    assert read(frame.assign(patient=SHUFFLED)).origins.ids.tolist() == list(map(str, SHUFFLED))


def test_columns_can_be_chosen_and_ignored(frame, read):
    frame["id"] = ROWS
    assert read(frame, features=["ID,w*"]).feature_names == ["id", "weight"]
    assert read(frame, ignore=["Shift", "count"]).feature_names == ["weight"]
    with pytest.raises(InputError, match=r"no column 'wieght' \(--ignore\); did you mean"):
        read(frame, ignore=["wieght"])
    with pytest.raises(InputError, match="no column to learn from"):
        read(frame, ignore=FEATURES)


def test_categories_become_indicators(frame, read):
    frame["smoker"] = np.resize(["no", "yes", "No", "yes", "", "no", "no"], 150)
    frame["gene"] = np.resize(["AA", "Aa", "aa", "AA"], 150)
    frame["ward"] = np.resize([3, 12], 150)
    data = read(frame, categorical=["ward"])
    assert data.feature_names[3:] == ["smoker=yes", "gene=AA", "gene=Aa", "gene=aa", "ward=3"]
    np.testing.assert_array_equal(data.X[:5, 3], [0, 1, 0, 1, np.nan])
    np.testing.assert_array_equal(data.X[:3, 4:7], np.eye(3))


@pytest.mark.parametrize("labels", ["same", ROWS / 7, [f"c{n}" for n in ROWS]])
def test_labels_with_nothing_to_learn_are_refused(frame, read, labels):
    with pytest.raises(InputError, match="nothing to learn"):
        read(frame.assign(diagnosis=labels))


def test_long_distinct_numbers_are_pointed_out(frame, read):
    frame["contact"], frame["molecules"] = 5550100000 + 37 * SHUFFLED, 1e7 + SHUFFLED / 7
    assert noted(read(frame), "--ignore 'contact'")
    assert not noted(read(frame), "molecules")
    assert not noted(read(frame, features=["contact"]), "--ignore")


def test_quotes_that_stay_in_labels_are_pointed_out(frame, read):
    assert noted(read(frame.assign(diagnosis=np.resize([b"yes", b"no"], 150))), "with its quotes")


def test_one_long_text_widens_no_other_row(frame, read):
    frame["patient"] = [f"P{n}" for n in ROWS]
    frame.loc[0, ["site", "diagnosis", "patient"]] = "x" * 20_000
    data = read(frame, group="patient")
    texts = [data.labels, data.tasks, data.groups, data.origins.ids, data.origins.files]
    assert [array.nbytes for array in texts] == [8 * 150] * 5


def test_each_file_is_a_task_and_may_lack_a_column(frame, write):
    rows = frame.drop(columns="site")
    first = write(rows[:75].to_csv(index=False), "sites/north.csv")
    other = rows[75:].drop(columns="shift").iloc[:, ::-1].rename(columns=str.upper)
    write(other.to_csv(index=False, sep=";", decimal=","), "sites/south.tsv")
    write("not a table", "sites/README.md")
    data = read_table(first.parent, label="diagnosis")
    expected = rows[FEATURES].to_numpy(copy=True)
    expected[75:, 1] = np.nan
    np.testing.assert_array_equal(data.X, expected)
    assert data.tasks.tolist() == ["north"] * 75 + ["south"] * 75
    assert noted(data, "task 'south' has no values in 'shift'")
    assert [column.optional for column in data.schema.columns] == [False, True, False]


def test_files_split_by_site_may_keep_the_column(frame, write):
    paths = [write(r.to_csv(index=False), f"{s.lower()}.csv") for s, r in frame.groupby("site")]
    data = read_table(paths, label="diagnosis")
    assert (data.schema.task, data.feature_names) == ("site", FEATURES)


def test_files_of_one_name_take_their_folders_names(frame, write):
    paths = [write(frame.to_csv(index=False), f"{site}/data.csv") for site in ("north", "south")]
    assert set(read_table(paths, label="diagnosis").tasks) == {"north", "south"}
    with pytest.raises(InputError, match="given twice"):
        read_table([paths[0], paths[0]], label="diagnosis")


def test_files_in_different_units_are_refused(write):
    paths = [write(f"x,y\n1.5 {u},p\n2 {u},q\n3 {u},p\n", f"{u}.csv") for u in ("kg", "lb")]
    with pytest.raises(InputError, match=r"'kg' in .*kg\.csv and in 'lb'"):
        read_table(paths, label="y")


def test_public_files_read_as_numpy_reads_them(shared_data):
    path = shared_data / "vowel" / "vowel-context.data"
    data = read_table(path, label="14", task="3", group="2", ignore=["1"])
    np.testing.assert_array_equal(data.X, np.loadtxt(path, delimiter=",")[:, 3:13])
    isolet = read_table(sorted((shared_data / "isolet").glob("Isolet[12].mat")), label="gnd")
    assert (isolet.X.shape, set(isolet.tasks)) == ((3120, 617), {"Isolet1", "Isolet2"})
