from datetime import timedelta

from onerater.audit.run import audit
from onerater.stripe_balance.views import list_payouts
from tests.journal.reading import balances
from tests.receivables.desk import transfer

STRIPE = "Stripe Payments Europe, Ltd."
_BILLED = ("revenue", "deferred_revenue", "accrued_revenue", "tax")


def money(books):
    """The balances of the accounts that money passes through."""
    return {name: amount for name, amount in balances(books).items() if name not in _BILLED}


def wait(books, days):
    books.sim.advance(timedelta(days=days))


def from_stripe(amount="98.25", day="2026-04-07", text="STRIPE A1B2C3", payer=STRIPE, **more):
    return transfer(amount, text, payer, day, **more)


def payouts(books):
    """Each as its status and its bank entry, oldest first."""
    return [(each.status, each.entry) for each in list_payouts(books.engine).items][::-1]


def violations(books):
    report = audit(books.engine)
    assert report.stripe_error is None
    return sorted(each.kind for each in report.violations)
