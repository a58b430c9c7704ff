-- The seller's day on every document and ledger entry, earlier tax settings, and withheld mail.

-- A day is stored, so that no change of time zone moves anything into another month. Existing rows
-- keep the UTC day that their PDFs and reports have shown. Generating the column fills it in one
-- pass and fires none of the triggers that keep these rows final.
ALTER TABLE invoices ADD COLUMN issue_date date NOT NULL
    GENERATED ALWAYS AS ((issued_at AT TIME ZONE 'UTC')::date) STORED;
ALTER TABLE invoices ALTER COLUMN issue_date DROP EXPRESSION;
CREATE INDEX invoices_by_day ON invoices (issue_date);
CREATE TRIGGER invoices_keep_their_day BEFORE UPDATE OF issue_date ON invoices
    EXECUTE FUNCTION refuse_change('an issued invoice is final; raise a credit note');

ALTER TABLE ledger_entries ADD COLUMN effective_date date NOT NULL
    GENERATED ALWAYS AS ((effective_at AT TIME ZONE 'UTC')::date) STORED;
ALTER TABLE ledger_entries ALTER COLUMN effective_date DROP EXPRESSION;
CREATE INDEX ledger_entries_by_day ON ledger_entries (effective_date);
DROP INDEX ledger_entries_by_time;

-- A row that is written by hand without a day takes the one in UTC.
CREATE FUNCTION take_utc_day() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_TABLE_NAME = 'invoices' THEN
        NEW.issue_date := (NEW.issued_at AT TIME ZONE 'UTC')::date;
    ELSE
        NEW.effective_date := (NEW.effective_at AT TIME ZONE 'UTC')::date;
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER invoices_have_a_day BEFORE INSERT ON invoices FOR EACH ROW
    WHEN (NEW.issue_date IS NULL) EXECUTE FUNCTION take_utc_day();
CREATE TRIGGER ledger_entries_have_a_day BEFORE INSERT ON ledger_entries FOR EACH ROW
    WHEN (NEW.effective_date IS NULL) EXECUTE FUNCTION take_utc_day();
ALTER TABLE invoices ENABLE ALWAYS TRIGGER invoices_have_a_day;
ALTER TABLE ledger_entries ENABLE ALWAYS TRIGGER ledger_entries_have_a_day;

-- A customer's own tax settings as they were until a change. Settings under which nothing was
-- invoiced are not kept: replacing those mends them.
CREATE TABLE earlier_tax_settings (
    customer             text COLLATE "C" NOT NULL REFERENCES customers,
    -- The last document that was issued under them.
    last_invoice         bigint NOT NULL,
    replaced_on          date   NOT NULL,
    tax_category         text,
    tax_percent          numeric,
    tax_exemption_reason text,
    PRIMARY KEY (customer, last_invoice)
);
CREATE TRIGGER earlier_tax_settings_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON earlier_tax_settings
    EXECUTE FUNCTION refuse_change('what a setting was is final');

-- Totals on Home now go by the seller's days, and a report is shown only if it has just finished.
DELETE FROM stored_figures WHERE name = 'takings' OR starts_with(name, 'report ');
ALTER TABLE stored_figures ADD COLUMN finished_at timestamptz;

-- A withheld mail never goes, as its document lacks the fields in `missing`.
ALTER TABLE mails ADD COLUMN missing text[], DROP CONSTRAINT mails_state_check,
    ADD CHECK (state IN ('waiting', 'sending', 'sent', 'unknown', 'cancelled', 'withheld'));
CREATE INDEX mails_withheld ON mails (invoice) WHERE state = 'withheld';

-- Documents up to this one were dated in UTC and taxed by other rules, which the audit respects.
CREATE TABLE earlier_rules (
    is_only_row  boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    last_invoice bigint  NOT NULL
);
INSERT INTO earlier_rules (last_invoice) SELECT coalesce(max(id), 0) FROM invoices;
