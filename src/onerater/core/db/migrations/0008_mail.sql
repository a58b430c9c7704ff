-- Rendered documents, and the mail that carries them.

-- Rendering gives other bytes each time, so the first copy is the document.
CREATE TABLE invoice_pdfs (
    invoice     bigint      PRIMARY KEY REFERENCES invoices,
    content     bytea       NOT NULL,
    rendered_at timestamptz NOT NULL
);
CREATE TRIGGER invoice_pdfs_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON invoice_pdfs
    EXECUTE FUNCTION refuse_change('an issued PDF is final');

-- One row for each mail that is owed or was sent. A document with no row is the backlog.
CREATE TABLE mails (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    invoice      bigint      NOT NULL REFERENCES invoices,
    -- Days after the due date; null on the mail of the document itself.
    reminder_day integer,
    -- "sending" is committed before the server is spoken to, and only proof that the server took
    -- nothing puts it back to "waiting".
    state        text        NOT NULL DEFAULT 'waiting'
                             CHECK (state IN ('waiting', 'sending', 'sent', 'unknown', 'cancelled')),
    actor        text        NOT NULL,
    queued_at    timestamptz NOT NULL,
    -- The latest attempt.
    attempted_at timestamptz,
    recipient    text,
    problem      text,
    is_refused   boolean     NOT NULL DEFAULT false,
    retry_at     timestamptz
);
CREATE INDEX mails_by_invoice ON mails (invoice);
CREATE UNIQUE INDEX mails_one_under_way ON mails (invoice) WHERE state IN ('waiting', 'sending');
CREATE UNIQUE INDEX mails_remind_once ON mails (invoice, reminder_day)
    WHERE reminder_day IS NOT NULL AND state <> 'cancelled';
CREATE INDEX mails_unsettled ON mails (state, id) WHERE state IN ('waiting', 'sending', 'unknown');
CREATE TRIGGER mails_go_once BEFORE UPDATE OR DELETE ON mails FOR EACH ROW
    WHEN (OLD.state IN ('sent', 'unknown'))
    EXECUTE FUNCTION refuse_change('a mail that may have gone is final; send another');

-- When a worker with SMTP configured last ran.
CREATE TABLE mail_pulse (
    is_only_row boolean     PRIMARY KEY DEFAULT true CHECK (is_only_row),
    seen_at     timestamptz NOT NULL
);
