-- Stripe's balance transactions and payouts, and the bank entries that show the payouts.
--
-- The ledger posts what Stripe's invoices were paid to stripe_clearing, and a transaction moves it on
-- to stripe_balance. So each is posted once, whichever we hear of first.

CREATE TABLE stripe_balance_progress (
    only_row     boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- All transactions from before this are stored. Null until the whole history is.
    read_from    timestamptz,
    -- Of a reading that is under way: its last transaction, and what read_from will be after it.
    resume_after text,
    next_from    timestamptz,
    -- When the last reading ended.
    read_at      timestamptz
);
INSERT INTO stripe_balance_progress DEFAULT VALUES;

-- A charge, refund or dispute names only its payment intent.
CREATE TABLE stripe_invoice_payments (
    payment_intent text COLLATE "C" PRIMARY KEY,
    stripe_invoice text COLLATE "C" NOT NULL
);

CREATE TABLE stripe_transactions (
    seq             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id              text COLLATE "C" NOT NULL UNIQUE,
    -- Stripe's type and reporting category, and what we make of the two.
    type            text        NOT NULL,
    category        text        NOT NULL,
    kind            text        NOT NULL CHECK (kind IN ('collection', 'fee', 'payout', 'unknown')),
    -- Only 'payments' is the balance that is paid out.
    balance_type    text        NOT NULL,
    created_at      timestamptz NOT NULL,
    day             date        NOT NULL,
    currency        text        NOT NULL,
    -- The balance moves by amount less fee. Of the fee, fee_tax is tax and fee_unknown is no cost that we know.
    amount          numeric     NOT NULL,
    fee             numeric     NOT NULL,
    fee_tax         numeric     NOT NULL,
    fee_unknown     numeric     NOT NULL,
    description     text,
    -- The charge, refund, dispute or payout, and the amount before Stripe converted it.
    source          text COLLATE "C",
    source_amount   numeric     NOT NULL,
    source_currency text        NOT NULL,
    stripe_invoice  text COLLATE "C",
    -- Our copy of that invoice, from when we have one.
    invoice         bigint      REFERENCES invoices
);
CREATE INDEX stripe_transactions_by_time ON stripe_transactions (created_at, seq);
CREATE INDEX stripe_transactions_unclaimed ON stripe_transactions (stripe_invoice)
    WHERE invoice IS NULL AND stripe_invoice IS NOT NULL;
CREATE INDEX stripe_transactions_in_suspense ON stripe_transactions (seq)
    WHERE kind = 'unknown' OR fee_unknown <> 0 OR balance_type <> 'payments';
CREATE TRIGGER stripe_transactions_stay BEFORE DELETE OR TRUNCATE ON stripe_transactions
    EXECUTE FUNCTION refuse_change('a balance transaction is final');
CREATE TRIGGER stripe_transactions_are_final BEFORE UPDATE ON stripe_transactions FOR EACH ROW
    WHEN (OLD.invoice IS NOT NULL OR to_jsonb(OLD) - 'invoice' <> to_jsonb(NEW) - 'invoice')
    EXECUTE FUNCTION refuse_change('a balance transaction is final');

CREATE FUNCTION post_stripe_transactions() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    PERFORM post_to_journal(ARRAY(
        SELECT (d.kind, t.seq, t.day, (SELECT customer FROM invoices WHERE id = t.invoice), t.invoice,
                d.currency, d.debit, d.credit, d.amount, NULL, NULL, NULL, NULL, NULL, NULL)::journal_draft
        FROM added t, LATERAL (
            SELECT CASE t.balance_type WHEN 'payments' THEN 'stripe_balance' ELSE 'suspense' END AS held_in,
                   CASE WHEN t.kind = 'fee' THEN 'stripe_fees'
                        WHEN t.kind = 'payout' THEN 'money_in_transit'
                        WHEN t.kind = 'unknown' THEN 'suspense'
                        WHEN t.invoice IS NULL THEN 'stripe_other_receipts'
                        ELSE 'stripe_clearing' END AS comes_from,
                   t.source_currency <> t.currency AS is_converted) a,
        LATERAL (VALUES
            ('stripe_transaction', t.currency, held_in,
             CASE WHEN is_converted THEN 'currency_exchange' ELSE comes_from END, t.amount),
            ('stripe_transaction', t.currency, 'stripe_fees', held_in, t.fee - t.fee_unknown),
            ('stripe_transaction', t.currency, 'suspense', held_in, t.fee_unknown),
            ('stripe_conversion', t.source_currency, 'currency_exchange', comes_from,
             CASE WHEN is_converted THEN t.source_amount ELSE 0 END)
        ) AS d (kind, currency, debit, credit, amount)
        WHERE d.debit <> d.credit AND d.amount <> 0));
    RETURN NULL;
END $$;
CREATE TRIGGER stripe_transactions_are_posted AFTER INSERT ON stripe_transactions REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION post_stripe_transactions();

