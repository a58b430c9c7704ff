-- Discounts, shortfalls, prepaid credit and rates on Stripe's invoices.

ALTER TABLE measurements
    -- What its line has taken over from the others of its period, since Stripe may refuse a negative
    -- line. The line carries amount + already_credited + set_off, which is never further from zero.
    ADD COLUMN set_off numeric NOT NULL DEFAULT 0 CONSTRAINT a_set_off_stays_within_its_line CHECK (
        set_off = 0 OR set_off BETWEEN SYMMETRIC 0 AND -(amount + already_credited));
CREATE TRIGGER measurements_keep_their_set_off BEFORE UPDATE OF set_off ON measurements
    EXECUTE FUNCTION refuse_change('a rated amount is final; correct the events instead');

DROP INDEX measurements_to_give_back;
CREATE INDEX measurements_to_give_back ON measurements (subscription)
    WHERE invoiced_on IS NULL AND amount + already_credited + set_off < 0;

-- Its last invoice had no room for all its rates, so the rest get a usage-only invoice.
ALTER TABLE stripe_subscriptions ADD COLUMN has_overflow boolean NOT NULL DEFAULT false;

-- Of a draft, where the earliest of its fees begins.
ALTER TABLE stripe_invoices ADD COLUMN fees_from timestamptz;

-- A line in Stripe, after its coupons and without tax, is its amount less these two.
CREATE TABLE stripe_line_reductions (
    invoice  bigint  NOT NULL,
    position integer NOT NULL,
    discount numeric NOT NULL,
    tax      numeric NOT NULL,
    PRIMARY KEY (invoice, position)
);
CREATE TRIGGER stripe_line_reductions_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON stripe_line_reductions
    EXECUTE FUNCTION refuse_change('an issued invoice is final; raise a credit note');

-- Earlier copies have only totals, which are shared out among their periods' fees.
INSERT INTO stripe_line_reductions
SELECT l.invoice, l.position, round(i.discount * l.amount / fees, scale(l.amount)) AS discount,
       round((whole - i.subtotal) * l.amount / fees, scale(l.amount)) AS tax
FROM invoices i
JOIN (SELECT invoice, sum(amount) AS whole, sum(amount) FILTER (WHERE kind = 'subscription') AS fees
      FROM invoice_lines WHERE stripe_line_id IS NOT NULL GROUP BY 1) sums ON sums.invoice = i.id
JOIN invoice_lines l ON l.invoice = i.id AND l.kind = 'subscription'
WHERE i.kind = 'invoice' AND fees > 0 AND (i.discount <> 0 OR whole <> i.subtotal);

-- A restore can bring back only some of a rating's lines. The next rating makes up the rest.
CREATE FUNCTION check_set_offs() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    IF (SELECT sum(set_off) <> 0 AND every(watermark IS NOT NULL) FROM measurements
        WHERE (subscription, period_start) = (NEW.subscription, NEW.period_start) AND replaces IS NULL)
    THEN
        RAISE integrity_constraint_violation USING MESSAGE = format(
            'what is set off in the period of %s from %s must add up to zero', NEW.subscription, NEW.period_start);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER measurements_set_off_to_zero AFTER INSERT ON measurements FOR EACH ROW
    WHEN (NEW.set_off <> 0) EXECUTE FUNCTION check_set_offs();

-- Lines that were set against each other are corrected together too.
CREATE OR REPLACE FUNCTION is_pooled(text, timestamptz) RETURNS boolean LANGUAGE sql STABLE
    RETURN EXISTS (SELECT FROM measurements
                   WHERE (subscription, period_start) = ($1, $2) AND (meter = '' OR set_off <> 0));

-- As before, but with what is set off.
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
                WHEN m.stripe_item_id IS NULL THEN m.amount + m.already_credited + m.set_off = l.amount + (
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
