"""Credit for a customer whom Stripe bills: its invoice there, and draws on Stripe's renewals."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.errors import RefusedError
from onerater.prepaid.views import get_grant
from onerater.prepaid.withdrawing import Withdrawal, withdraw_grant
from onerater.sandbox.simulator import Fault
from tests.prepaid.shorthand import assert_sound, grant, history, open_books, remaining
from tests.stripe.test_tax_and_settings import tax_rate, with_stripe_tax


@pytest.fixture
def books(stripe_books):
    return open_books(stripe_books)


def purchases(books):
    return [each for each in books.sim.invoices() if "onerater_grant" in each["metadata"]]


@pytest.mark.parametrize("tax", ["default rate", "seats' rate", "Stripe Tax"])
def test_stripe_invoices_the_price_taxed_like_the_seats(books, tax):
    if tax == "Stripe Tax":
        with_stripe_tax(books)
    elif tax == "default rate":
        books.subscribe_in_stripe(default_tax_rates=[tax_rate(books, 20)])
    else:
        items = [{"price": "price_team", "tax_rates": [tax_rate(books, 20)]}]
        books.subscribe_in_stripe(items=items)
    bought = grant(books, price="900")
    assert (bought.billed_by, bought.invoice_total, bought.status) == (
        "stripe",
        "1080.00",
        "active",
    )
    assert [line.type for line in books.invoices()[-1].lines] == ["prepaid_purchase"]
    books.work("2026-04-02")
    assert [each["status"] for each in purchases(books)] == ["paid"]


@pytest.mark.parametrize("path", ["/v1/invoices", "/v1/invoices/*/add_lines", "/v1/*/finalize"])
@pytest.mark.parametrize(
    "fault",
    [Fault("rate_limit"), Fault("server_error"), Fault("drop", "full"), Fault("drop", "delayed")],
)
def test_it_is_invoiced_once_however_a_call_fails(books, path, fault):
    books.subscribe_in_stripe()
    books.sim.fail_next(fault, "POST", path)
    assert grant(books, price="900", id="g").status == "awaiting_invoice"
    for minutes in 2, 10:
        books.work(books.engine.now() + timedelta(minutes=minutes))
    issued = [each["total"] for each in purchases(books) if each["status"] != "draft"]
    assert (issued, history(books, "g")) == ([90_000], [("bought", "1000.00")])
    assert books.sql("SELECT * FROM stripe_purchases") == []


def test_with_inclusive_tax_nothing_is_invoiced_or_granted(books):
    rate = {"display_name": "VAT", "percentage": 20, "inclusive": True}
    books.subscribe_in_stripe(
        default_tax_rates=[books.in_stripe("POST", "/v1/tax_rates", **rate)["id"]]
    )
    with pytest.raises(RefusedError, match="Nothing was invoiced or granted"):
        grant(books, price="900", id="g")
    books.work("2026-04-02")
    assert (purchases(books), get_grant(books.engine, "g").status) == ([], "withdrawn")


def test_a_refusal_that_the_worker_meets_is_a_finding_and_no_failure(books, caplog):
    rate = {"display_name": "VAT", "percentage": 20, "inclusive": True}
    books.subscribe_in_stripe(
        default_tax_rates=[books.in_stripe("POST", "/v1/tax_rates", **rate)["id"]]
    )
    books.sim.fail_next(Fault("rate_limit"), "POST", "/v1/invoices")
    assert grant(books, price="900", id="g").status == "awaiting_invoice"
    books.work("2026-04-02")
    refresh_findings(books.engine)
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
    assert ("prepaid_not_invoiced", "g") in books.sql("SELECT kind, subject FROM findings")


def test_credit_follows_what_is_done_to_its_invoice_in_stripe(books):
    books.subscribe_in_stripe(collection_method="send_invoice", days_until_due=30)
    grant(books, price="900", id="g")
    with pytest.raises(RefusedError, match="void it there"):
        withdraw_grant(books.engine, "g", Withdrawal())
    invoice = purchases(books)[0]["id"]
    note = books.in_stripe("POST", "/v1/credit_notes", invoice=invoice, amount=9_000)
    assert remaining(books) == ["900.00"]
    books.in_stripe("POST", f"/v1/credit_notes/{note['id']}/void")
    assert remaining(books) == ["1000.00"]
    source = {"action": "revision", "invoice": invoice}
    revision = books.in_stripe("POST", "/v1/invoices", from_invoice=source)["id"]
    books.in_stripe("POST", f"/v1/invoices/{revision}/finalize")
    assert remaining(books) == ["1000.00"]
    assert_sound(books)
    books.in_stripe("POST", f"/v1/invoices/{revision}/void")
    assert remaining(books) == ["0.00"]


def test_a_renewal_and_a_sweep_share_one_grant(books):
    books.subscribe_in_stripe()
    books.subscribe("acme-ours")
    grant(books, "100")
    for name in ("acme-team", "acme-ours"):
        books.use(70, "2026-04-01", subscription=name)
    books.is_deaf = True
    books.move_to("2026-05-01T00:20")
    books.is_deaf = False
    with ThreadPoolExecutor(2) as pool:
        swept, reconciled = pool.submit(books.sweep), pool.submit(books.reconcile)
    assert (swept.result().set_aside, reconciled.result().failures) == ([], {})
    books.work("2026-05-02")
    assert (books.billed("usage"), remaining(books)) == (40, ["0.00"])
