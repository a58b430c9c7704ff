"""What speaks against paying the invoices that an entry names without asking a person."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from onerater.bank.evidence import HandPayment, certain, payer_text, unlinked_payments
from onerater.bank.mentions import Candidate, Mention, Strength
from onerater.bank.payers import Likeness, find_payers, likeness_to
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.ledger.open_items import OpenItem
from onerater.receivables.store.bank_entries import (
    BankEntry,
)
from onerater.subscriptions.store.customers import customer_names

# How far apart a payment recorded by hand and its booking may be, and still be one.
MANUAL_PAYMENT_DAYS = 21


class _OpenInvoice(NamedTuple):
    customer: str
    currency: str
    amount_due: Decimal
    number: str


class Doubts:
    """Looks up what it needs for many entries at once."""

    def __init__(
        self,
        connection: Connection,
        entries: Sequence[BankEntry],
        mentions: Sequence[list[Mention]],
    ) -> None:
        named = {entry.id: certain(each) for entry, each in zip(entries, mentions, strict=True)}
        customers = {invoice.customer for invoices in named.values() for invoice in invoices}
        self._by_hand = unlinked_payments(connection, customers)
        self._names = customer_names(connection, customers)
        # A payer who bears the very name of the invoice's customer needs no search.
        strangers = [
            entry
            for entry in entries
            if named[entry.id] and self._by_name(entry, named[entry.id]) < Likeness.WHOLLY
        ]
        self._payers = {
            entry.id: {payer: max(c.likeness for c in clues) for payer, clues in found.items()}
            for entry, found in zip(strangers, find_payers(connection, strangers), strict=True)
        }
        # An earlier entry of these may pay the invoice, which a later one then does not fit.
        times_named = Counter(each.id for invoices in named.values() for each in invoices)
        self._named = {each.number: each for invoices in named.values() for each in invoices}
        self._open = _open_invoices(
            connection,
            {
                invoice.customer
                for entry in entries
                for invoice in named[entry.id]
                if entry.amount != invoice.unpaid or times_named[invoice.id] > 1
            },
        )

    def about(self, entry: BankEntry, mentions: list[Mention]) -> str | None:
        """Returns the first doubt, in words."""
        named = certain(mentions)
        customers = {invoice.customer for invoice in named}
        if entry.is_reversal:
            return "The bank marks it as money of ours coming back."
        if other := next((each for each in named if each.currency != entry.currency), None):
            return f"It names {other.number}, which is in {other.currency}."
        if payment := recorded_by_hand(entry, named, customers, self._by_hand):
            return f"It may be payment {payment.id}, which was recorded by hand."
        payers = self._payers.get(entry.id, {})
        own = max([self._by_name(entry, named), *(payers.get(c, Likeness.NONE) for c in customers)])
        if rival := min((payer for payer in payers if payers[payer] > own), default=None):
            return (
                f"It names {named[0].number} of {named[0].customer}, but seems to be from {rival}."
            )
        if entry.amount == sum(invoice.unpaid for invoice in named):
            return None
        return self._about_amount(entry, mentions, is_from_customer=own > Likeness.NONE)

    def _about_amount(
        self, entry: BankEntry, mentions: list[Mention], *, is_from_customer: bool
    ) -> str | None:
        named = certain(mentions)
        first = named[0]
        if unsure := next((each for each in mentions if each.strength == Strength.DOUBTFUL), None):
            return f"It may also be for {unsure.invoice.number}."
        if len({invoice.customer for invoice in named}) > 1:
            return "It names invoices of several customers, and is not their sum."
        unpaid = [invoice.unpaid for invoice in named if invoice.unpaid > 0]
        if entry.amount < sum(unpaid) and len(unpaid) > 1:
            return "It names several invoices, and is too little for all of them."
        numbers = {invoice.number for invoice in named}
        for number in self._open.get((first.customer, entry.currency, entry.amount), ()):
            is_paid_since = number in self._named and self._named[number].unpaid != entry.amount
            if number not in numbers and not is_paid_since:
                return f"It names {first.number}, but is what is due on {number}."
        text = payer_text(entry)
        if not (is_from_customer or all(map(text.has_checked_reference, named))):
            return (
                f"It names {first.number}, but is not what is unpaid, and nothing shows that it is "
                f"from {first.customer}."
            )
        return None

    def _by_name(self, entry: BankEntry, named: list[Candidate]) -> Likeness:
        return max(
            likeness_to(entry, self._names[each.customer] or each.customer) for each in named
        )


def recorded_by_hand(
    entry: BankEntry,
    invoices: Sequence[OpenItem],
    customers: Iterable[str],
    by_hand: dict[str, list[HandPayment]],
) -> HandPayment | None:
    """Finds a payment of these customers that may be the very money that the entry shows."""
    # In another currency, there is no telling.
    overpays = entry.amount > sum(
        each.unpaid for each in invoices if each.currency == entry.currency
    )
    ids = {invoice.id for invoice in invoices}
    for payment in (each for customer in sorted(customers) for each in by_hand.get(customer, ())):
        is_same = (payment.amount, payment.currency) == (entry.amount, entry.currency)
        is_recent = abs(payment.date - entry.date).days <= MANUAL_PAYMENT_DAYS
        if (is_same and is_recent) if ids.isdisjoint(payment.invoices) else (is_same or overpays):
            return payment
    return None


def _open_invoices(
    connection: Connection, customers: set[str]
) -> dict[tuple[str, str, Decimal], list[str]]:
    """Returns the numbers of their open invoices, by customer, currency and what is due."""
    found = defaultdict(list)
    for row in fetch_all(
        connection,
        _OpenInvoice,
        "SELECT customer, currency, amount_due, number FROM invoices"
        " WHERE customer = ANY(%s::text[]) AND issuer = 'onerater' AND status = 'open' ORDER BY id",
        [text_array(customers)],
    ):
        found[row.customer, row.currency, row.amount_due].append(row.number)
    return found
