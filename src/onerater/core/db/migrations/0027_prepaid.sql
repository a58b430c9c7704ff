-- Prepaid credit: grants, the invoices that bill them, and a ledger that only the schema writes.

CREATE TABLE prepaid_grants (
    id           text COLLATE "C" PRIMARY KEY,
    customer     text COLLATE "C" NOT NULL REFERENCES customers,
    currency     text        NOT NULL,
    kind         text        NOT NULL CHECK (kind IN ('bought', 'given', 'recurring')),
    amount       numeric     NOT NULL CHECK (amount > 0),
    -- Net of tax.
    price        numeric     CHECK (price > 0) CHECK ((price IS NOT NULL) = (kind = 'bought')),
    -- It pays for every usage period that overlaps [starts_at, expires_at).
    starts_at    timestamptz NOT NULL,
    expires_at   timestamptz CHECK (expires_at > starts_at),
    -- The subscription that grants it, for its usage period that begins at starts_at.
    subscription text COLLATE "C" CHECK ((subscription IS NOT NULL) = (kind = 'recurring')),
    note         text,
    created_at   timestamptz NOT NULL,
    -- Only the columns below may change. changed_at dates the entries that a change makes.
    changed_at   timestamptz NOT NULL,
    -- False until the price is on an issued invoice.
    is_in_force  boolean     NOT NULL CHECK (is_in_force OR kind = 'bought'),
    -- Set once it has expired and the periods that it covers are rated.
    is_expired   boolean     NOT NULL DEFAULT false,
    -- The sum of its draw measurements.
    drawn        numeric     NOT NULL DEFAULT 0 CHECK (drawn >= 0),
    -- How much a person has called back, and how much is no longer paid for, because an invoice
    -- was credited or voided. The greater is withdrawn, as far as it is not drawn.
    called_back  numeric     NOT NULL DEFAULT 0 CHECK (called_back BETWEEN 0 AND amount),
    refunded     numeric     NOT NULL DEFAULT 0 CHECK (refunded BETWEEN 0 AND amount),
    withdrawn    numeric     NOT NULL GENERATED ALWAYS AS (CASE WHEN is_in_force THEN
        greatest(least(greatest(called_back, refunded), amount - drawn), 0) ELSE 0 END) STORED,
    -- Late usage can still draw on this.
    expired      numeric     NOT NULL GENERATED ALWAYS AS (CASE WHEN is_in_force AND is_expired THEN
        greatest(amount - drawn - greatest(called_back, refunded), 0) ELSE 0 END) STORED,
    remaining    numeric     NOT NULL GENERATED ALWAYS AS (CASE
        WHEN NOT is_in_force THEN -drawn
        WHEN drawn > amount THEN amount - drawn
        WHEN is_expired THEN 0
        ELSE greatest(amount - drawn - greatest(called_back, refunded), 0) END) STORED,
    CONSTRAINT a_grant_is_never_overdrawn CHECK (remaining >= 0)
) WITH (fillfactor = 70);
CREATE INDEX prepaid_grants_by_customer ON prepaid_grants (customer, currency);
CREATE UNIQUE INDEX prepaid_grants_once_a_period ON prepaid_grants (subscription, starts_at)
    WHERE subscription IS NOT NULL;
CREATE INDEX prepaid_grants_to_expire ON prepaid_grants (expires_at)
    WHERE NOT is_expired AND expires_at IS NOT NULL;
CREATE INDEX prepaid_grants_refunded ON prepaid_grants (id) WHERE refunded > 0;
CREATE INDEX prepaid_grants_not_in_force ON prepaid_grants (id) WHERE NOT is_in_force;
CREATE TRIGGER prepaid_grants_are_final BEFORE UPDATE OF
    id, customer, currency, kind, amount, price, starts_at, expires_at, subscription, note, created_at
    OR DELETE OR TRUNCATE ON prepaid_grants
    EXECUTE FUNCTION refuse_change('a grant is final; withdraw it, and grant another');
CREATE TRIGGER prepaid_grants_follow_the_books BEFORE UPDATE OF drawn, refunded, is_in_force ON prepaid_grants
    FOR EACH STATEMENT WHEN (pg_trigger_depth() = 0)
    EXECUTE FUNCTION refuse_change('this changes only through measurements and invoices');
CREATE TRIGGER prepaid_grants_begin_whole BEFORE INSERT ON prepaid_grants FOR EACH ROW
    WHEN (NEW.drawn + NEW.called_back + NEW.refunded > 0 OR NEW.is_expired OR NEW.is_in_force = (NEW.kind = 'bought'))
    EXECUTE FUNCTION refuse_change('a grant begins whole, and a bought one waits for its invoice');

