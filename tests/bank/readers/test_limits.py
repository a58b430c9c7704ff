import pytest

from onerater.bank.readers import CsvMapping, read_statements
from onerater.errors import TooLargeError
from tests.bank.readers.files import booking, camt, statement, transaction

MAPPING = CsvMapping(
    account="main", currency="EUR", date_column=0, amount_column=1, text_columns=[2]
)


def as_camt(count):
    return camt(statement(*[booking("1")] * count))


def as_one_batch(count):
    return camt(statement(booking(str(count), *[transaction("A", "Thanks", "1")] * count)))


def as_mt940(count):
    movements = ":61:260501C1,00NTRFNONREF\n" * count
    return f":20:1\n:25:123\n:60F:C260501EUR0,\n{movements}:62F:C260501EUR{count},\n".encode()


def as_csv(count):
    return b"2026-05-01,1.00,Thanks\n" * count


@pytest.mark.parametrize("file_of", [as_camt, as_one_batch, as_mt940, as_csv])
def test_one_payment_past_the_limit_is_refused(monkeypatch, file_of):
    monkeypatch.setattr("onerater.bank.readers.statement.PAYMENTS_MAX", 3)
    [read] = read_statements(file_of(3), MAPPING)
    assert sum(len(entry.payments) for entry in read.entries) == 3
    with pytest.raises(TooLargeError, match="limit of 3 payments"):
        read_statements(file_of(4), MAPPING)


def test_the_limit_on_a_camt_batch_is_not_one_on_the_file(monkeypatch):
    monkeypatch.setattr("onerater.bank.readers.camt._ENTRY_BYTES_MAX", 100_000)
    many = as_camt(3_000)
    assert len(many) > 300_000
    assert len(read_statements(many)[0].entries) == 3_000
    with pytest.raises(TooLargeError, match="limit for one batch"):
        read_statements(as_one_batch(3_000))


@pytest.mark.parametrize(
    ("limit", "size", "what"),
    [
        ("csv.lines._LINES_MAX", 3, "lines"),
        ("csv.cells._CELLS_MAX", 12, "cells"),
        ("csv.cells._FILLED_CELLS_MAX", 9, "filled cells"),
    ],
)
def test_a_csv_file_has_limits_on_its_lines_and_cells(monkeypatch, limit, size, what):
    monkeypatch.setattr(f"onerater.bank.readers.{limit}", size)
    row = b"2026-05-01,1.00,Thanks,\n"
    assert len(read_statements(row * 3, MAPPING)[0].entries) == 3
    with pytest.raises(TooLargeError, match=f"limit of {size} {what}"):
        read_statements(row * 4, MAPPING)
