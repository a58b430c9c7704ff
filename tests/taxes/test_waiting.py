import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.changes.charges import Charge, OneOffInvoice, issue_one_off_invoice
from onerater.errors import RefusedError
from onerater.findings.listing import list_findings
from onerater.subscriptions.customers import update_customer
from tests.mail.parties import ADDRESS, apply_seller


def findings(books):
    refresh_findings(books.engine)
    return list_findings(books.engine).items


@pytest.fixture
def waiting(books):
    apply_seller(books, tax_percent="19")
    books.customer(**ADDRESS)
    books.customer("paris", **ADDRESS | {"country": "FR"})
    books.subscribe("paris-team", "paris")
    books.subscribe()
    books.use(100, "2026-04-01T00:00:00Z", customer="paris")
    books.sweep(unattended=True)
    return books


@pytest.mark.parametrize(
    ("mended", "totals"),
    [
        ({"vat_id": "FR40303265045"}, ["10.00", "110.00", "10.00"]),
        ({"tax_percent": "20"}, ["12.00", "132.00", "12.00"]),
    ],
)
def test_it_waits_alone_and_the_worker_bills_it_once_mended(waiting, mended, totals):
    waiting.sweep("2026-06-02", unattended=True)
    assert waiting.totals() == ["11.90"] * 3
    [finding] = findings(waiting)
    assert (finding.subscription, "in FR" in finding.cause) == ("paris-team", True)
    assert "onerater customers update paris --vat-id" in finding.remedy
    update_customer(waiting.engine, "paris", mended)
    waiting.sweep(unattended=True)
    assert (waiting.totals(customer="paris"), findings(waiting)) == (totals, [])


def test_the_worker_does_not_fail_on_it_again_while_nothing_has_changed(waiting, caplog):
    caplog.clear()
    [aside] = waiting.sweep(unattended=True).set_aside
    assert (aside.subscription, caplog.records) == ("paris-team", [])


def test_a_one_off_invoice_is_refused_in_the_same_words(waiting):
    [finding] = findings(waiting)
    lines = [Charge(description="Training", unit_price=100)]
    with pytest.raises(RefusedError) as refusal:
        request = OneOffInvoice(customer="paris", currency="EUR", lines=lines)
        issue_one_off_invoice(waiting.engine, request)
    assert f"{finding.cause} {finding.remedy}".endswith(str(refusal.value))
