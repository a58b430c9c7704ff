-- The statuses that a subscription can have while we are its rater.

-- Stripe's are stored as it gives them: refusing a new one would only jam its webhooks.
ALTER TABLE subscriptions ADD CONSTRAINT our_status_is_known
    CHECK (stripe_sub_id IS NOT NULL OR status IN ('trialing', 'active', 'moving', 'canceled'));
