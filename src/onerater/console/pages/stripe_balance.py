"""Stripe's balance, with its payouts and transactions."""

from starlette.responses import Response

from onerater.console.frame import PAGE_SIZE, Visit, page
from onerater.stripe_balance import views
from onerater.stripe_balance.views import TransactionFilter

_VIEWS = {
    "Payouts": None,
    "Transactions": TransactionFilter(),
    "Without an invoice": TransactionFilter(without_invoice=True),
    "Unknown": TransactionFilter(kind="unknown"),
}


@page("/stripe-balance", "bank")
def stripe_balance(visit: Visit) -> Response:
    engine, which, after = visit.engine, visit.choice("view", _VIEWS), visit.option("after")
    found = (
        views.list_payouts(engine, after=after, limit=PAGE_SIZE)
        if which is None
        else views.list_transactions(engine, which, after=after, limit=PAGE_SIZE)
    )
    return visit.show(
        "stripe_balance",
        balance=views.get_stripe_balance(engine),
        found=found,
        views=_VIEWS,
        has_payouts=which is None,
    )
