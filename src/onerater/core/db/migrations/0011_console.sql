-- Who may use the console, and what its pages keep between requests.

CREATE TABLE users (
    name          text COLLATE "C" PRIMARY KEY,
    role          text        NOT NULL CHECK (role IN ('operator', 'read_only')),
    password_hash text        NOT NULL CHECK (starts_with(password_hash, '$argon2id$')),
    created_at    timestamptz NOT NULL,
    signed_in_at  timestamptz,
    disabled_at   timestamptz
);

CREATE TABLE sessions (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Of the cookie, which is never stored.
    digest     bytea       NOT NULL UNIQUE CHECK (length(digest) = 32),
    user_name  text COLLATE "C" NOT NULL REFERENCES users,
    csrf       text        NOT NULL,
    expires_at timestamptz NOT NULL,
    -- Shown once, on the next page.
    notice     text
);

-- Counted before the password is checked, and forgotten once one is right.
CREATE TABLE login_attempts (
    -- A digest, as people type their password into the name field.
    name_digest bytea       NOT NULL,
    at          timestamptz NOT NULL
);
CREATE INDEX login_attempts_by_name ON login_attempts (name_digest);
CREATE INDEX login_attempts_by_time ON login_attempts (at);

-- Signs customers' links. Two random UUIDs give 244 bits.
CREATE TABLE link_secret (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    secret      text    NOT NULL
);
INSERT INTO link_secret (secret) VALUES (gen_random_uuid()::text || gen_random_uuid()::text);

-- A link names the generation it was made in, and works only while that is the customer's latest.
CREATE TABLE link_generations (
    customer   text COLLATE "C" PRIMARY KEY REFERENCES customers,
    generation integer NOT NULL
);

-- A row commits before its form is acted on. One with no outcome is running, or was cut short.
CREATE TABLE sent_forms (
    session  bigint NOT NULL REFERENCES sessions ON DELETE CASCADE,
    token    text COLLATE "C" NOT NULL,
    location text,
    message  text,
    PRIMARY KEY (session, token)
);

-- A bank's CSV file, kept while its columns are being mapped.
CREATE TABLE statement_uploads (
    session bigint PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    id      text   NOT NULL,
    content bytea  NOT NULL
);

-- The last result of work that is too slow for a page.
CREATE TABLE stored_figures (
    name        text PRIMARY KEY,
    started_at  timestamptz NOT NULL,
    computed_at timestamptz,
    content     jsonb,
    failure     text
);

-- The next run as last previewed, the greatest change first.
CREATE TABLE next_run_invoices (
    rank            integer PRIMARY KEY,
    subscription    text COLLATE "C" NOT NULL,
    currency        text        NOT NULL,
    due_at          timestamptz NOT NULL,
    total           numeric     NOT NULL,
    previous_number text,
    previous_total  numeric
);

-- For the views of the list of invoices. A new invoice of the sweep's enters none of these.
CREATE INDEX invoices_disputed ON invoices (issued_at, id) WHERE disputed_at IS NOT NULL;
CREATE INDEX invoices_credit_notes ON invoices (issued_at, id) WHERE kind = 'credit_note';
CREATE INDEX invoices_settled ON invoices (status, issued_at, id) WHERE status <> 'open';
CREATE INDEX invoices_of_stripe ON invoices (issued_at, id) WHERE issuer = 'stripe';
-- With the due date, the overdue view passes the newest invoices without reading them.
CREATE INDEX invoices_open_by_time ON invoices (issued_at, id, due_date) WHERE status = 'open';

-- For the views of other lists that are often empty.
CREATE INDEX subscriptions_in_trial ON subscriptions (id) WHERE status = 'trialing';
CREATE INDEX bank_entries_ignored ON bank_entries (date, id) WHERE state = 'ignored';

-- Finds any part of a customer's id, name or address for mail without reading every customer, and
-- likewise of a bank entry's payer or text.
CREATE EXTENSION IF NOT EXISTS pg_trgm;
CREATE FUNCTION search_text(id text, name text, email text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN lower((' ' || id || ' ' || name || ' ' || coalesce(email, '')) COLLATE "default");
-- An application that shares the database may have put the extension in a schema of its own.
DO $$
DECLARE
    home regnamespace := (SELECT extnamespace FROM pg_extension WHERE extname = 'pg_trgm');
BEGIN
    EXECUTE format(
        'CREATE INDEX customers_by_search_text ON customers USING gin (search_text(id, name, email) %s.gin_trgm_ops)',
        home);
    EXECUTE format(
        'CREATE INDEX bank_entries_by_text ON bank_entries USING gin (counterparty %1$s.gin_trgm_ops, text %1$s.gin_trgm_ops)',
        home);
END $$;
