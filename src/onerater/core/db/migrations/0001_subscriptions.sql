-- What is sold, to whom, and which rater owns which time.

CREATE EXTENSION IF NOT EXISTS btree_gist;

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation USING MESSAGE = format('%s: %s', TG_TABLE_NAME, TG_ARGV[0]);
END $$;

-- Each version holds the whole catalog, so any past price and seller can be read back.
CREATE TABLE catalogs (
    version        integer     PRIMARY KEY,
    cache_key      uuid        NOT NULL DEFAULT gen_random_uuid(),
    effective_from timestamptz NOT NULL,
    content        jsonb       NOT NULL
);
CREATE TRIGGER catalogs_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON catalogs
    EXECUTE FUNCTION refuse_change('a catalog version is final; apply a new one');

CREATE TABLE customers (
    id                   text COLLATE "C" PRIMARY KEY,
    name                 text        NOT NULL,
    email                text,
    street               text,
    city                 text,
    postcode             text,
    country              text,
    timezone             text        NOT NULL DEFAULT 'UTC',
    vat_id               text,
    -- Where these are null, the seller's apply.
    tax_category         text        CHECK (tax_category IN ('standard', 'reverse_charge', 'exempt', 'out_of_scope')),
    tax_percent          numeric     CHECK (tax_percent BETWEEN 0 AND 100),
    tax_exemption_reason text,
    payment_terms_days   integer     CHECK (payment_terms_days >= 0),
    po_number            text,
    stripe_customer_id   text COLLATE "C",
    created_at           timestamptz NOT NULL
);
CREATE INDEX customers_by_stripe_id ON customers (stripe_customer_id) WHERE stripe_customer_id IS NOT NULL;

-- One customer's own price for a plan's seats (meter is null) or for one of its meters.
CREATE TABLE negotiated_prices (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer       text COLLATE "C" NOT NULL REFERENCES customers,
    plan           text        NOT NULL,
    meter          text,
    effective_from timestamptz NOT NULL,
    -- Both null: back to the catalog's price.
    seat_price     numeric     CHECK (seat_price IS NULL OR (meter IS NULL AND seat_price >= 0)),
    usage_price    jsonb       CHECK (usage_price IS NULL OR meter IS NOT NULL)
);
CREATE INDEX negotiated_prices_by_customer ON negotiated_prices (customer);
CREATE TRIGGER negotiated_prices_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON negotiated_prices
    EXECUTE FUNCTION refuse_change('a negotiated price is final; add a later one');

CREATE TABLE subscriptions (
    id                   text COLLATE "C" PRIMARY KEY,
    customer             text COLLATE "C" NOT NULL REFERENCES customers,
    currency             text        NOT NULL,
    -- Copied from the customer, whose later move must not shift boundaries already billed.
    timezone             text        NOT NULL,
    -- Ours: trialing, active, moving (to Stripe), canceled. Stripe's are stored as it gives them.
    status               text        NOT NULL,
    -- Says who bills today; ownerships says who billed when.
    stripe_sub_id        text COLLATE "C" UNIQUE,
    started_at           timestamptz NOT NULL,
    trial_end            timestamptz,
    ends_at              timestamptz,
    credit_unused_seats  boolean     NOT NULL DEFAULT false,
    -- Stripe's current period; null while the clock is ours.
    current_period_start timestamptz,
    -- On rows we hold, the next instant anything is due.
    current_period_end   timestamptz NOT NULL,
    billed_through       timestamptz NOT NULL,
    -- An extra boundary, for a change or charge that should not wait for the next invoice.
    invoice_at           timestamptz,
    usage_from           timestamptz NOT NULL,
    usage_closed_through timestamptz NOT NULL CHECK (usage_closed_through >= usage_from),
    -- Every event up to this seq has been looked at for the closed usage periods.
    usage_watermark      bigint      NOT NULL DEFAULT 0,
    -- While set, no usage is rated; the text says why.
    rating_hold          text,
    set_aside            text        CHECK (set_aside IN ('held', 'behind', 'failed')),
    set_aside_reason     text        CHECK ((set_aside IS NULL) = (set_aside_reason IS NULL)),
    -- Set once billed or released; until then the worker will not bill far into the past.
    may_back_bill        boolean     NOT NULL DEFAULT false,
    po_number            text,
    created_at           timestamptz NOT NULL
);
-- With the key of terms, it holds all that routing an event reads.
CREATE INDEX subscriptions_by_customer ON subscriptions (customer) INCLUDE (id, started_at, ends_at);
CREATE INDEX subscriptions_due ON subscriptions (current_period_end, id)
    WHERE status IN ('trialing', 'active') AND stripe_sub_id IS NULL AND set_aside IS NULL;
