-- The journal, the closings that lock its days, and what each fact posts.

-- The last row says which days are closed. A reopening with no day opens them all.
CREATE TABLE closings (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    action          text        NOT NULL CHECK (action IN ('close', 'reopen')),
    through         date        CHECK (through IS NOT NULL OR action = 'reopen'),
    actor           text        NOT NULL,
    reason          text,
    at              timestamptz NOT NULL,
    catalog_version integer     REFERENCES catalogs
);
CREATE TRIGGER closings_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON closings
    EXECUTE FUNCTION refuse_change('a closing is final; reopen the books');

CREATE FUNCTION closed_through() RETURNS date LANGUAGE sql STABLE
    RETURN (SELECT through FROM closings ORDER BY id DESC LIMIT 1);

-- It waits for postings in flight, before the row draws its id. The lock is Lock.JOURNAL.
CREATE FUNCTION wait_for_postings() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1869505906, 80);
    RETURN NULL;
END $$;
CREATE TRIGGER closings_wait_for_postings BEFORE INSERT ON closings EXECUTE FUNCTION wait_for_postings();

CREATE FUNCTION check_closing() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    before date := coalesce(closed_through(), '-infinity');
    after  date := coalesce(NEW.through, '-infinity');
BEGIN
    IF after = before OR (after > before) <> (NEW.action = 'close') THEN
        RAISE integrity_constraint_violation USING
            MESSAGE = 'a closing must close further days, and a reopening must open some';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER closings_move_the_day BEFORE INSERT ON closings FOR EACH ROW EXECUTE FUNCTION check_closing();

-- A row moves one amount from one account to another, so no entry can fail to balance.
-- The rows of an entry agree in everything from `kind` to `currency`.
CREATE TABLE journal (
    entry        bigint  NOT NULL,
    position     integer NOT NULL,
    kind         text COLLATE "C" NOT NULL,
    -- The id of the fact, in the table that `kind` implies. Null for a difference that is made up.
    source       bigint,
    belongs_to   date    NOT NULL,
    -- The later of belongs_to and the first day that was open.
    date         date    NOT NULL CHECK (date >= belongs_to),
    customer     text COLLATE "C",
    -- The invoice or credit note that it is about.
    invoice      bigint,
    currency     text COLLATE "C" NOT NULL,
    debit        text COLLATE "C" NOT NULL,
    credit       text COLLATE "C" NOT NULL CHECK (credit <> debit),
    amount       numeric NOT NULL CHECK (amount > 0),
    product      text COLLATE "C",
    tax_category text COLLATE "C",
    tax_percent  numeric,
    -- The buyer's, as on the document.
    country      text COLLATE "C",
    -- The days over which the amount is earned.
    first_day    date,
    last_day     date,
    PRIMARY KEY (entry, position)
);
CREATE SEQUENCE journal_entries_seq OWNED BY journal.entry;
CREATE UNIQUE INDEX facts_are_posted_once ON journal (source, belongs_to, kind) WHERE position = 1;
CREATE INDEX journal_by_date ON journal (date);
CREATE INDEX journal_by_invoice ON journal (invoice);
CREATE TRIGGER journal_is_final BEFORE UPDATE OR DELETE OR TRUNCATE ON journal
    EXECUTE FUNCTION refuse_change('the journal is final; post a correction');

-- Each row as its two postings. A debit is positive.
CREATE VIEW journal_postings AS
    SELECT j.entry, j.position, j.kind, j.source, j.belongs_to, j.date, j.customer, j.invoice, j.currency,
           side.account, side.amount, j.product, j.tax_category, j.tax_percent, j.country, j.first_day, j.last_day
    FROM journal j, LATERAL (VALUES (j.debit, j.amount), (j.credit, -j.amount)) AS side (account, amount);

-- Returns the first open day, or null, and keeps it open until the transaction ends.
CREATE FUNCTION hold_first_open_day() RETURNS date LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1869505906, 80);
    RETURN closed_through() + 1;
END $$;

