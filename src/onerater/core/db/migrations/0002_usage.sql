-- Usage events and the periods they are counted in.

CREATE SEQUENCE event_seq;

-- Revision 0 is the event as it arrived. A correction, or a move to or from the parked list,
-- voids one revision and adds the next, so no row is ever updated.
CREATE TABLE events (
    seq          bigint      NOT NULL DEFAULT nextval('event_seq'),
    time         timestamptz NOT NULL,
    received_at  timestamptz NOT NULL,
    revision     integer     NOT NULL DEFAULT 0,
    -- The time came without an offset before the customer existed. It is held as if in UTC, and the
    -- revision that leaves the parked list has the same wall time in the customer's zone.
    awaits_zone  boolean     NOT NULL DEFAULT false,
    customer     text COLLATE "C" NOT NULL,
    id           text COLLATE "C" NOT NULL,
    meter        text COLLATE "C" NOT NULL,
    -- Null while parked.
    subscription text COLLATE "C",
    -- The subscription that the sender named, if any.
    addressed_to text COLLATE "C",
    value        numeric     CHECK (value >= 0 AND value < 1e15),
    -- The value of a unique meter, or of a meter that the catalog did not yet know.
    label        text COLLATE "C",
    PRIMARY KEY (customer, id, revision)
);
CREATE INDEX events_by_time ON events (subscription, meter, time);
-- Finds what arrived since a subscription was last rated, without reading its history.
CREATE INDEX events_by_arrival ON events (subscription, seq, time);
-- One event in about four thousand: enough to tell, at almost no cost, which subscriptions are busy.
CREATE FUNCTION is_sampled(bigint) RETURNS boolean LANGUAGE sql IMMUTABLE RETURN hashint8($1) & 4095 = 0;
CREATE INDEX events_sampled ON events (time) INCLUDE (subscription, seq) WHERE is_sampled(seq);
CREATE TRIGGER events_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON events
    EXECUTE FUNCTION refuse_change('an event is final; void or replace it');

CREATE TABLE event_voids (
    event        bigint      PRIMARY KEY,
    seq          bigint      NOT NULL DEFAULT nextval('event_seq'),
    subscription text COLLATE "C",
    time         timestamptz NOT NULL,
    reason       text        NOT NULL,
    actor        text        NOT NULL,
    voided_at    timestamptz NOT NULL
);
CREATE INDEX event_voids_by_arrival ON event_voids (subscription, seq);
CREATE TRIGGER event_voids_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON event_voids
    EXECUTE FUNCTION refuse_change('a void is final; replace the event instead');

-- A seq is drawn before commit, so max(seq) can pass over events still in flight. Writers hold
-- this lock shared until they commit, and the rater takes it alone to read a watermark.
CREATE FUNCTION hold_watermark() RETURNS void LANGUAGE sql AS
    $$ SELECT pg_advisory_xact_lock_shared(1869505906, 1) $$;

CREATE FUNCTION read_watermark() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1869505906, 1);
    RETURN (SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM onerater.event_seq);
END $$;

CREATE FUNCTION hold_watermark_for_insert() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM onerater.hold_watermark();
    RETURN NULL;
END $$;
CREATE TRIGGER events_hold_watermark BEFORE INSERT ON events EXECUTE FUNCTION hold_watermark_for_insert();
CREATE TRIGGER event_voids_hold_watermark BEFORE INSERT ON event_voids EXECUTE FUNCTION hold_watermark_for_insert();

-- Exactly the events that a measurement with this watermark saw, however long ago it was made.
-- "+ 0" keeps the planner on the index by time.
CREATE FUNCTION events_seen(text, text, bigint) RETURNS SETOF events LANGUAGE sql STABLE AS $$
    SELECT * FROM onerater.events e
    WHERE e.subscription = $1 AND e.meter = $2 AND e.seq + 0 <= $3
      AND NOT EXISTS (SELECT FROM onerater.event_voids v WHERE v.event = e.seq AND v.seq <= $3)
$$;

