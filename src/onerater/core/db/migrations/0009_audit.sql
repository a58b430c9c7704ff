-- The outcome of each audit. What it found is in findings.

CREATE TABLE audit_runs (
    id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    ran_at timestamptz NOT NULL,
    passed boolean     NOT NULL,
    report jsonb       NOT NULL
);
