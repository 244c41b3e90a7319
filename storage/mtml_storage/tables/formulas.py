"""Keeps a spreadsheet from running a cell of CSV as a formula, in a way that reads back.

Text such as `=1+1` or `-ve` is written with an apostrophe in front, and read without it. Text that
looks protected already gets a further apostrophe, so that it comes back as it was too.
"""

import pyarrow as pa
import pyarrow.compute as pc

from mtml_storage.tables.source import Batch, Source

_FORMULA = r"^'*(?:[\t\r]|\s*[-+=@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}])"
_HARMLESS = r"^[-+](?:[0-9.,' \x{A0}]*(?:[eE][-+]?[0-9]+)?%?|-+)$"


def protect(column: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    risky = pc.match_substring_regex(column, _FORMULA)
    if not pc.any(risky).as_py():
        return column
    risky = pc.and_not(risky, pc.match_substring_regex(column, _HARMLESS))
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def unprotect(column: pa.Array) -> pa.Array:
    """Undo `protect`."""
    is_marked = pc.starts_with(column, "'")
    if not pc.any(is_marked).as_py():
        return column
    is_protected = pc.and_(is_marked, pc.match_substring_regex(column, _FORMULA))
    return pc.if_else(is_protected, pc.utf8_slice_codeunits(column, 1), column)


def unprotect_table(source: Source) -> None:
    """Undo `protect` in the header and in every cell of a table of text."""
    source.header = unprotect(pa.array(source.header, pa.string())).to_pylist()
    source.batches = (
        Batch([unprotect(column) for column in batch.columns], batch.rows)
        for batch in source.batches
    )
