-- Events' properties, by which a meter's usage is priced at different rates.

-- An object of text values, and null where there are none.
ALTER TABLE events ADD COLUMN properties jsonb;

-- The key of the meter's rate that the line bills or credits. Null for usage that matched none.
ALTER TABLE invoice_lines ADD COLUMN rate text COLLATE "C";
CREATE TRIGGER invoice_lines_keep_their_rate BEFORE UPDATE OF rate ON invoice_lines
    EXECUTE FUNCTION refuse_change('an issued invoice is final; raise a credit note');
