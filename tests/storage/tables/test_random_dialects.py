"""Random tables, written in random dialects, come back as they were."""

import bz2
import gzip
import lzma
import random
from dataclasses import dataclass

import numpy as np

from mtml import InputError
from mtml_storage.tables import ReadOptions, read_table

CLASSES = [
    ["yes", "no"],
    ["0", "1", "2"],
    ["007", "7"],
    ["sévère", "µ-type", "25 €"],
    ["New York", "São Paulo"],
    ["a, b", "c; d", "e|f"],
    ["O'Neil", '5" disk'],
]
LEVELS = ["red", "green", "dark blue"]
ENCODINGS = ["utf-8", "utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
PACKERS = [bytes, bytes, gzip.compress, lambda data: bz2.compress(data, 1), lzma.compress]


@dataclass
class Case:
    data: bytes
    label: str
    header_row: int
    decimal: str
    X: np.ndarray
    labels: list
    dialect: dict


def random_column(rng, rows):
    """Its values, and its features."""
    kind = rng.choice(["counts", "measured", "measured", "sparse", "text"])
    if kind == "text":
        values = rng.sample(LEVELS * rows, rows - 6) + LEVELS * 2
        return values, [[value == level for value in values] for level in sorted(LEVELS)]
    if kind == "counts":
        values = [rng.randrange(9) for _ in range(rows)]
    else:
        digits, scale = rng.randint(1, 4), rng.choice([1, 30, 2000])
        values = [round(rng.gauss(0, scale), digits) for _ in range(rows)]
    if kind == "sparse":
        values[1:-3] = [value if rng.random() < 0.6 else np.nan for value in values[1:-3]]
    return values, [values]


def random_case(rng):
    rows, classes = rng.choice([12, 30, 140]), rng.choice(CLASSES)
    columns, features = zip(
        *(random_column(rng, rows) for _ in range(rng.randint(1, 5))), strict=True
    )
    labels, at = (
        rng.sample(classes * rows, rows - 4) + classes[:2] * 2,
        rng.randint(0, len(columns)),
    )
    columns = [*columns[:at], labels, *columns[at:]]
    names = ["class" if c == at else f"m{c}" for c in range(len(columns))]

    separator = rng.choice([",", ",", ", ", ";", "\t", "|", " ", "aligned", "tabs"])
    is_gap = separator in (" ", "aligned", "tabs")
    decimal, quote, always = rng.choice("..,"), rng.choice('""\''), rng.random() < 0.3
    absent = rng.choice(["NA", "?", "NaN"] + [""] * 3 * (not is_gap))
    header = rng.choice(["names", "names", "none", "none", "NumPy"] + ["R"] * (separator != "tabs"))
    end = "" if is_gap or header == "R" else rng.choice(["", "", separator])

    def cell(value):
        if value != value:
            return absent
        text = value if isinstance(value, str) else str(value).replace(".", decimal)
        marks = [quote, '"', ",", ";", "|"] if isinstance(value, str) else [separator[0]]
        marks += [" "] * (separator in (" ", "aligned"))
        if (always and isinstance(value, str)) or any(mark in text for mark in marks):
            return quote + text.replace(quote, 2 * quote) + quote
        return text

    def line(cells):
        if separator == "aligned":
            return " ".join(text.rjust(12) for text in cells)
        if separator == "tabs":
            return "".join(text + "\t" * (1 + (len(text) < 4)) for text in cells[:-1]) + cells[-1]
        return separator.join(cells) + end

    table = [list(map(cell, row)) for row in zip(*columns, strict=True)]
    if header == "R":
        table = [[cell(str(number)), *cells] for number, cells in enumerate(table, 1)]
    if separator == "tabs":  # The same gap in every row would be an empty column.
        table[1][0] += "\t\t"
    lines = rng.choice([[], [], [], ["Results"], ["# exported, today", ""]])
    header_row = 0 if header == "none" else len(lines) + 1
    if header_row:
        lines = [*lines, "# " + line(names) if header == "NumPy" else line([*map(cell, names)])]
    newline, encoding = rng.choice(["\n", "\r\n", "\r"]), rng.choice(ENCODINGS)
    text = newline.join(lines + list(map(line, table))) + rng.choice(["", newline, 2 * newline])
    by_position = header == "none" or (header == "names" and rng.random() < 0.3)
    return Case(
        rng.choice(PACKERS)(text.encode(encoding)),
        str(at + 1) if by_position else "class",
        header_row,
        decimal,
        np.array([feature for group in features for feature in group], dtype=float).T,
        labels,
        {"separator": separator, "header": header, "encoding": encoding, "text": text[:300]},
    )


def read_back(case, path):
    """The table, after at most one answer to each question, and how many were asked."""
    path.write_bytes(case.data)
    answers = {}
    while True:
        try:
            return read_table(path, label=case.label, options=ReadOptions(**answers)), len(answers)
        except InputError as error:
            asked = [key for key in ("header_row", "decimal") if f"--{key[:6]}" in str(error)]
            assert asked and asked[0] not in answers, (str(error), case.dialect)
            answers[asked[0]] = getattr(case, asked[0])


def test_random_tables_in_random_dialects_are_read_back(tmp_path):
    questions = 0
    for seed in range(200):
        case = random_case(random.Random(seed))
        data, asked = read_back(case, tmp_path / "table")
        is_measured = ~np.isnan(case.X).all(axis=1)
        np.testing.assert_array_equal(data.X, case.X[is_measured], err_msg=str(case.dialect))
        assert data.labels.tolist() == np.array(case.labels)[is_measured].tolist(), case.dialect
        questions += asked
    assert questions < 10
