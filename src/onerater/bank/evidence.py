"""What the books know about stored entries. Each function takes many, in one query."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from onerater.bank.mentions import Candidate, Mention, PayerText, Strength
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.ledger.open_items import OPEN_ITEM
from onerater.ledger.store.ledger_entries import IN_FORCE

CANDIDATE = f"""
    {OPEN_ITEM}, i.issuer, i.reference, i.total,
    (SELECT number FROM invoices WHERE replaces = i.id) AS replaced_by
"""

_REVERSAL_DAYS_MAX = 400
_REVERSAL_CANDIDATES_MAX = 20


def payer_text(entry: Any) -> PayerText:
    # The filler keeps a number from running on into the next field.
    return PayerText(f"{entry.text} | AND ALSO | {entry.end_to_end_id}")


def find_mentions(connection: Connection, entries: Sequence[Any]) -> list[list[Mention]]:
    """For each entry. Entries that name the same invoice share one `Candidate`."""
    texts = [payer_text(entry) for entry in entries]
    keys = [text.digit_keys() for text in texts]
    invoices: dict[int, Candidate] = {}
    by_key: dict[str, list[int]] = defaultdict(list)
    for key, *columns in connection.execute(
        f"""
        SELECT key, {CANDIDATE} FROM unnest(%s::text[]) AS key, LATERAL (
            SELECT * FROM invoices WHERE significant_digits(number) = key COLLATE "C"
            UNION ALL
            SELECT * FROM invoices WHERE significant_digits(reference) = key COLLATE "C"
                                     AND series IS NULL AND reference IS NOT NULL
            OFFSET 0) i
        WHERE i.kind = 'invoice'
        """,
        [text_array({key for each in keys for key in each})],
    ):
        invoice = invoices.setdefault(columns[0], Candidate(*columns))
        by_key[key].append(invoice.id)
    return [
        text.mentions(invoices[n] for n in sorted({n for key in each for n in by_key.get(key, ())}))
        for text, each in zip(texts, keys, strict=True)
    ]


def certain(mentions: Iterable[Mention]) -> list[Candidate]:
    return [mention.invoice for mention in mentions if mention.strength == Strength.CERTAIN]


def unlinked_payments(connection: Connection, customers: Iterable[str]) -> dict[str, list[Any]]:
    """By customer, the payments and refunds recorded by hand that no statement has shown yet."""
    found = defaultdict(list)
    for row in connection.execute(
        f"""
        SELECT p.id, p.date, p.amount, p.currency, e.customer, array_agg(e.invoice) AS invoices
        FROM payments p JOIN ledger_entries e ON e.payment = p.id
        WHERE p.source = 'manual' AND e.customer = ANY(%s::text[]) AND {IN_FORCE}
          AND NOT EXISTS (SELECT FROM bank_entries b WHERE b.payment = p.id)
        GROUP BY p.id, e.customer ORDER BY p.id
        """,
        [text_array(set(customers))],
    ):
        found[row.customer].append(row)
    return found


def shown_payments(connection: Connection, invoices: Iterable[int]) -> dict[int, list[Any]]:
    """By invoice, the entries that have paid it."""
    found = defaultdict(list)
    for row in connection.execute(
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
    connection: Connection, debit: Any, named: Sequence[Candidate]
) -> list[tuple[Any, list[str]]]:
    """The credits that a debit may take back, each with what the two share; the likeliest first."""
    rows = connection.execute(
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
    likenesses = {
        "same_id": "the same end-to-end id",
        "same_reference": "the same bank reference",
        "same_text": "the same text",
        "same_invoice": "the same invoice",
        "same_iban": "the same account",
    }
    return [(row, [text for n, text in likenesses.items() if getattr(row, n)]) for row in rows]
