"""Invoices add up, are numbered without a gap, and carry each measurement once."""

from onerater.audit.checks.queries import Check, Violation
from onerater.audit.checks.remedies import credit

_PLACES = "(%(places)s::jsonb ->> i.currency)::integer"
_INVOICE = (
    "i.issuer || ' ' || i.number AS subject, i.customer, i.subscription, i.currency, i.number"
)

# Each line with the amounts of those that continue it at other taxes.
WHOLE_LINES = """
    (SELECT l.subscription, l.invoice, l.position, l.type, l.kind, l.rater, l.item, l.plan, l.term,
            l.quantity, l.amount + coalesce(rest.amount, 0) AS amount, l.period_start, l.period_end,
            l.negotiated_price, l.measurement, l.adjusts_invoice, l.adjusts_position
     FROM invoice_lines l LEFT JOIN (
         SELECT rest_of_invoice AS invoice, rest_of_position AS position, sum(amount) AS amount
         FROM invoice_lines WHERE rest_of_invoice IS NOT NULL GROUP BY 1, 2
     ) rest USING (invoice, position) WHERE l.rest_of_invoice IS NULL)
"""

_LINES = Check(
    "invoice_lines",
    f"""
    SELECT {_INVOICE}, abs(i.subtotal - coalesce(l.sum, 0)) AS amount, i.subtotal, i.line_count,
           coalesce(l.sum, 0) AS sum, coalesce(l.count, 0) AS lines
    FROM invoices i LEFT JOIN (
        SELECT invoice, count(*), sum(amount) FROM invoice_lines GROUP BY 1) l ON l.invoice = i.id
    WHERE i.line_count <> coalesce(l.count, 0)
       OR (i.issuer = 'onerater' AND i.subtotal <> coalesce(l.sum, 0))
    """,
    "{number} was issued with {line_count} lines for {subtotal} {currency}, "
    "but has {lines} that add up to {sum}.",
)

_TOTALS = Check(
    "invoice_total",
    f"""
    SELECT {_INVOICE}, abs(i.total - i.subtotal - i.tax) AS amount, i.total, i.subtotal, i.tax
    FROM invoices i WHERE i.issuer = 'onerater' AND i.total <> i.subtotal + i.tax
    """,
    "{number} has a total of {total} {currency}, which is not {subtotal} plus {tax} of tax.",
)

# Tax is given back as it was charged, which may be a unit or two off for each corrected line.
# An imported invoice's tax is the earlier system's, and so is that of its credit notes.
_TAX = Check(
    "invoice_tax",
    f"""
    SELECT {_INVOICE}, abs(i.tax - t.due) AS amount, i.tax, t.due
    FROM invoices i JOIN (
        SELECT t.invoice, sum(round(t.net * coalesce(t.percent, 0) * 0.01, {_PLACES})) AS due,
               bool_or(t.net <= 0 OR i.kind = 'credit_note') AS gives_back
        FROM invoice_taxes t JOIN invoices i ON i.id = t.invoice
        WHERE i.series IS NOT NULL GROUP BY 1) t ON t.invoice = i.id
    LEFT JOIN (
        SELECT c.invoice, count(*) AS lines,
               bool_or(o.issuer = 'onerater' AND o.series IS NULL) AS imported
        FROM line_corrections c JOIN invoices o ON o.id = c.corrected_invoice GROUP BY 1
    ) c ON c.invoice = i.id
    WHERE c.imported IS NOT TRUE AND abs(i.tax - t.due)
        > CASE WHEN t.gives_back THEN (1 + 2 * coalesce(c.lines, 0)) * 0.1 ^ {_PLACES} ELSE 0 END
    """,
    "{number} has {tax} {currency} of tax, but at their rates its lines come to {due}.",
)

# A line whose amount was changed is reported by `_LINES`.
_TAX_BY_RATE = Check(
    "invoice_tax_rates",
    f"""
    SELECT {_INVOICE}, r.amount FROM invoices i JOIN (
        SELECT invoice, max(abs(net)) AS amount, sum(lines) AS lines FROM (
            SELECT invoice, sum(net) AS net, sum(lines) AS lines FROM (
                SELECT invoice, tax_category, tax_percent, amount AS net, amount AS lines
                FROM invoice_lines
                UNION ALL SELECT invoice, category, percent, -net, 0 FROM invoice_taxes) amounts
            GROUP BY invoice, tax_category, tax_percent) rates
        GROUP BY invoice HAVING max(abs(net)) > 0) r ON r.invoice = i.id
    WHERE i.series IS NOT NULL AND r.lines = i.subtotal
    """,
    "The tax of {number} is worked out on {amount} {currency} at another rate than its lines have.",
)

