"""Invoicing a subscription's usage so far, for either rater. Its period goes on."""

from datetime import datetime

from pydantic import BaseModel, Field

from onerater.billing.preview import InvoicePreview, as_raised
from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_column
from onerater.core.engine import Engine
from onerater.core.transactions import require_own_commits
from onerater.early.ours import invoice_ours
from onerater.invoices.drafts import Draft
from onerater.pauses.current import refuse_while_paused
from onerater.rating.money import format_money
from onerater.rating.raters import Rater
from onerater.stripe.handover.early import invoice_in_stripe
from onerater.subscriptions.loading import load_subscription
from onerater.usage.early.running import net_amount
from onerater.usage.measurements import Measurement
from onerater.usage.so_far import UnbilledUsage, as_unbilled, unbilled_measurements

_NUMBERS = """
    SELECT number FROM invoices
    WHERE id IN (SELECT invoiced_on FROM measurements WHERE id = ANY(%s)) ORDER BY id
"""
_WAITS_FOR_STRIPE = (
    "It is rated, but is on no issued invoice of Stripe's yet. The worker sees to that, and a "
    "finding says if anything is in the way."
)


class EarlyInvoice(BaseModel):
    applied: bool
    subscription: str
    issuer: Rater
    currency: str
    timezone: str
    amount: str = Field(description="Of `lines`, net of tax. Zero if there was nothing to bill.")
    lines: list[UnbilledUsage] = Field(description="The usage that is invoiced.")
    invoices: list[InvoicePreview] = Field(
        description="Ours, after any regular one that was due. Stripe adds the tax to its own."
    )
    issued: list[str] = Field(description="Their numbers, or Stripe's; none in a preview.")
    waiting: str | None = Field(description="Why Stripe has not issued its invoice yet.")
    left_to_period_end: list[UnbilledUsage] = Field(
        description="What may yet fall or is not due, as the period's end would bill it."
    )

    def firm_figures(self, previewed_at: datetime) -> dict[str, object]:
        """Returns what confirming must reproduce: not the usage that is still arriving."""
        return {"amount": self.amount, "lines": self.lines, "invoices": self.invoices}


def invoice_usage(engine: Engine, subscription_id: str) -> EarlyInvoice:
    """Invoices the usage so far. Repeating it bills only what has been used since."""
    billed, raised = bill_early(engine, subscription_id, at_threshold=False)
    with engine.db.transaction() as connection:
        s, book = load_subscription(connection, subscription_id), load_price_book(connection)
        now, ids = engine.now(), {m.id for m in billed}
        rest = [m for m in unbilled_measurements(connection, [s], now) if m.id not in ids]
        issued = [] if engine.is_preview else _numbers(connection, billed, raised)
        is_waiting = billed and not (issued or engine.is_preview)
        return EarlyInvoice(
            applied=not engine.is_preview,
            subscription=s.id,
            issuer="stripe" if s.stripe_sub_id else "onerater",
            currency=s.currency,
            timezone=s.timezone,
            amount=format_money(net_amount(billed), s.currency),
            lines=[as_unbilled(m, book, now) for m in billed],
            invoices=as_raised(connection, raised),
            issued=issued,
            waiting=_WAITS_FOR_STRIPE if is_waiting and s.stripe_sub_id else None,
            left_to_period_end=[as_unbilled(m, book, now) for m in rest if m.line_amount],
        )


def bill_early(
    engine: Engine, subscription_id: str, *, at_threshold: bool
) -> tuple[list[Measurement], list[Draft]]:
    """Bills the usage so far; with `at_threshold`, only if it comes to the spend threshold."""
    require_own_commits(engine, "Invoicing early")
    with engine.db.connection() as connection:
        known = load_subscription(connection, subscription_id)
        refuse_while_paused(connection)
    if known.stripe_sub_id:
        return invoice_in_stripe(engine, known, at_threshold=at_threshold), []
    return invoice_ours(engine, known, at_threshold=at_threshold)


def _numbers(connection: Connection, billed: list[Measurement], raised: list[Draft]) -> list[str]:
    if raised:
        return [draft.number for draft in raised]
    return fetch_column(connection, str, _NUMBERS, [[m.id for m in billed]])
