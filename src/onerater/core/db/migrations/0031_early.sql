-- Usage can be invoiced while its period is running: on demand, or at a spend threshold.

ALTER TABLE subscriptions
    -- Up to when usage was last invoiced early. Until that period is closed, it has measurements.
    ADD COLUMN billed_early_through timestamptz,
    -- The worker invoices usage so far once it comes to this much, net of tax.
    ADD COLUMN spend_threshold numeric CHECK (spend_threshold > 0);
CREATE INDEX subscriptions_with_a_threshold ON subscriptions (id) WHERE spend_threshold IS NOT NULL;

ALTER TABLE measurements
    -- 'early': its period was running, and period_end is only how far it was counted.
    -- 'rest': the first part after those, which is not late.
    ADD COLUMN timing text CHECK (timing IN ('early', 'rest')),
    -- On an early one: how long its period was expected to be. Averages divide by this.
    ADD COLUMN full_seconds numeric,
    DROP CONSTRAINT measurements_subscription_period_start_fkey;
CREATE TRIGGER measurements_keep_their_timing BEFORE UPDATE OF timing, full_seconds ON measurements
    EXECUTE FUNCTION refuse_change('a rated amount is final; correct the events instead');

-- The rating that closes a period looks for early measurements only if the subscription tells of them.
CREATE FUNCTION check_measured_periods() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    loose record;
BEGIN
    SELECT a.subscription, a.period_start INTO loose
    FROM (SELECT DISTINCT subscription, period_start, period_end, timing FROM added OFFSET 0) a
    WHERE coalesce(
        (SELECT true FROM usage_periods p WHERE (p.subscription, p.period_start) = (a.subscription, a.period_start)),
        (SELECT a.timing = 'early' AND a.period_start = s.usage_closed_through
                AND a.period_end <= s.billed_early_through
         FROM subscriptions s WHERE s.id = a.subscription)) IS NOT TRUE
    LIMIT 1;
    IF FOUND THEN
        RAISE foreign_key_violation USING MESSAGE = format(
            'a measurement of %s from %s must be of a closed period, or an early one of the running period',
            loose.subscription, loose.period_start);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER measurements_have_a_period AFTER INSERT ON measurements REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION check_measured_periods();
