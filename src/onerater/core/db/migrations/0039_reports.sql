-- What keeps the reports of closed days from changing.

-- Documents, ledger entries and Stripe's voidings that came while their own day was closed.
-- Reports count them on the first day that was open, as the journal does.
CREATE TABLE late_facts (
    kind      text   NOT NULL CHECK (kind IN ('document', 'ledger_entry', 'voiding')),
    id        bigint NOT NULL,
    booked_on date   NOT NULL,
    PRIMARY KEY (kind, id)
);
CREATE TRIGGER late_facts_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON late_facts
    EXECUTE FUNCTION refuse_change('the day that something is booked on is final');

CREATE FUNCTION note_late_facts() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    first_open date := hold_first_open_day();
BEGIN
    IF first_open IS NULL THEN
        RETURN NULL;
    ELSIF TG_ARGV[0] = 'document' THEN
        INSERT INTO late_facts SELECT 'document', id, first_open FROM added WHERE issue_date < first_open;
    ELSIF TG_ARGV[0] = 'ledger_entry' THEN
        INSERT INTO late_facts SELECT 'ledger_entry', id, first_open FROM added WHERE effective_date < first_open;
    ELSIF NEW.issue_date < first_open THEN
        -- Where nothing was due, no ledger entry dates the voiding.
        INSERT INTO late_facts VALUES ('voiding', NEW.id, first_open) ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER late_invoices_are_noted AFTER INSERT ON invoices REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION note_late_facts('document');
CREATE TRIGGER late_ledger_entries_are_noted AFTER INSERT ON ledger_entries REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION note_late_facts('ledger_entry');
CREATE TRIGGER late_voidings_are_noted AFTER UPDATE OF status ON invoices FOR EACH ROW
    WHEN (NEW.issuer = 'stripe' AND NEW.status = 'void' AND OLD.status <> 'void')
    EXECUTE FUNCTION note_late_facts('voiding');

-- Each with the day that reports count it on. As unions, they can use the indexes on days.
CREATE VIEW booked_invoices AS
    SELECT id, number, issuer, kind, series, customer, credits, issue_date, currency, total, status, issue_date AS booked_on
    FROM invoices i WHERE NOT EXISTS (SELECT FROM late_facts l WHERE (l.kind, l.id) = ('document', i.id))
    UNION ALL
    SELECT id, number, issuer, i.kind, series, customer, credits, issue_date, currency, total, status, booked_on
    FROM late_facts l JOIN invoices i USING (id) WHERE l.kind = 'document';

CREATE VIEW booked_ledger_entries AS
    SELECT id, customer, currency, holder, kind, amount, invoice, credit_note, payment, effective_date,
           effective_date AS booked_on
    FROM ledger_entries e WHERE NOT EXISTS (SELECT FROM late_facts l WHERE (l.kind, l.id) = ('ledger_entry', e.id))
    UNION ALL
    SELECT id, customer, currency, holder, e.kind, amount, invoice, credit_note, payment, effective_date, booked_on
    FROM late_facts l JOIN ledger_entries e USING (id) WHERE l.kind = 'ledger_entry';

-- A name that a customer had while days were closed. The reports of those days keep it.
CREATE TABLE earlier_names (
    id             bigint GENERATED ALWAYS AS IDENTITY,
    customer       text COLLATE "C" NOT NULL,
    name           text NOT NULL,
    closed_through date NOT NULL,
    PRIMARY KEY (customer, id)
);

CREATE FUNCTION keep_earlier_name() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    first_open date := hold_first_open_day();
BEGIN
    INSERT INTO earlier_names (customer, name, closed_through)
    SELECT OLD.id, OLD.name, first_open - 1 WHERE first_open IS NOT NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER customers_keep_earlier_names AFTER UPDATE OF name ON customers FOR EACH ROW
    WHEN (OLD.name <> NEW.name) EXECUTE FUNCTION keep_earlier_name();

-- Reports that are worked out from things that can change, as they were kept for a closed day.
-- They count only while that day is closed, and closing it again replaces them.
CREATE TABLE frozen_reports (
    report text NOT NULL CHECK (report IN ('unbilled', 'mrr')),
    day    date NOT NULL,
    -- Of MRR: the month's rows.
    rows   jsonb,
    PRIMARY KEY (report, day)
);

CREATE TABLE frozen_unbilled (
    day          date    NOT NULL,
    currency     text COLLATE "C" NOT NULL,
    customer     text COLLATE "C" NOT NULL,
    subscription text COLLATE "C" NOT NULL,
    issuer       text    NOT NULL,
    amount       numeric NOT NULL,
    on_hold      text
);
CREATE INDEX frozen_unbilled_by_day ON frozen_unbilled (day);

-- Each customer's MRR at a month's end, where it is not zero.
CREATE TABLE frozen_mrr (
    customer text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    day      date    NOT NULL,
    amount   numeric NOT NULL,
    PRIMARY KEY (customer, currency, day)
);
CREATE INDEX frozen_mrr_by_day ON frozen_mrr (day);
