"""Usage that Stripe's invoice billed, corrected after the subscription has moved to us."""

from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.requests import MoveFromStripe
from tests.books import plan
from tests.corrections.shorthand import correct


def test_usage_that_stripe_billed_goes_back_at_stripes_tax(stripe_books):
    books = stripe_books
    books.catalog(plan(envelopes="0.01"), tax="19")
    rate = books.sim.request(
        "POST", "/v1/tax_rates", display_name="VAT", percentage=21, inclusive=False
    )
    books.subscribe_in_stripe(default_tax_rates=[rate["id"]])
    books.use(5000, "2026-04-01")
    books.move_to("2026-05-02")
    billing = books.invoices()[-1]
    move_from_stripe(books.engine, "acme-team", MoveFromStripe(accept=["tax"]))
    for time in ("2026-06-01T02:00:00Z", "2026-06-02"):
        books.work(time)
        books.sweep()
    correct(books, "e0001", 4500)
    books.sweep("2026-07-01")
    invoice = books.invoices(issuer="onerater")[-1]
    assert [(t.percent, t.net, t.tax) for t in invoice.taxes] == [
        ("19", "10.00", "1.90"),
        ("21", "-5.00", "-1.05"),
    ]
    assert [each.invoice for each in invoice.lines[1].corrects] == [billing.number]
    books.assert_sound()
