"""The multi-task paper's five data sets, and the bundled digits, divided into tasks."""

import io
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase

import numpy as np

from mtml.experiments.dataset import Dataset
from mtml_storage.datasets.files import UCI, DataFile, parse_matlab, parse_numbers

LETTER_PAIRS = ("ce", "gy", "mn", "ag", "ij", "ao", "ft", "hn")
DIGIT_PAIRS = ("01", "23", "45", "67", "89")
COIL_TARGETS = ((14, 15), (16, 18), (32, 34), (35, 36), (73, 74))
ISOLET_GROUP_SIZES = (1560, 1560, 1560, 1558, 1559)
DIGIT_TASKS = 5


def _parse_letters(content: bytes) -> np.ndarray:
    """The letter's place in the alphabet, then its 128 pixels."""
    return np.loadtxt(
        io.BytesIO(content),
        usecols=[1, *range(6, 134)],
        converters={1: ascii_lowercase.index},
        encoding="ascii",
        ndmin=2,
    )


def _parse_isolet_text(content: bytes, sizes: Sequence[int]) -> np.ndarray:
    groups = np.split(parse_numbers(content), np.cumsum(sizes)[:-1])
    return np.vstack([_in_canonical_order(group) for group in groups])


def _parse_isolet_matlab(content: bytes) -> np.ndarray:
    variables = parse_matlab(content)
    return _in_canonical_order(np.column_stack([variables["fea"], variables["gnd"]]))


def _in_canonical_order(table: np.ndarray) -> np.ndarray:
    """Isolet's two forms order their rows differently, and must give the same splits."""
    table = table.round(4) + 0.0  # adding zero turns -0.0 into 0.0
    return table[np.lexsort(table.T)]


VOWEL = DataFile(
    "vowel/vowel-context.data",
    f"{UCI}undocumented/connectionist-bench/vowel/vowel-context.data",
    parse_numbers,
    "c4ec54e3dbcfb59725f8f4d0cb925b9cbeb4ffcc67a02ada6cd7b9bf1f05b0ff",
)
LETTERS = DataFile(
    "letter/letter.data.gz",
    "https://ai.stanford.edu/~btaskar/ocr/letter.data.gz",
    _parse_letters,
    "926768e483b79a6f1ef9751dd8d8e4ca88972cf5bb21f730c668dba347a7ecd2",
)
USPS = DataFile(
    "usps/zip.train.gz",
    "https://hastie.su.domains/ElemStatLearn/datasets/zip.train.gz",
    parse_numbers,
    "2ce7cc7620127449080d7518755eb8dc68a06a04f4695250ffda998b0d798778",
)
COIL = tuple(
    DataFile(f"coil2000/{name}", f"{UCI}tic-mld/{name}", parse_numbers, checksum)
    for name, checksum in {
        "ticdata2000.txt": "537b7ae4ad619a67e2e100e5289412808ec4663c1dd4d6e27c4d2186baadd8cd",
        "ticeval2000.txt": "a07a9f2550fbea0be8dd164a203a5983fb180eb1ac8704d631f584359346c972",
        "tictgts2000.txt": "18c8a6e15afdc25b7e4f658c33bc553c8f0e0ec8b7446bceed07080ae19a2261",
    }.items()
)
ISOLET_TEXT = (
    DataFile(
        "isolet/isolet1+2+3+4.data.Z",
        f"{UCI}isolet/isolet1+2+3+4.data.Z",
        partial(_parse_isolet_text, sizes=ISOLET_GROUP_SIZES[:4]),
        "398d253e9cc84dd5645b1663801982ff257f5ad2fab7b98851cf560e4f23ade6",
    ),
    DataFile(
        "isolet/isolet5.data.Z",
        f"{UCI}isolet/isolet5.data.Z",
        partial(_parse_isolet_text, sizes=ISOLET_GROUP_SIZES[4:]),
        "37c9f966ab7fe218abfb1fb54155f2c1f10961ae5e11dc1712e19e822d552b23",
    ),
)
ISOLET_MATLAB = tuple(
    DataFile(f"isolet/Isolet{group}.mat", None, _parse_isolet_matlab, checksum)
    for group, checksum in enumerate(
        (
            "9b282b888cee3a16e0bac19aab0c83fdd9efdfc867a7ffdddaf476ddb1d58dc9",
            "2bde523d6314c7a00223fcf59993d9c3f943c6eef829cc677e040d994898e506",
            "57613a949d69a8402adf56922081a3765e56b7203b3bf1780e4fda2402cb6a12",
            "ec66d354329088e3faac5f0292e0292e2da80d732d9f9c3a28875d8b093c0f51",
            "37c9f966ab7fe218abfb1fb54155f2c1f10961ae5e11dc1712e19e822d552b23",
        ),
        start=1,
    )
)


