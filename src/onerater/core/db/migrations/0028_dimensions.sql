-- Events' properties, by which a meter's usage is priced at different rates.

-- An object of text values, and null where there are none.
ALTER TABLE events ADD COLUMN properties jsonb;
