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
