-- Lines say what they are, which tax they carry, and which lines they correct.

ALTER TABLE measurements ADD COLUMN unit_price numeric;
COMMENT ON COLUMN measurements.unit_price IS 'Set where quantity times one plain price is the amount.';
CREATE INDEX measurements_kept_back ON measurements (subscription) WHERE already_credited > 0;
CREATE TRIGGER measurements_keep_their_unit_price BEFORE UPDATE OF unit_price ON measurements
    EXECUTE FUNCTION refuse_change('a rated amount is final; correct the events instead');

-- The invoice that was cancelled to make way for this one.
ALTER TABLE invoices ADD COLUMN replaces bigint REFERENCES invoices;
CREATE UNIQUE INDEX invoices_replaced_once ON invoices (replaces) WHERE replaces IS NOT NULL;
CREATE TRIGGER invoices_keep_what_they_replace BEFORE UPDATE OF replaces ON invoices
    EXECUTE FUNCTION refuse_change('an issued invoice is final; raise a credit note');

-- A credit or a reissued line adjusts the line as it was first billed, however often reissued since.
ALTER TABLE invoice_lines
    ADD COLUMN type text NOT NULL DEFAULT 'other' CHECK (type IN (
        'seats', 'unused_time', 'remaining_time', 'usage', 'late_usage', 'usage_correction',
        'charge', 'credit', 'reissued', 'imported', 'proration', 'other')),
    -- On our seats and their prorations: the row of terms, and the price of a seat for a period.
    ADD COLUMN term                 bigint,
    ADD COLUMN seats                integer,
    ADD COLUMN seat_price           numeric,
    -- Null where the issuer did not say.
    ADD COLUMN tax_category         text,
    ADD COLUMN tax_percent          numeric,
    ADD COLUMN tax_exemption_reason text,
    -- A correction of lines with different taxes has a line for each. The first carries the
    -- measurement or the seats, and the others name it.
    ADD COLUMN rest_of_invoice      bigint,
    ADD COLUMN rest_of_position     integer CHECK ((rest_of_invoice IS NULL) = (rest_of_position IS NULL));

-- A document's tax, rate by rate.
CREATE TABLE invoice_taxes (
    invoice          bigint  NOT NULL,
    position         integer NOT NULL,
    category         text,
    percent          numeric,
    exemption_reason text,
    net              numeric NOT NULL,
    tax              numeric NOT NULL,
    -- The tax of what it gives back of earlier documents, which `tax` is net of.
    tax_given_back   numeric NOT NULL DEFAULT 0,
    PRIMARY KEY (invoice, position)
);

-- What a line gives back of a line that charged. Negative where it undoes a correction.
CREATE TABLE line_corrections (
    invoice            bigint  NOT NULL,
    position           integer NOT NULL,
    -- Unused time is set against the remaining time beside it first, so this may be its own document.
    corrected_invoice  bigint  NOT NULL,
    corrected_position integer NOT NULL,
    amount             numeric NOT NULL,
    tax                numeric NOT NULL,
    -- Worked out afterwards, for a document that did not say and may carry another tax.
    is_inferred        boolean NOT NULL DEFAULT false,
    PRIMARY KEY (invoice, position, corrected_invoice, corrected_position)
);

-- The documents issued so far. No figure on them changes.

