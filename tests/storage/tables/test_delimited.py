import bz2
import gzip
import lzma
import unicodedata

import numpy as np
import pytest

from mtml import InputError
from mtml_storage.tables import ReadOptions, read_table, source
from mtml_storage.tables.formats import open_sources


def read(path, **options):
    return read_table(path, label="diagnosis", task="site", options=ReadOptions(**options))


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def european(text):
    return text.replace(",", ";").replace(".", ",")


def insert(number, line):
    def change(text):
        lines = text.splitlines()
        return "\n".join([*lines[:number], line or lines[0], *lines[number:]])

    return change


SAVED_AS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(",", "   "),
    "decimal commas": european,
    "decimal commas in quotes": lambda text: each_line(
        lambda line: ",".join(f'"{cell}"' for cell in line.split(";"))
    )(european(text)),
    "semicolons with points": lambda text: text.replace(",", ";"),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "UTF-16 without BOM": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "bzip2 at level 1": lambda text: bz2.compress(text.encode(), 1),
    "single quotes": each_line(lambda line: ",".join(f"'{cell}'" for cell in line.split(","))),
    "aligned by tabs": each_line(lambda line: "".join(c.ljust(8, "\t") for c in line.split(","))),
    "a doubled tab far down": lambda text: "\t\t".join(text.replace(",", "\t").rsplit("\t", 1)),
    "spaces and one tab": each_line(
        lambda line: "\t".join(line.replace(",", "  ").rsplit("  ", 1))
    ),
    "spaces and decimal commas": lambda text: european(text).replace(";", " "),
    "numpy header with spaces": lambda text: "# " + text.replace(",", " ", 4),
    "a comment on the columns": lambda text: f"# site and diagnosis of patients\n{text}",
    "xz": lambda text: lzma.compress(text.encode()),
    "title": lambda text: f"Study of 2024, by site\n\n{text}",
    "title naming a column": lambda text: f"diagnosis,,,,\n{text}",
    "comments": lambda text: f"# exported, by script\n{text}# end\n",
    "separator hint": lambda text: f"sep=;\n{european(text)}",
    "empty rows": lambda text: text.replace("\n", "\n\n,,,,\n  \n"),
    "trailing separator": each_line(lambda line: f"{line},"),
    "trailing separator below the header": lambda text: text.replace("\n", ",\n").replace(
        ",\n", "\n", 1
    ),
    "leading separator": each_line(lambda line: f",{line}"),
    "padded": lambda text: text.replace(",", " ,\u00a0 "),
    "padded with tabs": lambda text: text.replace(",", ",\t"),
    "header case": lambda text: text.replace("diagnosis", " DIAGNOSIS").replace("site", "Site"),
    "numpy header": lambda text: f"# {text}",
    "units row": insert(1, ",kg,-,1/ml,"),
    "repeated header": insert(120, None),
    "totals and a footnote": lambda text: f"{text}Total,11250,3,400000,\nSource: the ward\n",
    "typographic minus": lambda text: text.replace("-", "\u2212"),
    "all at once": lambda text: (
        (f"Report;;;;\n\n{each_line(lambda line: f'{line} ;')(european(text))};;;;\n")
        .replace("\n", "\r\n")
        .encode("cp1252")
    ),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(frame, write, assert_reads_as, way):
    assert_reads_as(read(write(SAVED_AS[way](frame.to_csv(index=False)))))


@pytest.mark.parametrize("way", ["clean", "empty rows", "totals and a footnote", "CRLF"])
def test_batch_boundaries_change_nothing(frame, write, assert_reads_as, monkeypatch, way):
    monkeypatch.setattr("mtml_storage.tables.delimited.rows_per_batch", lambda width: 3)
    assert_reads_as(read(write(SAVED_AS[way](frame.to_csv(index=False)))))


def test_rows_are_numbered_as_in_an_editor(frame, write):
    frame = frame.astype(str).assign(note="fine")
    frame.loc[110, "note"] = "two\nlines\n\n"
    frame.loc[140, "weight"] = "about 80"
    text = "Title\n\n" + frame.to_csv(index=False)
    line = next(n for n, line in enumerate(text.splitlines(), 1) if "about" in line)
    with pytest.raises(InputError, match=rf"table.csv, row {line}, column 'weight': 'about 80'"):
        read(write(text))


def test_an_encoding_that_shows_only_late_is_noticed(write):
    text = "site,x,diagnosis\n" + "a,1.5,p\na,1.5,q\n" * 3000 + "a,3.5,é\n"
    data = read(write(text.encode("cp1252")))
    assert data.labels[-1] == "é"
    assert any("Windows-1252, which gives 'é'" in note for note in data.notes)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-32"])
def test_chunk_boundaries_change_nothing(frame, write, assert_reads_as, monkeypatch, encoding):
    path = write(frame.to_csv(index=False, lineterminator="\r\n").encode(encoding))
    for size in (128, 132, 200):
        monkeypatch.setattr("mtml_storage.tables.text._CHUNK", size)
        data = read(path)
        assert_reads_as(data)
        assert data.origins.rows[-1] == 151


