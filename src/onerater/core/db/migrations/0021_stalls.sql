-- Bounded waits, work that is set aside or overdue, and the watch on the clock.

-- Writers queue behind a reader of the watermark, so it gives up its place early.
ALTER FUNCTION read_watermark() SET lock_timeout = '1s';

-- Why a subscription's events could not be routed afresh. Only the sweep tries these again.
ALTER TABLE routing_changes ADD COLUMN failure text;

CREATE TABLE clock_watch (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    -- The latest time that a worker, a sweep or a person has accounted for.
    seen_at     timestamptz,
    -- Where the clock leapt to from there. Billing is paused while this is set.
    leapt_to    timestamptz
);
INSERT INTO clock_watch DEFAULT VALUES;

-- When a job counts as overdue. Only a run that succeeds puts it off.
ALTER TABLE job_runs ADD COLUMN overdue_at timestamptz;

-- The worker keeps its own schedule. Earlier books have a queue, which only ever woke jobs up.
DELETE FROM job_runs WHERE job = 'prune the queue';
DO $$
DECLARE
    routine regprocedure;
BEGIN
    FOR routine IN SELECT oid FROM pg_proc
                   WHERE pronamespace = 'onerater'::regnamespace AND starts_with(proname, 'procrastinate_')
    LOOP
        EXECUTE format('DROP FUNCTION %s CASCADE', routine);
    END LOOP;
END $$;
DROP TABLE IF EXISTS
    procrastinate_events, procrastinate_periodic_defers, procrastinate_jobs, procrastinate_workers;
DROP TYPE IF EXISTS
    procrastinate_job_to_defer_v1, procrastinate_job_event_type, procrastinate_job_status;