UPDATE invoice_lines l SET
    type = CASE
        WHEN l.kind = 'subscription' THEN 'seats'
        WHEN l.kind = 'usage' THEN coalesce((
            SELECT CASE WHEN m.quantity <= 0 THEN 'usage_correction' ELSE 'late_usage' END
            FROM measurements m WHERE m.id = l.measurement AND m.part > 1 AND m.replaces IS NULL), 'usage')
        WHEN i.credits IS NOT NULL THEN 'credit'
        WHEN i.issuer = 'stripe' THEN 'other'
        WHEN i.series IS NULL THEN 'imported'
        WHEN l.plan IS NULL THEN 'charge'
        WHEN l.quantity < 0 THEN 'unused_time'
        ELSE 'remaining_time' END,
    -- A plan may have been taken up more than once with the same seats; then it stays unknown.
    term = CASE WHEN i.issuer = 'onerater' AND l.kind <> 'usage' AND l.plan IS NOT NULL THEN (
        SELECT min(t.id) FROM terms t
        WHERE (t.subscription, t.plan, t.seats) = (l.subscription, l.plan, abs(l.quantity))
          AND t.starts_at <= l.period_start HAVING count(*) = 1) END,
    seats = CASE WHEN i.issuer = 'onerater' AND l.kind <> 'usage' AND l.plan IS NOT NULL THEN abs(l.quantity) END,
    seat_price = CASE WHEN l.kind = 'subscription' THEN l.unit_price END,
    tax_category = i.tax_category, tax_percent = i.tax_percent, tax_exemption_reason = i.tax_exemption_reason
FROM invoices i WHERE i.id = l.invoice;

-- A credit note names its lines, and its tax is shared out among them.
INSERT INTO line_corrections
SELECT invoice, position, adjusts_invoice, adjusts_position, -amount,
       round(tax * through / subtotal, scale(total)) - round(tax * (through + amount) / subtotal, scale(total)), true
FROM (SELECT l.invoice, l.position, l.adjusts_invoice, l.adjusts_position, l.amount, i.tax, i.subtotal, i.total,
             sum(-l.amount) OVER (PARTITION BY l.invoice ORDER BY l.position) AS through
      FROM invoices i JOIN invoice_lines l ON l.invoice = i.id
      WHERE i.credits IS NOT NULL AND i.issuer = 'onerater' AND i.subtotal <> 0
        AND l.adjusts_invoice IS NOT NULL) credits;

CREATE INDEX invoice_lines_prorating_none ON invoice_lines (subscription)
    WHERE adjusts_invoice IS NULL AND type IN ('unused_time', 'remaining_time');
CREATE INDEX line_corrections_by_corrected ON line_corrections (corrected_invoice, corrected_position);

-- Stripe's credit notes can be voided, and then give nothing.
CREATE VIEW corrections_in_force AS
    SELECT * FROM line_corrections c
    WHERE (SELECT issuer = 'onerater' OR status <> 'void' FROM invoices WHERE id = c.invoice);

CREATE FUNCTION left_to_give_back(line invoice_lines) RETURNS numeric LANGUAGE sql STABLE
    RETURN line.amount - (SELECT coalesce(sum(c.amount), 0) FROM corrections_in_force c
                          WHERE (c.corrected_invoice, c.corrected_position) = (line.invoice, line.position));

-- Unused time and corrected usage take from the lines for the same thing, the newest first.
DO $$
DECLARE
    giving  record;
    charged record;
    wanted  numeric;
    taken   numeric;
