"""Prepaid credit."""

from onerater.api.frame import Acting, Performing, commits, new_router
from onerater.core.transactions import Kind
from onerater.prepaid import granting, views, withdrawing
from onerater.prepaid.granting import NewGrant
from onerater.prepaid.views import GrantHistory, Grants, GrantView
from onerater.prepaid.withdrawing import Withdrawal, Withdrawn

router = new_router("prepaid")


@router.post("/prepaid", status_code=201)
@commits(Kind.STRIPE)
def grant_prepaid_credit(run: Performing, request: NewGrant) -> GrantView:
    """Gives or sells credit. Send an `id` or an Idempotency-Key, so that a retry is safe.

    If Stripe is to invoice it and cannot be reached, it is `awaiting_invoice` until the worker has.
    """
    return run(lambda engine: granting.grant_credit(engine, request))


@router.get("/customers/{id}/prepaid")
def list_prepaid_credit(engine: Acting, id: str) -> Grants:
    """All of the customer's grants, oldest first, and the balance in each currency."""
    return views.list_grants(engine, id)


@router.get("/prepaid/{id}")
def get_grant(engine: Acting, id: str) -> GrantHistory:
    return views.get_grant(engine, id)


@router.post("/prepaid/{id}/withdraw")
def withdraw_grant(run: Performing, id: str, request: Withdrawal | None = None) -> Withdrawn:
    """Takes back what is left, and credits the same share of its price."""
    return run(lambda engine: withdrawing.withdraw_grant(engine, id, request or Withdrawal()))