def digits(name: str, data_dir: Path | None) -> Dataset:
    """scikit-learn's digits, scaled to [0, 1], each class dealt round five tasks."""
    from sklearn.datasets import load_digits

    pixels, digit = load_digits(return_X_y=True)
    task = np.empty(len(digit), dtype=int)
    task[np.argsort(digit, kind="stable")] = np.arange(len(digit)) % DIGIT_TASKS
    return Dataset(name, pixels / 16, digit, np.char.add("group ", (task + 1).astype(str)))


def vowel(name: str, data_dir: Path | None) -> Dataset:
    """A task per gender. Speakers 9 to 15 are the test rows."""
    table = VOWEL.read(data_dir)
    gender = np.array(["men", "women"])[table[:, 2].astype(int)]
    return Dataset(name, table[:, 3:13], table[:, 13].astype(int), gender, is_test=table[:, 1] >= 8)


def letters(name: str, data_dir: Path | None) -> Dataset:
    """Eight pairs of letters. The rows of a, g and n serve two tasks each."""
    table = LETTERS.read(data_dir)
    letter = np.array(list(ascii_lowercase))[table[:, 0].astype(int)]
    return pairs_as_tasks(name, table[:, 1:], letter, LETTER_PAIRS)


def usps(name: str, data_dir: Path | None) -> Dataset:
    """Five pairs of digits."""
    table = USPS.read(data_dir)
    return pairs_as_tasks(name, table[:, 1:], table[:, 0].astype(int).astype(str), DIGIT_PAIRS)


def coil(name: str, data_dir: Path | None, first: int, last: int) -> Dataset:
    """A task for each of the variables `first` to `last`, predicted from all the others."""
    training, evaluation, caravan = (file.read(data_dir) for file in COIL)
    table = np.vstack([training, np.hstack([evaluation, caravan])])
    targets = np.arange(first, last + 1)
    others = np.setdiff1d(np.arange(1, table.shape[1] + 1), targets)
    rows = np.tile(np.arange(len(table)), len(targets))
    variable = np.repeat(targets, len(table))
    return Dataset(
        name,
        table[:, others - 1][rows],
        # The same code means something else in each variable, so tasks share no label.
        np.array([f"{v}={table[row, v - 1]:.0f}" for row, v in zip(rows, variable, strict=True)]),
        np.char.add("variable ", variable.astype(str)),
        groups=rows,
        is_test=rows >= len(training),
        feature_names=[f"variable {number}" for number in others],
    )


def isolet(name: str, data_dir: Path | None) -> Dataset:
    """A task per group of thirty speakers, from five MATLAB files or else UCI's two."""
    as_matlab = data_dir and all((data_dir / file.path).is_file() for file in ISOLET_MATLAB)
    table = np.vstack(
        [file.read(data_dir) for file in (ISOLET_MATLAB if as_matlab else ISOLET_TEXT)]
    )
    letter = np.array(list(ascii_uppercase))[table[:, -1].astype(int) - 1]
    group = np.repeat([f"group {number}" for number in range(1, 6)], ISOLET_GROUP_SIZES)
    return Dataset(name, table[:, :-1], letter, group)


def pairs_as_tasks(name: str, X: np.ndarray, y: np.ndarray, pairs: Sequence[str]) -> Dataset:
    members = [np.flatnonzero(np.isin(y, list(pair))) for pair in pairs]
    rows = np.concatenate(members)
    task = np.repeat(["/".join(pair) for pair in pairs], [len(part) for part in members])
    return Dataset(name, X[rows], y[rows], task, groups=rows)