BEGIN
    -- A plan made while line_corrections is small would scan it for every line.
    SET LOCAL enable_seqscan = off;
    FOR giving IN
        SELECT l.* FROM invoice_lines l JOIN invoices i ON i.id = l.invoice
        WHERE l.amount < 0 AND i.issuer = 'onerater' AND (l.type = 'unused_time' OR l.kind = 'usage')
        ORDER BY l.invoice, l.position
    LOOP
        wanted := -giving.amount;
        FOR charged IN
            SELECT c.*, i.tax AS invoice_tax, i.total, given.* FROM (
                SELECT l.invoice, l.position, l.tax_percent, left_to_give_back(l) AS rest FROM invoice_lines l
                WHERE (l.invoice, l.position) = (giving.adjusts_invoice, giving.adjusts_position)
                   OR (l.type = 'remaining_time'
                       AND (l.adjusts_invoice, l.adjusts_position) = (giving.adjusts_invoice, giving.adjusts_position))
                UNION ALL
                SELECT l.invoice, l.position, l.tax_percent, left_to_give_back(l) FROM invoice_lines l
                WHERE giving.type = 'unused_time' AND giving.adjusts_invoice IS NULL
                  AND l.type = 'remaining_time' AND l.adjusts_invoice IS NULL
                  AND (l.subscription, l.period_end) = (giving.subscription, giving.period_end)
                UNION ALL
                SELECT l.invoice, l.position, l.tax_percent, left_to_give_back(l)
                FROM measurements m JOIN invoice_lines l ON l.measurement = m.id
                WHERE (m.subscription, m.period_start, m.meter) = (giving.subscription, giving.period_start, giving.meter)
                  AND NOT EXISTS (SELECT FROM measurements r WHERE r.replaces = m.id)) c
            JOIN invoices i ON i.id = c.invoice,
            LATERAL (SELECT coalesce(sum(amount), 0) AS net_given, coalesce(sum(tax), 0) AS tax_given
                     FROM line_corrections WHERE corrected_invoice = c.invoice AND invoice <> c.invoice) given
            WHERE c.rest > 0 AND c.invoice <= giving.invoice ORDER BY c.invoice DESC, c.position DESC
        LOOP
            EXIT WHEN wanted = 0;
            taken := least(wanted, charged.rest);
            wanted := wanted - taken;
            INSERT INTO line_corrections VALUES (
                giving.invoice, giving.position, charged.invoice, charged.position, taken,
                CASE WHEN charged.invoice = giving.invoice THEN 0 ELSE greatest(0, round(
                    (charged.net_given + taken) * coalesce(charged.tax_percent, 0) / 100, scale(charged.total))
                    - charged.tax_given) END,
                true);
        END LOOP;
    END LOOP;
    SET LOCAL enable_seqscan TO DEFAULT;
END $$;

INSERT INTO invoice_taxes
SELECT i.id, 1, i.tax_category, i.tax_percent, i.tax_exemption_reason, i.total - i.tax, i.tax,
       CASE WHEN i.credits IS NOT NULL THEN -i.tax
            ELSE round(coalesce(c.amount * i.tax_percent / 100, 0), scale(i.total)) END
FROM invoices i LEFT JOIN (
    SELECT invoice, sum(amount) AS amount FROM (
        SELECT invoice, -amount AS amount FROM invoice_lines WHERE amount < 0
        UNION ALL
        SELECT invoice, -amount FROM line_corrections WHERE corrected_invoice = invoice) given
    GROUP BY 1
) c ON c.invoice = i.id;

-- From here on, all of it is final and checked.

CREATE TRIGGER invoice_lines_keep_their_meaning BEFORE UPDATE OF
    type, term, seats, seat_price, tax_category, tax_percent, tax_exemption_reason, rest_of_invoice, rest_of_position
    ON invoice_lines EXECUTE FUNCTION refuse_change('an issued invoice is final; raise a credit note');
CREATE TRIGGER invoice_taxes_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON invoice_taxes
    EXECUTE FUNCTION refuse_change('an issued invoice is final; raise a credit note');
CREATE TRIGGER line_corrections_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON line_corrections
    EXECUTE FUNCTION refuse_change('an issued invoice is final; raise a credit note');
CREATE INDEX invoice_lines_by_first_piece ON invoice_lines (rest_of_invoice, rest_of_position)
    WHERE rest_of_invoice IS NOT NULL;

-- What Stripe's documents give back is a fact, and is always recorded.
CREATE FUNCTION check_line_corrections() RETURNS trigger LANGUAGE plpgsql
    SET search_path = onerater SET enable_seqscan = off AS $$
DECLARE
    fault text;
