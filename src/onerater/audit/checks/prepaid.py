"""Every grant's balance follows from its draws and invoices, and every draw from its period."""

from onerater.audit.checks.queries import Check, Violation
from onerater.findings.wording import command

# A measurement that replaces another is the same draw again.
_DRAWS = "SELECT * FROM measurements WHERE stage = 'prepaid' AND replaces IS NULL"
_RATING = "subscription, period_start, watermark, rated_at"

_BALANCE = Check(
    "prepaid_balance",
    f"""
    WITH documents AS (
        SELECT p.grant_id, CASE
            WHEN 'void' IN (i.status, d.status) THEN 0
            WHEN i.issuer = 'onerater' OR d.id = i.id THEN d.subtotal
            ELSE d.total * i.subtotal / nullif(i.total, 0) END AS billed
        FROM prepaid_invoices p JOIN invoices i ON i.id = p.invoice
        JOIN invoices d ON coalesce(d.credits, d.id) = i.id),
    recomputed AS (
        SELECT g.*, coalesce(m.drawn, 0) AS measured, coalesce(e.total, 0) AS entered,
               coalesce(e.drawn, 0) AS entered_as_drawn, CASE
            WHEN g.price IS NULL THEN g.amount
            WHEN d.grant_id IS NULL THEN 0
            ELSE g.amount - trunc(
                round(g.amount * (1 - least(greatest(d.billed / g.price, 0), 1)), 9),
                scale(g.amount)) END AS paid_for
        FROM prepaid_grants g
        LEFT JOIN (SELECT rate, -sum(amount) AS drawn FROM ({_DRAWS}) m GROUP BY 1) m
               ON m.rate = g.id
        LEFT JOIN (SELECT grant_id, sum(billed) AS billed FROM documents GROUP BY 1) d
               ON d.grant_id = g.id
        LEFT JOIN (SELECT grant_id, sum(amount) AS total,
                          -sum(amount) FILTER (WHERE measurement IS NOT NULL) AS drawn
                   FROM prepaid_entries GROUP BY 1) e ON e.grant_id = g.id)
    SELECT id AS subject, customer, subscription, currency, remaining, drawn, measured, entered,
           expected, greatest(abs(remaining - expected), abs(drawn - measured)) AS amount
    FROM recomputed, LATERAL (
        SELECT greatest(least(paid_for, amount - called_back) - measured, 0) AS unspent) u,
    LATERAL (SELECT CASE WHEN is_expired AND expires_at <= changed_at + interval '1 day' THEN 0
                         ELSE unspent END AS expected) x
    WHERE (remaining, entered, drawn, entered_as_drawn) <> (expected, expected, measured, measured)
       OR expired <> unspent - expected OR measured NOT BETWEEN 0 AND amount
    """,
    "The grant {subject} has {remaining} {currency} left and {drawn} drawn, and its ledger leaves "
    "{entered}. But its draws come to {measured}, and with its invoices leave {expected}.",
)

_COVER = Check(
    "prepaid_cover",
    f"""
    SELECT concat_ws(' ', m.rate, m.subscription, m.period_start) AS subject, s.customer,
           m.subscription, s.currency, abs(m.drawn) AS amount, m.drawn, m.rate, m.period_start
    FROM (SELECT rate, subscription, period_start, max(period_end) AS period_end,
                 -sum(amount) AS drawn
          FROM ({_DRAWS}) m GROUP BY 1, 2, 3) m
    JOIN subscriptions s ON s.id = m.subscription LEFT JOIN prepaid_grants g ON g.id = m.rate
    WHERE (m.drawn >= 0 AND (g.customer, g.currency) = (s.customer, s.currency)
           AND tstzrange(g.starts_at, g.expires_at) && tstzrange(m.period_start, m.period_end))
          IS NOT TRUE
    """,
    "The period of {subscription} from {period_start} has drawn {drawn} {currency} of the grant "
    "{rate}, which cannot pay that for it.",
)