CREATE INDEX subscriptions_ended ON subscriptions (id) WHERE status = 'canceled';
CREATE INDEX subscriptions_set_aside ON subscriptions (id) WHERE set_aside IS NOT NULL;

-- Plan and seats from starts_at until the next row; a row in the future is a scheduled change.
CREATE TABLE terms (
    id             bigint GENERATED ALWAYS AS IDENTITY,
    subscription   text COLLATE "C" NOT NULL REFERENCES subscriptions,
    starts_at      timestamptz NOT NULL,
    -- Null: Stripe has the subscription on prices that no plan names.
    plan           text,
    seats          integer     NOT NULL CHECK (seats >= 0),
    -- Periods are counted from here, once this instant is reached.
    anchor         timestamptz NOT NULL,
    -- The sweep has charged for this change, or never has to.
    is_settled     boolean     NOT NULL DEFAULT false,
    stripe_prices  text[]      NOT NULL DEFAULT '{}',
    metered_prices text[]      NOT NULL DEFAULT '{}',
    PRIMARY KEY (subscription, starts_at, id) INCLUDE (plan)
);

-- Who prices the seats in [starts_at, ends_at). "elsewhere" is a system used before the import.
CREATE TABLE ownerships (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    subscription  text COLLATE "C" NOT NULL REFERENCES subscriptions,
    rater         text        NOT NULL CHECK (rater IN ('onerater', 'stripe', 'elsewhere')),
    starts_at     timestamptz NOT NULL,
    ends_at       timestamptz CHECK (ends_at >= starts_at),
    stripe_sub_id text COLLATE "C" UNIQUE CHECK (stripe_sub_id IS NULL OR rater = 'stripe'),
    -- GiST is three times faster on a 64-bit hash than on text, and a collision could only refuse.
    CONSTRAINT one_rater_at_a_time EXCLUDE USING gist
        (hashtextextended(subscription, 0) WITH =, tstzrange(starts_at, ends_at) WITH &&)
);
CREATE INDEX ownerships_by_subscription ON ownerships (subscription, starts_at);

-- What needs a person. A kind and a subject name one cause.
CREATE TABLE findings (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind         text        NOT NULL,
    subject      text        NOT NULL,
    cause        text        NOT NULL,
    remedy       text        NOT NULL,
    customer     text COLLATE "C",
    subscription text COLLATE "C",
    amount       numeric,
    currency     text,
    opened_at    timestamptz NOT NULL,
    -- A person has accepted it; it stays out of sight until the amount changes.
    dismissed_at timestamptz,
    cleared_at   timestamptz
);
CREATE UNIQUE INDEX findings_open ON findings (kind, subject) WHERE cleared_at IS NULL;

-- Who changed what.
CREATE TABLE activity (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at      timestamptz NOT NULL,
    actor   text        NOT NULL,
    action  text        NOT NULL,
    subject text        NOT NULL,
    detail  jsonb       NOT NULL
);
CREATE INDEX activity_by_subject ON activity (subject, id);
CREATE TRIGGER activity_is_final BEFORE UPDATE OR DELETE OR TRUNCATE ON activity
    EXECUTE FUNCTION refuse_change('the record of changes is final');
