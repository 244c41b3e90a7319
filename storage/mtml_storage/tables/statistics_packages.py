"""Reads the files of Stata, SPSS and SAS, with their value labels and declared missing values."""

from pathlib import Path
from typing import Any

from mtml_storage.tables.source import (
    MAX_CELLS,
    MAX_ROWS,
    Source,
    check_size,
    import_extra,
    refusing,
)
from mtml_storage.tables.typed import to_arrow
from mtml_storage.tables.value_labels import hold_labelled


def open_stata(source: Source) -> None:
    from pandas.io.stata import StataReader

    with (
        refusing(f"{source} is not a readable Stata file"),
        source.path.open("rb") as file,
        StataReader(file, convert_categoricals=False) as reader,
    ):
        frame = reader.read(nrows=_rows_to_read(source, len(reader.variable_labels())))
        # pandas applies labels only if they all differ, and names each column's set only here.
        label_sets = reader.value_labels()
        labels = {n: label_sets.get(s, {}) for n, s in zip(frame, reader._lbllist, strict=True)}
    _hold(source, frame, labels)


def open_spss(source: Source) -> None:
    _open_with_readstat(source, "SPSS", "read_sav")


def open_spss_portable(source: Source) -> None:
    _open_with_readstat(source, "SPSS", "read_por")


def open_sas(source: Source) -> None:
    _open_with_readstat(source, "SAS", "read_sas7bdat")


def open_sas_transport(source: Source) -> None:
    _open_with_readstat(source, "SAS", "read_xport")


def _open_with_readstat(source: Source, package: str, function: str) -> None:
    """ReadStat makes every declared missing value NaN, ranges and SAS's `.A` included."""
    pyreadstat = import_extra("pyreadstat", source, package)
    read = getattr(pyreadstat, function)
    options = {"encoding": source.options.encoding} if source.options.encoding else {}
    fix = "save it again, or name its encoding with --encoding"
    with (
        refusing(f"{source} is not a readable {package} file", fix),
        source.path.open("rb") as file,
    ):
        _, about = read(file, metadataonly=True, **options)
        check_size(source, about.number_rows or 0, about.number_columns)
        file.seek(0)
        frame, about = read(file, row_limit=_rows_to_read(source, about.number_columns), **options)
    labels = about.variable_value_labels
    if package == "SAS" and (catalog := _sas_catalog(source.path)):
        with refusing(f"{catalog} is not a readable SAS catalog", "move it out of the folder"):
            label_sets = pyreadstat.read_sas7bcat(catalog, **options)[1].value_labels
        labels = {n: label_sets.get(s, {}) for n, s in about.variable_to_label.items()}
        source.note(f"took the value labels from {catalog.name}")
    _hold(source, frame, labels)


def _sas_catalog(table: Path) -> Path | None:
    """SAS keeps value labels in a second file."""
    catalogs = table.with_suffix(".sas7bcat"), table.with_name("formats.sas7bcat")
    return next(filter(Path.is_file, catalogs), None)


def _rows_to_read(source: Source, columns: int) -> int:
    """One row past the limit, which is enough to refuse a file that does not tell its length."""
    check_size(source, 0, columns)
    return min(MAX_ROWS, MAX_CELLS // max(columns, 1)) + 1


def _hold(source: Source, frame: Any, labels: dict[str, Any]) -> None:
    check_size(source, *frame.shape)
    hold_labelled(source, {name: to_arrow(values) for name, values in frame.items()}, labels)