def test_utf_8_that_is_unlike_prose_stays_utf_8(write):
    rows = "".join(f"#N/A,{n},{label}\n" for n in (3, 1, 2) for label in ("≥5", "ÉÈ"))
    assert set(read(write(f"site,x,diagnosis\n{rows}")).labels) == {"≥5", "ÉÈ"}


def test_a_file_that_a_browser_has_unpacked_may_keep_its_name(frame, write, assert_reads_as):
    assert_reads_as(read(write(frame.to_csv(index=False), "table.csv.gz")))


def test_an_apostrophe_is_no_quote(write):
    towns = ["'s-Hertogenbosch", "L'Aquila", "the 'new' town", "'t Zand"] * 2
    rows = "".join(f"{town},{n}.5,{n % 2}\n" for n, town in enumerate(towns))
    assert read(write(f"site,x,diagnosis\n{rows}")).tasks.tolist() == towns


@pytest.mark.parametrize(("first", "last"), [(0, 1), (10, 60), (95, 130), (200, 250)])
def test_rows_between_two_stray_quotes_stop_the_reading(write, first, last):
    remarks = dict.fromkeys(range(300), "ok") | {first: '"big', last: '5"'}
    rows = "".join(f"a,{n}.5,{n % 2},{remark}\n" for n, remark in remarks.items())
    path = write(f"site,x,diagnosis,note\n{rows}")
    for other_column in ([], ["x"]):
        with pytest.raises(InputError, match=rf"rows {first + 2} to {last + 2}: .*--as-is"):
            read_table(path, label="diagnosis", as_is=other_column)
    assert len(read_table(path, label="diagnosis", as_is="note").X) == 300 - (last - first)


def test_a_remark_of_several_lines_is_one_value(write):
    remark = '"pale, tired, thin\nsee notes, labs, scans, and letter"'
    rows = "".join(f"a,{n}.5,{n % 2},{remark if n == 2 else 'ok'}\n" for n in range(6))
    assert len(read(write(f"site,x,diagnosis,note\n{rows}")).X) == 6


def test_words_with_spaces_can_be_aligned_by_more_spaces(write):
    rows = "".join(f"{site:12}{n}.5   {n % 2}\n" for n, site in enumerate(["New York", "Rome"] * 3))
    assert set(read(write(f"site        x     diagnosis\n{rows}")).tasks) == {"New York", "Rome"}


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_row_names_as_r_writes_them(frame, write, assert_reads_as, separator):
    text = frame.set_axis(range(1, 151)).to_csv(sep=separator, index_label=False, quoting=2)
    assert_reads_as(read(write(text)))


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_a_header_as_numpy_writes_it(tmp_path, delimiter):
    table = np.column_stack([np.random.default_rng(0).normal(size=(8, 2)), np.arange(8) % 2])
    np.savetxt(tmp_path / "t.txt", table, delimiter=delimiter, header="a b y")
    data = read_table(tmp_path / "t.txt", label="y")
    assert (data.feature_names, data.X.tolist()) == (["a", "b"], table[:, :2].tolist())


def test_a_named_encoding_is_used(write):
    path = write(("site,x,diagnosis\n" + "Łódź,1.5,p\nŁódź,2.5,q\n" * 2).encode("cp1250"))
    assert set(read(path, encoding="cp1250").tasks) == {"Łódź"}
    with pytest.raises(InputError, match="--encoding"):
        read(path, encoding="utf-8")
    with pytest.raises(InputError, match="unknown encoding"):
        read(path, encoding="latin-99")


def test_without_a_header_columns_are_numbered_and_no_row_is_lost(frame, write, assert_reads_as):
    data = read_table(write(frame.to_csv(index=False, header=False)), label="5", task="1")
    assert_reads_as(data)
    assert data.feature_names == ["2", "3", "4"]


@pytest.mark.parametrize("names", ["0,1,2,3", "4000,3998,3996,class", "400.1,402,405,class"])
def test_numbers_can_be_column_names(write, names):
    rows = "".join(f"{n}.5,0.{n},7.{n},{n % 2}\n" for n in range(6))
    label = "3" if names.startswith("0") else "4"
    data = read_table(write(f"{names}\n{rows}"), label=label)
    assert (data.feature_names, data.X.shape) == (names.split(",")[:3], (6, 3))


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3,yes\n5,1,2,no\n2,7,7,yes\n4,4,1,no\n",
        "old,red,big,yes\nnew,red,wee,no\nold,red,big,yes\nnew,tan,big,no\nold,tan,wee,no\n",
        "1,2,7,yes,2024-01-01 12:30\n5,1,2,no,2024-01-01 12:40\n2,7,7,yes,2024-01-02 09:00\n",
        "1 12:30 7 yes\n5 12:40 2 no\n2 09:00 7 yes\n",
        "5 kg,1,2,yes\n7 kg,1,2,no\n2 kg,7,7,yes\n4 kg,4,1,no\n",
    ],
)
def test_a_first_row_like_the_others_is_data(write, text):
    assert read_table(write(text), label="4").origins.rows.tolist() == list(
        range(1, text.count("\n") + 1)
    )


