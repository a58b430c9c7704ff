-- Discounts, shortfalls and prepaid credit are measured as usage is, and lines say which they are.

ALTER TABLE measurements
    ADD COLUMN stage text COLLATE "C" NOT NULL DEFAULT 'usage'
        CHECK (stage IN ('usage', 'discount', 'shortfall', 'prepaid')),
    -- Which of a meter's rates it is priced at, or which grant it draws on. Otherwise empty.
    ADD COLUMN rate  text COLLATE "C" NOT NULL DEFAULT '',
    -- The version of the subscription's contract that it was rated under, if there is one.
    ADD COLUMN contract bigint,
    -- On a discount or a shortfall: the figures that it was worked out from, to explain it by.
    ADD COLUMN basis jsonb,
    ADD CONSTRAINT only_usage_has_a_meter CHECK ((stage = 'usage') = (meter <> '')),
    DROP CONSTRAINT measurements_subscription_period_start_meter_part_key,
    -- Parts count within a stage, meter and rate.
    ADD CONSTRAINT measurements_have_each_part_once
        UNIQUE (subscription, period_start, meter, stage, rate, part);
CREATE TRIGGER measurements_keep_their_stage BEFORE UPDATE OF stage, rate, contract, basis ON measurements
    EXECUTE FUNCTION refuse_change('a rated amount is final; correct the events instead');

ALTER TABLE invoice_lines DROP CONSTRAINT invoice_lines_type_check,
    ADD CONSTRAINT invoice_lines_type_check CHECK (type IN (
        'seats', 'base_fee', 'addon', 'fee_discount', 'unused_time', 'remaining_time',
        'usage', 'early_usage', 'late_usage', 'usage_correction', 'usage_discount', 'shortfall', 'prepaid_draw',
        'prepaid_purchase', 'charge', 'credit', 'reissued', 'imported', 'proration', 'other'));
-- With invoice_lines_seats, it finds all the fees that a minimum counts.
CREATE INDEX invoice_lines_changing_fees ON invoice_lines (subscription, period_end)
    WHERE type IN ('unused_time', 'remaining_time', 'fee_discount', 'proration');

-- Whether a period has a later stage. If so, all its usage lines are corrected as one pool.
CREATE FUNCTION is_pooled(text, timestamptz) RETURNS boolean LANGUAGE sql STABLE
    RETURN EXISTS (SELECT FROM measurements WHERE (subscription, period_start, meter) = ($1, $2, ''));
