"""Stripe's balance, its transactions and its payouts, as of the last reconciliation."""

from typing import Annotated

from fastapi import Query

from onerater.api.frame import Acting, After, Limit, new_router
from onerater.core.paging import Page
from onerater.stripe_balance import views

router = new_router("stripe")


class TransactionQuery(views.TransactionFilter):
    after: After = None
    limit: Limit = 100


@router.get("/stripe/balance")
def get_stripe_balance(engine: Acting) -> views.StripeBalance:
    """Where the money that Stripe has collected is, in each currency."""
    return views.get_stripe_balance(engine)


@router.get("/stripe/payouts")
def list_stripe_payouts(
    engine: Acting, after: After = None, limit: Limit = 100
) -> Page[views.PayoutView]:
    """Lists payouts, newest first, each with the bank entry that shows it."""
    return views.list_payouts(engine, after=after, limit=limit)


@router.get("/stripe/transactions")
def list_stripe_transactions(
    engine: Acting, query: Annotated[TransactionQuery, Query()]
) -> Page[views.TransactionView]:
    """Lists balance transactions with their fees, newest first."""
    return views.list_transactions(engine, query, after=query.after, limit=query.limit)
