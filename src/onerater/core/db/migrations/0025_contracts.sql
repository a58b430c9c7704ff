-- Contracts: the terms agreed for one subscription, in dated phases.

-- Every version is kept. Each covers the subscription's whole history.
CREATE TABLE contracts (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    subscription text COLLATE "C" NOT NULL REFERENCES subscriptions,
    applied_at   timestamptz NOT NULL,
    -- The file's keys, as they were written.
    content      jsonb       NOT NULL,
    -- What billing reads: the phases with what they inherit, and with renewals and pauses.
    phases       jsonb       NOT NULL,
    -- The end of the committed term, then that of each renewal.
    term_ends    timestamptz[] NOT NULL,
    -- For each of those that renews: until when notice can still end it there.
    notice_by    timestamptz[] NOT NULL
);
CREATE INDEX contracts_by_subscription ON contracts (subscription, id);
CREATE TRIGGER contracts_are_final BEFORE UPDATE OR DELETE OR TRUNCATE ON contracts
    EXECUTE FUNCTION refuse_change('a version of a contract is final; apply a new one');

-- The version in force.
ALTER TABLE subscriptions ADD COLUMN contract bigint REFERENCES contracts;
CREATE INDEX subscriptions_with_contract ON subscriptions (id) WHERE contract IS NOT NULL;

-- It bills what is left of a committed term after an early end, and goes if that is taken back.
ALTER TABLE charges ADD COLUMN is_for_early_end boolean NOT NULL DEFAULT false;

-- Where that is billed, the minimums that the end cuts short stay owed: this is what each is above
-- its prorated amount. It is no part of the charge, so that usage still counts towards it.
ALTER TABLE subscriptions ADD COLUMN rest_of_period_minimum numeric,
                          ADD COLUMN rest_of_phase_minimum numeric;
