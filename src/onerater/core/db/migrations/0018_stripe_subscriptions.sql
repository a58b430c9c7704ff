-- States of a Stripe subscription that block it, and moves that say what they change.

-- While set, no usage period is closed; the text says what we cannot follow.
ALTER TABLE stripe_subscriptions ADD COLUMN hold text;
-- The prices of plans for which the subscriptions with several products have been looked at.
ALTER TABLE stripe_progress ADD COLUMN named_prices text[] NOT NULL DEFAULT '{}';

-- Terms were taken from the invoice of any update, paid or not. Those sightings are now doubtful,
-- and reading each subscription again works out its terms without the ones that nothing bears out.
WITH unpaid AS (
    SELECT DISTINCT i.stripe_sub_id, l.period_start
    FROM stripe_invoices i JOIN invoice_lines l ON l.invoice = i.invoice
    WHERE i.purpose = 'other' AND i.status <> 'paid' AND l.rater = 'stripe'),
doubted AS (
    UPDATE stripe_sightings s SET facts = facts || '{"is_doubtful": true}' FROM unpaid u
    WHERE (s.stripe_sub_id, s.at) = (u.stripe_sub_id, u.period_start)
      AND facts ? 'quantities' AND NOT facts ? 'is_trial'
      AND (facts ? 'anchor' OR NOT facts ? 'period')
    RETURNING s.stripe_sub_id)
UPDATE stripe_subscriptions SET look_at = '1970-01-01Z'
WHERE role = 'holder' AND (
    id IN (SELECT stripe_sub_id FROM doubted)
    -- These may have periods to close, a trial that is none, or nobody to bill them.
    OR owned_from > period_start + interval '35 days'
    OR snapshot ->> 'status' IN ('paused', 'trialing', 'incomplete', 'incomplete_expired'));

-- A closed period is final, so what was billed wrongly in one is left to a person.
INSERT INTO findings (kind, subject, cause, remedy, customer, subscription, opened_at)
SELECT 'stripe_usage_left_free', s.id || ' ' || p.period_start::date,
       format('The billing date of %s was moved in Stripe, and its usage from %s to %s was taken '
              'for a trial''s and not billed.', s.id, p.period_start::date, p.period_end::date),
       'If it was meant to be free, dismiss this. Otherwise charge it in Stripe, and dismiss this.',
       s.customer, s.id, p.period_end
FROM usage_periods p JOIN subscriptions s ON s.id = p.subscription
WHERE p.is_trial
  AND EXISTS (SELECT FROM ownerships o JOIN stripe_subscriptions l ON l.id = o.stripe_sub_id
              JOIN usage_periods paid ON paid.subscription = o.subscription
              WHERE o.subscription = s.id AND NOT paid.is_trial
                AND o.starts_at <= paid.period_start AND paid.period_start < p.period_start
                AND coalesce(p.period_end <= o.ends_at, true))
  AND NOT EXISTS (SELECT FROM lapses WHERE subscription = s.id AND starts_at = p.period_start)
  AND EXISTS (SELECT FROM events e WHERE e.subscription = s.id
                 AND e.time >= p.period_start AND e.time < p.period_end);

INSERT INTO findings (kind, subject, cause, remedy, customer, subscription, opened_at)
SELECT 'stripe_attempt_had_a_period', l.id,
       format('Stripe''s %s was never paid, but it ended a usage period of %s on %s, so what the '
              'plan includes was given twice.', l.id, s.id, p.period_end::date),
       'Charge any difference in Stripe, and dismiss this.', s.customer, s.id, p.period_end
FROM stripe_subscriptions l JOIN subscriptions s ON s.id = l.subscription
JOIN ownerships o ON o.stripe_sub_id = l.id
JOIN usage_periods p ON p.subscription = s.id
     AND p.period_end = (l.snapshot ->> 'ended_at')::timestamptz AND NOT p.is_trial
WHERE l.role = 'retired' AND l.snapshot ->> 'status' = 'incomplete_expired'
  AND EXISTS (SELECT FROM events e WHERE e.subscription = s.id
                 AND e.time >= p.period_start AND e.time < p.period_end);

INSERT INTO findings (kind, subject, cause, remedy, customer, subscription, opened_at)
SELECT DISTINCT ON (s.id) 'stripe_ended_before_its_move', s.id,
       format('We bill %s, although it was cancelled in Stripe on %s and not by its move.',
              s.id, (l.snapshot ->> 'ended_at')::timestamptz::date),
       'If the customer meant to stay, dismiss this. Otherwise cancel it, and credit its invoices.',
       s.customer, s.id, m.created_at
FROM rater_moves m JOIN subscriptions s ON s.id = m.subscription
JOIN ownerships o ON o.subscription = s.id AND o.rater = 'stripe'
JOIN stripe_subscriptions l ON l.id = o.stripe_sub_id
WHERE m.destination = 'onerater' AND m.state = 'done'
  AND s.stripe_sub_id IS NULL AND s.ends_at IS NULL AND l.snapshot ->> 'status' = 'canceled'
  AND NOT EXISTS (SELECT FROM ownerships later WHERE later.subscription = s.id
                     AND later.rater = 'stripe' AND later.id > o.id)
  AND ((l.snapshot ->> 'ended_at')::timestamptz < m.created_at
       OR l.snapshot -> 'ended_at' <> l.snapshot -> 'cancel_at')
ORDER BY s.id, m.created_at DESC;

ALTER TABLE rater_moves
    -- To Stripe: an instant on the billing day that was previewed.
    ADD COLUMN anchor      timestamptz,
    -- From Stripe: its date for our cancellation. One with another date may be the customer's own.
    ADD COLUMN canceled_at timestamptz;
-- The words of each difference that the operator accepted, by name.
ALTER TABLE card_collections ADD COLUMN accepted jsonb NOT NULL DEFAULT '{}';
