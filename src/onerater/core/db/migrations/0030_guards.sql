-- Subscriptions that keep earlier prices, and invoices that wait for approval.

-- Periods that start in [starts_at, ends_at) price the plan as this version of the catalog did.
CREATE TABLE kept_prices (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    subscription    text COLLATE "C" NOT NULL REFERENCES subscriptions,
    -- Or an add-on, as 'addon:<id>'.
    plan            text        NOT NULL,
    catalog_version integer     NOT NULL REFERENCES catalogs,
    starts_at       timestamptz NOT NULL,
    ends_at         timestamptz CHECK (ends_at >= starts_at)
);
CREATE INDEX kept_prices_by_subscription ON kept_prices (subscription);
CREATE UNIQUE INDEX prices_are_kept_once ON kept_prices (subscription, plan) WHERE ends_at IS NULL;

ALTER TABLE subscriptions
    DROP CONSTRAINT subscriptions_set_aside_check,
    ADD CONSTRAINT subscriptions_set_aside_check
        CHECK (set_aside IN ('held', 'behind', 'failed', 'approval'));