@pytest.mark.parametrize(
    "text", ["1,2,3\n2,2,1\n1,5,3\n4,1,1\n", "1.5,n.d.,p\n2,3,q\n4,1,p\n1,1,q\n"]
)
def test_a_first_row_that_could_be_either_needs_the_flag(write, text):
    with pytest.raises(InputError, match="--header-row 1 if it is the names, or --header-row 0"):
        read_table(write(text), label="3")
    for row in (0, 1):
        options = ReadOptions(header_row=row, missing=["n.d."])
        assert len(read_table(write(text), label="3", options=options).X) == 4 - row


def test_a_header_that_was_not_asked_for_by_name_is_noted(frame, write, assert_reads_as):
    data = read_table(write(frame.to_csv(index=False)), label="5", task="1")
    assert_reads_as(data)
    assert "took row 1 for the header" in data.notes[0]


@pytest.mark.parametrize("line", ["p,{},,7", "p,{},7,", "p,{},7,,"])
def test_without_a_header_a_column_that_starts_empty_is_kept(write, line):
    rows = [line.format(n % 7) for n in range(120)] + ["q,1,2,3" + "," * line.endswith(",,")] * 2
    data = read_table(write("\n".join(rows)), label="1", as_is="3,4")
    assert (data.X[-1].tolist(), data.schema.numbered_columns) == ([1, 2, 3], 4)


def test_the_header_row_can_be_named(write):
    path = write("x,y,diagnosis\nu,v,diagnosis\n1.5,2,p\n2.5,3,q\n3.5,1,p\n")
    data = read_table(path, label="diagnosis", options=ReadOptions(header_row=2))
    assert data.feature_names == ["u", "v"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n\n,,\n", "is empty"),
        ("site,x,diagnosis\n", "header but no rows"),
        ("site,x,diagnosis\na,1,p\na,2,5,q\n", "row 3: 4 cells where the table has 3"),
        ("site,x,diagnosis\na,1,p\na,2,q\na,3\n", "row 4: 2 cells where the table has 3"),
        ('site,x,diagnosis\na,1,p\na,2,"q\na,3,p\n', "row 3: a quote"),
        ("site,x,diagnosis,\na,1,p,\na,2,5,q,\n", "row 3: 4 cells where the table has 3"),
        ("site,x,diagnosis\n" + "a,1,p\n" * 150 + 'a,2,"q\n', "row 152: a quote"),
        ("site,x,diagnosis\n大阪、,1,pp\n".encode("cp932"), "--encoding"),
        ("a,1,other\nb,2,diagnosis\na,5,diagnosis\nb,3,other\n", "no column 'diagnosis'"),
        ("site,x,x,diagnosis\na,1,2,p\n", "columns 2 and 3 are both called 'x'"),
        ("site,x,diagnose\na,1,p\n", "no column 'diagnosis'.*did you mean 'diagnose'"),
        (gzip.compress(b"site,x,diagnosis\n" + b"a,1,p\n" * 999)[:-20], "cut short"),
        ('[{"site": "a", "diagnosis": "p"}]\n', "JSON document"),
        (np.random.default_rng(0).bytes(3000), "not a table"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "file",
)
def test_a_broken_file_is_refused_with_the_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        read(write(content))


def test_a_missing_file_gets_a_suggestion(write, tmp_path):
    write("x")
    with pytest.raises(InputError, match=r"does not exist; did you mean 'table\.csv'"):
        read(tmp_path / "tabel.csv")


def test_too_many_rows_are_refused_before_they_are_read(write, monkeypatch):
    monkeypatch.setattr(source, "MAX_ROWS", 1000)
    path = write("site,x,diagnosis\n" + "a,1.500000000,p\n" * 5000 + "a row,that,is,broken\n")
    with pytest.raises(InputError, match="the limit is 1,000 rows"):
        read(path)


def test_the_row_limit_is_exact(write, monkeypatch):
    monkeypatch.setattr(source, "MAX_ROWS", 1000)
    text = "site,x,diagnosis\n" + "a,1.5,p\na,1.5,q\n" * 500
    assert len(read(write(text)).X) == 1000
    with pytest.raises(InputError, match="limit"):
        read(write(text + "a,1.5,p\n"))


def test_large_cells_come_in_small_batches_and_are_refused_past_a_total(write, monkeypatch):
    monkeypatch.setattr("mtml_storage.tables.text.BATCH_BYTES", 190_000)
    rows = f"a,1.5,p,{'x' * 20_000}\n" * 300
    path = write(gzip.compress(f"site,x,diagnosis,note\n{rows}".encode()))
    sizes = [len(batch) for batch in open_sources(path, ["site"], ReadOptions())[0].batches]
    assert sum(sizes) == 300 and max(sizes) <= 10
    monkeypatch.setattr(source, "MAX_TEXT_BYTES", 1_000_000)
    with pytest.raises(InputError, match="limit of 1 MB"):
        read(path)


def test_too_many_columns_are_refused(write):
    names = ",".join(f"x{n}" for n in range(source.MAX_COLUMNS))
    with pytest.raises(InputError, match=r"20,002 columns.*PCA"):
        read(write(f"site,diagnosis,{names}\n"))