# An invoice that carries corrections of earlier ones charged more than its total.
_OVERCREDITED = Check(
    "credited_too_much",
    f"""
    SELECT {_INVOICE}, c.credited - i.total - own.given AS amount, c.credited,
           i.total + own.given AS charged
    FROM invoices i JOIN (
        SELECT credits, -sum(total) AS credited FROM invoices
        WHERE credits IS NOT NULL AND issuer = 'onerater' GROUP BY 1) c ON c.credits = i.id,
    LATERAL (
        SELECT (SELECT coalesce(sum(tax_given_back), 0) FROM invoice_taxes WHERE invoice = i.id)
             - (SELECT coalesce(sum(amount), 0) FROM invoice_lines
                WHERE invoice = i.id AND amount < 0)
             - (SELECT coalesce(sum(amount + tax), 0) FROM line_corrections
                WHERE corrected_invoice = i.id AND amount < 0) AS given) own
    WHERE c.credited > i.total + own.given
    """,
    "{number} charged {charged} {currency}, but its credit notes come to {credited}.",
)

# Each series is closed with its next number, so that a missing last invoice is a gap too.
_NUMBERS = Check(
    "number_gap",
    """
    SELECT s.id || ' ' || n.sequence AS subject, NULL::text AS customer, NULL::text AS subscription,
           NULL::numeric AS amount, NULL::text AS currency, s.prefix, n.sequence,
           coalesce(n.previous + 1, s.first) AS expected
    FROM (SELECT series, sequence,
                 lag(sequence) OVER (PARTITION BY series ORDER BY is_end, sequence) AS previous
          FROM (SELECT series, sequence, false AS is_end FROM invoices WHERE series IS NOT NULL
                UNION ALL SELECT id, next, true FROM number_series) numbers) n
    JOIN number_series s ON s.id = n.series
    WHERE n.sequence <> coalesce(n.previous + 1, s.first)
    """,
    "Series {prefix} goes on with number {sequence} where {expected} should come.",
)

_MEASUREMENT_LINES = Check(
    "measurement_lines",
    f"""
    SELECT m.id::text AS subject, s.customer, m.subscription, m.currency, m.meter,
           m.period_start::date AS start, m.amount + m.already_credited + m.set_off AS rated,
           abs(coalesce(l.sum, 0) - CASE WHEN m.invoiced_on IS NULL THEN 0
                                         ELSE m.amount + m.already_credited + m.set_off END)
               AS amount,
           coalesce(i.number, 'no invoice') AS number, coalesce(l.count, 0) AS lines,
           coalesce(l.sum, 0) AS sum
    FROM measurements m JOIN subscriptions s ON s.id = m.subscription
    LEFT JOIN invoices i ON i.id = m.invoiced_on
    LEFT JOIN (SELECT measurement, count(*), sum(amount), min(invoice) AS invoice
               FROM {WHOLE_LINES} l WHERE measurement IS NOT NULL GROUP BY 1) l
           ON l.measurement = m.id
    WHERE l.invoice IS DISTINCT FROM m.invoiced_on OR l.count > 1
       OR (i.issuer = 'onerater' AND (l.sum <> m.amount + m.already_credited + m.set_off
                                      OR m.stripe_item_id IS NOT NULL))
    """,
    "The {meter} of {subscription} from {start} were rated at {rated} {currency} and are marked as "
    "on {number}. That fits neither the lines that carry them ({lines}, for {sum}) nor one rater.",
)

_UNMEASURED_LINES = Check(
    "line_not_measured",
    """
    SELECT i.number || ' ' || l.position AS subject, i.customer, i.subscription, i.currency,
           i.number, l.position, l.amount
    FROM invoice_lines l JOIN invoices i ON i.id = l.invoice
    WHERE l.kind = 'usage' AND (i.issuer = 'onerater' OR l.measurement IS NOT NULL)
      AND l.rest_of_invoice IS NULL
      AND NOT EXISTS (SELECT FROM measurements m WHERE m.id = l.measurement)
    """,
    "Line {position} of {number} charges {amount} {currency} for usage that was never measured.",
)