-- A grant's entries add up to what remains of it.
CREATE TABLE prepaid_entries (
    id          bigint GENERATED ALWAYS AS IDENTITY,
    grant_id    text COLLATE "C" NOT NULL,
    kind        text        NOT NULL CHECK (kind IN (
        'bought', 'given', 'recurring', 'drawn', 'returned', 'expired', 'withdrawn')),
    -- An expiry or a withdrawal is positive where it is undone.
    amount      numeric     NOT NULL CHECK (amount <> 0),
    at          timestamptz NOT NULL,
    measurement uuid        CHECK ((measurement IS NOT NULL) = (kind IN ('drawn', 'returned'))),
    PRIMARY KEY (grant_id, id)
);
CREATE TRIGGER prepaid_entries_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON prepaid_entries
    EXECUTE FUNCTION refuse_change('an entry is final');
CREATE TRIGGER prepaid_entries_follow_the_grants BEFORE INSERT ON prepaid_entries
    FOR EACH STATEMENT WHEN (pg_trigger_depth() = 0)
    EXECUTE FUNCTION refuse_change('entries follow from grants, measurements and invoices');

CREATE FUNCTION enter_new_grants() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    INSERT INTO prepaid_entries (grant_id, kind, amount, at)
    SELECT id, kind, amount, created_at FROM added WHERE is_in_force;
    RETURN NULL;
END $$;
CREATE TRIGGER prepaid_grants_enter_new AFTER INSERT ON prepaid_grants REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION enter_new_grants();

CREATE FUNCTION enter_changed_grant() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    INSERT INTO prepaid_entries (grant_id, kind, amount, at)
    SELECT NEW.id, kind, amount, NEW.changed_at
    FROM (VALUES (NEW.kind, NEW.amount * (NEW.is_in_force::int - OLD.is_in_force::int)),
                 ('withdrawn', OLD.withdrawn - NEW.withdrawn),
                 ('expired', OLD.expired - NEW.expired)) AS change (kind, amount)
    -- What adds comes first, so that no running total falls below zero.
    WHERE amount <> 0 ORDER BY amount < 0, kind;
    RETURN NULL;
END $$;
CREATE TRIGGER prepaid_grants_enter_changes AFTER UPDATE ON prepaid_grants FOR EACH ROW
    WHEN ((OLD.is_in_force, OLD.withdrawn, OLD.expired) <> (NEW.is_in_force, NEW.withdrawn, NEW.expired))
    EXECUTE FUNCTION enter_changed_grant();

-- A measurement that replaces another takes its place, and so draws nothing more.
CREATE FUNCTION draw_on_grants() RETURNS trigger LANGUAGE plpgsql
    SET search_path = onerater SET enable_seqscan = off AS $$
DECLARE
    fault text;
BEGIN
    IF NOT EXISTS (SELECT FROM added WHERE stage = 'prepaid') THEN
        RETURN NULL;
    END IF;
    SELECT format('grant %s cannot pay for the usage of %s from %s', m.rate, m.subscription, m.period_start)
    INTO fault FROM added m
    WHERE m.stage = 'prepaid' AND (
        SELECT (g.customer, g.currency) = ((SELECT customer FROM subscriptions WHERE id = m.subscription), m.currency)
           -- A period that was billed early may have ended sooner than it was counted.
           AND (g.starts_at < m.period_end OR m.amount > 0) AND m.period_start < coalesce(g.expires_at, 'infinity')
        FROM prepaid_grants g WHERE g.id = m.rate) IS NOT TRUE
    LIMIT 1;

    INSERT INTO prepaid_entries (grant_id, kind, amount, at, measurement)
    SELECT rate, 'returned', amount, rated_at, id FROM added
    WHERE stage = 'prepaid' AND replaces IS NULL AND amount > 0;

    -- A draw that is adopted after a restore is a fact, whatever has been withdrawn since.
    WITH changed AS (
        UPDATE prepaid_grants g SET drawn = g.drawn - m.amount, changed_at = m.at
        FROM (SELECT rate, sum(amount) AS amount, max(rated_at) AS at, bool_or(watermark IS NULL) AS is_adopted
              FROM added WHERE stage = 'prepaid' AND replaces IS NULL GROUP BY 1) m
        WHERE g.id = m.rate AND g.id = ANY (ARRAY(SELECT rate FROM added WHERE stage = 'prepaid'))
        RETURNING g.id, m.amount < 0 AND NOT m.is_adopted
                        AND g.drawn > g.amount - greatest(g.called_back, g.refunded) AS is_overdrawn)
    SELECT coalesce(fault, 'what is withdrawn of grant ' || min(id) || ' cannot be drawn')
    INTO fault FROM changed WHERE is_overdrawn;

    INSERT INTO prepaid_entries (grant_id, kind, amount, at, measurement)
    SELECT rate, 'drawn', amount, rated_at, id FROM added
    WHERE stage = 'prepaid' AND replaces IS NULL AND amount < 0;

    IF fault IS NOT NULL THEN
        RAISE integrity_constraint_violation USING MESSAGE = fault;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER measurements_draw_on_grants AFTER INSERT ON measurements REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION draw_on_grants();

