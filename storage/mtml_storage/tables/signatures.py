"""Tells a file's format by its first bytes, and how to convert one that mtml does not read."""

import re
from enum import Enum


class Format(Enum):
    """The binary formats that are read, with the pattern of their first bytes."""

    NUMPY = rb"\x93NUMPY"
    ZIP = rb"PK\x03\x04"
    OLD_OFFICE = rb"\xd0\xcf\x11\xe0"
    PARQUET = rb"PAR1[\x00-\x1f]"
    FEATHER = rb"ARROW1\0\0|FEA1\0|\xff\xff\xff\xff"
    MATLAB = rb"MATLAB \d\.\d MAT-file"
    STATA = rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01"
    SPSS = rb"\$FL[23]@\(#\)"
    SPSS_PORTABLE = rb".{0,240}SPSS PORT FILE"
    SAS = rb"\0{12}\xc2\xea\x81\x60"
    SAS_TRANSPORT = rb"HEADER RECORD\*{7}LIB"
    R = rb"(RD[XAB][23]\n)?([XB]\n(\0\0\0[\x02\x03]|[\x02\x03]\0\0\0)|A\r?\n[23]\r?\n\d{6}\r?\n)"


_EXPORT = "export the table as CSV from the program that made it"
_UNPACK = "unpack it first"
# The pattern of the first bytes, then what the file is and how to convert it.
_OTHER_FORMATS = {
    rb"\x89HDF\r\n": ("an HDF5 or netCDF file", "save its table as Parquet or its arrays as .npz"),
    rb"CDF[\x01\x02\x05]": ("a netCDF file", "save it with xarray's to_dataframe().to_parquet()"),
    rb"\x80[\x02-\x05](\x95|[c}\](])": (
        "a Python pickle, which is unsafe to load",
        "if you trust it, convert it with pandas.read_pickle(...).to_parquet(...)",
    ),
    rb"SQLite format 3\0": ("an SQLite database", "export a table with sqlite3 -header -csv"),
    rb".{8}DUCK.\0": ("a DuckDB database", "export a table with COPY name TO 'table.parquet'"),
    rb"\0\x01\0\0Standard (Jet|ACE) DB": ("an Access database", _EXPORT),
    rb"ORC[\0-\x08\n\x0e-\x1f\x80-\xff].{0,60}[\0-\x08]": (
        "an ORC file",
        "convert it with pandas.read_orc(...).to_parquet(...)",
    ),
    rb"Obj\x01": ("an Avro file", "convert it with polars.read_avro(...).write_parquet(...)"),
    rb"\0{12}\xc2\xea\x81\x63": (
        "a SAS catalog of value labels",
        "name the .sas7bdat file, and keep this beside it as formats.sas7bcat",
    ),
    rb"\*\*COMPRESSED\*\*": ("a SAS CPORT file", "restore it with PROC CIMPORT, as .sas7bdat"),
    rb"\xff\xff\0\0.\0\0\0": ("a JMP table", _EXPORT),
    rb"[\x03\x30\x83\x8b].[\x01-\x0c][\x01-\x1f].{8}\0\0": ("a dBase table", _EXPORT),
    rb"%PDF-": ("a PDF document", "copy its table into a spreadsheet, and save that"),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*": (
        "an image",
        "give a table with a row of measurements, or an embedding, for each image",
    ),
    rb"7z\xbc\xaf": ("a 7-Zip archive", _UNPACK),
    rb"Rar!\x1a": ("a RAR archive", _UNPACK),
    rb".{257}ustar[\0 ]": ("a tar archive", _UNPACK),
    rb"\x1f\x9d": ("a .Z archive", "unpack it first, with gzip -d"),
    rb"\x04\x22\x4d\x18": ("an LZ4 archive", _UNPACK),
}
# Inside a zip archive, the name of a member tells the format.
_OTHER_ARCHIVES = {
    r"word/document\.xml": ("a Word document", "copy its table into a spreadsheet, and save that"),
    r"Index/Document\.iwa": ("an Apple Numbers document", _EXPORT),
    r".*/data\.pkl": ("a PyTorch file", "save its tensors with numpy.savez"),
}
START_BYTES = 512


def find_format(start: bytes) -> Format | None:
    """The binary format that a file with these first bytes has, if it is one that is read."""
    return next((kind for kind in Format if re.match(kind.value, start, re.DOTALL)), None)


def conversion_advice(start: bytes, members: list[str]) -> str | None:
    """What a file of another known format is, and how to make a table of it."""
    for pattern, (name, fix) in _OTHER_FORMATS.items():
        if re.match(pattern, start, re.DOTALL):
            return f"is {name}; {fix}"
    for member, (name, fix) in _OTHER_ARCHIVES.items():
        if any(re.fullmatch(member, each) for each in members):
            return f"is {name}; {fix}"
    return None
