-- Telling that these tables came from a backup, and may have forgotten invoices.

-- Null means that a person has said so.
CREATE TABLE known_place (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    place       text
);

-- Restoring a dump gives a table another oid or another cluster, and recovering to a point in time
-- starts another timeline. A hosted server may keep the last two to itself.
CREATE FUNCTION current_place() RETURNS text LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    cluster  text;
    timeline text;
BEGIN
    BEGIN
        cluster := (pg_control_system()).system_identifier;
        timeline := left(pg_walfile_name(pg_current_wal_lsn()), 8);
    EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state THEN
        NULL;
    END;
    RETURN concat_ws(' ', 'known_place'::regclass::oid, cluster, timeline);
END $$;

INSERT INTO known_place (place) VALUES (current_place());
