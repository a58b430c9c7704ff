"""Which corrections a negative line would give back just as a credit note does."""

from functools import cache
from uuid import UUID

from onerater.stripe.client.session import Session
from onerater.stripe.handover.correction_plans import plan_corrections
from onerater.stripe.handover.sending import free_measurements
from onerater.stripe.payloads.invoices import StripeInvoice, StripeLine, read_lines
from onerater.stripe.store.stripe_subscriptions import load_link


def corrections_taxed_like(session: Session, draft: StripeInvoice, subscription: str) -> set[UUID]:
    """Returns the corrections to lines with no discount, taxed as all this draft's seats are."""
    link = load_link(session.connection, draft.subscription)
    seats = {_tax_on(line) for line in draft.lines if line.is_recurring}
    if draft.is_tax_automatic or link is None or link.remote.is_collection_paused:
        return set()

    @cache
    def lines_of(invoice: str) -> dict[str, StripeLine]:
        """Returns the invoice's lines, or none if it has a credit note that we may not know."""
        payload = session.get("/v1/invoices/{id}", invoice)
        if any(payload.get(f"{when}_payment_credit_notes_amount") for when in ("pre", "post")):
            return {}
        payloads = session.each("/v1/invoices/{id}/lines", invoice)
        return {line.id: line for line in read_lines(payloads, draft.currency)}

    def is_alike(line: StripeLine | None) -> bool:
        return line is not None and line.net == line.amount and seats == {_tax_on(line)}

    waiting = free_measurements(session.connection, subscription)
    left = {m.id: -m.line_amount for m in waiting if m.line_amount < 0}
    for piece in plan_corrections(session.connection, waiting).pieces:
        if is_alike(lines_of(piece.stripe_invoice).get(piece.stripe_line)):
            left[piece.measurement] -= piece.amount
    return {id for id, amount in left.items() if not amount}


def _tax_on(line: StripeLine) -> frozenset[tuple[str, str, bool]]:
    return frozenset((tax.rate, tax.reason, tax.is_inclusive) for tax in line.taxes)
