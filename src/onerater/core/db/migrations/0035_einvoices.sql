-- What national e-invoices need of a buyer. Where the format is null, it follows the country.
ALTER TABLE customers
    ADD einvoice_format    text CHECK (einvoice_format IN ('factur-x', 'factur-x-fr', 'xrechnung', 'peppol')),
    ADD buyer_reference    text,
    ADD electronic_address text,
    ADD legal_id           text;
