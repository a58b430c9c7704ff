"""One payment in two files is one, and two like payments are two."""

import pytest

from onerater.bank.importing import UnprovenError, import_statement
from onerater.bank.imports import take_back_import
from onerater.bank.readers import CsvMapping
from onerater.errors import InvalidInputError, RefusedError
from tests.bank.readers.files import booking, mt940, transaction
from tests.receivables.desk import ONE, entries, invoice, receive, state

PAYMENT = booking("119", transaction(text="May"))


@pytest.fixture(autouse=True)
def open_invoice(books):
    books.catalog()
    invoice(books, "119")
    books.move_to("2026-06-20")


def load(books, *rows, header="Date,Text,Amount", account="main", **changes):
    data = "\n".join([header, *rows]).encode()
    changes = {"currency": "EUR", "debits_are_negative": True} | changes if account else {}
    return import_statement(books.engine, data, account=account, changes=changes)


def counts(result):
    return result.added, result.known, result.suspected_repeats


def as_before_files_were_kept(books):
    books.sql("UPDATE bank_files SET digest = NULL, reading = NULL")
    books.sql("UPDATE bank_entries SET identifiers = NULL, balance = NULL, day_opening = NULL")
    books.sql("UPDATE csv_mappings SET marks = NULL, accepted = NULL")


@pytest.mark.parametrize("name", ["NtryRef", "TxId", "UETR"])
def test_any_identifier_tells_two_payments_apart(books, name):
    def notify(value, message):
        element = f"<{name}>{value}</{name}>"
        details = transaction(more="" if name == "NtryRef" else f"<Refs>{element}</Refs>")
        entry = booking("119", details, more=element if name == "NtryRef" else "")
        return counts(receive(books, entry, kind="054", name=message))

    assert [notify("A1", 1), notify("B2", 2), notify("A1", 3)] == [(1, 0, 0), (1, 0, 0), (0, 1, 0)]


def test_a_new_entry_number_against_an_equal_reference_is_asked_about(books):
    for number in "AB":
        entry = booking("119", transaction(), reference="R-1", more=f"<NtryRef>{number}</NtryRef>")
        result = receive(books, entry, kind="052")
    assert counts(result) == (1, 0, 1)


def test_a_balance_tells_two_payments_apart(books):
    header = "Date,Text,Amount,Balance"
    load(books, "2026-05-09,May,119,119", header=header)
    assert counts(load(books, "2026-05-09,May,119,238", header=header)) == (1, 0, 0)
    resorted = ("2026-05-09,Fee,-1,-1", "2026-05-09,May,119,118", "2026-05-09,May,119,237")
    assert counts(load(books, *resorted, header=header)) == (2, 1, 1)
    line = ":61:260509C119,NTRFNONREF\n:86:May"
    for data in (mt940(line), mt940(line, "119,", "238,")):
        assert counts(import_statement(books.engine, data)) == (1, 0, 0)


def test_when_nothing_tells_them_apart_a_person_is_asked_once(books):
    receive(books, PAYMENT, kind="054")
    assert counts(receive(books, PAYMENT, kind="054")) == (0, 1, 0)
    assert counts(receive(books, PAYMENT, kind="054", name="2")) == (1, 0, 1)
    assert counts(receive(books, PAYMENT, kind="054", name="2")) == (0, 1, 0)
    assert counts(receive(books, PAYMENT, PAYMENT)) == (0, 2, 0)


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (["2026-05-09,May,119", "2026-05-10,c,3"], (2, 0, 1)),
        (["2026-05-08,z,3", "2026-05-09,May,119"], (1, 1, 0)),
        (["2026-05-09,b,2", "2026-05-09,May,119", "2026-05-10,c,3"], (1, 2, 0)),
    ],
    ids=["meets", "has the whole day", "shares more"],
)
def test_files_that_overlap_are_asked_about_only_where_they_just_meet(books, second, expected):
    load(books, "2026-05-01,a,1", "2026-05-09,b,2", "2026-05-09,May,119")
    assert counts(load(books, *second)) == expected


def test_a_corrected_date_order_needs_the_first_import_taken_back(books):
    row = f"05/06/2026,Acme {ONE},50"
    first = load(books, row, date_order="mdy")
    with pytest.raises(RefusedError, match=f"bank take-back {first.import_id}"):
        load(books, row, date_order="dmy")
    with pytest.raises(RefusedError, match="another account"):
        load(books, row, date_order="mdy", account="other")
    assert counts(load(books, row, text_columns=[])) == (0, 1, 0)
    take_back_import(books.engine, first.import_id)
    load(books, row, date_order="dmy")
    assert ([str(e.date) for e in entries(books)], state(books)) == (
        ["2026-06-05"],
        ("open", "69.00"),
    )


def test_another_download_with_day_and_month_turned_does_not_pay_again(books):
    load(books, f"05/06/2026,Acme {ONE},50", date_order="mdy")
    assert counts(load(books, f"5/6/2026,Acme {ONE},50", date_order="dmy")) == (1, 0, 1)
    assert state(books) == ("open", "69.00")


def test_a_date_in_the_future_is_refused(books):
    with pytest.raises(InvalidInputError, match="2026-07-06, which is in the future"):
        load(books, "07/06/2026,a,5", date_order="mdy")
    assert load(books, "2026-06-21,a,5").added == 1


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("IBAN;DE02120300000000202051\nDate;Amount", "2026-05-01;1", None),
        ("Auftragskonto,Date,Amount", "1000001,2026-05-01,1", "1000002,2026-05-02,1"),
        ("Date,Amount,Balance", "2026-05-01,1,101", "2026-05-02,1,7001"),
    ],
)
def test_a_second_accounts_file_is_not_taken_for_the_firsts(books, header, first, second):
    load(books, first, header=header)
    with pytest.raises(InvalidInputError, match=r"columns of the account 'main'.*Name the account"):
        load(books, second or first, header=header.replace("2051", "2052"), account=None)


def test_a_saved_mapping_meets_its_first_fee_and_its_first_debit(books):
    header = "Date,Amount,Type,Fee"
    load(books, "2026-05-01,5,Credit,0", header=header)
    load(books, "2026-05-02,7,Debit,0", header=header, account=None)
    assert [entry.amount for entry in entries(books)] == ["5.00", "-7.00"]
    with pytest.raises(UnprovenError, match="'Fee'"):
        load(books, "2026-05-03,9,Credit,1", header=header, account=None)


def test_an_older_mapping_adds_nothing_again_and_gains_the_columns_that_it_missed(books):
    header, row = "ID,Date,Text,Subject,Amount,Statut", "T-1,2026-05-09,Acme,May,119,Exécuté"
    fields = {"date_column": "Date", "amount_column": "Amount", "text_columns": ["Text"]}
    older = CsvMapping(account="main", currency="EUR", **fields)
    import_statement(books.engine, f"{header}\n{row}".encode(), mapping=older)
    as_before_files_were_kept(books)
    assert counts(load(books, row, header=header, account=None)) == (0, 1, 0)
    declined = load(books, f"T-2,2026-05-10,{ONE},,119,Refusé", header=header, account=None)
    assert (declined.added, declined.not_booked) == (0, 1)
    as_before_files_were_kept(books)
    books.sql("DELETE FROM csv_mappings")
    assert counts(load(books, row, header=header)) == (0, 1, 0)
