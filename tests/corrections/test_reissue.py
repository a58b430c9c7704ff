import pytest

from onerater.errors import RefusedError
from onerater.invoices.views import get_invoice
from onerater.receivables.adjustments import WriteOff, write_off
from tests.books import plan
from tests.corrections.shorthand import (
    assert_sound,
    cancel,
    correct,
    documents,
    metered,
    reissue,
    set_customer,
)
from tests.receivables.desk import (
    ONE,
    THREE,
    TWO,
    credit,
    credit_note,
    foreign_invoice,
    invoice,
    pay,
    state,
)

FRENCH = {"name": "Acme SAS", "country": "FR", "vat_id": "FR40303265045"}


def test_an_invoice_is_replaced_with_the_right_tax_and_its_usage_stays_correctable(books):
    metered(books, 40200, 10000)
    set_customer(books, **FRENCH)
    done = reissue(books, ONE, reason="Wrong VAT")
    assert (done.credit_note.total, done.credit_note.customer_name) == ("-597.38", "acme")
    new = done.invoice
    assert (new.total, new.tax_category, new.customer_name) == (
        "502.00",
        "reverse_charge",
        "Acme SAS",
    )
    assert (new.replaces, get_invoice(books.engine, ONE).replaced_by) == (ONE, TWO)
    correct(books, "e0001", 0)
    books.sweep("2026-06-01")
    assert documents(books)[3:] == [("CN-000002", "-402.00", TWO)]
    assert (state(books), state(books, TWO)) == (("void", "0.00"), ("open", "100.00"))
    assert_sound(books)


def test_twice_in_a_row_after_a_payment_a_credit_and_a_correction(books):
    metered(books, 8000, 2000)
    pay(books, "30", ONE)
    credit_note(books, amount="5")
    correct(books, "e0002", 0)
    books.sweep("2026-06-01")
    set_customer(books, tax_percent=7)
    [line] = reissue(books, ONE).invoice.lines
    assert (line.type, line.quantity, line.unit_price, line.amount) == (
        "reissued",
        "8000",
        "0.01",
        "80.00",
    )
    set_customer(books, tax_percent=10)
    last = reissue(books, TWO, po_number="PO-7").invoice
    assert (last.number, last.total, last.amount_due, last.po_number) == (
        THREE,
        "88.00",
        "58.00",
        "PO-7",
    )
    with pytest.raises(RefusedError, match=f"replaced by {THREE}"):
        reissue(books, ONE)
    correct(books, "e0001", 0)
    books.sweep("2026-07-01")
    assert (books.totals()[-1], state(books, THREE)[1], credit(books)) == (
        "-88.00",
        "0.00",
        "30.00",
    )
    assert_sound(books)


def test_late_usage_follows_the_tax_that_a_reissue_mended(books):
    metered(books, 10000)
    set_customer(books, tax_percent=7)
    reissue(books, ONE)
    books.use(1000, "2026-04-20")
    books.sweep("2026-06-01")
    assert books.totals()[-1] == "10.70"
    assert_sound(books)


def test_so_does_late_usage_of_a_meter_that_the_reissued_invoice_did_not_bill(books):
    books.catalog(plan(seat_price=None, envelopes="0.01", calls="10.00"), tax="19")
    books.subscribe()
    books.use(10000, "2026-04-03")
    books.sweep("2026-05-01")
    books.move_to("2026-05-02")
    set_customer(books, tax_percent=7)
    reissue(books, ONE)
    books.use(1, "2026-04-20", meter="calls")
    books.sweep("2026-06-01")
    assert books.totals()[-1] == "10.70"
    assert_sound(books)


def test_reissued_seats_are_given_back_at_their_new_tax(books):
    books.catalog(plan(seat_price="30.00"), tax="19")
    books.subscribe()
    books.sweep()
    set_customer(books, tax_percent=7)
    reissue(books, ONE)
    cancel(books, "2026-04-11")
    assert documents(books)[3:] == [("CN-000002", "-21.40", TWO)]
    assert state(books, TWO) == ("open", "10.70")
    assert_sound(books)


@pytest.mark.parametrize(
    ("details", "total", "due"),
    [({"city": "Bonn"}, "309.40", "309.40"), ({"country": "US"}, "300.00", "252.40")],
)
def test_a_correction_that_it_carried_is_given_once(books, details, total, due):
    metered(books, 10000)
    pay(books, "119", ONE)
    books.move_to("2026-05-20")
    books.use(30000, "2026-05-03")
    correct(books, "e0001", 6000)
    books.sweep("2026-06-01")
    set_customer(books, **details)
    reissue(books, TWO)
    last = reissue(books, THREE).invoice
    assert (last.total, last.amount_due) == (total, due)
    assert credit_note(books, ONE).total == "-71.40"
    assert_sound(books)


def test_what_was_written_off_stays_written_off(books):
    books.catalog(tax="19")
    invoice(books, "100")
    write_off(books.engine, ONE, WriteOff(amount="19"))
    assert reissue(books, ONE).invoice.amount_due == "100.00"
    assert_sound(books)


def test_what_cannot_be_reissued_is_refused_with_the_remedy(books):
    books.catalog(tax="19")
    invoice(books, "100")
    credit_note(books)
    invoice(books, "100")
    foreign_invoice(books, "ABC-0001", "10")
    foreign_invoice(books, "OLD-1", "10", issuer="onerater")
    for number, remedy in [
        (ONE, f"credit {TWO} first"),
        ("CN-000001", "name an invoice"),
        ("ABC-0001", "revise it in Stripe's dashboard"),
        ("OLD-1", "issue a one-off invoice"),
    ]:
        with pytest.raises(RefusedError, match=remedy):
            reissue(books, number)


def test_the_command_and_the_route_do_what_their_previews_show(books, cli, api):
    metered(books, 10000)
    pay(books, "50", ONE)
    set_customer(books, **FRENCH)
    assert "Acme SAS" in cli("invoices", "reissue", ONE, "--preview").out
    preview = cli("invoices", "reissue", ONE, "--preview", "--json").json
    assert (preview["invoice"]["amount_due"], len(books.invoices())) == ("50.00", 1)
    done = cli("invoices", "reissue", ONE, "--confirm", preview["confirmation"], "--json").json
    assert preview["invoice"].items() <= done["invoice"].items()
    assert "CN-000001" in cli("invoices", "show", ONE).out

    preview = api.post(f"/v1/invoices/{TWO}/reissue?preview=true")
    assert (preview.status_code, preview.json()["credit_note"]["total"]) == (200, "-100.00")
    done = api.post(f"/v1/invoices/{TWO}/reissue?confirm={preview.json()['confirmation']}")
    assert (done.status_code, done.json()["invoice"]["replaces"]) == (201, TWO)
    assert state(books, THREE) == ("open", "50.00")


def test_usage_that_was_reissued_twice_is_still_given_back(books):
    metered(books, 10000)
    reissue(books, ONE)
    reissue(books, TWO)
    correct(books, "e0001", 6000)
    books.sweep("2026-06-01")
    assert books.billed() == 60
    assert_sound(books)
