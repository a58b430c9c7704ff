import pytest

from tests.receivables.desk import ONE, TWO, entries, invoice, pay, receive, state, transfer


@pytest.fixture(autouse=True)
def two_invoices(books):
    books.catalog()
    invoice(books, "100"), invoice(books, "40")
    books.move_to("2026-05-20")


def test_a_guess_is_confirmed_and_its_import_taken_back(books, operator):
    shown = operator.upload(f"09.05.2026;Acme {ONE};-100,00\n".encode())
    assert "No header or balance shows" in shown.text
    refused = operator.press(shown, "Preview", account="Card")
    assert "“Currency”" in refused.text and "currency_column" not in refused.text
    preview = operator.press(refused, "Preview", currency="EUR", debits_are_negative="false")
    assert not entries(books)
    operator.press(preview, "Import statement")
    assert state(books) == ("paid", "0.00")
    preview = operator.follow(operator.open("/bank/imports").link("Take back"))
    assert f"Due on {ONE} €0.00 €100.00" in preview.text
    assert "Taken back" in operator.press(preview, "Take back").text
    assert (entries(books), state(books)) == ([], ("open", "100.00"))


def test_a_doubt_about_a_saved_mapping_opens_it_with_its_account(books, operator):
    shown = operator.upload(b"Date,Amount,Fee\n2026-05-01,5.00,0\n")
    preview = operator.press(shown, "Preview", account="Main", currency="EUR")
    operator.press(preview, "Import statement")
    preview = operator.press(operator.upload(b"Date,Amount,Fee\n2026-05-02,7.00,1\n"), "Preview")
    assert "include the column 'Fee'" in preview.text
    operator.press(preview, "Import statement")
    assert [entry.account for entry in entries(books)] == ["Main", "Main"]


def test_a_search_on_another_tab_hides_nothing_that_waits(books, operator):
    receive(books, transfer("7", "unplaced"))
    assert "unplaced" in operator.open("/bank", view="To match", search="other").text


def test_a_moved_payment_keeps_no_old_share(books, operator):
    pay(books, "40", ONE)
    operator.press(operator.open("/payment/move", id=1), "Move payment", **{"share2.invoice": TWO})
    assert (state(books), state(books, TWO)) == (("open", "100.00"), ("paid", "0.00"))


def test_a_payment_that_a_colleague_has_recorded_is_not_recorded_again(books, operator):
    form = operator.open("/invoice/pay", id=ONE)
    pay(books, "100", ONE)
    assert "was 100.00 and is now 0.00" in operator.press(form, "Record payment").text
    assert len(books.sql("TABLE payments")) == 1
