-- Customers' languages and further recipients, the wording of lines, and the seller's logos.

-- Without a language, the seller's applies. An invoice keeps its own in `buyer`.
ALTER TABLE customers ADD COLUMN language text, ADD COLUMN cc text[];

-- The phrase that we made the description from, as JSON, so that a reissued line can be put in
-- another language. Null where the description is a user's own text, or Stripe's.
ALTER TABLE invoice_lines ADD COLUMN wording text;
ALTER TABLE charges ADD COLUMN wording text;

-- The further recipients that the mail server took, and those that it did not.
ALTER TABLE mails ADD COLUMN cc text[] NOT NULL DEFAULT '{}',
                  ADD COLUMN cc_refused text[] NOT NULL DEFAULT '{}';
CREATE INDEX mails_with_cc_refused ON mails (invoice) WHERE cc_refused <> '{}';

-- A catalog version names its logo by digest, since every version is kept in memory.
CREATE TABLE logos (
    digest text  PRIMARY KEY,
    png    bytea NOT NULL
);
CREATE TRIGGER logos_are_final BEFORE UPDATE OR DELETE ON logos FOR EACH ROW
    EXECUTE FUNCTION refuse_change('a logo is final; apply a catalog with another');