-- The invoices that bill a grant's price: the first, and any that replace or revise it.
CREATE TABLE prepaid_invoices (
    invoice  bigint PRIMARY KEY REFERENCES invoices,
    grant_id text COLLATE "C" NOT NULL REFERENCES prepaid_grants
);
CREATE INDEX prepaid_invoices_by_grant ON prepaid_invoices (grant_id);
CREATE INDEX invoice_lines_selling_credit ON invoice_lines (invoice) WHERE type = 'prepaid_purchase';
CREATE TRIGGER prepaid_invoices_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON prepaid_invoices
    EXECUTE FUNCTION refuse_change('an issued invoice is final; raise a credit note');

-- A grant keeps the share of its amount that is still billed of its price. Stripe's credit notes
-- need not state their tax, so they count by their totals.
CREATE FUNCTION follow_purchase(text, timestamptz) RETURNS void LANGUAGE sql
    SET search_path = onerater AS $$
    UPDATE prepaid_grants g SET is_in_force = true, changed_at = greatest(g.changed_at, $2), refunded = (
        SELECT trunc(round(g.amount * least(greatest(g.price - coalesce(sum(CASE
            WHEN i.issuer = 'onerater' THEN i.subtotal + notes.subtotal
            ELSE i.subtotal + coalesce(i.subtotal * notes.total / nullif(i.total, 0), 0) END), 0), 0), g.price)
            / g.price, 9), scale(g.amount))
        FROM prepaid_invoices p JOIN invoices i ON i.id = p.invoice AND i.status <> 'void', LATERAL (
            SELECT coalesce(sum(subtotal), 0) AS subtotal, coalesce(sum(total), 0) AS total
            FROM invoices WHERE credits = i.id AND status <> 'void') notes
        WHERE p.grant_id = g.id)
    WHERE g.id = $1
$$;

CREATE FUNCTION follow_purchase_invoice() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    PERFORM follow_purchase(NEW.grant_id, issued_at) FROM invoices WHERE id = NEW.invoice;
    RETURN NULL;
END $$;
CREATE TRIGGER prepaid_invoices_put_in_force AFTER INSERT ON prepaid_invoices FOR EACH ROW
    EXECUTE FUNCTION follow_purchase_invoice();

-- A reissue's credit note and replacement are inserted together, and leave the grant as it was.
CREATE FUNCTION follow_credited_purchase() RETURNS trigger LANGUAGE plpgsql
    SET search_path = onerater SET enable_seqscan = off AS $$
DECLARE
    bought prepaid_invoices;
BEGIN
    SELECT * INTO bought FROM prepaid_invoices WHERE invoice = coalesce(NEW.credits, NEW.replaces, NEW.id);
    IF FOUND THEN
        INSERT INTO prepaid_invoices SELECT id, bought.grant_id FROM invoices WHERE replaces = bought.invoice
        ON CONFLICT DO NOTHING;
        PERFORM follow_purchase(bought.grant_id, CASE TG_OP WHEN 'INSERT' THEN NEW.issued_at ELSE coalesce(
            (SELECT max(recorded_at) FROM ledger_entries WHERE invoice = bought.invoice), NEW.issued_at) END);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER invoices_take_credit_back AFTER INSERT ON invoices FOR EACH ROW
    WHEN (NEW.credits IS NOT NULL OR NEW.replaces IS NOT NULL) EXECUTE FUNCTION follow_credited_purchase();
CREATE TRIGGER void_invoices_take_credit_back AFTER UPDATE OF status ON invoices FOR EACH ROW
    WHEN (NEW.status = 'void' AND OLD.status <> 'void') EXECUTE FUNCTION follow_credited_purchase();

-- A purchase whose invoice Stripe is still to issue. The row is deleted once it has.
CREATE TABLE stripe_purchases (
    grant_id        text COLLATE "C" PRIMARY KEY REFERENCES prepaid_grants,
    stripe_customer text COLLATE "C" NOT NULL,
    -- The invoice is taxed and collected like this subscription's.
    stripe_sub_id   text COLLATE "C" NOT NULL,
    -- The only draft that may ever be finalised. It is set before anything is put on it.
    stripe_invoice  text COLLATE "C",
    look_at         timestamptz NOT NULL
);
