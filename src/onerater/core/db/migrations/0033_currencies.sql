-- Exchange rates, payments in another currency, and bank fees.

-- One unit of base is worth `rate` of quote. Of a day's rows for a pair, the last entered by hand
-- counts, or else the last imported.
CREATE TABLE exchange_rates (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    day         date        NOT NULL,
    base        text COLLATE "C" NOT NULL,
    quote       text COLLATE "C" NOT NULL CHECK (quote <> base),
    rate        numeric     NOT NULL CHECK (rate > 0),
    source      text        NOT NULL CHECK (source IN ('ecb', 'manual')),
    recorded_at timestamptz NOT NULL
);
CREATE INDEX exchange_rates_by_day ON exchange_rates (day);
CREATE TRIGGER exchange_rates_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON exchange_rates
    EXECUTE FUNCTION refuse_change('an exchange rate is final; enter another for its day');

-- The rate of a document in a foreign currency: a copy, so that no later rate changes it.
CREATE TABLE invoice_rates (
    invoice             bigint  NOT NULL,
    accounting_currency text COLLATE "C" NOT NULL,
    day                 date    NOT NULL,
    base                text    NOT NULL,
    quote               text    NOT NULL,
    rate                numeric NOT NULL CHECK (rate > 0),
    source              text    NOT NULL,
    -- In the accounting currency: the sum of its rates' taxes, each converted.
    tax                 numeric NOT NULL,
    PRIMARY KEY (invoice, accounting_currency)
);
CREATE TRIGGER invoice_rates_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON invoice_rates
    EXECUTE FUNCTION refuse_change('a document keeps its exchange rate');

-- What arrived, where that is not the amount and currency that it settles.
ALTER TABLE payments ADD COLUMN received_amount numeric, ADD COLUMN received_currency text,
    ADD CONSTRAINT payments_are_received_in_another_currency CHECK (
        (received_amount IS NULL AND received_currency IS NULL)
        OR coalesce(received_amount * amount > 0 AND received_currency <> currency, false));

ALTER TABLE ledger_entries DROP CONSTRAINT ledger_entries_kind_check,
    ADD CONSTRAINT ledger_entries_kind_check
        CHECK (kind IN ('payment', 'credit_note', 'write_off', 'refund', 'credit_applied', 'bank_fee')),
    ADD CONSTRAINT bank_fees_belong_to_a_payment_of_an_invoice
        CHECK (kind <> 'bank_fee' OR (invoice IS NOT NULL AND payment IS NOT NULL));
