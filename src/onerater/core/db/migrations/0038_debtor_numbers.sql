-- Each customer's account number in the books.

-- DATEV's debtors begin at 10000, which is kept for a collective account.
CREATE SEQUENCE debtor_numbers AS integer START 10001;

-- Null only in a preview.
ALTER TABLE customers ADD COLUMN debtor_number integer CHECK (debtor_number > 0);
UPDATE customers c SET debtor_number = numbered.number
FROM (SELECT id, 10000 + row_number() OVER (ORDER BY created_at, id) AS number FROM customers) numbered
WHERE numbered.id = c.id;
SELECT setval('debtor_numbers', max(debtor_number)) FROM customers HAVING count(*) > 0;
-- Partial, since a column of a plain unique index is a key, whose change would wait for every invoice in flight.
CREATE UNIQUE INDEX debtor_numbers_are_unique ON customers (debtor_number) WHERE debtor_number IS NOT NULL;

-- A replaced number still holds for the days that this closing, or an earlier one, closed.
CREATE TABLE earlier_debtor_numbers (
    customer text COLLATE "C" NOT NULL REFERENCES customers,
    closing  bigint  NOT NULL REFERENCES closings,
    number   integer NOT NULL,
    PRIMARY KEY (customer, closing)
);
CREATE INDEX earlier_debtor_numbers_by_number ON earlier_debtor_numbers (number);
CREATE TRIGGER earlier_debtor_numbers_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON earlier_debtor_numbers
    EXECUTE FUNCTION refuse_change('closed days keep their debtor numbers');

-- A number that is drawn is gone, so neither a preview nor a customer who exists draws one.
CREATE FUNCTION assign_debtor_number() RETURNS trigger LANGUAGE plpgsql
    SET search_path = onerater SET enable_seqscan = off AS $$
BEGIN
    IF current_setting('onerater.rehearsal', true) = 'on' OR EXISTS (SELECT FROM customers WHERE id = NEW.id) THEN
        RETURN NEW;
    END IF;
    LOOP
        NEW.debtor_number := nextval('debtor_numbers');
        EXIT WHEN NOT EXISTS (SELECT FROM customers WHERE debtor_number = NEW.debtor_number)
              AND NOT EXISTS (SELECT FROM earlier_debtor_numbers WHERE number = NEW.debtor_number);
    END LOOP;
    RETURN NEW;
END $$;
CREATE TRIGGER customers_get_a_debtor_number BEFORE INSERT ON customers FOR EACH ROW
    WHEN (NEW.debtor_number IS NULL) EXECUTE FUNCTION assign_debtor_number();

CREATE FUNCTION keep_debtor_number() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    IF hold_first_open_day() IS NOT NULL THEN
        INSERT INTO earlier_debtor_numbers VALUES (OLD.id, last_closing(), OLD.debtor_number) ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER closed_days_keep_their_debtor_numbers AFTER UPDATE OF debtor_number ON customers FOR EACH ROW
    WHEN (OLD.debtor_number <> NEW.debtor_number) EXECUTE FUNCTION keep_debtor_number();
