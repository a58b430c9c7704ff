"""CSV as people save it: the one place that reads and writes tables.

with open_table(path, required=["id", "time"], optional=["value"]) as table:
    times, values = table.dates("time"), table.numbers("value")
    for line, cells in table:
        store(cells["id"], times.read(cells["time"], line), values.read(cells["value"], line))
"""

from onerater.spreadsheets.dates import DateOrder, DateReader
from onerater.spreadsheets.numbers import DecimalMark, NumberReader
from onerater.spreadsheets.table import Row, Table, open_table
from onerater.spreadsheets.writing import csv_cell, write_csv

__all__ = [
    "DateOrder",
    "DateReader",
    "DecimalMark",
    "NumberReader",
    "Row",
    "Table",
    "csv_cell",
    "open_table",
    "write_csv",
]
