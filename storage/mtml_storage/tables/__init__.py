"""Users' tables: reading them as they were saved, and writing results safely."""

from mtml_storage.tables.reading import read_table
from mtml_storage.tables.schema import TableData
from mtml_storage.tables.source import ReadOptions

__all__ = ["ReadOptions", "TableData", "read_table"]
