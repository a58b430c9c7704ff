"""Ledger entries that mirror Stripe. Each call posts what is missing, in any order."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import (
    find_one,
)
from onerater.core.engine import Engine
from onerater.invoices.store.invoices import LOCK_INVOICE, InvoiceStatus, mirror_stripe_status
from onerater.ledger.entries import post_entries
from onerater.ledger.store.ledger_entries import EntryKind, LedgerEntry, posted_for_invoice
from onerater.stripe.store import stripe_credit_notes
from onerater.stripe.store.stripe_credit_notes import StoredNote

# The kind of entry, whether it sits on the invoice or in the balance, and the credit note it names.
_Sums = dict[tuple[EntryKind, bool, int | None], Decimal]

_LOCK_MONEY = f"""
    SELECT i.id, i.customer, i.currency, i.total, s.status, s.balance_applied, s.paid,
           (SELECT coalesce(sum(amount), 0) FROM stripe_refunds
            WHERE stripe_invoice = s.id AND NOT has_failed) AS refunded,
           disputes.withdrawn, disputes.lost, disputes.disputed_at
    FROM stripe_invoices s JOIN invoices i ON i.id = s.invoice, LATERAL (
        SELECT least(coalesce(sum(amount) FILTER (WHERE is_withdrawn), 0), s.paid) AS withdrawn,
               least(coalesce(sum(amount) FILTER (WHERE outcome = 'lost'), 0), s.paid) AS lost,
               min(created_at) FILTER (WHERE outcome = 'open') AS disputed_at
        FROM stripe_disputes WHERE stripe_invoice = s.id) disputes
    WHERE s.id = %s
    {LOCK_INVOICE}
"""


class _Money(NamedTuple):
    """What Stripe says has become of an invoice's total."""

    id: int
    customer: str
    currency: str
    total: Decimal
    status: InvoiceStatus
    balance_applied: Decimal
    paid: Decimal
    refunded: Decimal
    withdrawn: Decimal
    lost: Decimal
    disputed_at: datetime | None


def mirror_invoice(
    connection: Connection,
    engine: Engine,
    stripe_id: str,
    when: Mapping[str, datetime | None],
    why: str | None = None,
) -> None:
    """Posts the entries that the invoice lacks, and sets its status.

    `when` dates new entries by kind; the others are dated now. `why` is their note.
    """
    invoice = find_one(connection, _Money, _LOCK_MONEY, [stripe_id])
    if invoice is None:
        return
    notes = stripe_credit_notes.on_invoice(connection, invoice.id)
    missing = _wanted(invoice, [note for note in notes if not note.is_void])
    note_ids = [note.credit_note for note in notes]
    posted = posted_for_invoice(connection, invoice.id, invoice.customer, note_ids)
    for kind, is_on_invoice, note, amount in posted:
        missing[kind, is_on_invoice, note] -= amount
    missing["credit_applied", False, None] = -missing["credit_applied", True, None]
    entries = [
        LedgerEntry(
            invoice.customer,
            invoice.currency,
            kind,
            amount,
            when.get(kind) or engine.now(),
            invoice.id if is_on_invoice else None,
            note,
            note=why,
            holder="stripe",
        )
        for (kind, is_on_invoice, note), amount in missing.items()
    ]
    post_entries(connection, engine, entries)
    mirror_stripe_status(connection, invoice.id, _status(invoice), invoice.disputed_at)


def _status(invoice: _Money) -> InvoiceStatus:
    """Returns our status for it. Stripe leaves an invoice paid when the money is taken back."""
    if invoice.status != "paid" or not invoice.withdrawn:
        return invoice.status
    return "open" if invoice.withdrawn > invoice.lost else "uncollectible"


def _wanted(invoice: _Money, notes: list[StoredNote]) -> _Sums:
    sums: _Sums = defaultdict(Decimal)
    for note in notes:
        sums["credit_note", True, note.credit_note] = note.total + note.to_balance
        sums["credit_note", False, note.credit_note] = -note.to_balance
        sums["refund", True, None] += note.refunded + note.out_of_band
    # A refund with no credit note leaves the invoice paid, so that money is given up.
    if (bare_refunds := invoice.refunded - sum(note.refunded for note in notes)) > 0:
        sums["refund", True, None] += bare_refunds
        sums["write_off", True, None] -= bare_refunds
    sums["payment", True, None] = invoice.withdrawn - invoice.paid
    # Stripe never collects a paid invoice again.
    sums["write_off", True, None] -= invoice.lost
    # Voiding an invoice gives back the balance that it used.
    if invoice.status != "void":
        sums["credit_applied", True, None] = invoice.balance_applied
    if invoice.status in ("void", "uncollectible"):
        rest_kind: EntryKind = "credit_note" if invoice.status == "void" else "write_off"
        due = invoice.total + sum(amount for key, amount in sums.items() if key[1])
        sums[rest_kind, True, None] -= due
    return sums
