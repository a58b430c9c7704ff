-- Plan changes inside a period, agreements that name only some keys, and a meter's first price.

-- The other plans on a Stripe subscription that has several products.
ALTER TABLE terms ADD COLUMN extra_plans text[] NOT NULL DEFAULT '{}';
ALTER TABLE terms DROP CONSTRAINT terms_pkey,
    ADD PRIMARY KEY (subscription, starts_at, id) INCLUDE (plan, extra_plans);

-- Null unless the plan changed inside the period. Then one object for each plan in turn: its plan,
-- catalog_version and negotiated_price, when it ended (until), and the running total by then.
ALTER TABLE measurements ADD COLUMN shares jsonb;
CREATE TRIGGER measurements_keep_their_shares BEFORE UPDATE OF shares ON measurements
    EXECUTE FUNCTION refuse_change('a rated amount is final; correct the events instead');

-- A tally up to a change of plan is kept beside that of the whole period.
ALTER TABLE usage_tallies ADD COLUMN cut timestamptz NOT NULL DEFAULT 'infinity',
    DROP CONSTRAINT usage_tallies_pkey, ADD PRIMARY KEY (subscription, meter, period_start, cut);

-- In a usage period that began by this instant, the last plan prices the whole period.
ALTER TABLE subscriptions ADD COLUMN reprices_through timestamptz;
-- The books' own latest date tells what has begun; this host's clock may not be the one they ran on.
UPDATE subscriptions s SET reprices_through = greatest(
    (SELECT max(created_at) FROM subscriptions),
    (SELECT max(at) FROM activity),
    (SELECT max(issued_at) FROM invoices),
    (SELECT received_at FROM events e WHERE e.subscription = s.id ORDER BY seq DESC LIMIT 1),
    current_period_start,
    nullif(usage_closed_through, usage_from));

-- Objects of plan, meter and since. A period that ends after `since`, and began while the plan did
-- not price the meter, takes the first price that the plan gave it afterwards.
ALTER TABLE catalogs ADD COLUMN first_prices jsonb NOT NULL DEFAULT '[]';
-- Routing these again tells which of them a first price could reach.
INSERT INTO routing_changes (subscription) SELECT id FROM subscriptions WHERE customer IN (
    SELECT customer FROM parked_events
    WHERE reason = 'no subscription of the customer prices the meter at that time');

ALTER TABLE negotiated_prices
    ADD COLUMN currency   text,
    -- Null on rows from before this column, among which the later effective_from wins, not the later id.
    ADD COLUMN decided_at timestamptz,
    -- The keys of usage_price that were agreed; null for all. The rest show how it stood then.
    ADD COLUMN named_keys text[],
    -- By subscription, what stands in for effective_from: each has its own running period.
    ADD COLUMN starts     jsonb  NOT NULL DEFAULT '{}',
    -- From its start, this row does nothing but strike out that one.
    ADD COLUMN withdraws  bigint UNIQUE REFERENCES negotiated_prices;
ALTER TABLE negotiated_prices DISABLE TRIGGER negotiated_prices_are_final;
UPDATE negotiated_prices n SET currency = p.currency
FROM (SELECT DISTINCT key AS plan, value ->> 'currency' AS currency
      FROM catalogs, jsonb_each(content -> 'plans')) p
WHERE p.plan = n.plan;
ALTER TABLE negotiated_prices ENABLE TRIGGER negotiated_prices_are_final,
    ALTER COLUMN currency SET NOT NULL;
