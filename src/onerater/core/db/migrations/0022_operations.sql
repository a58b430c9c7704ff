-- One transaction for each operation, with its key's reply and its messages in the outbox.

-- It lets go of its lock by itself, so that an operation may read a watermark and carry on.
CREATE OR REPLACE FUNCTION read_watermark() RETURNS bigint LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
DECLARE
    watermark bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(1869505906, 1);
    watermark := (SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM onerater.event_seq);
    -- Only a rollback frees such a lock before its transaction ends.
    RAISE EXCEPTION 'the watermark is read';
EXCEPTION WHEN raise_exception THEN
    RETURN watermark;
END $$;

-- From now on a key without a reply belongs to an operation that commits by itself.
ALTER TABLE idempotency_keys
    -- Whether a retry may run it after it was cut short.
    ADD COLUMN may_run_again boolean NOT NULL DEFAULT false,
    -- The mail that it queued, so that a retry queues no second one.
    ADD COLUMN mail          bigint;

-- A form's token is a key too.
INSERT INTO idempotency_keys (scope, key, fingerprint, created_at, status, media_type, body)
SELECT 'session:' || session, token, '', now(),
       CASE WHEN location IS NOT NULL THEN 303 WHEN message IS NOT NULL THEN 409 END,
       'application/json',
       CASE WHEN coalesce(location, message) IS NOT NULL THEN convert_to(
           json_build_object('location', location, 'message', coalesce(message, ''))::text, 'UTF8') END
FROM sent_forms;
DROP TABLE sent_forms;

-- Facts for the application to hear of. The triggers below write them, so a fact and its message
-- commit together whichever rater, operation or person is the cause.
CREATE TABLE outbox (
    -- Drawn before commit, so a reader must not rely on it to have seen all earlier rows.
    seq         bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Given after commit, by one reader at a time, so a cursor on it passes over nothing.
    position    bigint,
    -- Random, so that it names no other fact after a restore.
    id          uuid        NOT NULL DEFAULT gen_random_uuid(),
    type        text        NOT NULL CHECK (type IN (
        'invoice.issued', 'invoice.paid', 'invoice.credited',
        'subscription.created', 'subscription.changed', 'subscription.ended',
        'move.completed', 'finding.opened', 'finding.cleared')),
    subject     text COLLATE "C" NOT NULL,
    ids         json        NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    recorded_by xid8        NOT NULL DEFAULT pg_current_xact_id()
);
CREATE SEQUENCE outbox_positions;
CREATE INDEX outbox_in_order ON outbox (position, seq);
-- A change writes several rows of several tables, and is one message. Creating includes changing.
CREATE UNIQUE INDEX outbox_one_change_per_transaction ON outbox
    (recorded_at, recorded_by, subject, (type = 'subscription.ended'))
    WHERE type IN ('subscription.created', 'subscription.changed', 'subscription.ended');

-- Stripe's documents go by its ids, as its numbers may be the same as ours. An invoice that was
-- imported from an earlier system has no series, and was not issued now.
-- Here and below, a plan that was made while a table was small must not scan it once it is large.
CREATE FUNCTION announce_documents() RETURNS trigger LANGUAGE plpgsql
    SET search_path = onerater SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO outbox (type, subject, ids)
    SELECT type, 'invoice:' || coalesce(stripe_id, number), CASE kind
        WHEN 'invoice' THEN json_build_object(
            'invoice', coalesce(stripe_id, number),
            'issuer', issuer, 'customer', customer, 'subscription', subscription)
        ELSE json_build_object(
            'credit_note', coalesce(stripe_id, number),
            'invoice', (SELECT coalesce(i.stripe_id, i.number) FROM invoices i WHERE i.id = d.credits),
            'issuer', issuer, 'customer', customer, 'subscription', subscription) END
    FROM added d, unnest(CASE WHEN kind = 'credit_note' THEN '{invoice.credited}'
                              WHEN status = 'paid' THEN '{invoice.issued,invoice.paid}'
                              ELSE '{invoice.issued}' END::text[]) AS type
    WHERE series IS NOT NULL OR issuer = 'stripe';
    RETURN NULL;
END $$;
CREATE TRIGGER invoices_announce_issue AFTER INSERT ON invoices REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION announce_documents();

CREATE FUNCTION announce_payment() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    INSERT INTO outbox (type, subject, ids)
    VALUES ('invoice.paid', 'invoice:' || coalesce(NEW.stripe_id, NEW.number), json_build_object(
        'invoice', coalesce(NEW.stripe_id, NEW.number),
        'issuer', NEW.issuer, 'customer', NEW.customer, 'subscription', NEW.subscription));
    RETURN NULL;
END $$;
CREATE TRIGGER invoices_announce_payment AFTER UPDATE OF status ON invoices FOR EACH ROW
    WHEN (NEW.status = 'paid' AND OLD.status <> 'paid' AND NEW.kind = 'invoice')
    EXECUTE FUNCTION announce_payment();

