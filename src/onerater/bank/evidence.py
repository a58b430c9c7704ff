"""What the books know about stored entries. Each function takes many, in one query."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from onerater.bank.mentions import Candidate, Mention, PayerText, Strength
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.ledger.open_items import OPEN_ITEM
from onerater.ledger.store.ledger_entries import IN_FORCE
from onerater.receivables.store.bank_entries import (
    BankEntry,
)

CANDIDATE = f"""
    {OPEN_ITEM}, i.issuer, i.reference, i.total,
    (SELECT number FROM invoices WHERE replaces = i.id) AS replaced_by
"""

_REVERSAL_DAYS_MAX = 400
_REVERSAL_CANDIDATES_MAX = 20


class HandPayment(NamedTuple):
    """A payment or refund that was recorded by hand, in the currency that the bank shows."""

    id: int
    date: dt.date
    amount: Decimal
    currency: str
    customer: str
    invoices: list[int | None]


class PayingEntry(NamedTuple):
    """An entry that has paid an invoice."""

    invoice: int
    id: int
    date: dt.date
    amount: Decimal
    format: str
    account: str


class Original(NamedTuple):
    """An entry of money in, compared with a debit that may take it back."""

    id: int
    date: dt.date
    payment: int | None
    note: str | None
    same_id: bool
    same_reference: bool
    same_iban: bool
    same_text: bool
    same_invoice: bool

    @property
    def shared(self) -> list[str]:
        """What the two have in common, in words."""
        likenesses = {
            "the same end-to-end id": self.same_id,
            "the same bank reference": self.same_reference,
            "the same text": self.same_text,
            "the same invoice": self.same_invoice,
            "the same account": self.same_iban,
        }
        return [text for text, is_shared in likenesses.items() if is_shared]


def payer_text(entry: BankEntry) -> PayerText:
    # The filler keeps a number from running on into the next field.
    return PayerText(f"{entry.text} | AND ALSO | {entry.end_to_end_id}")


def find_mentions(connection: Connection, entries: Sequence[BankEntry]) -> list[list[Mention]]:
    """Finds the invoices that each entry names. Entries share the `Candidate` of an invoice."""
    texts = [payer_text(entry) for entry in entries]
    keys = [text.digit_keys() for text in texts]
    invoices: dict[int, Candidate] = {}
    by_key: dict[str, list[int]] = defaultdict(list)
    for invoice in fetch_all(
        connection,
        Candidate,
        f"""
        SELECT {CANDIDATE}, key AS digit_key FROM unnest(%s::text[]) AS key, LATERAL (
            SELECT * FROM invoices WHERE significant_digits(number) = key COLLATE "C"
            UNION ALL
            SELECT * FROM invoices WHERE significant_digits(reference) = key COLLATE "C"
                                     AND series IS NULL AND reference IS NOT NULL
            OFFSET 0) i
        WHERE i.kind = 'invoice'
        """,
        [text_array({key for each in keys for key in each})],
    ):
        invoices.setdefault(invoice.id, invoice)
        by_key[invoice.digit_key].append(invoice.id)
    return [
        text.mentions(invoices[n] for n in sorted({n for key in each for n in by_key.get(key, ())}))
        for text, each in zip(texts, keys, strict=True)
    ]


def certain(mentions: Iterable[Mention]) -> list[Candidate]:
    return [mention.invoice for mention in mentions if mention.strength == Strength.CERTAIN]


def unlinked_payments(
    connection: Connection, customers: Iterable[str]
) -> dict[str, list[HandPayment]]:
    """Returns, by customer, what was recorded by hand and no statement has shown yet."""
    found = defaultdict(list)
    for row in fetch_all(
        connection,
        HandPayment,
        f"""
        SELECT p.id, p.date, coalesce(p.received_amount, p.amount) AS amount,
               coalesce(p.received_currency, p.currency) AS currency, e.customer,
               array_agg(e.invoice) AS invoices
        FROM payments p JOIN ledger_entries e ON e.payment = p.id
        WHERE p.source = 'manual' AND e.customer = ANY(%s::text[]) AND {IN_FORCE}
          AND NOT EXISTS (SELECT FROM bank_entries b WHERE b.payment = p.id)
        GROUP BY p.id, e.customer ORDER BY p.id
        """,
        [text_array(set(customers))],
    ):
        found[row.customer].append(row)
    return found


def shown_payments(connection: Connection, invoices: Iterable[int]) -> dict[int, list[PayingEntry]]:
    """Returns, by invoice, the entries that have paid it."""
    found = defaultdict(list)
    for row in fetch_all(
        connection,
        PayingEntry,
        f"""
        SELECT e.invoice, b.id, b.date, b.amount, b.format, b.account
        FROM ledger_entries e JOIN bank_entries b ON b.payment = e.payment
        WHERE e.invoice = ANY(%s::bigint[]) AND e.kind = 'payment' AND {IN_FORCE}
        """,
        [list(set(invoices))],
    ):
        found[row.invoice].append(row)
    return found


def find_originals(
    connection: Connection, debit: BankEntry, named: Sequence[Candidate]
) -> list[Original]:
    """Finds the credits that a debit may take back, the likeliest first."""
    return fetch_all(
        connection,
        Original,
        """
        SELECT * FROM (
            SELECT b.id, b.date, b.payment, b.note,
                b.end_to_end_id <> '' AND b.end_to_end_id = %(end_to_end_id)s AS same_id,
                b.bank_reference = %(bank_reference)s
                    AND length(ltrim(b.bank_reference, '0')) > 5 AS same_reference,
                b.counterparty_iban <> ''
                    AND b.counterparty_iban = %(counterparty_iban)s AS same_iban,
                b.text <> '' AND b.text = %(text)s AS same_text,
                b.payment IN (SELECT payment FROM ledger_entries
                              WHERE invoice = ANY(%(named)s::bigint[]) AND payment IS NOT NULL
                             ) IS TRUE AS same_invoice
            FROM bank_entries b
            WHERE b.amount = -%(amount)s AND b.currency = %(currency)s AND b.account = %(account)s
              AND b.date BETWEEN %(date)s - %(days)s AND %(date)s AND b.state <> 'ignored'
              AND b.payout IS NULL
              AND NOT EXISTS (SELECT FROM bank_entries r
                              WHERE r.payment = b.payment AND r.amount < 0)
        ) b
        ORDER BY same_id DESC, same_reference DESC, same_text DESC, same_invoice DESC,
                 same_iban DESC, date DESC, id DESC
        LIMIT %(limit)s
        """,
        debit._asdict()
        | {"named": [invoice.id for invoice in named]}
        | {"days": _REVERSAL_DAYS_MAX, "limit": _REVERSAL_CANDIDATES_MAX},
        prepare=False,
    )
