"""The queries that find the issued lines which a correction can take from."""

from onerater.invoices.store.invoice_lines import FEE_LINES

# A seat line, its prorations, and their copies on invoices that replace others.
OF_SEATS = """
    SELECT seat.invoice AS seat_invoice, seat.position AS seat_position, l.*
    FROM json_to_recordset(%s) AS seat (invoice bigint, position integer), LATERAL (
        SELECT seat.invoice, seat.position
        UNION ALL
        SELECT invoice, position FROM invoice_lines
        WHERE (adjusts_invoice, adjusts_position) = (seat.invoice, seat.position)
          AND type = 'remaining_time') first, LATERAL ({copies}) l
"""
# The same for all the fees of a period, and for discounts that were taken back.
OF_FEES = f"""
    SELECT p.subscription, p.period_end, l.*
    FROM json_to_recordset(%s) AS p (subscription text, period_end timestamptz),
         LATERAL ({FEE_LINES}) first, LATERAL ({{copies}}) l
"""
_PERIODS = "p (subscription text, period_start timestamptz, meter text, rate text)"
_IS_OF_THE_PERIOD = """
    (m.subscription, m.period_start) = (p.subscription, p.period_start)
    AND (p.meter = '' OR (m.meter, m.rate) = (p.meter, p.rate))
    AND NOT EXISTS (SELECT FROM measurements r WHERE r.replaces = m.id)
"""
OF_USAGE = f"""
    SELECT p.*, l.* FROM (
        SELECT DISTINCT subscription, period_start,
               CASE WHEN is_pool THEN '' ELSE meter END AS meter,
               CASE WHEN is_pool THEN '' ELSE rate END AS rate
        FROM json_to_recordset(%s) AS {_PERIODS},
        LATERAL (SELECT meter = '' OR is_pooled(subscription, period_start) AS is_pool OFFSET 0) x
    ) p, LATERAL (
        SELECT l.invoice, l.position FROM measurements m
        JOIN invoice_lines l ON l.measurement = m.id WHERE {_IS_OF_THE_PERIOD} OFFSET 0
    ) first, LATERAL ({{copies}}) l
"""
COPIES = """
    SELECT first.invoice, first.position
    UNION ALL
    SELECT invoice, position FROM invoice_lines
    WHERE (adjusts_invoice, adjusts_position) = (first.invoice, first.position)
      AND type = 'reissued'
"""
# Corrections that name no line: those that Stripe collected, and those that wait for an invoice.
# In a pool, what waits is first set against the charges that wait with it.
UNNAMED_CORRECTIONS = f"""
    SELECT p.*, coalesce(-sum(m.net) FILTER (WHERE NOT m.waits), 0)
                + greatest(-sum(m.net) FILTER (WHERE m.waits), 0) AS amount
    FROM json_to_recordset(%(periods)s) AS {_PERIODS}, LATERAL (
        SELECT m.amount + m.already_credited + m.set_off AS net, m.invoiced_on IS NULL AS waits
        FROM measurements m WHERE {_IS_OF_THE_PERIOD}
          AND CASE WHEN m.invoiced_on IS NULL THEN %(waiting)s AND (m.amount < 0 OR p.meter = '')
              ELSE m.amount < 0 AND m.stripe_item_id IS NOT NULL
              AND NOT EXISTS (SELECT FROM invoice_lines l
                              JOIN line_corrections USING (invoice, position)
                              WHERE l.measurement = m.id) END OFFSET 0) m
    GROUP BY 1, 2, 3, 4
"""
