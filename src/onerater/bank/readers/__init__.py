"""Bank files to statements. Nothing here touches the database."""

from onerater.bank.readers.csv.mapping import CsvMapping
from onerater.bank.readers.csv.preview import CsvPreview, preview_csv
from onerater.bank.readers.recognise import MappingNeededError, read_statements
from onerater.bank.readers.repeats import find_repeats
from onerater.bank.readers.statement import FILE_BYTES_MAX, Entry, Identity, Statement

__all__ = [
    "FILE_BYTES_MAX",
    "CsvMapping",
    "CsvPreview",
    "Entry",
    "Identity",
    "MappingNeededError",
    "Statement",
    "find_repeats",
    "preview_csv",
    "read_statements",
]
