"""Accruals are in the journal as their parts say, for one night, and only on closed days."""

from onerater.audit.checks.queries import Check

_POSTED = Check(
    "accrual_posted",
    """
    WITH parts AS (
        SELECT accrual, product, tax_category, tax_percent, country, sum(amount) AS amount
        FROM accrual_parts GROUP BY 1, 2, 3, 4, 5),
    sides AS (
        SELECT a.id, a.currency, due.kind, due.day, product, tax_category, tax_percent, country,
               due.sign * p.amount AS amount
        FROM accruals a JOIN parts p ON p.accrual = a.id
        LEFT JOIN cancelled_accruals c ON c.accrual = a.id, LATERAL (
            VALUES ('accrual', a.day, 1), ('accrual_reversed', a.day + 1, -1),
                   ('accrual_cancelled', a.day, -1), ('accrual_cancelled', a.day + 1, 1)
        ) AS due (kind, day, sign)
        WHERE due.kind <> 'accrual_cancelled' OR c.accrual IS NOT NULL
        UNION ALL
        SELECT source, currency, kind, date, product, tax_category, tax_percent, country, CASE
            WHEN (debit, credit) = ('accrued_revenue', 'revenue') THEN -amount
            WHEN (debit, credit) = ('revenue', 'accrued_revenue') THEN amount END
        FROM journal WHERE kind IN ('accrual', 'accrual_reversed', 'accrual_cancelled'))
    SELECT id::text AS subject, NULL::text AS customer, NULL::text AS subscription,
           min(currency) AS currency, max(abs(amount)) AS amount, min(day) AS day
    FROM (SELECT id, currency, day, sum(amount) AS amount FROM sides
          GROUP BY id, currency, kind, day, product, tax_category, tax_percent, country
          HAVING sum(amount) <> 0 OR count(amount) < count(*)) differing
    GROUP BY id
    """,
    "Accrual {subject} and the journal differ by {amount} {currency} on {day}.",
)

_ONCE = Check(
    "accrual_day",
    """
    SELECT concat_ws(' ', day, currency) AS subject, NULL::text AS customer,
           NULL::text AS subscription, currency, NULL::numeric AS amount, day
    FROM accruals a WHERE NOT EXISTS (SELECT FROM cancelled_accruals WHERE accrual = a.id)
    GROUP BY day, currency
    HAVING count(*) > 1 OR day > coalesce(
        (SELECT through FROM closings ORDER BY id DESC LIMIT 1), '-infinity')
    """,
    "Revenue in {currency} is accrued twice on {day}, or although that day is open.",
)

ACCRUAL_CHECKS = (_POSTED, _ONCE)