CREATE FUNCTION has_ended(status text) RETURNS boolean LANGUAGE sql IMMUTABLE
    RETURN status IN ('canceled', 'incomplete_expired');

CREATE FUNCTION announce_new_subscriptions() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    INSERT INTO outbox (type, subject, ids)
    SELECT type, 'subscription:' || id, json_build_object('subscription', id, 'customer', customer)
    FROM added, unnest(CASE WHEN has_ended(status) THEN '{subscription.created,subscription.ended}'
                            ELSE '{subscription.created}' END::text[]) AS type;
    RETURN NULL;
END $$;
CREATE TRIGGER subscriptions_announce_creation AFTER INSERT ON subscriptions REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION announce_new_subscriptions();

-- One that is moving to us ends in Stripe first, which is no end for its customer.
CREATE FUNCTION announce_subscription() RETURNS trigger LANGUAGE plpgsql
    SET search_path = onerater SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO outbox (type, subject, ids)
    VALUES (CASE WHEN has_ended(NEW.status) AND NOT has_ended(OLD.status) AND NOT EXISTS (
                     SELECT FROM rater_moves WHERE subscription = NEW.id AND destination = 'onerater'
                                               AND state IN ('ready', 'sent'))
                 THEN 'subscription.ended' ELSE 'subscription.changed' END,
            'subscription:' || NEW.id, json_build_object('subscription', NEW.id, 'customer', NEW.customer))
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER subscriptions_announce_change
    AFTER UPDATE OF status, trial_end, ends_at, stripe_sub_id ON subscriptions FOR EACH ROW
    WHEN ((OLD.status, OLD.trial_end, OLD.ends_at, OLD.stripe_sub_id)
          IS DISTINCT FROM (NEW.status, NEW.trial_end, NEW.ends_at, NEW.stripe_sub_id))
    EXECUTE FUNCTION announce_subscription();

CREATE FUNCTION announce_terms() RETURNS trigger LANGUAGE plpgsql
    SET search_path = onerater SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO outbox (type, subject, ids)
    SELECT 'subscription.changed', 'subscription:' || id, json_build_object('subscription', id, 'customer', customer)
    FROM subscriptions WHERE id = coalesce(NEW.subscription, OLD.subscription)
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER terms_announce_change AFTER INSERT OR DELETE OR UPDATE OF plan, seats, extra_plans ON terms
    FOR EACH ROW EXECUTE FUNCTION announce_terms();

CREATE FUNCTION announce_move() RETURNS trigger LANGUAGE plpgsql
    SET search_path = onerater SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO outbox (type, subject, ids)
    SELECT 'move.completed', 'subscription:' || id, json_build_object(
        'move', NEW.id, 'rater', NEW.destination, 'subscription', id, 'customer', customer)
    FROM subscriptions WHERE id = NEW.subscription;
    RETURN NULL;
END $$;
CREATE TRIGGER rater_moves_announce_completion AFTER UPDATE OF state ON rater_moves FOR EACH ROW
    WHEN (NEW.state = 'done' AND OLD.state <> 'done') EXECUTE FUNCTION announce_move();

-- If that move then fails, it has ended after all. Deferred, as a successor may yet take it over.
CREATE FUNCTION announce_end_after_move() RETURNS trigger LANGUAGE plpgsql
    SET search_path = onerater SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO outbox (type, subject, ids)
    SELECT 'subscription.ended', 'subscription:' || id, json_build_object('subscription', id, 'customer', customer)
    FROM subscriptions WHERE id = NEW.subscription AND has_ended(status)
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER rater_moves_announce_end AFTER UPDATE OF state ON rater_moves
    INITIALLY DEFERRED FOR EACH ROW
    WHEN (NEW.destination = 'onerater' AND NEW.state = 'abandoned' AND OLD.state <> 'abandoned')
    EXECUTE FUNCTION announce_end_after_move();

CREATE FUNCTION announce_finding() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    INSERT INTO outbox (type, subject, ids)
    VALUES (TG_ARGV[0], 'finding:' || NEW.id, json_build_object(
        'finding', NEW.id, 'kind', NEW.kind, 'customer', NEW.customer, 'subscription', NEW.subscription));
    RETURN NULL;
END $$;
CREATE TRIGGER findings_announce_opening AFTER INSERT ON findings FOR EACH ROW
    EXECUTE FUNCTION announce_finding('finding.opened');
CREATE TRIGGER findings_announce_clearing AFTER UPDATE OF cleared_at ON findings FOR EACH ROW
    WHEN (OLD.cleared_at IS NULL AND NEW.cleared_at IS NOT NULL)
    EXECUTE FUNCTION announce_finding('finding.cleared');
