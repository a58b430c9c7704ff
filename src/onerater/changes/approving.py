"""Showing an invoice that waits for approval, and issuing it at exactly the amount seen."""

from decimal import Decimal

from pydantic import BaseModel, Field

from onerater.billing.approval import amount_invoiced
from onerater.billing.preview import InvoicePreview, as_raised, preview_subscriptions
from onerater.changes.applying import bill_now
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input
from onerater.core.transactions import atomic
from onerater.errors import ChangedError, RefusedError
from onerater.pauses.current import refuse_while_paused
from onerater.rating.fields import Number
from onerater.rating.money import format_money
from onerater.receivables.settling import money_text
from onerater.subscriptions.loading import load_subscription, lock_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.subscriptions.set_aside import release
from onerater.usage.waiting import take_in_waiting_events


class Approving(Input):
    amount: Number = Field(description="With tax, as it was shown. Any other is refused.")


class ApprovalView(BaseModel):
    subscription: str
    currency: str
    amount: str = Field(description="Of its invoices, with tax. Credit notes do not count.")
    reason: str = Field(description="Why it was set aside, with the amount as it was then.")
    documents: list[InvoicePreview] = Field(description="All that are due at the boundary.")
    issued: list[str] = Field(description="Their numbers, once they are approved.")


def get_approval(engine: Engine, subscription_id: str) -> ApprovalView:
    """Drafts the waiting invoice afresh, with all the usage that has arrived."""
    take_in_waiting_events(engine, [subscription_id])
    with engine.db.connection() as connection:
        s = _waiting(load_subscription(connection, subscription_id), engine)
        documents = preview_subscriptions(connection, engine, [s.id], s.current_period_end)
    return _view(s, documents, [])


def approve_invoice(engine: Engine, subscription_id: str, request: Approving) -> ApprovalView:
    """Issues the waiting invoice if it comes to the amount. Later ones are checked on their own."""
    take_in_waiting_events(engine, [subscription_id])
    with atomic(engine) as engine, engine.db.connection() as connection:
        s = _waiting(lock_subscription(connection, subscription_id), engine)
        refuse_while_paused(connection)
        release(connection, s.id)
        raised = bill_now(connection, engine, s.id, approved_boundary=s.current_period_end)
        _refuse_if_it_failed(connection, s.id)
        if (amount := amount_invoiced(raised)) != request.amount:
            raise ChangedError(
                f"The invoice of {s.id} comes to {money_text(amount, s.currency)}, not "
                f"{request.amount:f}. Nothing was issued; look at it and approve it again."
            )
        issued = [] if engine.is_preview else [draft.number for draft in raised]
        detail = {"amount": money_text(amount, s.currency), "issued": ", ".join(issued)}
        record_activity(connection, engine, "invoice approved", f"subscription:{s.id}", **detail)
        return _view(s, as_raised(connection, raised), issued)


def _waiting(subscription: Subscription, engine: Engine) -> Subscription:
    if subscription.set_aside != "approval" or subscription.current_period_end > engine.now():
        raise RefusedError(f"No invoice of {subscription.id!r} waits for approval.")
    return subscription


def _refuse_if_it_failed(connection: Connection, name: str) -> None:
    if reason := load_subscription(connection, name).set_aside_reason:
        raise RefusedError(f"{name!r} cannot be billed: {reason}")


def _view(s: Subscription, documents: list[InvoicePreview], issued: list[str]) -> ApprovalView:
    amount = sum((Decimal(each.total) for each in documents if each.kind == "invoice"), Decimal(0))
    return ApprovalView(
        subscription=s.id,
        currency=s.currency,
        amount=format_money(amount, s.currency),
        reason=s.set_aside_reason or "",
        documents=documents,
        issued=issued,
    )
