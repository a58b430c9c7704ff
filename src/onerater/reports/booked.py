"""SQL that reports share, so that what they say of a closed day never changes.

A document counts on the day that it was booked: see `late_facts` in the schema.
"""

from datetime import date

from onerater.rating.money import places

# A rate that came while the day was closed counts only once it has been reopened.
_RATE = """
    SELECT quote, rate, tax AS converted_tax FROM invoice_rates r
    WHERE i.currency <> %(accounting)s AND (invoice, accounting_currency) = (i.id, %(accounting)s)
      AND (closing IS NULL OR EXISTS (
          SELECT FROM closings c
          WHERE c.id >= r.closing AND (c.through >= declared.day) IS NOT TRUE))
    OFFSET 0
"""
# Defines `documents`: those to declare from %(first)s through %(last)s, with their `sign`, `day`
# and rate. An imported invoice was declared by the system that issued it. What Stripe voids is
# taken out on the day it was voided, so that a month once declared does not change.
DECLARED_DOCUMENTS = f"""
    declared AS (
        SELECT id, 1 AS sign, booked_on AS day FROM booked_invoices
        WHERE booked_on BETWEEN %(first)s AND %(last)s AND (series IS NOT NULL OR issuer = 'stripe')
        UNION ALL
        SELECT id, -1, day FROM booked_invoices i, LATERAL (
            SELECT greatest(min(e.booked_on), i.booked_on, (
                SELECT booked_on FROM late_facts WHERE (kind, id) = ('voiding', i.id))) AS day
            FROM booked_ledger_entries e
            WHERE e.customer = i.customer AND e.kind = 'credit_note'
              AND ((invoice = i.id AND credit_note IS NULL) OR (credit_note = i.id AND amount > 0))
        ) voided
        WHERE issuer = 'stripe' AND status = 'void' AND voided.day BETWEEN %(first)s AND %(last)s),
    documents AS NOT MATERIALIZED (
        SELECT i.*, sign, day, r.* FROM declared JOIN invoices i USING (id)
        LEFT JOIN LATERAL ({_RATE}) r ON true)
"""
# The day whose rate values `j`, a row of the journal.
RATE_DAY = """coalesce(
    (SELECT coalesce(o.issue_date, i.issue_date) FROM invoices i
     LEFT JOIN invoices o ON o.id = coalesce(i.credits, i.replaces) WHERE i.id = j.invoice),
    j.belongs_to)"""


def between_in(accounting: str, first: date, last: date) -> dict[str, object]:
    """Returns the parameters that the SQL here takes."""
    return {"first": first, "last": last, "accounting": accounting, "places": places(accounting)}


def in_accounting_currency(amount: str) -> str:
    """Returns SQL that converts an amount of `d`, one of `documents`, at the rate that it keeps."""
    return f"""d.sign * CASE %(accounting)s WHEN d.currency THEN {amount}
        WHEN d.quote THEN round({amount} * d.rate, scale(d.converted_tax))
        ELSE round({amount} / d.rate, scale(d.converted_tax)) END"""


def sum_if_whole(amount: str) -> str:
    """Returns SQL for a sum in the accounting currency, as text, or null if a part is missing."""
    return f"CASE WHEN count({amount}) = count(*) THEN round(sum({amount}), %(places)s)::text END"


def first_missing_rate(currency: str, day: str) -> str:
    """Returns SQL that names a group's earliest missing rate. `day` is null where none is."""
    return f"min(to_char({day}, 'YYYY-MM-DD') || ' ' || {currency} || '/' || %(accounting)s::text)"


def name_on(customer: str, day: str) -> str:
    """Returns SQL for a customer's name: as it was when the day was closed, or else as it is."""
    return f"""coalesce(
        (SELECT name FROM earlier_names n WHERE n.customer = {customer}
           AND {day} <= n.closed_through AND {day} <= (SELECT closed_through())
         ORDER BY n.id LIMIT 1),
        (SELECT name FROM customers WHERE id = {customer}))"""
