"""Public data sets by name, with the credit that is due to their authors."""

import os
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mtml.exceptions import InputError, suggestion
from mtml.experiments.dataset import Dataset
from mtml_storage.datasets import few_rows, multi_task, single_task
from mtml_storage.datasets.files import DataFile

__all__ = ["credit", "data_files", "dataset_names", "load_dataset"]

_UCI = "UCI Machine Learning Repository, CC BY 4.0"
_VOWEL = f"Vowel recognition: Deterding. {_UCI}."
_LETTERS = "Handwritten letters: collected by Kassel at MIT, prepared by Taskar."


class _Entry(NamedTuple):
    load: Callable[[str, Path | None], Dataset]
    credit: str
    files: Collection[DataFile]


def _small(table: single_task.SmallTable, credit: str) -> _Entry:
    return _Entry(table, credit, [table.file])


_CATALOGUE = {
    "digits": _Entry(
        multi_task.digits,
        f"Handwritten digits: Alpaydin and Kaynak, as in scikit-learn. {_UCI}.",
        [],
    ),
    "vowel": _Entry(multi_task.vowel, _VOWEL, [multi_task.VOWEL]),
    "letters": _Entry(multi_task.letters, _LETTERS, [multi_task.LETTERS]),
    "usps": _Entry(
        multi_task.usps, "USPS handwritten digits: Le Cun and colleagues.", [multi_task.USPS]
    ),
    "isolet": _Entry(
        multi_task.isolet, f"Isolet spoken letters: Cole and Fanty. {_UCI}.", multi_task.ISOLET_TEXT
    ),
    **{
        f"coil-{first}-{last}": _Entry(
            partial(multi_task.coil, first=first, last=last),
            "CoIL Challenge 2000: van der Putten and van Someren. "
            "For non-commercial research and education only.",
            multi_task.COIL,
        )
        for first, last in multi_task.COIL_TARGETS
    },
    "vowel-speakers": _Entry(few_rows.vowel_speakers, _VOWEL, [multi_task.VOWEL]),
    "letter-pairs": _Entry(few_rows.letter_pairs, _LETTERS, [multi_task.LETTERS]),
    "heart": _Entry(
        few_rows.heart,
        f"Heart disease: Janosi, Steinbrunn, Pfisterer and Detrano. {_UCI}.",
        few_rows.HEART.values(),
    ),
    "gas-drift": _Entry(
        few_rows.gas_drift,
        f"Gas sensor array drift: Vergara and colleagues, 2012. {_UCI}. Eight of ten batches.",
        few_rows.GAS_DRIFT.values(),
    ),
    "landmine": _Entry(
        few_rows.landmine,
        "Landmines: Xue, Liao, Carin and Krishnapuram, 2007. No licence is stated.",
        [few_rows.LANDMINE],
    ),
    "school": _Entry(
        few_rows.school,
        "Exam scores: Inner London Education Authority, as in MALSAR. The pass mark is ours.",
        [few_rows.SCHOOL],
    ),
    "penguins": _Entry(
        few_rows.penguins, "Palmer penguins: Gorman, Palmer Station LTER. CC0.", [few_rows.PENGUINS]
    ),
    "clinc": _Entry(
        few_rows.clinc,
        "CLINC150 intents: Larson and colleagues, 2019. CC BY 3.0. Embedded by all-MiniLM-L6-v2.",
        [few_rows.CLINC],
    ),
    "iris": _small(single_task.IRIS, f"Iris: Fisher. {_UCI}."),
    "wine": _small(single_task.WINE, f"Wine: Aeberhard and Forina. {_UCI}."),
    "breast-cancer": _small(
        single_task.BREAST_CANCER,
        f"Wisconsin breast cancer: Wolberg and Mangasarian. {_UCI}. "
        "The 16 rows with a missing value are left out.",
    ),
    "pima": _small(single_task.PIMA, "Pima diabetes: Smith and colleagues, NIDDK. OpenML 37."),
    "liver": _small(
        single_task.LIVER,
        f"Liver disorders: BUPA Medical Research and Forsyth. {_UCI}. As in the papers, the label "
        "is column 7, which is a train/test selector and not a diagnosis.",
    ),
    "sonar": _small(single_task.SONAR, f"Sonar: Gorman and Sejnowski. {_UCI}."),
    "ionosphere": _small(single_task.IONOSPHERE, f"Ionosphere: Sigillito and colleagues. {_UCI}."),
}


def dataset_names() -> list[str]:
    """List the public data sets that mtml can load.

    Returns
    -------
    list of str
        The names that `load_dataset` and experiment files take.
    """
    return list(_CATALOGUE)


def load_dataset(name: str, data_dir: str | os.PathLike[str] | None = None) -> Dataset:
    """Load a public data set, downloading it into a cache the first time.

    Parameters
    ----------
    name : str
        One of `dataset_names()`.
    data_dir : str or Path, optional
        A folder with a copy of the data to read instead. Nothing is then downloaded.

    Returns
    -------
    Dataset
        The rows, with their classes and tasks.
    """
    entry = _entry(name)
    folder = None if data_dir is None else Path(data_dir).expanduser()
    return entry.load(name, folder)


def credit(name: str) -> str:
    """Say who made a data set, and on what terms it is shared.

    Parameters
    ----------
    name : str
        One of `dataset_names()`.

    Returns
    -------
    str
        The credit.
    """
    return _entry(name).credit


def data_files(name: str) -> list[DataFile]:
    """The files that a named data set is read from, with their public addresses."""
    return list(_entry(name).files)


def _entry(name: str) -> _Entry:
    if name not in _CATALOGUE:
        raise InputError(f"unknown data set {name!r}: {suggestion(name, _CATALOGUE)}")
    return _CATALOGUE[name]
