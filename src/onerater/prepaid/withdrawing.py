"""Taking back what is not drawn of a grant. What it has paid for stays paid."""

from pydantic import Field

from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input, Text
from onerater.core.transactions import atomic
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import RefusedError
from onerater.invoices.store.prepaid_invoices import latest_invoices
from onerater.prepaid.views import GrantView, load_grant, view_grants
from onerater.receivables.credit_notes import IssuedCreditNote, NewCreditNote, issue_credit_note
from onerater.receivables.purchases import price_of_undrawn
from onerater.usage.store.prepaid_grants import Grant, call_back


class Withdrawal(Input):
    reason: Text | None = Field(default=None, description="Printed on the credit note.")
    keep_invoice: bool = Field(
        default=False, description="Credit nothing of its price, as when that is written off."
    )


class Withdrawn(GrantView):
    credit_note: str | None
    credit_note_total: str | None


def withdraw_grant(engine: Engine, grant_id: str, request: Withdrawal) -> Withdrawn:
    """Withdraws it, and credits the same share of its price on an invoice of ours."""
    with atomic(engine) as engine, engine.db.connection() as connection:
        grant = load_grant(connection, grant_id, lock=True)
        refuse_if_changed(engine, f"grant:{grant_id}", {"drawn": grant.drawn})
        if not (grant.is_in_force or grant.called_back):
            raise RefusedError(
                f"Stripe may be issuing the invoice for {grant_id} just now. Once it has, void or "
                "credit it there, and the credit is withdrawn here."
            )
        if not grant.remaining + grant.expired:
            raise RefusedError(f"Nothing is left of {grant_id} to withdraw.")
        is_refunded = grant.price is not None and not request.keep_invoice
        note = _credit_price(connection, engine, grant, request) if is_refunded else None
        # Where the drawn part stays paid for, a correction can still give that back.
        call_back(connection, grant_id, grant.amount - grant.drawn * is_refunded, engine.now())
        record_activity(
            *(connection, engine, "prepaid credit withdrawn", f"customer:{grant.customer}"),
            grant=grant_id,
            amount=grant.remaining + grant.expired,
            reason=request.reason,
        )
        [view] = view_grants(connection, [load_grant(connection, grant_id)], engine.now())
    return Withdrawn(
        **dict(view),
        credit_note=note.number if note else None,
        credit_note_total=note.total if note else None,
    )


def _credit_price(
    connection: Connection, engine: Engine, grant: Grant, request: Withdrawal
) -> IssuedCreditNote | None:
    assert grant.price is not None
    invoice, unused = latest_invoices(connection, [grant.id])[grant.id], price_of_undrawn(grant)
    if invoice.issuer == "stripe":
        raise RefusedError(
            f"{invoice.number} is Stripe's: void it there, or credit up to {unused} "
            f"{grant.currency} before tax, and the same share of the credit is withdrawn here. "
            "To withdraw it and credit nothing, keep the invoice (--keep-invoice)."
        )
    if (amount := unused - (grant.price - invoice.billed)) <= 0:
        return None
    credit = NewCreditNote(amount=amount, reason=request.reason)
    return issue_credit_note(engine, invoice.number, credit)
