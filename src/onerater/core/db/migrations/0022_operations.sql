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
