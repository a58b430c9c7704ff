-- Everything that changes what a customer owes, after an invoice is issued.

-- A positive amount means the customer owes more. An entry sits on an invoice or, where invoice
-- is null, in the customer's credit. Applying credit is a pair that adds up to zero, and undoing
-- an entry is the same kind with the opposite sign.
CREATE TABLE ledger_entries (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer     text COLLATE "C" NOT NULL REFERENCES customers,
    currency     text        NOT NULL,
    -- Credit that Stripe holds is spent by Stripe, and ours by us.
    holder       text        NOT NULL CHECK (holder IN ('onerater', 'stripe')),
    kind         text        NOT NULL CHECK (kind IN ('payment', 'credit_note', 'write_off', 'refund', 'credit_applied')),
    amount       numeric     NOT NULL CHECK (amount <> 0),
    invoice      bigint      REFERENCES invoices,
    credit_note  bigint      REFERENCES invoices,
    payment      bigint,
    reverses     bigint      UNIQUE REFERENCES ledger_entries,
    -- When the money moved, as against when we learnt of it.
    effective_at timestamptz NOT NULL,
    recorded_at  timestamptz NOT NULL,
    actor        text        NOT NULL,
    note         text
);
CREATE INDEX ledger_entries_by_invoice ON ledger_entries (invoice) WHERE invoice IS NOT NULL;
CREATE INDEX ledger_entries_by_customer ON ledger_entries (customer);
CREATE INDEX ledger_entries_by_payment ON ledger_entries (payment) WHERE payment IS NOT NULL;
CREATE TRIGGER ledger_entries_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger_entries
    EXECUTE FUNCTION refuse_change('a ledger entry is final; reverse it');

-- The running balance of the entries on no invoice; positive is in the customer's favour.
CREATE TABLE customer_credits (
    customer text COLLATE "C" NOT NULL REFERENCES customers,
    currency text    NOT NULL,
    holder   text    NOT NULL,
    balance  numeric NOT NULL,
    PRIMARY KEY (customer, currency, holder),
    -- Stripe also carries debts that are too small to charge.
    CONSTRAINT our_credit_is_never_overdrawn CHECK (holder = 'stripe' OR balance >= 0)
);
CREATE TRIGGER customer_credits_follow_the_ledger BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON customer_credits
    FOR EACH STATEMENT WHEN (pg_trigger_depth() = 0)
    EXECUTE FUNCTION refuse_change('credit changes only through ledger entries');

CREATE FUNCTION apply_ledger_entries() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    IF EXISTS (
        SELECT FROM added e WHERE e.invoice IS NOT NULL AND NOT (
            SELECT (i.customer, i.currency, i.issuer, i.kind) = (e.customer, e.currency, e.holder, 'invoice')
            FROM invoices i WHERE i.id = e.invoice)
    ) THEN
        RAISE integrity_constraint_violation USING
            MESSAGE = 'a ledger entry must have the customer, currency and issuer of its invoice';
    END IF;

    UPDATE invoices i SET amount_due = i.amount_due + e.amount, status = CASE
        WHEN i.issuer = 'stripe' THEN i.status
        WHEN i.amount_due + e.amount > 0 THEN 'open'
        ELSE (SELECT CASE WHEN sum(amount) FILTER (WHERE kind = 'write_off') < 0 THEN 'uncollectible'
                          WHEN sum(amount) FILTER (WHERE kind = 'credit_note') = -i.total THEN 'void'
                          ELSE 'paid' END
              FROM ledger_entries WHERE invoice = i.id) END
    FROM (SELECT invoice, sum(amount) AS amount FROM added GROUP BY invoice) e
    WHERE i.id = e.invoice AND i.id = ANY (ARRAY(SELECT invoice FROM added));

    -- Two steps, as an upsert checks the row it proposes even when it then updates.
    INSERT INTO customer_credits
    SELECT DISTINCT customer, currency, holder, 0 FROM added WHERE invoice IS NULL ORDER BY 1, 2, 3
    ON CONFLICT DO NOTHING;
    UPDATE customer_credits c SET balance = c.balance - e.amount
    FROM (SELECT customer, currency, holder, sum(amount) AS amount FROM added WHERE invoice IS NULL GROUP BY 1, 2, 3) e
    WHERE (c.customer, c.currency, c.holder) = (e.customer, e.currency, e.holder);
    RETURN NULL;
END $$;
CREATE TRIGGER ledger_entries_apply AFTER INSERT ON ledger_entries REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION apply_ledger_entries();