CREATE FUNCTION check_days_are_open() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    first_open date := hold_first_open_day();
BEGIN
    IF first_open IS NOT NULL AND EXISTS (SELECT FROM added WHERE date < first_open) THEN
        RAISE integrity_constraint_violation USING MESSAGE = format('the books are closed through %s', first_open - 1);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER journal_keeps_to_open_days AFTER INSERT ON journal REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION check_days_are_open();

-- A row that is still to be posted. Its amount may be negative or zero.
CREATE TYPE journal_draft AS (
    kind text COLLATE "C", source bigint, belongs_to date, customer text, invoice bigint, currency text COLLATE "C",
    debit text, credit text, amount numeric,
    product text, tax_category text, tax_percent numeric, country text, first_day date, last_day date);

-- The one way into the journal. Drafts of one kind, source, day and currency become one entry.
CREATE FUNCTION post_to_journal(drafts journal_draft[]) RETURNS void LANGUAGE plpgsql
    SET search_path = onerater SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    first_open date;
BEGIN
    IF cardinality(drafts) = 0 THEN
        RETURN;
    END IF;
    first_open := hold_first_open_day();
    INSERT INTO journal
    SELECT CASE position WHEN 1 THEN nextval('journal_entries_seq') ELSE currval('journal_entries_seq') END,
           position, kind, source, belongs_to, greatest(belongs_to, first_open), customer, invoice, currency,
           CASE WHEN amount > 0 THEN debit ELSE credit END, CASE WHEN amount > 0 THEN credit ELSE debit END,
           abs(amount), product, tax_category, tax_percent, country, first_day, last_day
    FROM (SELECT *, row_number() OVER (PARTITION BY source, belongs_to, kind, currency ORDER BY ordinality) AS position
          FROM unnest(drafts) WITH ORDINALITY WHERE amount <> 0
          ORDER BY source, belongs_to, kind, currency, ordinality) numbered;
END $$;

-- Days.

-- PostgreSQL may lack a zone that Python knows, and that must not stop an invoice.
CREATE FUNCTION zone_or_utc(zone text) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM now() AT TIME ZONE zone;
    RETURN coalesce(zone, 'UTC');
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN 'UTC';
END $$;

CREATE FUNCTION month_of(day date) RETURNS date LANGUAGE sql IMMUTABLE
    RETURN date_trunc('month', day::timestamp)::date;

-- What the days before `day` earn of an amount. It rounds the running total, so the parts add up.
CREATE FUNCTION earned_before(day date, amount numeric, first_day date, last_day date) RETURNS numeric
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN day > last_day THEN amount WHEN day <= first_day THEN 0
                ELSE round(amount * (day - first_day) / (last_day - first_day + 1), scale(amount)) END;

-- Splits an amount by its days among calendar months, each dated on the last of its days.
CREATE FUNCTION by_month(amount numeric, first_day date, last_day date) RETURNS TABLE (day date, share numeric)
    LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT least(next - 1, last_day),
           earned_before(next, amount, first_day, last_day) - earned_before(this, amount, first_day, last_day)
    FROM (SELECT month::date AS this, (month + interval '1 month')::date AS next
          FROM generate_series(date_trunc('month', first_day::timestamp), last_day::timestamp, '1 month') month) months;
END;

-- Documents.

-- What a document, or its voiding, charges to one of the accounts revenue, prepaid_credit and tax.
CREATE TYPE journal_charge AS (
    kind text COLLATE "C", source bigint, day date, customer text COLLATE "C", invoice bigint, currency text COLLATE "C",
    account text COLLATE "C", amount numeric, product text COLLATE "C",
    tax_category text COLLATE "C", tax_percent numeric, country text COLLATE "C", first_day date, last_day date);

