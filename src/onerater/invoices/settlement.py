"""Settling documents as they are issued.

A credit note reduces the invoices that it corrects, and the rest becomes the customer's credit.
An invoice takes what credit there is.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.invoices.drafts import Draft
from onerater.invoices.lines import ZERO, DocumentKey
from onerater.ledger.entries import post_entries
from onerater.ledger.open_items import OpenItem, open_items
from onerater.ledger.store.customer_credits import credit_balances
from onerater.ledger.store.ledger_entries import APPLIED_AT_ISSUE, LedgerEntry


class _Settlement(NamedTuple):
    """Where a draft's total goes, other than into what is due on it."""

    credit_spent: Decimal
    reductions: dict[DocumentKey, Decimal]


def settle(connection: Connection, engine: Engine, drafts: Sequence[Draft]) -> None:
    """Posts the ledger entries of documents that have just been stored."""
    items = _read_what_is_unpaid(connection, drafts)
    credit = credit_balances(connection, {draft.customer.id for draft in drafts}, lock=True)
    now, entries = engine.now(), list[LedgerEntry]()
    for draft, (spent, reductions) in zip(drafts, _settlements(drafts, credit), strict=True):
        owner = (draft.customer.id, draft.currency)
        for invoice, amount in reductions.items():
            entries += items[invoice.id].settle("credit_note", amount, now, credit_note=draft.id)
        if draft.total < 0:
            rest = draft.total + sum(reductions.values(), ZERO)
            entries.append(LedgerEntry(*owner, "credit_note", rest, now, credit_note=draft.id))
        elif spent:
            entries.append(LedgerEntry(*owner, "credit_applied", spent, now))
            entries.append(
                LedgerEntry(*owner, "credit_applied", -spent, now, draft.id, note=APPLIED_AT_ISSUE)
            )
    post_entries(connection, engine, entries)


def spend_credit(drafts: Sequence[Draft], credit: dict[tuple[str, str], Decimal]) -> list[Decimal]:
    """Returns how much credit each draft takes, in order. Credit notes may add to `credit`."""
    return [each.credit_spent for each in _settlements(drafts, credit)]


def _settlements(
    drafts: Sequence[Draft], credit: dict[tuple[str, str], Decimal]
) -> Iterator[_Settlement]:
    settled: dict[DocumentKey, Decimal] = defaultdict(Decimal)
    for draft in drafts:
        account, rest = (draft.customer.id, draft.currency), draft.total
        reductions = {}
        for invoice, given in _given_back(draft).items():
            reductions[invoice] = max(min(given, -rest, invoice.unpaid - settled[invoice]), ZERO)
            settled[invoice] += reductions[invoice]
            rest += reductions[invoice]
        if taken := min(credit.get(account, ZERO), rest):
            credit[account] = credit.get(account, ZERO) - taken
            settled[draft.key] += max(taken, ZERO)
        yield _Settlement(max(taken, ZERO), reductions)


def _given_back(draft: Draft) -> dict[DocumentKey, Decimal]:
    """Returns what a credit note gives back of each invoice of ours, with tax."""
    given: dict[DocumentKey, Decimal] = defaultdict(Decimal)
    for line in draft.lines if draft.reduces_invoices and draft.total < 0 else ():
        for each in line.corrections_of_others():
            if (invoice := each.of.document) and invoice.is_our_invoice:
                given[invoice] += each.amount + each.tax
    return given


def _read_what_is_unpaid(connection: Connection, drafts: Sequence[Draft]) -> dict[int, OpenItem]:
    """Reads again the invoices that the drafts reduce: money may have come in since drafting."""
    invoices = {invoice for draft in drafts for invoice in _given_back(draft)}
    if not invoices:
        return {}
    items = open_items(connection, (invoice.id for invoice in invoices))
    for invoice in invoices:
        invoice.unpaid = items[invoice.id].unpaid
    return items