# What each rating did to a period of a customer with grants. What was adopted after a restore
# no longer says which rating it came from, so its period is left to the other checks.
_RATINGS = f"""
    WITH ratings AS (
        SELECT {_RATING}, period_end, s.customer, s.currency,
               coalesce(sum(amount) FILTER (WHERE stage <> 'prepaid'), 0) AS rise,
               coalesce(-sum(amount) FILTER (WHERE stage = 'prepaid'), 0) AS drew,
               array_agg(rate) FILTER (WHERE stage = 'prepaid') AS grants
        FROM measurements m JOIN subscriptions s ON s.id = m.subscription
        WHERE replaces IS NULL AND s.customer IN (SELECT customer FROM prepaid_grants)
        GROUP BY {_RATING}, period_end, s.customer, s.currency),
    running AS (
        SELECT *, sum(rise) OVER so_far AS owed, sum(drew) OVER so_far - drew AS drawn_before,
               bool_or(watermark IS NULL) OVER period AS is_adopted
        FROM ratings
        WINDOW period AS (PARTITION BY subscription, period_start),
               so_far AS (period ORDER BY watermark, rated_at))
"""

_DRAW = Check(
    "prepaid_draw",
    f"""
    {_RATINGS}
    SELECT concat_ws(' ', {_RATING}) AS subject, customer, subscription, currency, period_start,
           rise, drew, greatest(drew - most, fewest - drew) AS amount, most
    FROM running, LATERAL (SELECT least(greatest(owed, 0) - drawn_before, 0) AS fewest) f,
    LATERAL (SELECT CASE WHEN rise > 0 THEN least(rise, owed - drawn_before)
                         ELSE fewest END AS most) m
    WHERE NOT is_adopted AND drew NOT BETWEEN fewest AND most
    """,
    "A rating changed the cost of {subscription}'s period from {period_start} by {rise} {currency} "
    "and drew {drew} of prepaid credit, where at most {most} was due.",
)


def _settle_by_hand(row: Violation) -> str:
    return (
        "Credit what was billed in money instead, and withdraw as much credit; then dismiss this. "
        f"See: {command('prepaid show', str(row.named['id']))}"
    )


# Ratings that run at once can draw in either order, so only credit counts that was there a day
# before and that nothing has touched since. Stripe cannot take less than one of some currencies.
_PASSED_OVER = Check(
    "prepaid_passed_over",
    f"""
    {_RATINGS},
    untouched AS (
        SELECT g.id, g.customer, g.currency, g.subscription, g.starts_at, g.expires_at, e.since,
               g.amount + e.taken AS credit
        FROM prepaid_grants g JOIN (
            SELECT grant_id, min(at) AS since, coalesce(
                sum(amount) FILTER (WHERE amount < 0 AND kind <> 'expired'), 0) AS taken
            FROM prepaid_entries GROUP BY 1) e ON e.grant_id = g.id
        WHERE g.amount + e.taken >= 1)
    SELECT concat_ws(' ', r.subscription, r.period_start, r.watermark, r.rated_at, g.id) AS subject,
           r.customer, r.subscription, r.currency, r.period_start, g.id,
           least(g.credit, r.rise) AS amount
    FROM running r JOIN untouched g USING (customer, currency)
    WHERE NOT r.is_adopted AND r.rise > 0 AND g.since < r.rated_at - interval '1 day'
      AND CASE WHEN g.subscription = r.subscription AND g.expires_at IS NOT NULL
               THEN g.starts_at = r.period_start
               ELSE tstzrange(g.starts_at, g.expires_at)
                    && tstzrange(r.period_start, r.period_end) END
      AND (r.rise - r.drew >= 1 OR g.expires_at < (
          SELECT max(coalesce(expires_at, 'infinity')) FROM prepaid_grants
          WHERE id = ANY(r.grants)))
    """,
    "The grant {id} could have paid {amount} {currency} of {subscription}'s period from "
    "{period_start}, but was passed over.",
    _settle_by_hand,
)

