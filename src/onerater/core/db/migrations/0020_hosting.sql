-- Telling a move that lost nothing from a restore, and noticing more kinds of restore.

-- When the server in that place was last started, as far as these tables know.
ALTER TABLE known_place ADD COLUMN server_started_at timestamptz;

-- PostgreSQL empties an unlogged table in any recovery, so the row outlasts only clean stops.
-- A row that was dumped and loaded has another xmin than the one that it names.
CREATE UNLOGGED TABLE unrecovered_place (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    place       text NOT NULL,
    written_by  xid  NOT NULL
);

-- The embedded server is given a new `onerater.copy` when its folder has been copied. Neon keeps
-- PostgreSQL's timeline as it is, and has one of its own for each branch.
ALTER FUNCTION current_place() RENAME TO physical_place;
CREATE FUNCTION current_place() RETURNS text LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    branch text;
BEGIN
    BEGIN
        branch := current_setting('neon.timeline_id', true);
    EXCEPTION WHEN insufficient_privilege THEN
        NULL;
    END;
    RETURN concat_ws(' ', physical_place(), nullif(branch, ''),
                     nullif(current_setting('onerater.copy', true), ''));
END $$;

-- Books on Neon stay confirmed. A folder that was found to be a copy does not.
UPDATE known_place SET place = current_place()
WHERE place = physical_place() AND coalesce(current_setting('onerater.copy', true), '') = '';
