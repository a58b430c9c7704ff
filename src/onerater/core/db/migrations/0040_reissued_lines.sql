-- Every sweep asks whether a subscription's usage was reissued, and nearly none was.
CREATE INDEX invoice_lines_reissued ON invoice_lines (subscription, period_start) WHERE type = 'reissued';