-- A cache for showing usage so far, never for billing: the total of the events that this
-- watermark sees in [period_start, until). Any row may be deleted at any time.
CREATE TABLE usage_tallies (
    id           bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    subscription text COLLATE "C" NOT NULL,
    meter        text COLLATE "C" NOT NULL,
    period_start timestamptz NOT NULL,
    aggregation  text        NOT NULL,
    until        timestamptz NOT NULL,
    watermark    bigint      NOT NULL,
    total        numeric     NOT NULL,
    tallied_at   timestamptz NOT NULL,
    PRIMARY KEY (subscription, meter, period_start)
);

-- Part of the same cache: the earliest time among the events with a seq in (seen, watermark].
CREATE TABLE usage_tally_arrivals (
    subscription text COLLATE "C" PRIMARY KEY,
    seen         bigint      NOT NULL,
    watermark    bigint      NOT NULL,
    earliest     timestamptz,
    tallied_at   timestamptz NOT NULL
);

-- The values that a unique meter's tally has counted.
CREATE TABLE usage_tally_labels (
    tally bigint NOT NULL REFERENCES usage_tallies (id) ON DELETE CASCADE,
    label text COLLATE "C" NOT NULL,
    PRIMARY KEY (tally, label)
);

-- The parked revisions that still wait for a subscription.
CREATE TABLE parked_events (
    customer text COLLATE "C" NOT NULL,
    id       text COLLATE "C" NOT NULL,
    revision integer     NOT NULL,
    meter    text COLLATE "C" NOT NULL,
    time     timestamptz NOT NULL,
    reason   text        NOT NULL,
    PRIMARY KEY (customer, id)
);

-- Events written inside an application's own transaction. Nothing here is unique or referenced,
-- so a long transaction blocks nobody; an event draws its seq on leaving.
CREATE TABLE event_inbox (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    event     json NOT NULL,
    rejection text
);

-- Subscriptions whose dates or plans changed, so that events may have to be parked or taken up.
CREATE TABLE routing_changes (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    subscription text COLLATE "C" NOT NULL
);

CREATE FUNCTION note_routing_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO onerater.routing_changes (subscription) VALUES (NEW.id);
    RETURN NULL;
END $$;
CREATE TRIGGER subscriptions_note_new_end AFTER UPDATE OF ends_at ON subscriptions FOR EACH ROW
    WHEN (OLD.ends_at IS DISTINCT FROM NEW.ends_at) EXECUTE FUNCTION note_routing_change();

-- A usage period that has ended. They follow one another from the subscription's usage_from.
CREATE TABLE usage_periods (
    subscription text COLLATE "C" NOT NULL REFERENCES subscriptions,
    period_start timestamptz NOT NULL,
    period_end   timestamptz NOT NULL CHECK (period_end > period_start),
    -- How long it would have been if not cut short; averages divide by this.
    full_seconds numeric     NOT NULL CHECK (full_seconds > 0),
    is_trial     boolean     NOT NULL,
    -- False while it waits to be rated, or rated again.
    is_rated     boolean     NOT NULL,
    PRIMARY KEY (subscription, period_start)
);
CREATE INDEX usage_periods_unrated ON usage_periods (subscription) WHERE NOT is_rated;
CREATE TRIGGER usage_periods_are_final
    BEFORE UPDATE OF subscription, period_start, period_end, full_seconds, is_trial OR DELETE OR TRUNCATE
    ON usage_periods EXECUTE FUNCTION refuse_change('a closed usage period is final');

-- Each new period must start where the one before it ends. Two writers that race would both
-- have to use that start, which the primary key refuses.
CREATE FUNCTION check_usage_periods_tile() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    loose record;
BEGIN
    SELECT a.subscription, a.period_start INTO loose FROM added a
    WHERE a.period_start <> coalesce(
        (SELECT p.period_end FROM usage_periods p
         WHERE p.subscription = a.subscription AND p.period_start < a.period_start
         ORDER BY p.period_start DESC LIMIT 1),
        (SELECT s.usage_from FROM subscriptions s WHERE s.id = a.subscription))
    LIMIT 1;
    IF FOUND THEN
        RAISE integrity_constraint_violation USING MESSAGE = format(
            'the usage period of %s from %s leaves a gap or an overlap', loose.subscription, loose.period_start);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER usage_periods_tile AFTER INSERT ON usage_periods REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION check_usage_periods_tile();