-- Posts each charge against receivables. Revenue of an earlier day was accrued then, and that of a
-- later day is deferred until then.
CREATE FUNCTION post_charges(charges journal_charge[], revenue_kind text) RETURNS void LANGUAGE plpgsql
    SET search_path = onerater SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM post_to_journal(ARRAY(
        SELECT (d.kind, source, d.day, customer, invoice, currency, d.debit, d.credit, d.amount,
                product, tax_category, tax_percent, country, first_day, last_day)::journal_draft
        FROM (SELECT source, account, product, first_day, last_day, tax_category, tax_percent, country,
                     kind, day, customer, invoice, currency, sum(amount) AS amount
              FROM unnest(charges) GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13
              ORDER BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13) c,
        LATERAL (
            SELECT CASE WHEN last_day < day THEN amount
                        ELSE earned_before(month_of(day), amount, first_day, last_day) END AS before,
                   CASE WHEN last_day <= day THEN amount
                        ELSE earned_before(month_of(day + 1), amount, first_day, last_day) END AS through
            WHERE first_day IS NOT NULL
            UNION ALL SELECT 0, amount WHERE first_day IS NULL) earned,
        LATERAL (
            SELECT c.kind, c.day, 'receivables' AS debit, side.*
            FROM (VALUES ('accrued_revenue', before), (account, through - before),
                         ('deferred_revenue', c.amount - through)) AS side (credit, amount)
            UNION ALL
            SELECT revenue_kind, m.day, CASE WHEN m.day < c.day THEN 'accrued_revenue' ELSE 'deferred_revenue' END,
                   account, m.share
            FROM by_month(c.amount, first_day, last_day) m WHERE first_day IS NOT NULL AND m.day <> c.day) d
        WHERE d.amount <> 0));
END $$;

