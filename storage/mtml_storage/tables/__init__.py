"""Users' tables: reading them as they were saved, and writing results safely."""

from mtml_storage.options import ReadOptions
from mtml_storage.tables.reading import read_table
from mtml_storage.tables.schema import TableData

__all__ = ["ReadOptions", "TableData", "read_table"]
