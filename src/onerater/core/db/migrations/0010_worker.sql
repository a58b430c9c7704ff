-- The worker's schedule and pulse.

-- Procrastinate is pinned. Raising its version takes a migration that includes its own.
-- include: procrastinate/sql/schema.sql

CREATE TABLE job_runs (
    job          text        PRIMARY KEY,
    started_at   timestamptz NOT NULL,
    succeeded_at timestamptz,
    failure      text
);
