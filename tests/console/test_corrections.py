import pytest

from onerater.receivables.reissuing import Reissue, reissue_invoice
from onerater.subscriptions.customers import update_customer
from tests.corrections.shorthand import correct
from tests.receivables.desk import TWO, credit_note


def test_a_corrected_line_offers_the_difference_once(billed, operator):
    correct(billed, "e0002", 0)
    line = operator.open("/invoice/line", id=TWO, line=2)
    assert "now 10.00 EUR, difference 20.00 EUR" in line.text
    assert "from the events as they stood then, it comes to 30.00 EUR" in line.text
    form = operator.follow(line.link("Credit the difference"))
    assert form.value("line2.amount") == "20.00"
    note = operator.confirm(form, "Issue credit note")
    assert f"corrects {TWO}" in note.text
    assert "Credit the difference" not in operator.open("/invoice/line", id=TWO, line=2).text
    assert "Credit on CN-000001" in operator.open("/invoice", id=TWO).text
    assert "was given back on CN-000001" in operator.open("/invoice/credit", id=TWO).text


def test_an_invoice_is_reissued_through_its_preview(billed, operator):
    update_customer(billed.engine, "acme", {"name": "Acme <b>SE</b>", "tax_percent": 7})
    form = operator.follow(operator.open("/invoice", id=TWO).link("Reissue"))
    preview = operator.press(form, "Preview")
    assert "New invoice for Acme <b>SE</b>" in preview.text
    assert "139.10" in preview.text
    assert "PREVIEW" not in preview.text
    assert f"Replaces{TWO}" in operator.press(preview, "Reissue").text.replace(" ", "")
    assert "replaced by INV-000003" in operator.open("/invoice", id=TWO).text
    assert billed.totals() == ["100.00", "130.00", "-130.00", "139.10"]


def test_a_credit_over_a_colleagues_is_refused_with_the_difference(billed, operator):
    form = operator.open("/invoice/credit", id=TWO, line=2)
    credit_note(billed, TWO, amount="10")
    refused = operator.press(form, "Preview")
    assert "130.00 EUR" in refused.text
    assert "120.00 EUR" in refused.text
    assert len(billed.invoices()) == 3


@pytest.mark.parametrize("is_previewed", [False, True])
def test_the_offered_difference_is_not_credited_once_it_has_shrunk(billed, operator, is_previewed):
    correct(billed, "e0002", 0)
    form = operator.open("/invoice/credit", id=TWO, line=2)
    assert "a correction of €20.00 that is still to come" in form.text
    form = operator.press(form, "Preview") if is_previewed else form
    correct(billed, "e0002", 1500)
    refused = operator.press(form, "Issue credit note" if is_previewed else "Preview")
    assert "line 2 was €20.00 and is now €5.00" in refused.text
    assert refused.value("line2.amount") == "5.00"
    operator.confirm(refused, "Issue credit note")
    assert billed.totals() == ["100.00", "130.00", "-5.00"]


def test_a_replacement_s_corrected_line_offers_the_difference(billed, operator):
    reissue_invoice(billed.engine, TWO, Reissue())
    correct(billed, "e0002", 0)
    line = operator.open("/invoice/line", id="INV-000003", line=2)
    assert "now 10.00 EUR, difference 20.00 EUR" in line.text
    assert "e0002" in operator.follow(line.link("Correct usage")).text
    assert operator.follow(line.link("Credit the difference")).value("line2.amount") == "20.00"


def test_a_reissue_s_preview_shows_the_address_and_what_is_still_missing(billed, operator):
    update_customer(billed.engine, "acme", {"street": None})
    preview = operator.press(operator.open("/invoice/reissue", id=TWO), "Preview")
    assert "It lacks the customer's street" in preview.text
    update_customer(billed.engine, "acme", {"street": "9 Low Street"})
    again = operator.press(preview, "Reissue")
    assert "street was empty and is now 9 Low Street" in again.text
    assert "9 Low Street, Köln, DE" in again.text
    assert len(billed.invoices()) == 2


def test_an_invoice_that_was_credited_in_full_is_reissued_rather_than_billed_by_hand(
    billed, operator
):
    credit_note(billed, TWO)
    typed = {"line1.description": "May", "line1.unit_price": "130"}
    refused = operator.press(operator.open("/customer/invoice", id="acme"), "Preview", **typed)
    assert f"cancelled of {TWO}" in refused.text
    assert "130.00" in operator.press(refused, "Preview", separate="on").text
    form = operator.follow(operator.open("/invoice", id=TWO).link("Reissue"))
    operator.press(operator.press(form, "Preview"), "Reissue")
    assert billed.totals() == ["100.00", "130.00", "-130.00", "130.00"]
