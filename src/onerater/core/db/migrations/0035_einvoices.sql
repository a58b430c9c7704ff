-- What national e-invoices need of a buyer. Where the format is null, it follows the country.
ALTER TABLE customers
    ADD einvoice_format    text CHECK (einvoice_format IN ('factur-x', 'factur-x-fr', 'xrechnung', 'peppol')),
    ADD buyer_reference    text,
    ADD electronic_address text,
    ADD legal_id           text;

-- An e-invoice as it was first handed out. Without content, it is the document's own PDF.
CREATE TABLE einvoices (
    invoice    bigint      NOT NULL REFERENCES invoices,
    format     text        NOT NULL,
    content    bytea,
    written_at timestamptz NOT NULL,
    PRIMARY KEY (invoice, format)
);
CREATE TRIGGER einvoices_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON einvoices
    EXECUTE FUNCTION refuse_change('an issued e-invoice is final');
