-- Events' properties, by which a meter's usage is priced at different rates.

-- An object of text values, and null where there are none.
ALTER TABLE events ADD COLUMN properties jsonb;

-- The key of the meter's rate that the line bills or credits. Null for usage that matched none.
ALTER TABLE invoice_lines ADD COLUMN rate text COLLATE "C";
CREATE TRIGGER invoice_lines_keep_their_rate BEFORE UPDATE OF rate ON invoice_lines
    EXECUTE FUNCTION refuse_change('an issued invoice is final; raise a credit note');

-- Part of the cache for usage so far: what the events that this watermark sees in
-- [period_start, until) add up to at each rate. Any row may be deleted at any time.
CREATE TABLE rate_tallies (
    subscription text COLLATE "C" NOT NULL,
    meter        text COLLATE "C" NOT NULL,
    period_start timestamptz NOT NULL,
    until        timestamptz NOT NULL,
    -- A digest of the keys of the rates that the events were sorted by.
    rates        bytea       NOT NULL,
    aggregation  text        NOT NULL,
    watermark    bigint      NOT NULL,
    totals       jsonb       NOT NULL,
    tallied_at   timestamptz NOT NULL,
    PRIMARY KEY (subscription, meter, period_start, until, rates)
);
