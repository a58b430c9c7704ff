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

-- The old and the new value of each field that a change replaced.
ALTER TABLE activity ADD COLUMN changes json NOT NULL DEFAULT '{}';

-- How large a finding's cause is, by measure. Null where that was never recorded.
ALTER TABLE findings ADD COLUMN size jsonb;

-- A dismissed finding's wording went on following its cause, so the size that a person accepted
-- is in the wording that was recorded with the dismissal.
UPDATE findings f
SET size = jsonb_build_object(wording.measure, wording.unsaid + replace(coalesce(substring(
    coalesce((SELECT a.detail ->> 'cause' FROM activity a
              WHERE a.subject = 'finding:' || f.id ORDER BY a.id DESC LIMIT 1), f.cause)
    FROM wording.pattern), '0'), ',', '')::numeric)
FROM (VALUES
    ('parked_usage',    '%',   'events',        0, '^(?:Also parked: )?([0-9,]+) '),
    ('rejected_events', '%',   'events',        0, '^Rejected [^:]*: ([0-9,]+) '),
    ('set_aside',       '...', 'subscriptions', 0, '^Also set aside: ([0-9,]+) '),
    ('mail_no_address', '%',   'documents',     1, ' and ([0-9]+) more cannot be mailed'),
    ('mail_refused',    '%',   'documents',     1, ' and ([0-9]+) more cannot be mailed'),
    ('mail_backlog',    '%',   'documents',     0, 'have not been sent: ([0-9]+),')
) AS wording (kind, subject, measure, unsaid, pattern)
WHERE f.kind = wording.kind AND f.subject LIKE wording.subject
  AND f.dismissed_at IS NOT NULL AND f.cleared_at IS NULL;

-- These subjects changed with the size of the cause, so a dismissal was lost when it shrank.
UPDATE findings f SET subject = f.customer, size = (
    SELECT CASE WHEN left(md5(string_agg(id, ',' ORDER BY id)), 8) = right(f.subject, 8)
                THEN jsonb_object_agg(id, 1) ELSE '{}' END
    FROM subscriptions WHERE customer = f.customer
      AND status NOT IN ('canceled', 'moving', 'incomplete', 'incomplete_expired'))
WHERE kind = 'both_raters' AND cleared_at IS NULL;
UPDATE findings SET subject = 'backlog' WHERE kind = 'mail_backlog' AND cleared_at IS NULL;
UPDATE findings
SET subject = '...', size = jsonb_build_object('violations', split_part(subject, ' ', 1)::numeric)
WHERE starts_with(kind, 'audit_') AND subject ~ '^[0-9]+ more$' AND cleared_at IS NULL
  AND starts_with(cause, 'The audit found ');