# What a period could be granted: by any version of its contract, or by a plan that it began on.
# A grant is final once made, so a later amendment need not agree with it.
_RECURRING = Check(
    "prepaid_recurring",
    """
    WITH by_plan AS MATERIALIZED (
        SELECT plan.key AS plan, prices.currency, (prices.terms ->> 'amount')::numeric AS amount,
               coalesce((prices.terms ->> 'roll_over')::boolean, false) AS roll_over
        FROM catalogs c, jsonb_each(c.content -> 'plans') plan, LATERAL (
            SELECT plan.value ->> 'currency', plan.value -> 'prepaid'
            UNION ALL
            SELECT key, value -> 'prepaid' FROM jsonb_each(plan.value -> 'currencies')
        ) prices (currency, terms)
        WHERE prices.terms ? 'amount'
          AND EXISTS (SELECT FROM prepaid_grants WHERE kind = 'recurring')
        GROUP BY 1, 2, 3, 4),
    agreed AS (
        SELECT g.id, p.amount, p.roll_over
        FROM prepaid_grants g JOIN terms t ON t.subscription = g.subscription
        JOIN by_plan p ON (p.plan, p.currency) = (t.plan, g.currency)
        UNION ALL
        SELECT g.id, (p.prepaid ->> 'amount')::numeric, (p.prepaid ->> 'roll_over')::boolean
        FROM prepaid_grants g JOIN contracts c ON c.subscription = g.subscription,
             jsonb_to_recordset(c.phases) AS p (start timestamptz, "end" timestamptz, prepaid jsonb)
        WHERE tstzrange(p.start, p."end") @> g.starts_at)
    SELECT g.id AS subject, g.customer, g.subscription, g.currency, g.amount, g.starts_at
    FROM prepaid_grants g JOIN subscriptions s ON s.id = g.subscription
    LEFT JOIN usage_periods p ON (p.subscription, p.period_start) = (s.id, g.starts_at)
    WHERE NOT coalesce(NOT p.is_trial, g.starts_at = s.usage_closed_through) OR NOT EXISTS (
        SELECT FROM agreed a WHERE a.id = g.id AND round(a.amount, scale(g.amount)) = g.amount
           AND a.roll_over = (g.expires_at IS NULL))
    """,
    "{subscription} was granted {amount} {currency} from {starts_at}, which neither its plan nor "
    "its contract grants for a period that begins then.",
    lambda row: f"Withdraw it, then dismiss this: {command('prepaid withdraw', row.subject)}",
)

# Judged by the terms as they were known when the period ended.
_NOT_GRANTED = Check(
    "prepaid_not_granted",
    """
    WITH plans AS MATERIALIZED (
        SELECT plan.key AS plan, c.version, c.effective_from, plan.value -> 'currencies' AS others,
               plan.value ->> 'currency' AS currency, plan.value -> 'prepaid' ? 'amount' AS grants
        FROM catalogs c, jsonb_each(c.content -> 'plans') plan),
    granting AS MATERIALIZED (
        SELECT subscription FROM terms WHERE plan IN (SELECT plan FROM plans WHERE grants)
        UNION
        SELECT subscription FROM contracts WHERE phases @? '$[*].prepaid'),
    ungranted AS MATERIALIZED (
        SELECT p.subscription, p.period_start, p.period_end
        FROM granting JOIN usage_periods p USING (subscription)
        WHERE p.is_rated AND NOT p.is_trial AND NOT EXISTS (
            SELECT FROM prepaid_grants g
            WHERE (g.subscription, g.starts_at) = (p.subscription, p.period_start)))
    SELECT concat_ws(' ', s.id, u.period_start) AS subject, s.customer, u.subscription, s.currency,
           NULL::numeric AS amount, u.period_start
    FROM ungranted u JOIN subscriptions s ON s.id = u.subscription
    WHERE coalesce((
        SELECT CASE WHEN c.applied_at >= u.period_end OR p.is_paused THEN false
                    WHEN p.prepaid IS NOT NULL THEN true END
        FROM contracts c, jsonb_to_recordset(c.phases)
             AS p (start timestamptz, "end" timestamptz, prepaid jsonb, is_paused boolean)
        WHERE c.id = s.contract AND tstzrange(p.start, p."end") @> u.period_start), (
        SELECT grants AND (currency = s.currency OR others ? s.currency) FROM plans
        WHERE effective_from <= u.period_start AND plan = (
            SELECT plan FROM terms WHERE subscription = s.id AND starts_at <= u.period_start
            ORDER BY starts_at DESC, id DESC LIMIT 1)
          AND version <= ALL (
            SELECT catalog_version FROM kept_prices k
            WHERE (k.subscription, k.plan) = (s.id, plans.plan)
              AND tstzrange(k.starts_at, k.ends_at) @> u.period_start)
        ORDER BY version DESC LIMIT 1))
    """,
    "{subscription} was granted no credit for its period from {period_start}, though its plan or "
    "contract grants some.",
    lambda row: "Give the credit, or credit what it would have paid for. Then dismiss this.",
)

PREPAID_CHECKS = (_BALANCE, _COVER, _DRAW, _PASSED_OVER, _RECURRING, _NOT_GRANTED)
