"""A catalog whose meters have dimensions, and prices by them."""

from decimal import Decimal

from onerater.audit.run import audit
from onerater.changes.terms import TermsChange, change_terms
from onerater.explain.lines import explain_invoice
from tests.books import METERS, plan

BY_COUNTRY = METERS.replace('" }', '", dimensions = ["country", "route"] }')


def unit(price, more=""):
    return f'model = "unit", price = "{price}"' + (f", {more}" if more else "")


def rates(**prices):
    """`DE_premium=unit(1)` is the rate for that country and route."""
    tables = []
    for name, price in prices.items():
        where = zip(("country", "route"), name.split("_"), strict=False)
        keys = ", ".join(f'{key} = "{value}"' for key, value in where)
        tables.append(f"{{ where = {{ {keys} }}, {price} }}")
    return f"rates = [{', '.join(tables)}]"


SMS = unit(
    "0.09",
    "included = 100, included_per_seat = 10, " + rates(DE=unit("0.07"), DE_premium=unit("0.12")),
)


def sell(books, *plans, **options):
    plans = plans or [plan(seat_price=None, envelopes=SMS)]
    return books.catalog(*plans, meters=BY_COUNTRY, **options)


def use(books, value, time, where="", meter="envelopes"):
    properties = dict(zip(("country", "route"), where.split(), strict=False))
    receipt = books.use(value, time, meter, properties=properties)
    assert not receipt.rejected


def use_the_worked_case(books):
    use(books, 1000, "2026-04-02", "DE")
    use(books, 50, "2026-04-03", "DE premium")
    use(books, 400, "2026-04-04", "FR")


def change(books, time, **terms):
    books.move_to(time)
    change_terms(books.engine, "acme-team", TermsChange(**terms))


def billed(books):
    """Each usage line's rate, quantity and amount, once the audit and explain agree with them."""
    assert audit(books.engine).violations == []
    for invoice in books.invoices():
        for line in explain_invoice(books.engine, invoice.number).lines:
            if line.usage:
                assert line.agrees, line.verdict
                assert sum(Decimal(step.amount) for step in line.steps) == Decimal(line.line.amount)
    return [(line.rate or "", line.quantity, line.amount) for line in books.lines("usage")]
