"""On Stripe's subscriptions, usage reaches a collected invoice in time or has a finding.

It starts from the events, so that it sees usage which billing has never looked at.
"""

from onerater.audit.checks.queries import Check, Violation
from onerater.findings.wording import command

_OVERDUE = "%(now)s::timestamptz - interval '35 days'"

# Each of these, open or dismissed, has told a person why usage waits.
_HAS_BEEN_TOLD = """
    EXISTS (SELECT FROM findings f WHERE f.subscription = s.id AND f.cleared_at IS NULL
               AND f.kind = ANY ('{
                   stripe_usage_held, stripe_usage_not_sent, stripe_draft_overdue,
                   stripe_finalization_failed, stripe_item_strayed, stripe_unknown_tag,
                   stripe_awaiting_replay, stripe_invoice_unknown, stripe_correction_waiting,
                   stripe_credit_unanswered, stripe_subscription_held}'))
"""
_LIVE_EVENTS = f"""
    SELECT min(e.time) FROM events e WHERE e.subscription = s.id AND e.received_at < {_OVERDUE}
       AND NOT EXISTS (SELECT FROM event_voids v WHERE v.event = e.seq)
"""


def _catch_up(row: Violation) -> str:
    return f"See that the worker is running, then: {command('reconcile')}"


# A period that Stripe has let run out must still end within a cycle. Each CASE keeps the events
# unread until a subscription is suspect: one that was invoiced lately was rated then.
_STRANDED = Check(
    "usage_stranded",
    f"""
    SELECT * FROM (
        SELECT s.id AS subject, s.customer, s.id AS subscription, s.currency, waiting.amount, least(
            waiting.since,
            CASE WHEN least(s.ends_at, greatest(
                         s.current_period_end,
                         CASE WHEN s.current_period_end <= s.usage_closed_through THEN
                             s.usage_closed_through + interval '3 days'
                             + (s.current_period_end - s.current_period_start) END)) < {_OVERDUE}
                 THEN ({_LIVE_EVENTS} AND e.time >= s.usage_closed_through
                       AND e.time < coalesce(s.ends_at, 'infinity')) END,
            CASE WHEN unrated.since IS NOT NULL
                 THEN ({_LIVE_EVENTS} AND e.time >= unrated.since AND e.time < unrated.until) END,
            CASE WHEN lately.subscription IS NULL
                 THEN ({_LIVE_EVENTS} AND e.seq > s.usage_watermark AND e.time >= s.usage_from
                       AND e.time < (SELECT max(period_end) FROM usage_periods
                                     WHERE subscription = s.id AND is_rated)) END
            )::date AS since
        FROM subscriptions s
        LEFT JOIN (
            SELECT subscription, min(period_start) AS since,
                   sum(amount + already_credited + set_off) AS amount
            FROM measurements
            WHERE invoiced_on IS NULL AND amount + already_credited + set_off <> 0
               AND rated_at < {_OVERDUE} GROUP BY 1) waiting ON waiting.subscription = s.id
        LEFT JOIN (
            SELECT subscription, min(period_start) AS since, max(period_end) AS until
            FROM usage_periods p WHERE NOT is_rated AND NOT is_trial AND period_end < {_OVERDUE}
               AND NOT EXISTS (SELECT FROM measurements m WHERE m.subscription = p.subscription
                                  AND m.period_start = p.period_start)
            GROUP BY 1) unrated ON unrated.subscription = s.id
        LEFT JOIN (SELECT DISTINCT subscription FROM measurements WHERE rated_at >= {_OVERDUE})
            lately ON lately.subscription = s.id
        WHERE s.stripe_sub_id IS NOT NULL AND NOT {_HAS_BEEN_TOLD} OFFSET 0) usage
    WHERE since IS NOT NULL
    """,
    "Usage of {subscription} from {since} has waited over 35 days for an invoice, and no finding "
    "says why.",
    _catch_up,
)

# An invoice that Stripe tried to collect and then gave up is a bad debt, which the reports show.
_NEVER_COLLECTED = Check(
    "usage_not_collected",
    f"""
    SELECT i.number AS subject, i.customer, m.subscription, i.currency, i.number, s.status,
           sum(m.amount + m.already_credited + m.set_off) AS amount
    FROM stripe_invoices s JOIN invoices i ON i.id = s.invoice
    JOIN measurements m ON m.invoiced_on = i.id
    WHERE i.issued_at < {_OVERDUE} AND (s.status = 'void' OR s.status = 'uncollectible' AND EXISTS (
              SELECT FROM ledger_entries e WHERE e.invoice = i.id AND e.kind = 'write_off'
                 AND e.effective_at < i.issued_at + interval '1 hour')
              AND NOT EXISTS (SELECT FROM invoices n WHERE n.credits = i.id))
      AND NOT EXISTS (SELECT FROM measurements r WHERE r.replaces = m.id)
      AND NOT EXISTS (SELECT FROM stripe_tags t JOIN invoices other ON other.id = t.invoice
                      WHERE t.measurement = m.id AND other.id <> i.id AND other.status <> 'void')
      AND NOT EXISTS (SELECT FROM findings f WHERE f.subject = i.number AND f.cleared_at IS NULL
                         AND f.kind IN ('stripe_usage_voided', 'stripe_usage_uncollected'))
    GROUP BY i.id, m.subscription, s.status
    HAVING sum(m.amount + m.already_credited + m.set_off) > 0
    """,
    "{number} is {status} with usage of {subscription} on it that was never collected, and no "
    "finding says so.",
    _catch_up,
)

_DISPUTED_MONEY = Check(
    "payment_differs",
    """
    SELECT i.number AS subject, i.customer, i.subscription, i.currency, i.number,
           kept.amount AS kept, coalesce(e.amount, 0) AS booked,
           abs(kept.amount - coalesce(e.amount, 0)) AS amount
    FROM stripe_invoices s JOIN invoices i ON i.id = s.invoice
    LEFT JOIN (SELECT stripe_invoice, sum(amount) AS amount FROM stripe_disputes
               WHERE is_withdrawn GROUP BY 1) d ON d.stripe_invoice = s.id
    LEFT JOIN (SELECT invoice, -sum(amount) AS amount FROM ledger_entries
               WHERE holder = 'stripe' AND kind = 'payment' GROUP BY 1) e ON e.invoice = i.id,
    LATERAL (SELECT s.paid - least(s.paid, coalesce(d.amount, 0)) AS amount) kept
    WHERE kept.amount <> coalesce(e.amount, 0)
    """,
    "After disputes, Stripe has {kept} {currency} for {number}, but the ledger has {booked}.",
)

# A period that waits to be rated again may have only some of its lines back after a restore.
_SET_OFF = Check(
    "set_off_differs",
    """
    SELECT m.subscription || ' ' || m.period_start AS subject, s.customer, m.subscription,
           s.currency, m.period_start::date AS start, abs(m.sum) AS amount,
           CASE WHEN m.sum < 0 THEN 'less' ELSE 'more' END AS direction
    FROM (SELECT subscription, period_start, sum(set_off) FROM measurements
          WHERE set_off <> 0 AND replaces IS NULL GROUP BY 1, 2 HAVING sum(set_off) <> 0) m
    JOIN usage_periods p USING (subscription, period_start)
    JOIN subscriptions s ON s.id = m.subscription WHERE p.is_rated
    """,
    "The lines of {subscription} for the period from {start} come to {amount} {currency} "
    "{direction} than its usage, discounts and credits.",
)

STRIPE_CHECKS = (_STRANDED, _NEVER_COLLECTED, _DISPUTED_MONEY, _SET_OFF)