BEGIN
    -- Whoever waits here sees the other's corrections in the next statement.
    PERFORM FROM invoices WHERE id = ANY (ARRAY(SELECT corrected_invoice FROM added)) ORDER BY id FOR NO KEY UPDATE;
    -- Each line that gives: it gives no more than its amount, and at the tax of what it corrects.
    SELECT own.number INTO fault
    FROM (SELECT invoice, position, array_agg(added::line_corrections) AS corrections FROM added GROUP BY 1, 2) g,
         LATERAL (SELECT * FROM invoices WHERE id = g.invoice OFFSET 0) own
    WHERE own.issuer = 'onerater' AND (
        SELECT (SELECT sum(amount) FROM line_corrections WHERE (invoice, position) = (g.invoice, g.position))
               BETWEEN least(-giving.amount, 0) AND greatest(-giving.amount, 0)
           AND NOT EXISTS (SELECT FROM unnest(g.corrections) c WHERE (
               SELECT c.is_inferred OR tax_percent IS NULL
                      OR (tax_category, tax_percent) = (giving.tax_category, giving.tax_percent)
               FROM invoice_lines WHERE (invoice, position) = (c.corrected_invoice, c.corrected_position)) IS NOT TRUE)
        FROM invoice_lines giving WHERE (invoice, position) = (g.invoice, g.position)) IS NOT TRUE
    LIMIT 1;

    -- Each document that is corrected: no more goes back of its tax, or of a line, than it charged.
    fault := coalesce(fault, (
        SELECT own.number
        FROM (SELECT invoice, corrected_invoice, array_agg(corrected_position) AS positions,
                     bool_or(tax > 0 AND NOT is_inferred) AS gives_tax FROM added GROUP BY 1, 2) d,
             LATERAL (SELECT * FROM invoices WHERE id = d.invoice OFFSET 0) own
        WHERE own.issuer = 'onerater' AND (
            SELECT (i.customer, i.currency) = (own.customer, own.currency)
               AND (NOT d.gives_tax OR i.issuer = 'stripe'
                    OR (SELECT sum(tax) FROM line_corrections WHERE corrected_invoice = i.id)
                       <= coalesce((SELECT sum(tax + tax_given_back) FROM invoice_taxes WHERE invoice = i.id), i.tax))
               AND NOT EXISTS (
                   SELECT FROM (SELECT corrected_position AS position, sum(amount) AS amount FROM corrections_in_force
                                WHERE corrected_invoice = i.id GROUP BY 1 OFFSET 0) given
                   WHERE given.position = ANY (d.positions) AND (
                       SELECT given.amount BETWEEN 0 AND amount FROM invoice_lines
                       WHERE (invoice, position) = (i.id, given.position)) IS NOT TRUE)
            FROM invoices i WHERE id = d.corrected_invoice) IS NOT TRUE
        LIMIT 1));

    IF fault IS NOT NULL THEN
        RAISE integrity_constraint_violation USING MESSAGE = format(
            '%s must stay within what is left to give back of each line that it corrects, at that line''s tax', fault);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER corrections_stay_within_lines AFTER INSERT ON line_corrections REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION check_line_corrections();

-- The limits are those of its corrections, so it must have them for all that it gives,
-- unless it was issued before there were any.
CREATE OR REPLACE FUNCTION check_credit_note() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    credited invoices;
BEGIN
    SELECT * INTO credited FROM invoices WHERE id = NEW.credits;
    IF (credited.issuer, credited.kind) <> ('onerater', 'invoice') OR (
        SELECT (sum(amount) >= -NEW.subtotal AND sum(tax) >= -NEW.tax OR bool_or(is_inferred))
           AND bool_or(corrected_invoice = credited.id)
        FROM line_corrections WHERE invoice = NEW.id AND corrected_invoice <> NEW.id) IS NOT TRUE
    THEN
        RAISE integrity_constraint_violation USING MESSAGE = format(
            'credit note %s must stay within invoice %s and each of its lines', NEW.number, credited.number);
    END IF;
    RETURN NULL;
END $$;
DROP FUNCTION seats_net_billed;

