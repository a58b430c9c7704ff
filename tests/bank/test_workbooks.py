import io
import zipfile
from datetime import date, datetime

import openpyxl
import pytest

from onerater.bank.importing import import_statement
from onerater.bank.readers import preview_csv
from onerater.errors import InvalidInputError, TooLargeError
from tests.receivables.desk import ONE, entries, invoice, state

HEADER = ["Date", "Amount", "Payer", "Text"]
ROWS = [
    [date(2026, 5, 9), 119, "Acme", ONE],
    [datetime.fromisoformat("2026-05-10T14:30"), -(0.1 + 0.2), "Łódź bank", 'Fee;\n"May"'],
]


def workbook(*rows, hidden=(), **more_sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    sheets = {book.create_sheet(name, 0): content for name, content in more_sheets.items()}
    for sheet, content in (sheets | {book["Sheet"]: rows}).items():
        sheet.sheet_state = "hidden" if sheet.title in hidden else "visible"
        for row in content:
            sheet.append(row)
    book.active = book["Sheet"]
    book.save(file)
    return file.getvalue()


def edited(data, old, new):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as before, zipfile.ZipFile(file, "w") as after:
        assert any(old in before.read(name) for name in before.namelist())
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(old, new))
    return file.getvalue()


def test_a_workbook_is_imported_as_its_csv_would_be_and_neither_repeats_the_other(books):
    books.catalog()
    invoice(books, "119")
    books.move_to("2026-05-31")
    data = workbook(["Statement for May"], [], HEADER, *ROWS, Cover=[["Our bank"]])
    changes = {"currency": "EUR", "encoding": "cp1250"}
    assert import_statement(books.engine, data, account="main", changes=changes).matched == 1
    assert [(str(e.date), e.amount, e.counterparty, e.text) for e in entries(books)] == [
        ("2026-05-09", "119.00", "Acme", ONE),
        ("2026-05-10", "-0.30", "Łódź bank", 'Fee; "May"'),
    ]
    assert state(books) == ("paid", "0.00")
    as_csv = f"Date,Amount,Payer,Text\n2026-05-09,119.00,Acme,{ONE}\n".encode()
    for again in (data, workbook(HEADER, *ROWS), as_csv):
        assert import_statement(books.engine, again).added == 0


def test_numbers_are_spelt_so_that_none_is_ambiguous():
    numbers = [1.234, 1234.5, 1e-17, 12345678901234, 1234567.89 + 1e-9]
    rows = preview_csv(workbook(HEADER, *([date(2026, 5, 9), n, "A", "B"] for n in numbers))).rows
    assert [row[1] for row in rows] == ["1.2340", "1234.50", "0.00", "12345678901234", "1234567.89"]


def test_a_size_that_the_sheet_declares_wrongly_cuts_nothing_off():
    data = edited(workbook(HEADER, *ROWS), b'ref="A1:D3"', b'ref="A1:B2"')
    assert [len(row) for row in preview_csv(data).rows] == [4, 4]


def test_payments_on_two_sheets_are_refused_unless_one_is_hidden():
    with pytest.raises(InvalidInputError, match="'June' and 'Sheet' both have"):
        preview_csv(workbook(HEADER, *ROWS, June=ROWS))
    assert len(preview_csv(workbook(HEADER, *ROWS, hidden=["June"], June=ROWS[:1])).rows) == 2


def test_a_damaged_or_empty_workbook_says_so():
    with pytest.raises(InvalidInputError, match="workbook is damaged"):
        preview_csv(edited(workbook(HEADER, *ROWS), b"</sheetData>", b""))
    with pytest.raises(InvalidInputError, match="empty"):
        preview_csv(workbook())


def test_a_workbook_has_limits_on_its_size_unpacked_and_its_cells(monkeypatch):
    data = workbook(HEADER, *ROWS)
    with pytest.raises(TooLargeError, match="5 MB for its styles"):
        preview_csv(edited(data, b"<fonts", b" " * 5_000_000 + b"<fonts"))
    monkeypatch.setattr("onerater.bank.readers.workbook._CELLS_MAX", 11)
    with pytest.raises(TooLargeError, match="limit of 11 cells"):
        preview_csv(data)