_CREDIT_DEDUCTED = Check(
    "credit_withheld",
    """
    SELECT concat_ws(' ', m.subscription, pool.meter, pool.rate, m.period_start) AS subject,
           s.customer, m.subscription, s.currency, coalesce(pool.meter, 'usage') AS meter,
           m.period_start::date AS start,
           sum(m.already_credited) - coalesce(sum(c.credited), 0) AS amount
    FROM measurements m JOIN subscriptions s ON s.id = m.subscription
    LEFT JOIN (SELECT l.measurement, -sum(c.amount) AS credited FROM invoice_lines c
               JOIN invoice_lines l
                 ON (l.invoice, l.position) = (c.adjusts_invoice, c.adjusts_position)
               WHERE c.adjusts_invoice IS NOT NULL AND c.amount < 0
               GROUP BY 1) c ON c.measurement = m.id
    LEFT JOIN LATERAL (SELECT m.meter, nullif(m.rate, '') AS rate
                       WHERE NOT is_pooled(m.subscription, m.period_start)) pool ON true
    WHERE NOT EXISTS (SELECT FROM measurements r WHERE r.replaces = m.id)
      AND m.subscription IN (SELECT subscription FROM measurements WHERE already_credited > 0)
    GROUP BY m.subscription, pool.meter, pool.rate, m.period_start, s.customer, s.currency
    HAVING sum(m.already_credited) > greatest(sum(c.credited), 0)
    """,
    "A correction to the {meter} of {subscription} from {start} kept back {amount} {currency} "
    "as already credited, but no credit note gave it.",
)


def _credit_either(row: Violation) -> str:
    number = row.named["number"]
    assert number and row.amount
    return f"Credit it in Stripe, or on our invoice: {credit(number, row.amount)}"


# The amount is our share of the overlap, or Stripe's if less, net of credit notes on either.
# One that was reported when Stripe's invoice arrived fails the audit already.
_STRIPE_OVERLAP = Check(
    "seats_billed_twice",
    f"""
    SELECT * FROM (
        SELECT i.number || ' ' || theirs.number || ' ' || t.position AS subject, i.customer,
               l.subscription, i.currency, i.number, theirs.number AS stripe_number,
               greatest(l.period_start, t.period_start)::date AS start,
               least(l.period_end, t.period_end)::date AS until,
               round(extract(epoch FROM least(l.period_end, t.period_end)
                                        - greatest(l.period_start, t.period_start))
                     * least(l.amount / extract(epoch FROM l.period_end - l.period_start),
                             t.amount / extract(epoch FROM t.period_end - t.period_start)),
                     {_PLACES})
               + (SELECT coalesce(sum(c.subtotal), 0) FROM invoices c
                  WHERE c.credits = theirs.id AND c.status <> 'void')
               + (SELECT coalesce(sum(c.amount), 0) FROM invoice_lines c
                  WHERE c.adjusts_invoice = i.id AND c.type IN ('credit', 'reissued')) AS amount
        FROM invoice_lines l JOIN invoice_lines t ON t.subscription = l.subscription
             AND l.period_start < t.period_end AND t.period_start < l.period_end
        JOIN invoices i ON i.id = l.invoice JOIN invoices theirs ON theirs.id = t.invoice
        WHERE l.kind = 'subscription' AND l.rater = 'onerater' AND l.period_start < l.period_end
          AND t.kind = 'subscription' AND t.rater = 'stripe' AND t.period_start < t.period_end
          AND theirs.status <> 'void' AND theirs.number || ' ' || i.number NOT IN (
              SELECT subject FROM findings
              WHERE kind = 'stripe_seats_overlap' AND cleared_at IS NULL)
          -- Stripe's last proration before our line may have given the rest of its period back.
          AND NOT coalesce((
              SELECT max(p.amount) < 0 FROM invoices later,
              -- OFFSET keeps this a look-up, where a join would read all lines for each overlap.
              LATERAL (SELECT * FROM invoice_lines
                       WHERE invoice = later.id AND subscription = t.subscription OFFSET 0) p
              WHERE later.customer = i.customer AND later.kind = 'invoice'
                AND later.status <> 'void' AND p.rater = 'stripe' AND p.kind = 'adjustment'
                AND p.period_end = t.period_end
                AND p.period_start BETWEEN t.period_start AND l.period_start
              GROUP BY p.period_start ORDER BY p.period_start DESC LIMIT 1), false)
    ) overlap WHERE amount > 0
    """,
    "The seats of {subscription} from {start} to {until} are on our {number} "
    "and on Stripe's {stripe_number}.",
    _credit_either,
)

DOCUMENT_CHECKS = (
    _LINES,
    _TOTALS,
    _TAX,
    _TAX_BY_RATE,
    _OVERCREDITED,
    _NUMBERS,
    _MEASUREMENT_LINES,
    _UNMEASURED_LINES,
    _CREDIT_DEDUCTED,
    _STRIPE_OVERLAP,
)