-- The rule's own check on invoice lines, apart from those of their soundness below.
CREATE FUNCTION check_seats_are_ours() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    fault text;
BEGIN
    -- The lock keeps the ownership from being shortened before this line commits.
    SELECT format('the seats of %s from %s are outside our ownership', l.subscription, l.period_start)
    INTO fault
    FROM (SELECT DISTINCT subscription, period_start, period_end FROM added
          WHERE kind = 'subscription' AND rater = 'onerater' OFFSET 0) l
    WHERE (
        SELECT true FROM ownerships o
        WHERE o.subscription = l.subscription AND o.rater = 'onerater' AND o.starts_at <= l.period_start
          AND l.period_end <= coalesce(o.ends_at, 'infinity') FOR SHARE) IS NULL
    LIMIT 1;

    IF fault IS NOT NULL THEN
        RAISE integrity_constraint_violation USING MESSAGE = fault;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER seats_are_in_our_ownership AFTER INSERT ON invoice_lines REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION check_seats_are_ours();

-- The other checks as before, but a measurement may be spread over a line and its rest.
CREATE OR REPLACE FUNCTION check_invoice_lines() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    fault text;
BEGIN
    SELECT format('the lines of invoice %s must be written together, add up to it and fit its issuer', l.invoice)
    INTO fault
    FROM (SELECT invoice, count(*) AS count, max(position) AS last, sum(amount) AS amount,
                 bool_or(rater = 'stripe' OR (kind = 'usage' AND measurement IS NULL AND rest_of_invoice IS NULL))
                     AS only_for_stripe,
                 bool_or(rater = 'onerater' AND kind = 'subscription') AS only_for_us
          FROM added GROUP BY invoice) l
    WHERE (SELECT l.count = i.line_count AND l.last = i.line_count
                  AND CASE i.issuer WHEN 'stripe' THEN NOT l.only_for_us
                                    ELSE l.amount = i.subtotal AND NOT l.only_for_stripe END
           FROM invoices i WHERE i.id = l.invoice) IS NOT TRUE
    LIMIT 1;

    -- Stripe's amount is a fact even if someone edited it, so only our own is compared.
    fault := coalesce(fault, (
        SELECT format('measurement %s does not belong on invoice %s', l.measurement, l.invoice)
        FROM added l
        WHERE l.measurement IS NOT NULL AND (
            SELECT m.invoiced_on = l.invoice AND CASE
                WHEN m.stripe_item_id IS NULL THEN m.amount + m.already_credited = l.amount + (
                    SELECT coalesce(sum(r.amount), 0) FROM invoice_lines r
                    WHERE (r.rest_of_invoice, r.rest_of_position) = (l.invoice, l.position))
                ELSE (SELECT issuer = 'stripe' FROM invoices i WHERE i.id = l.invoice) END
            FROM measurements m WHERE m.id = l.measurement) IS NOT TRUE
        LIMIT 1));

    fault := coalesce(fault, (
        SELECT format('a line of invoice %s adjusts a line that does not exist', l.invoice)
        FROM added l
        WHERE l.adjusts_invoice IS NOT NULL AND (
            SELECT true FROM invoice_lines a
            WHERE a.invoice = l.adjusts_invoice AND a.position = l.adjusts_position) IS NULL
        LIMIT 1));

    fault := coalesce(fault, (
        SELECT format('a line of invoice %s must be written together with the line whose rest it is', invoice)
        FROM added l
        WHERE rest_of_invoice IS NOT NULL AND kind = 'usage' AND rater = 'onerater' AND (
            SELECT issuer = 'onerater' FROM invoices WHERE id = l.invoice)
          AND (rest_of_invoice, rest_of_position) NOT IN (SELECT invoice, position FROM added)
        LIMIT 1));

    IF fault IS NOT NULL THEN
        RAISE integrity_constraint_violation USING MESSAGE = fault;
    END IF;
    RETURN NULL;
END $$;