-- Money that was of no invoice of ours is claimed by the invoice that we record later.
CREATE FUNCTION post_stripe_claims() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    PERFORM post_to_journal(ARRAY(
        SELECT ('stripe_claim', t.seq, t.day, (SELECT customer FROM invoices WHERE id = t.invoice), t.invoice,
                t.source_currency, 'stripe_other_receipts', 'stripe_clearing', t.source_amount,
                NULL, NULL, NULL, NULL, NULL, NULL)::journal_draft
        FROM claimed t WHERE t.invoice IS NOT NULL));
    RETURN NULL;
END $$;
CREATE TRIGGER stripe_claims_are_posted AFTER UPDATE ON stripe_transactions REFERENCING NEW TABLE AS claimed
    EXECUTE FUNCTION post_stripe_claims();

-- A negative payout takes money from the bank account.
CREATE TABLE stripe_payouts (
    id           text COLLATE "C" PRIMARY KEY,
    created_at   timestamptz NOT NULL,
    amount       numeric     NOT NULL,
    currency     text        NOT NULL,
    status       text        NOT NULL,
    arrival_date date        NOT NULL,
    -- The bank's reference for it.
    trace_id     text,
    reverses     text COLLATE "C",
    failure      text
);
CREATE INDEX stripe_payouts_by_time ON stripe_payouts (created_at, id);

-- An entry shows a payout or, where their signs differ, its return.
ALTER TABLE bank_entries ADD COLUMN payout text COLLATE "C" REFERENCES stripe_payouts,
    DROP CONSTRAINT bank_entries_have_a_payment_once_matched,
    ADD CONSTRAINT bank_entries_have_a_payment_once_matched CHECK (CASE
        WHEN payout IS NULL THEN (payment IS NOT NULL) = (state IN ('matched', 'returned'))
        ELSE payment IS NULL AND state = 'matched' END);
CREATE UNIQUE INDEX bank_entries_show_a_payout_once ON bank_entries (payout, sign(amount)) WHERE payout IS NOT NULL;
CREATE TRIGGER bank_entries_of_payouts_stay BEFORE DELETE ON bank_entries FOR EACH ROW
    WHEN (OLD.payout IS NOT NULL) EXECUTE FUNCTION refuse_change('a matched entry stays; undo the match');

-- Each match, and each undoing with the opposite amount. The entry may be taken back since.
CREATE TABLE stripe_payout_matches (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    payout   text COLLATE "C" NOT NULL REFERENCES stripe_payouts,
    entry    bigint  NOT NULL,
    -- As the bank booked it, which may be less its fee or in another currency.
    amount   numeric NOT NULL,
    currency text    NOT NULL,
    undoes   bigint  REFERENCES stripe_payout_matches
);
CREATE TRIGGER stripe_payout_matches_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON stripe_payout_matches
    EXECUTE FUNCTION refuse_change('a match is final; undo it');

-- The whole payout leaves money_in_transit. What the entry lacks of it is the bank's fee, unless the bank converted it.
CREATE FUNCTION post_payout_match() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    drafts journal_draft[];
BEGIN
    IF EXISTS (SELECT FROM stripe_payouts WHERE id = NEW.payout AND currency = NEW.currency
               AND abs(abs(amount) - abs(NEW.amount)) > least(abs(amount), abs(NEW.amount))) THEN
        RAISE integrity_constraint_violation USING
            MESSAGE = 'a bank entry must have the amount of its payout, but for a fee that is smaller than both';
    END IF;
    WITH matches AS (
        INSERT INTO stripe_payout_matches (payout, entry, amount, currency, undoes)
        SELECT payout, NEW.id, amount, NEW.currency, undoes FROM (VALUES
            (OLD.payout, -OLD.amount,
             (SELECT max(id) FROM stripe_payout_matches WHERE OLD.payout IS NOT NULL AND entry = OLD.id)),
            (NEW.payout, NEW.amount, NULL)) AS m (payout, amount, undoes)
        WHERE payout IS NOT NULL RETURNING *)
    SELECT array_agg((d.kind, m.id, NEW.date, NULL, NULL, d.currency, d.debit, d.credit, d.amount,
                      NULL, NULL, NULL, NULL, NULL, NULL)::journal_draft ORDER BY m.id, d.debit) INTO drafts
    FROM matches m JOIN stripe_payouts p ON p.id = m.payout,
    LATERAL (SELECT sign(m.amount) * abs(p.amount) AS whole, m.currency <> p.currency AS is_converted) a,
    LATERAL (VALUES
        ('payout_match', m.currency, 'bank', 'money_in_transit', m.amount, NOT is_converted),
        ('payout_match', m.currency, 'bank_fees', 'money_in_transit', whole - m.amount, NOT is_converted),
        ('payout_match', m.currency, 'bank', 'currency_exchange', m.amount, is_converted),
        ('payout_conversion', p.currency, 'currency_exchange', 'money_in_transit', whole, is_converted)
    ) AS d (kind, currency, debit, credit, amount, applies)
    WHERE applies;
    PERFORM post_to_journal(drafts);
    RETURN NULL;
END $$;
CREATE TRIGGER payout_matches_are_posted AFTER UPDATE OF payout ON bank_entries FOR EACH ROW
    WHEN (OLD.payout IS DISTINCT FROM NEW.payout) EXECUTE FUNCTION post_payout_match();
