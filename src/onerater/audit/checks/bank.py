"""Bank entries and payments agree, and no money that came in once is on the books twice."""

from onerater.audit.checks.queries import Check
from onerater.findings.wording import command

# Each payment as the bank shows it, with what is left of it on the books, and whether it has ever
# been moved or undone.
_PAYMENTS = """
    SELECT p.id, p.date, p.source, p.note, e.customer, e.is_as_recorded,
           coalesce(p.received_amount, p.amount) AS amount,
           coalesce(p.received_currency, p.currency) AS currency,
           coalesce(round(e.placed * p.received_amount / p.amount, scale(p.received_amount)),
                    e.placed, 0) AS placed
    FROM payments p
    LEFT JOIN (SELECT payment, min(customer) AS customer, -sum(amount) AS placed,
                      count(reverses) = 0 AS is_as_recorded
               FROM ledger_entries WHERE payment IS NOT NULL AND kind IN ('payment', 'refund')
               GROUP BY payment) e ON e.payment = p.id
"""
# Older imports kept too little to be checked by today's rules.
_CHECKED_ENTRIES = """
    SELECT b.*, f.files FROM bank_entries b JOIN (
        SELECT shown.entry, array_agg(f.id) AS files FROM bank_file_entries shown
        JOIN bank_files f ON f.id = shown.file
        GROUP BY shown.entry HAVING bool_and(f.digest IS NOT NULL)) f ON f.entry = b.id
"""

_STATE = Check(
    "bank_entry_state",
    f"""
    SELECT b.id::text AS subject, p.customer, NULL::text AS subscription, abs(b.amount) AS amount,
           b.currency, b.state, p.id AS payment, p.placed, p.currency AS placed_in
    FROM bank_entries b JOIN ({_PAYMENTS}) p ON p.id = b.payment
    WHERE (abs(b.amount), b.currency) <> (abs(p.amount), p.currency)
       OR p.placed <> CASE WHEN b.state = 'matched' AND b.amount = p.amount THEN p.amount ELSE 0 END
    """,
    "Bank entry {subject} of {amount} {currency} is {state}, but its payment {payment} has "
    "{placed} {placed_in} on the books.",
)

_WITHOUT_ENTRY = Check(
    "payment_without_entry",
    f"""
    SELECT p.id::text AS subject, p.customer, NULL::text AS subscription, abs(p.placed) AS amount,
           p.currency
    FROM ({_PAYMENTS}) p WHERE p.source = 'bank' AND p.placed <> 0 AND NOT EXISTS (
        SELECT FROM bank_entries b WHERE b.payment = p.id AND b.amount = p.amount)
    """,
    "Payment {subject} of {amount} {currency} is from a statement, but no bank entry shows it.",
    lambda row: f"Unless the money did arrive, undo it: {command('payments undo', row.subject)}",
)

_TWICE = Check(
    "bank_entry_twice",
    f"""
    WITH paying AS (
        SELECT * FROM ({_CHECKED_ENTRIES}) b WHERE state = 'matched' AND identifiers IS NOT NULL)
    SELECT later.id::text AS subject, NULL::text AS customer, NULL::text AS subscription,
           abs(later.amount) AS amount, later.currency, min(earlier.id) AS earlier
    FROM paying later JOIN paying earlier USING (fingerprint, identifiers)
    WHERE earlier.id < later.id AND NOT earlier.files && later.files
    GROUP BY later.id, later.amount, later.currency
    """,
    "Bank entries {earlier} and {subject} have the same identifiers, and each has paid {amount} "
    "{currency}.",
    lambda row: f"Undo the second, then ignore it: {command('bank undo', row.subject)}",
)

# A payment has a note if a person said that it is separate.
_ALSO_BY_HAND = Check(
    "payment_counted_twice",
    f"""
    WITH p AS (SELECT * FROM ({_PAYMENTS}) p WHERE is_as_recorded)
    SELECT b.id::text AS subject, bank.customer, NULL::text AS subscription,
           abs(bank.amount) AS amount, bank.currency, min(hand.id) AS by_hand
    FROM p bank JOIN p hand USING (customer, amount, currency)
    JOIN ({_CHECKED_ENTRIES}) b ON b.payment = bank.id
    WHERE (bank.source, hand.source) = ('bank', 'manual') AND bank.note IS NULL
      AND hand.id < bank.id AND bank.date = hand.date
      AND NOT EXISTS (SELECT FROM bank_entries linked WHERE linked.payment = hand.id)
    GROUP BY b.id, bank.customer, bank.amount, bank.currency
    """,
    "Bank entry {subject} of {amount} {currency} is a payment of its own, beside payment {by_hand} "
    "of that amount and day, which was recorded by hand.",
    lambda row: (
        "If they are two, dismiss this finding. Otherwise undo the entry, and link it to that "
        f"payment: {command('bank undo', row.subject)}"
    ),
)

# A day's grace for the bank, and one for the seller's time zone.
_FUTURE = Check(
    "bank_entry_in_future",
    f"""
    SELECT id::text AS subject, NULL::text AS customer, NULL::text AS subscription,
           abs(amount) AS amount, currency, date
    FROM ({_CHECKED_ENTRIES}) b WHERE date > (imported_at AT TIME ZONE 'UTC')::date + 2
    """,
    "Bank entry {subject} is dated {date}, which was in the future when it was imported.",
    lambda row: f"Take its import back, and import the file again: {command('bank imports')}",
)

BANK_CHECKS = (_STATE, _WITHOUT_ENTRY, _TWICE, _ALSO_BY_HAND, _FUTURE)
