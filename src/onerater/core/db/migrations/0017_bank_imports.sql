-- Which import brought each bank entry, what else tells two entries apart, and returned payments.

CREATE TABLE bank_imports (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    imported_at   timestamptz NOT NULL,
    -- Null for an import from before this table.
    actor         text,
    accounts      text[]      NOT NULL,
    added         integer     NOT NULL,
    taken_back_at timestamptz
);

-- An import has one, or each file of its archive. Taking the import back removes them.
CREATE TABLE bank_files (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    import_id bigint NOT NULL REFERENCES bank_imports,
    -- Of its bytes, and of the bookings that were read from them. Null for an older import.
    digest    text,
    reading   text,
    first_day date   NOT NULL,
    last_day  date   NOT NULL
);
CREATE INDEX bank_files_by_import ON bank_files (import_id);
CREATE INDEX bank_files_by_digest ON bank_files (digest);

-- Every file that shows an entry, and not only the first: the entry stays as long as one does.
CREATE TABLE bank_file_entries (
    file  bigint NOT NULL REFERENCES bank_files ON DELETE CASCADE,
    entry bigint NOT NULL REFERENCES bank_entries ON DELETE CASCADE,
    PRIMARY KEY (entry, file)
);
CREATE INDEX bank_file_entries_by_file ON bank_file_entries (file);

ALTER TABLE bank_entries
    -- By kind, the bank's ids besides bank_reference.
    ADD COLUMN identifiers jsonb,
    -- The account's balance after it, and before its file's first entry of that day.
    ADD COLUMN balance     numeric,
    ADD COLUMN day_opening numeric,
    -- It shows a return that a person had recorded already, so undoing it moves no money.
    ADD COLUMN only_shows  boolean NOT NULL DEFAULT false,
    DROP CONSTRAINT bank_entries_state_check,
    DROP CONSTRAINT bank_entries_check;

UPDATE bank_entries b SET state = 'returned'
FROM payments p
WHERE p.id = b.payment AND sign(p.amount) = sign(b.amount) AND p.id IN (
    SELECT payment FROM ledger_entries WHERE kind IN ('payment', 'refund')
    GROUP BY payment HAVING sum(amount) = 0);

ALTER TABLE bank_entries
    ADD CONSTRAINT bank_entries_state_check
        CHECK (state IN ('unmatched', 'suspected_repeat', 'matched', 'returned', 'ignored')),
    ADD CONSTRAINT bank_entries_have_a_payment_once_matched
        CHECK ((payment IS NOT NULL) = (state IN ('matched', 'returned')));

ALTER TABLE bank_balances ADD COLUMN file bigint REFERENCES bank_files ON DELETE CASCADE;
CREATE INDEX bank_balances_by_file ON bank_balances (file);

ALTER TABLE csv_mappings
    -- What its files say about whose they are: the account's names and its currencies.
    ADD COLUMN marks    jsonb,
    -- The objections to it that a person has overruled. Both are null for an older mapping.
    ADD COLUMN accepted text[];

-- The entries of one import share their time.
INSERT INTO bank_imports (imported_at, accounts, added)
SELECT imported_at, array_agg(DISTINCT account), count(*) FROM bank_entries
GROUP BY imported_at ORDER BY min(id);

INSERT INTO bank_files (import_id, first_day, last_day)
SELECT i.id, min(b.date), max(b.date) FROM bank_imports i JOIN bank_entries b USING (imported_at)
GROUP BY i.id ORDER BY i.id;

INSERT INTO bank_file_entries
SELECT f.id, b.id FROM bank_files f
JOIN bank_imports i ON i.id = f.import_id JOIN bank_entries b USING (imported_at);

UPDATE bank_balances b SET file = last_day.file
FROM (SELECT e.account, e.date, max(shown.file) AS file
      FROM bank_entries e JOIN bank_file_entries shown ON shown.entry = e.id GROUP BY 1, 2) last_day
WHERE (last_day.account, last_day.date) = (b.account, b.last_date);
