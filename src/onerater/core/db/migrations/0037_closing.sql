-- What a closing accrues, and what its checklist said.

-- The items that were open when it closed, each as the checklist showed it.
ALTER TABLE closings ADD COLUMN open_items jsonb NOT NULL DEFAULT '[]';

-- Revenue of one currency that was earned by the end of a day and is not in the journal by then.
-- It is the source of entries of the kinds accrual, accrual_reversed and accrual_cancelled.
CREATE TABLE accruals (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    day      date NOT NULL,
    currency text COLLATE "C" NOT NULL
);
CREATE TRIGGER accruals_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON accruals
    EXECUTE FUNCTION refuse_change('an accrual is final; reopen the books');

-- Whose revenue it is. The journal has only the sums by product and tax treatment.
CREATE TABLE accrual_parts (
    accrual      bigint  NOT NULL,
    customer     text COLLATE "C",
    subscription text COLLATE "C",
    -- posted_later: it is billed, but an earlier closing had its entry go on a later day.
    basis        text    NOT NULL CHECK (basis IN ('usage', 'fees', 'posted_later')),
    product      text COLLATE "C",
    tax_category text COLLATE "C",
    tax_percent  numeric,
    country      text COLLATE "C",
    amount       numeric NOT NULL CHECK (amount <> 0)
);
CREATE INDEX accrual_parts_by_accrual ON accrual_parts (accrual);
CREATE TRIGGER accrual_parts_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON accrual_parts
    EXECUTE FUNCTION refuse_change('an accrual is final; reopen the books');

-- A reopening cancels the accruals of the days that it opens.
CREATE TABLE cancelled_accruals (accrual bigint PRIMARY KEY REFERENCES accruals);
CREATE TRIGGER cancelled_accruals_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON cancelled_accruals
    EXECUTE FUNCTION refuse_change('a cancellation is final; close the books again');

CREATE VIEW standing_accruals AS
    SELECT id, day, currency FROM accruals WHERE id NOT IN (SELECT accrual FROM cancelled_accruals);

-- Posts each accrual, or with -1 its opposite, on its day, and takes that back on the next.
CREATE FUNCTION post_accruals(ids bigint[], on_the_day text, on_the_next text, sign integer) RETURNS void
    LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    PERFORM post_to_journal(ARRAY(
        SELECT (side.kind, a.id, side.day, NULL, NULL, a.currency, 'accrued_revenue', 'revenue', side.amount,
                p.product, p.tax_category, p.tax_percent, p.country, NULL, NULL)::journal_draft
        FROM (SELECT accrual, product, tax_category, tax_percent, country, sign * sum(amount) AS amount
              FROM accrual_parts WHERE accrual = ANY (ids) GROUP BY 1, 2, 3, 4, 5) p
        JOIN accruals a ON a.id = p.accrual,
        LATERAL (VALUES (on_the_day, a.day, p.amount), (on_the_next, a.day + 1, -p.amount)) AS side (kind, day, amount)
        ORDER BY p.product, p.tax_category, p.tax_percent, p.country));
END $$;
