-- Several items on one subscription: a base fee, seats and add-ons.

ALTER TABLE terms
    -- How many of each add-on, by its id. extra_plans names each as 'addon:<id>', for its usage prices.
    ADD COLUMN addons jsonb CHECK (jsonb_typeof(addons) = 'object'),
    -- This subscription's own prices and discounts for fees, and whether they are paused.
    ADD COLUMN agreed jsonb CHECK (jsonb_typeof(agreed) = 'object');

-- Each period's fees are billed when it ends, not when it starts.
ALTER TABLE subscriptions ADD COLUMN fees_in_arrears boolean NOT NULL DEFAULT false;