-- What a line sells.
CREATE FUNCTION product_of(type text, item text, plan text, meter text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN CASE
        WHEN meter IS NOT NULL THEN 'meter:' || meter
        WHEN starts_with(item, 'addon:') THEN item
        WHEN type IN ('prepaid_draw', 'prepaid_purchase') THEN 'prepaid'
        WHEN type IN ('fee_discount', 'usage_discount', 'shortfall', 'charge') THEN type
        ELSE coalesce('plan:' || plan, 'other') END;

-- What lines of a document charge. A credit or a reissued line sells what the line that it adjusts did.
-- A fee of Stripe's that names no plan takes the one that the terms had.
-- Periods are counted in the days of their subscription, as documents print them.
CREATE FUNCTION charges_of_lines(document invoices, zone text)
    RETURNS TABLE (line integer, account text, amount numeric, product text, tax_category text, tax_percent numeric,
                   first_day date, last_day date, measurement uuid, is_unassigned boolean)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT l.position, CASE sold.type WHEN 'prepaid_purchase' THEN 'prepaid_credit' ELSE 'revenue' END, l.amount,
           product_of(sold.type, sold.item, coalesce(sold.plan, CASE
               WHEN sold.rater = 'stripe' AND sold.type IN ('seats', 'proration') THEN (
                   SELECT plan FROM terms WHERE subscription = sold.subscription AND plan IS NOT NULL
                   ORDER BY starts_at > sold.period_start, abs(extract(epoch FROM starts_at - sold.period_start)), id DESC
                   LIMIT 1) END), sold.meter),
           l.tax_category, l.tax_percent, days.first_day,
           CASE WHEN days.first_day IS NOT NULL THEN greatest(days.first_day, days.last_day) END,
           l.measurement, sold.type = 'credit'
    FROM invoice_lines l, LATERAL (
        SELECT a.type, a.item, a.plan, a.meter, a.rater, a.subscription, a.period_start FROM invoice_lines a
        WHERE l.type IN ('credit', 'reissued') AND (a.invoice, a.position) = (l.adjusts_invoice, l.adjusts_position)
        UNION ALL
        SELECT l.type, l.item, l.plan, l.meter, l.rater, l.subscription, l.period_start
        WHERE l.type NOT IN ('credit', 'reissued') OR l.adjusts_invoice IS NULL) sold,
    LATERAL (SELECT CASE WHEN l.period_start < l.period_end AND sold.type <> 'prepaid_purchase'
                         THEN (l.period_start AT TIME ZONE zone)::date END AS first_day,
                    (l.period_end AT TIME ZONE zone)::date - 1 AS last_day OFFSET 0) days
    WHERE l.invoice = document.id;
END;

-- What the journal has charged for these documents, less any voiding.
CREATE FUNCTION charges_posted(documents bigint[]) RETURNS SETOF journal_charge LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT kind, source, belongs_to, customer, invoice, currency,
           CASE WHEN account IN ('accrued_revenue', 'deferred_revenue') THEN 'revenue' ELSE account END, -amount,
           product, tax_category, tax_percent, country, first_day, last_day
    FROM journal_postings
    WHERE invoice = ANY (documents) AND kind IN ('invoice', 'credit_note', 'void') AND account <> 'receivables';
END;

-- What a document of Stripe's charges, net of coupons and tax. Its totals are what the customer pays,
-- so the lines share whatever they differ by.
CREATE FUNCTION charges_of_stripe_lines(document invoices, zone text)
    RETURNS TABLE (account text, amount numeric, product text, tax_category text, tax_percent numeric,
                   first_day date, last_day date)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH lines AS (
        SELECT c.*, c.amount - coalesce(r.discount + r.tax, 0) AS net, coalesce(m.set_off, 0) AS set_off
        FROM charges_of_lines(document, zone) c
        LEFT JOIN LATERAL (SELECT * FROM stripe_line_reductions
                           WHERE (invoice, position) = (document.id, c.line) OFFSET 0) r ON true
        LEFT JOIN LATERAL (SELECT set_off FROM measurements WHERE id = c.measurement OFFSET 0) m ON true),
    shared AS (
        SELECT *, net + round(rest * upto / whole, scale(rest)) - round(rest * (upto - weight) / whole, scale(rest))
                  -- Net lines are shown apart again, where all that were set against each other are here.
                  - CASE WHEN is_whole THEN set_off ELSE 0 END AS share
        FROM (SELECT *, document.total - document.tax - sum(net) OVER () AS rest,
                     sum(weight) OVER (ORDER BY line) AS upto, sum(weight) OVER () AS whole,
                     sum(set_off) OVER (PARTITION BY first_day, tax_category, tax_percent) = 0 AS is_whole
              FROM (SELECT *, CASE WHEN bool_or(amount <> 0) OVER () THEN abs(amount) ELSE 1 END AS weight
                    FROM lines) weighed) summed),
    -- A credit that names no line comes off all that is left of its invoice, in proportion.
    credited AS (
        SELECT *, sum(amount) OVER () AS whole, sum(amount) OVER (
                   ORDER BY account, product, first_day, last_day, tax_category, tax_percent) AS upto
        FROM (SELECT account, product, first_day, last_day, tax_category, tax_percent, sum(amount) AS amount
              FROM charges_posted(ARRAY(SELECT id FROM invoices WHERE credits = document.credits) || document.credits)
              WHERE document.credits IS NOT NULL AND account <> 'tax'
              GROUP BY 1, 2, 3, 4, 5, 6 HAVING sum(amount) > 0) left_over)
    SELECT account, share, product, tax_category, tax_percent, first_day, last_day FROM shared
    WHERE NOT (is_unassigned AND EXISTS (SELECT FROM credited))
    UNION ALL
    SELECT c.account, round(share * c.upto / c.whole, scale(share)) - round(share * (c.upto - c.amount) / c.whole, scale(share)),
           c.product, s.tax_category, s.tax_percent, c.first_day, c.last_day
    FROM shared s, credited c WHERE s.is_unassigned;
END;

-- A cancellation gives back all the fee of the unused days, so a credit on that fee has nothing to come
-- off in them. Whichever of the two is issued later takes the credit's share of those days at once.
CREATE FUNCTION charges_for_unused_days(document invoices, zone text)
    RETURNS TABLE (amount numeric, product text, tax_category text, tax_percent numeric, first_day date, last_day date)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT side.amount, own.product, own.tax_category, own.tax_percent, side.first_day, side.last_day
    FROM invoice_lines l, LATERAL (
        SELECT * FROM invoice_lines WHERE (adjusts_invoice, adjusts_position) = (l.adjusts_invoice, l.adjusts_position)
          AND invoice < l.invoice OFFSET 0) earlier,
    LATERAL (VALUES (l.type, l.amount, l.period_start, l.period_end, earlier.type, earlier.period_start, earlier.period_end),
                    (earlier.type, earlier.amount, earlier.period_start, earlier.period_end, l.type, l.period_start, l.period_end))
        AS pair (type, amount, starts, ends, other_type, unused_from, unused_until),
    LATERAL (SELECT (starts AT TIME ZONE zone)::date, (ends AT TIME ZONE zone)::date - 1,
                    (unused_from AT TIME ZONE zone)::date, (unused_until AT TIME ZONE zone)::date - 1)
        AS days (first_day, last_day, first_unused, last_unused),
    LATERAL (SELECT earned_before(last_unused + 1, pair.amount, days.first_day, days.last_day)
                    - earned_before(first_unused, pair.amount, days.first_day, days.last_day)) AS unused (share),
    LATERAL (VALUES (-share, first_unused, last_unused), (share, NULL, NULL)) AS side (amount, first_day, last_day),
    LATERAL (SELECT * FROM charges_of_lines(document, zone) WHERE line = l.position OFFSET 0) own
    WHERE l.invoice = document.id AND l.adjusts_invoice IS NOT NULL
      AND pair.type IN ('credit', 'reissued') AND other_type = 'unused_time' AND first_unused <= last_unused
      AND unused_from >= (SELECT ends_at FROM subscriptions WHERE id = document.subscription);
END;

-- Posts invoices and credit notes, once their lines and taxes are stored.
CREATE FUNCTION post_documents(ids bigint[]) RETURNS void LANGUAGE plpgsql SET search_path = onerater
    SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM post_charges(ARRAY(
        SELECT (i.kind, i.id, i.issue_date, i.customer, i.id, i.currency, c.account, c.amount, c.product,
                c.tax_category, c.tax_percent, about.country, c.first_day, c.last_day)::journal_charge
        FROM invoices i, LATERAL (
            SELECT i.buyer ->> 'country' AS country,
                   zone_or_utc((SELECT timezone FROM subscriptions WHERE id = i.subscription)) AS zone OFFSET 0) about,
        LATERAL (
            SELECT account, amount, product, tax_category, tax_percent, first_day, last_day
            FROM charges_of_lines(i, about.zone)
            UNION ALL
            SELECT 'revenue', * FROM charges_for_unused_days(i, about.zone)
            UNION ALL
            SELECT 'tax', tax, NULL, category, percent, NULL, NULL FROM invoice_taxes WHERE invoice = i.id) c
        WHERE i.id = ANY (ids) AND i.issuer = 'onerater' AND i.series IS NOT NULL AND c.amount <> 0), 'revenue');

    -- An earlier system has booked the revenue and the tax of an imported invoice.
    PERFORM post_to_journal(ARRAY(
        SELECT ('opening_balance', id, issue_date, customer, id, currency, 'receivables', 'opening_balance', total,
                NULL, NULL, NULL, NULL, NULL, NULL)::journal_draft
        FROM invoices WHERE id = ANY (ids) AND issuer = 'onerater' AND series IS NULL));
END $$;

CREATE FUNCTION post_stripe_document(document_id bigint) RETURNS void LANGUAGE plpgsql SET search_path = onerater
    SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    i    invoices := (SELECT invoices FROM invoices WHERE id = document_id);
    zone text     := zone_or_utc((SELECT timezone FROM subscriptions WHERE id = i.subscription));
BEGIN
    PERFORM post_charges(ARRAY(
        SELECT (i.kind, i.id, i.issue_date, i.customer, i.id, i.currency, c.account, c.amount, c.product,
                c.tax_category, c.tax_percent, i.buyer ->> 'country', c.first_day, c.last_day)::journal_charge
        FROM (SELECT * FROM charges_of_stripe_lines(i, zone)
              UNION ALL
              SELECT 'tax', tax, NULL, category, percent, NULL, NULL FROM invoice_taxes WHERE invoice = i.id) c), 'revenue');
END $$;

-- The ledger.

-- Takes back what is left of a document that Stripe voided. `taken` is what that takes off the debt.
CREATE FUNCTION post_void(ledger_entry bigint, document bigint, taken numeric) RETURNS void LANGUAGE plpgsql
    SET search_path = onerater SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM post_charges(ARRAY(
        WITH posted AS (
            SELECT * FROM charges_posted(ARRAY(SELECT id FROM invoices WHERE credits = document) || document))
        SELECT ('void', e.id, e.effective_date, e.customer, document, e.currency, c.*)::journal_charge
        FROM ledger_entries e, (
            SELECT account, -amount, product, tax_category, tax_percent, country, first_day, last_day FROM posted
            UNION ALL
            SELECT 'revenue', coalesce(sum(amount), 0) - taken, 'other', NULL, NULL, NULL, NULL, NULL FROM posted) c
        WHERE e.id = ledger_entry), 'revenue_voided');
END $$;

-- Applying credit or a credit note only moves an amount within the customer's account, and posts nothing.
CREATE FUNCTION post_ledger_entries(entries ledger_entries[]) RETURNS void LANGUAGE plpgsql
    SET search_path = onerater SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    voiding record;
BEGIN
    PERFORM post_to_journal(ARRAY(
        SELECT (kind, id, effective_date, customer, invoice, currency, 'receivables', CASE
                    WHEN kind = 'write_off' AND invoice IS NULL THEN 'balance_adjustments'
                    WHEN kind = 'write_off' THEN 'bad_debts'
                    WHEN kind = 'bank_fee' THEN 'bank_fees'
                    WHEN holder = 'stripe' THEN 'stripe_clearing'
                    -- What was paid of an imported invoice before its import.
                    WHEN payment IS NULL THEN 'opening_balance'
                    ELSE 'bank' END,
                amount, NULL, NULL, NULL, NULL, NULL, NULL)::journal_draft
        FROM unnest(entries) WHERE kind NOT IN ('credit_applied', 'credit_note')));

    -- Stripe's void invoice is credited without a credit note, and its void credit note is given back.
    FOR voiding IN
        SELECT min(id) AS id, coalesce(credit_note, invoice) AS document, -sum(amount) AS taken FROM unnest(entries)
        WHERE kind = 'credit_note' AND holder = 'stripe' AND (credit_note IS NULL OR amount > 0)
        GROUP BY 2, CASE WHEN credit_note IS NULL THEN id END ORDER BY 1
    LOOP
        PERFORM post_void(voiding.id, voiding.document, voiding.taken);
    END LOOP;
END $$;

CREATE FUNCTION post_added_ledger_entries() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    PERFORM post_ledger_entries(ARRAY(SELECT added::ledger_entries FROM added));
    RETURN NULL;
END $$;
CREATE TRIGGER ledger_entries_are_posted AFTER INSERT ON ledger_entries REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION post_added_ledger_entries();

-- Prepaid credit. The liability for a bought grant is the share of its price that remains of it.

CREATE FUNCTION price_of_credit(credit numeric, bought prepaid_grants) RETURNS numeric LANGUAGE sql IMMUTABLE
    RETURN round(bought.price * credit / bought.amount, scale(bought.price));

-- A grant's revenue has the tax of its latest invoice, and no earlier day than its first.
CREATE FUNCTION purchase_of(bought prepaid_grants)
    RETURNS TABLE (invoice bigint, first_day date, tax_category text, tax_percent numeric, country text)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT i.id, min(i.issue_date) OVER (), i.tax_category, i.tax_percent, i.buyer ->> 'country'
    FROM prepaid_invoices p, LATERAL (SELECT * FROM invoices WHERE id = p.invoice OFFSET 0) i
    WHERE p.grant_id = bought.id ORDER BY i.id DESC LIMIT 1;
END;

-- A draw is earned over the days of the usage that it pays for, and an expiry on the grant's last day.
CREATE FUNCTION post_prepaid_entries(entries prepaid_entries[]) RETURNS void LANGUAGE plpgsql SET search_path = onerater
    SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM post_to_journal(ARRAY(
        SELECT (CASE e.kind WHEN 'expired' THEN 'prepaid_expiry' ELSE 'prepaid_draw' END, e.id,
                greatest(part.day, p.first_day), g.customer, p.invoice, g.currency, 'prepaid_credit', 'revenue', part.share,
                'prepaid', p.tax_category, p.tax_percent, p.country, days.first_day, days.last_day)::journal_draft
        FROM unnest(entries) e JOIN prepaid_grants g ON g.id = e.grant_id AND g.kind = 'bought', purchase_of(g) p,
        LATERAL (SELECT sum(amount) AS rest FROM prepaid_entries WHERE grant_id = g.id AND id <= e.id) after,
        LATERAL (SELECT (period_start AT TIME ZONE zone)::date AS first_day,
                        greatest((period_start AT TIME ZONE zone)::date, (period_end AT TIME ZONE zone)::date - 1) AS last_day
                 FROM measurements m, zone_or_utc((SELECT timezone FROM subscriptions WHERE id = m.subscription)) zone
                 WHERE m.id = e.measurement
                 UNION ALL
                 SELECT day, day FROM customers c, LATERAL (
                     SELECT ((g.expires_at - interval '1 microsecond') AT TIME ZONE zone_or_utc(c.timezone))::date AS day) last
                 WHERE c.id = g.customer AND e.kind = 'expired') days,
        by_month(price_of_credit(rest - e.amount, g) - price_of_credit(rest, g), days.first_day, days.last_day) part
        WHERE e.kind IN ('drawn', 'returned', 'expired') ORDER BY e.id, part.day));
END $$;

CREATE FUNCTION post_added_prepaid_entries() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    IF EXISTS (SELECT FROM added WHERE kind IN ('drawn', 'returned', 'expired')) THEN
        PERFORM post_prepaid_entries(ARRAY(SELECT added::prepaid_entries FROM added));
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER prepaid_entries_are_posted AFTER INSERT ON prepaid_entries REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION post_added_prepaid_entries();

-- Credit that is withdrawn with no credit note is revenue, and a credit note for credit that was
-- drawn takes revenue back. Either shows as a liability that differs from what remains.
CREATE FUNCTION post_withdrawal(grant_name text) RETURNS void LANGUAGE plpgsql SET search_path = onerater
    SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    invoiced bigint[] := ARRAY(SELECT invoice FROM prepaid_invoices WHERE grant_id = grant_name);
BEGIN
    PERFORM post_to_journal(ARRAY(
        SELECT ('prepaid_withdrawal', NULL,
                greatest((g.changed_at AT TIME ZONE zone_or_utc(c.timezone))::date, p.first_day),
                g.customer, p.invoice, g.currency, 'prepaid_credit', 'revenue', owed - price_of_credit(g.remaining, g),
                'prepaid', p.tax_category, p.tax_percent, p.country, NULL, NULL)::journal_draft
        FROM prepaid_grants g JOIN customers c ON c.id = g.customer, purchase_of(g) p, (
            SELECT coalesce(-sum(amount), 0) AS owed FROM journal_postings
            WHERE invoice = ANY (invoiced || ARRAY(SELECT id FROM invoices WHERE credits = ANY (invoiced)))
              AND account = 'prepaid_credit') liability
        WHERE g.id = grant_name AND owed <> price_of_credit(g.remaining, g)));
END $$;

CREATE FUNCTION post_changed_grant() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    PERFORM post_withdrawal(NEW.id);
    RETURN NULL;
END $$;
-- It waits for the commit, since a grant follows a credit note before that is posted.
-- A draw or an expiry of a grant that is still whole leaves no difference.
CREATE CONSTRAINT TRIGGER withdrawals_are_posted AFTER UPDATE ON prepaid_grants DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.kind = 'bought' AND (NEW.called_back + NEW.refunded > 0
                                                OR (NEW.drawn, NEW.is_expired) = (OLD.drawn, OLD.is_expired)))
    EXECUTE FUNCTION post_changed_grant();

-- The books so far, in batches that keep memory flat.

DO $$
DECLARE
    batch record;
BEGIN
    FOR batch IN SELECT array_agg(id) AS ids FROM invoices WHERE issuer = 'onerater' GROUP BY id / 1000 ORDER BY id / 1000 LOOP
        PERFORM post_documents(batch.ids);
    END LOOP;
    PERFORM post_stripe_document(id) FROM (SELECT id FROM invoices WHERE issuer = 'stripe' ORDER BY id) documents;
    FOR batch IN SELECT array_agg(e) AS entries FROM ledger_entries e GROUP BY customer ORDER BY min(id) LOOP
        PERFORM post_ledger_entries(batch.entries);
    END LOOP;
    PERFORM post_prepaid_entries(array_agg(e)), post_withdrawal(grant_id) FROM prepaid_entries e GROUP BY grant_id;
END $$;
