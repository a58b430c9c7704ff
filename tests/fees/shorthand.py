"""A plan with a base fee and seats, two add-ons, and shorthand for changing them."""

from dataclasses import replace

from onerater.changes.terms import TermsChange, change_terms
from onerater.subscriptions.agreed_fees import AgreedFees
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.store.terms import insert_terms
from tests.books import at, plan

TEAM = plan(
    more='base_price = "60.00"\nfeatures = { sso = false, projects = 10 }', envelopes="0.01"
)
ADDONS = """
[addons.sso]
name = "Single sign-on"
currency = "EUR"
interval = "month"
price = "150.00"
features = { sso = true }

[addons.packs]
currency = "EUR"
interval = "month"
price = { model = "graduated", tiers = [{ up_to = 2, price = "30" }, { price = "12" }] }
features = { projects = 5 }
"""
TWENTY_PERCENT = [{"percent": "20"}]


def subscribed(books, *plans, tax="0", agreed=None, **request):
    """Ten seats from 1 April, a month of 30 days."""
    books.catalog(*(plans or [TEAM]), ADDONS, tax=tax)
    books.subscribe(**{"seats": 10, **request})
    if agreed:
        books.sql("UPDATE terms SET agreed = %s", [AgreedFees(**agreed).stored()])
    books.sweep()


def change(books, time, **request):
    books.move_to(time)
    return change_terms(books.engine, "acme-team", TermsChange(**request))


def agree(books, start, **agreed):
    """Adds the row of terms that a contract's phase would."""
    with books.engine.db.transaction() as connection:
        last = load_subscription(connection, "acme-team").terms[-1]
        term = replace(last, starts_at=at(start), agreed=AgreedFees(**agreed), is_settled=False)
        insert_terms(connection, [term])


def lines_of(books, index=-1):
    return [(line.type, line.item, line.amount) for line in books.invoices()[index].lines]


def amounts_of(books, index=-1):
    return [line.amount for line in books.invoices()[index].lines]
