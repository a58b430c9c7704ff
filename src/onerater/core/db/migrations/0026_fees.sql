-- Several items on one subscription: a base fee, seats and add-ons.

ALTER TABLE terms
    -- How many of each add-on, by its id. extra_plans names each as 'addon:<id>', for its usage prices.
    ADD COLUMN addons jsonb CHECK (jsonb_typeof(addons) = 'object'),
    -- This subscription's own prices and discounts for fees, and whether they are paused.
    ADD COLUMN agreed jsonb CHECK (jsonb_typeof(agreed) = 'object');

-- Each period's fees are billed when it ends, not when it starts.
ALTER TABLE subscriptions ADD COLUMN fees_in_arrears boolean NOT NULL DEFAULT false;
-- Set if it is billed on the first of the month: when its first, shorter period of fees begins.
ALTER TABLE subscriptions ADD COLUMN prorated_start timestamptz;

-- On our fees, their prorations and their discount: 'base', 'seats', 'addon:<id>' or 'discount'.
ALTER TABLE invoice_lines ADD COLUMN item text COLLATE "C";
UPDATE invoice_lines SET item = 'seats'
WHERE rater = 'onerater' AND type IN ('seats', 'unused_time', 'remaining_time');
CREATE TRIGGER invoice_lines_keep_their_item BEFORE UPDATE OF item ON invoice_lines
    EXECUTE FUNCTION refuse_change('an issued invoice is final; raise a credit note');

-- A fee that names no item counts as seats, so that leaving it out is no way around the rule.
ALTER TABLE invoice_lines
    ADD CONSTRAINT our_fees_name_their_item CHECK (rater = 'stripe' OR CASE type
        WHEN 'seats' THEN coalesce(item, 'seats') = 'seats'
        WHEN 'base_fee' THEN kind = 'subscription' AND coalesce(item = 'base', false)
        WHEN 'addon' THEN kind = 'subscription' AND coalesce(item LIKE 'addon:_%', false)
        WHEN 'fee_discount' THEN coalesce(item = 'discount', false)
        ELSE item IS NULL OR type IN ('unused_time', 'remaining_time') END),
    DROP CONSTRAINT seats_are_billed_once,
    ADD CONSTRAINT seats_are_billed_once EXCLUDE USING gist (
        hashtextextended(subscription, hashtextextended(coalesce(item, 'seats'), 0)) WITH =,
        tstzrange(period_start, period_end) WITH &&)
        WHERE (kind = 'subscription' AND rater = 'onerater');

-- invoice_lines_changing_fees takes its place.
DROP INDEX invoice_lines_prorating_none;
