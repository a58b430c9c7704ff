-- The statuses that a subscription can have while we are its rater.

-- Stripe's are stored as it gives them: refusing a new one would only jam its webhooks.
ALTER TABLE subscriptions ADD CONSTRAINT our_status_is_known
    CHECK (stripe_sub_id IS NOT NULL OR status IN ('trialing', 'active', 'moving', 'canceled'));

-- Usage that cannot be rated yet is blocked. A hold is only what a person puts on a subscription.
ALTER TABLE subscriptions RENAME rating_hold TO blocked_reason;
ALTER TABLE stripe_subscriptions RENAME hold TO blocked_reason;
