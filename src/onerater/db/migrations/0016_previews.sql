-- Previews that can be confirmed.

-- What a preview showed and what it rested on, kept until it can no longer be confirmed.
CREATE TABLE previews (
    confirmation text        PRIMARY KEY,
    made_at      timestamptz NOT NULL,
    watermark    bigint      NOT NULL,
    facts        json        NOT NULL,
    figures      json        NOT NULL,
    is_confirmed boolean     NOT NULL DEFAULT false
);
CREATE INDEX previews_by_age ON previews (made_at);

-- A preview's documents are numbered apart, so that it never locks the real series.
CREATE SEQUENCE preview_numbers;

-- A preview reroutes only for its own changes.
ALTER TABLE routing_changes ADD COLUMN noted_by xid8 DEFAULT pg_current_xact_id();

-- A preview's events never commit, so no rater needs to wait for them.
CREATE OR REPLACE FUNCTION hold_watermark() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock_shared(1869505906, 1)
    WHERE current_setting('onerater.rehearsal', true) IS DISTINCT FROM 'on'
$$;
