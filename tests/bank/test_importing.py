from concurrent.futures import ThreadPoolExecutor

import pytest

from onerater.bank.importing import import_statement
from onerater.bank.mappings import forget_mapping, list_mappings
from onerater.bank.readers import MappingNeededError
from onerater.bank.views import EntryFilter, list_entries
from onerater.errors import InvalidInputError
from onerater.previews.confirming import preview
from tests.bank.readers.files import ACCOUNT, booking, camt, mt940, statement, transaction
from tests.receivables.desk import ONE, TWO, credit, entries, invoice, receive, state, transfer

CSV = f"Date,Amount,Text\n2026-05-09,119.00,Acme {ONE}\n2026-05-09,119.00,Acme {ONE}\n".encode()


@pytest.fixture(autouse=True)
def first_invoice(books):
    books.catalog()
    invoice(books, "238")
    books.move_to("2026-05-31")


def import_first_csv(books, account="main", data=CSV):
    return import_statement(books.engine, data, account=account, changes={"currency": "EUR"})


def test_two_identical_rows_are_two_payments_however_often_imported(books):
    assert import_first_csv(books).matched == 2
    again = import_statement(books.engine, CSV)
    assert (again.added, again.known) == (0, 2)
    assert (state(books), credit(books)) == (("paid", "0.00"), "0.00")


def test_a_mapping_is_found_by_its_header_unless_two_accounts_share_it(books):
    with pytest.raises(MappingNeededError):
        import_statement(books.engine, CSV)
    import_first_csv(books)
    assert import_statement(books.engine, b"TEXT;date;amount\nx;2026-05-10;1.00\n").added == 1
    with pytest.raises(MappingNeededError):
        import_statement(books.engine, b"Date,Amount,Memo\n2026-05-10,1.00,x\n")
    savings = CSV.replace(b"05-09", b"05-21")
    import_first_csv(books, "savings", savings)
    with pytest.raises(InvalidInputError, match="Name the account"):
        import_statement(books.engine, CSV)
    assert import_statement(books.engine, savings, account="savings").accounts == ["savings"]
    forget_mapping(books.engine, "savings")
    assert [mapping.account for mapping in list_mappings(books.engine)] == ["main"]


def test_concurrent_imports_add_nothing_twice(books):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: receive(books, transfer("100", ONE, "Acme")), range(4)))
    assert sorted(result.added for result in results) == [0, 0, 0, 1]
    assert state(books) == ("open", "138.00")


def test_a_preview_stores_nothing(books):
    data = camt(statement(transfer("238", ONE)))
    assert preview(books.engine, lambda engine: import_statement(engine, data)).result.matched == 1
    assert (entries(books), state(books)) == ([], ("open", "238.00"))


def test_statements_that_overlap_in_one_file_add_each_entry_once(books):
    first, second = transfer("1", "a"), transfer("2", "b")
    data = camt(statement(first, balances=(0, 1)), statement(first, second, balances=(0, 3)))
    assert import_statement(books.engine, data).added == 2


@pytest.mark.parametrize("order", [("053", "054"), ("054", "053")])
def test_a_batch_given_as_a_sum_and_in_detail_counts_once_in_detail(books, order):
    invoice(books, "62")
    details = transaction("A", ONE, "238"), transaction("B", TWO, "62")
    for kind in order * 2:
        parts = details if kind == "054" else ()
        receive(books, booking("300", *parts, reference="BATCH-77"), kind=kind)
    assert [(e.amount, e.invoices) for e in entries(books)] == [("238.00", [ONE]), ("62.00", [TWO])]


@pytest.mark.parametrize("account", [ACCOUNT, "12030000/202051"])
def test_the_same_day_in_another_format_is_left_to_a_person(books, account):
    receive(books, transfer("119", ONE, "Acme"))
    data = mt940(f":61:2605090509C119,NTRFNONREF\n:86:SEPA CREDIT {ONE}")
    result = import_statement(books.engine, data.replace(ACCOUNT.encode(), account.encode()))
    assert (result.suspected_repeats, state(books)) == (1, ("open", "119.00"))


def test_two_notifications_of_equal_amounts_on_one_day_are_both_matched(books):
    invoice(books, "238", customer="bolt")
    assert [receive(books, transfer("238", n), kind="054").matched for n in (ONE, TWO)] == [1, 1]


def test_gaps_in_and_between_statements_are_reported_until_filled(books):
    def warnings(day, *balances):
        return receive(books, transfer("10", "x", day=f"2026-05-{day}"), balances=balances).warnings

    assert warnings("01", 0, 10) == []
    [gap] = warnings("20", 20, 30)
    assert "moved by 10.00 EUR between 2026-05-01 and 2026-05-20" in gap
    assert warnings("10", 10, 20) == []
    [inside] = warnings("25", 30, 45)
    assert "by 5.00 EUR" in inside


def test_entries_are_paged_and_filtered(books):
    receive(
        books,
        transfer("1", "50%"),
        transfer("2", ONE, "Acme"),
        transfer("3", "x", day="2026-05-01"),
    )
    waiting = EntryFilter(waiting=True)
    first = list_entries(books.engine, waiting, limit=1)
    second = list_entries(books.engine, waiting, after=first.next)
    assert [entry.amount for entry in first.items + second.items] == ["3.00", "1.00"]
    assert len(list_entries(books.engine, EntryFilter(search="%")).items) == 1
