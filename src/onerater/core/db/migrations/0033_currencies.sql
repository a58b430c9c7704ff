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

CREATE FUNCTION last_closing() RETURNS bigint LANGUAGE sql STABLE RETURN (SELECT max(id) FROM closings);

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
    -- The last closing or reopening before it was known.
    closing             bigint DEFAULT last_closing(),
    PRIMARY KEY (invoice, accounting_currency)
);
CREATE TRIGGER invoice_rates_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON invoice_rates
    EXECUTE FUNCTION refuse_change('a document keeps its exchange rate');

-- What arrived, where that is not the amount and currency that it settles.
ALTER TABLE payments ADD COLUMN received_amount numeric, ADD COLUMN received_currency text,
    ADD CONSTRAINT payments_are_received_in_another_currency CHECK (
        (received_amount IS NULL AND received_currency IS NULL)
        OR coalesce(received_amount * amount > 0 AND received_currency <> currency, false));

CREATE INDEX payments_in_another_currency ON payments (currency) WHERE received_currency IS NOT NULL;

ALTER TABLE ledger_entries DROP CONSTRAINT ledger_entries_kind_check,
    ADD CONSTRAINT ledger_entries_kind_check
        CHECK (kind IN ('payment', 'credit_note', 'write_off', 'refund', 'credit_applied', 'bank_fee')),
    ADD CONSTRAINT bank_fees_belong_to_a_payment_of_an_invoice
        CHECK (kind <> 'bank_fee' OR (invoice IS NOT NULL AND payment IS NOT NULL));

-- The tax report has more columns.
DELETE FROM stored_figures WHERE starts_with(name, 'report ');

-- The journal in the accounting currency.

CREATE INDEX journal_by_currency ON journal (currency) WHERE position = 1;

-- What the rows of a foreign entry are worth, by position.
CREATE TABLE journal_values (
    entry               bigint    NOT NULL,
    accounting_currency text COLLATE "C" NOT NULL,
    amounts             numeric[] NOT NULL,
    -- The entry's day has been closed since before then, so the amounts are posted in journal_additions.
    is_late             boolean   NOT NULL,
    -- The rate, which is null where the money itself arrived in the accounting currency.
    day                 date,
    base                text,
    quote               text,
    rate                numeric,
    source              text,
    PRIMARY KEY (entry, accounting_currency)
);
CREATE TRIGGER journal_values_are_final
    BEFORE UPDATE OF entry, accounting_currency, amounts, day, base, quote, rate, source OR DELETE OR TRUNCATE
    ON journal_values EXECUTE FUNCTION refuse_change('the journal is final; post a correction');

CREATE FUNCTION is_on_a_closed_day(number bigint) RETURNS boolean LANGUAGE sql STABLE
    RETURN (SELECT date <= closed_through() FROM journal WHERE (entry, position) = (number, 1));
CREATE TRIGGER journal_values_stay_late_while_closed BEFORE UPDATE ON journal_values FOR EACH ROW
    WHEN (NEW.is_late OR is_on_a_closed_day(OLD.entry))
    EXECUTE FUNCTION refuse_change('the journal is final; post a correction');

-- Rows that move value in the accounting currency alone: exchange differences and late values.
-- They continue the entry that they value or, if that is closed, make one on the first open day.
CREATE TABLE journal_additions (
    LIKE journal,
    accounting_amount   numeric NOT NULL,
    accounting_currency text COLLATE "C" NOT NULL,
    valued_entry        bigint  NOT NULL,
    PRIMARY KEY (valued_entry, accounting_currency, position),
    CHECK (amount = 0 AND debit <> credit AND date >= belongs_to)
);
CREATE INDEX journal_additions_by_date ON journal_additions (date);
CREATE TRIGGER journal_additions_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON journal_additions
    EXECUTE FUNCTION refuse_change('the journal is final; post a correction');
CREATE TRIGGER journal_additions_keep_to_open_days AFTER INSERT ON journal_additions
    REFERENCING NEW TABLE AS added EXECUTE FUNCTION check_days_are_open();

-- A cache: the sums of a customer's valued postings on receivables or prepaid credit.
CREATE TABLE foreign_balances (
    customer            text COLLATE "C" NOT NULL,
    currency            text    NOT NULL,
    account             text    NOT NULL,
    accounting_currency text    NOT NULL,
    amount              numeric NOT NULL,
    accounting_amount   numeric NOT NULL,
    PRIMARY KEY (customer, currency, account, accounting_currency)
);

-- The journal's columns and each row's worth. That is null while its rate is missing, and stays so
-- for as long as its day is closed.
CREATE FUNCTION valued_journal(accounting text) RETURNS TABLE (
    entry bigint, "position" integer, kind text, source bigint, belongs_to date, date date, customer text,
    invoice bigint, currency text, debit text, credit text, amount numeric, product text, tax_category text,
    tax_percent numeric, country text, first_day date, last_day date, accounting_amount numeric)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT j.entry, j.position, kind, source, belongs_to, date, customer, invoice, currency, debit, credit, amount,
           product, tax_category, tax_percent, country, first_day, last_day,
           CASE WHEN currency = accounting THEN amount ELSE (
               SELECT amounts[j.position] FROM journal_values v
               WHERE v.entry = j.entry AND accounting_currency = accounting AND NOT is_late) END
    FROM journal j
    UNION ALL
    SELECT entry, position, kind, source, belongs_to, date, customer, invoice, currency, debit, credit, amount,
           product, tax_category, tax_percent, country, first_day, last_day, accounting_amount
    FROM journal_additions WHERE accounting_currency = accounting;
END;

-- Each of those rows as its two postings. A debit is positive.
CREATE FUNCTION valued_postings(accounting text) RETURNS TABLE (
    entry bigint, "position" integer, kind text, source bigint, belongs_to date, date date, customer text,
    invoice bigint, currency text, account text, amount numeric, product text, tax_category text,
    tax_percent numeric, country text, first_day date, last_day date, accounting_amount numeric)
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT entry, position, kind, source, belongs_to, date, customer, invoice, currency, side.account,
           side.sign * amount, product, tax_category, tax_percent, country, first_day, last_day,
           side.sign * accounting_amount
    FROM valued_journal(accounting) j, LATERAL (VALUES (debit, 1), (credit, -1)) AS side (account, sign);
END;
