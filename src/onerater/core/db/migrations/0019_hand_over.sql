-- Stripe Tax, refused lines, credit notes of ours in Stripe, disputes, and what we do not know.

-- Null for a draft that was stored before this was kept.
ALTER TABLE stripe_invoices ADD is_tax_automatic boolean;

-- When to look next for late usage, on a subscription with no renewal near.
ALTER TABLE stripe_subscriptions ADD late_usage_look_at timestamptz;

ALTER TABLE hand_overs
    -- Stripe's answer, if it was a refusal. Nothing more of that call can take effect.
    ADD refusal text,
    -- One line of a call that was refused, sent by itself.
    ADD is_second_try boolean NOT NULL DEFAULT false;

CREATE OR REPLACE FUNCTION check_hand_over_line() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    is_invoiced boolean := (
        SELECT invoiced_on IS NOT NULL FROM measurements WHERE id = NEW.measurement FOR NO KEY UPDATE);
    fault text := CASE
        WHEN TG_OP = 'UPDATE' AND OLD.outcome <> 'open' THEN 'its hand-over is settled'
        WHEN is_invoiced <> (NEW.outcome = 'landed') THEN 'it lands when it is invoiced, and only then'
        WHEN NEW.outcome = 'freed' AND 'draft' = (
            SELECT status FROM stripe_invoices WHERE id = (
                SELECT stripe_invoice FROM hand_overs WHERE id = NEW.hand_over AND refusal IS NULL))
        THEN 'it cannot be freed from a draft that did not refuse it'
        END;
BEGIN
    IF fault IS NOT NULL THEN
        RAISE integrity_constraint_violation USING MESSAGE = format('measurement %s: %s', NEW.measurement, fault);
    END IF;
    RETURN NEW;
END $$;

-- A payment that was challenged, or a bank debit that failed after it had succeeded.
CREATE TABLE stripe_disputes (
    id             text COLLATE "C" PRIMARY KEY,
    -- Null for a payment that no invoice asked for.
    stripe_invoice text COLLATE "C",
    amount         numeric     NOT NULL,
    status         text        NOT NULL,
    reason         text        NOT NULL,
    -- An inquiry is open and takes no money.
    outcome        text        NOT NULL CHECK (outcome IN ('open', 'won', 'lost')),
    is_withdrawn   boolean     NOT NULL,
    created_at     timestamptz NOT NULL
);
CREATE INDEX stripe_disputes_by_invoice ON stripe_disputes (stripe_invoice);

-- An invoice with a status or a billing reason that this version does not handle.
CREATE TABLE stripe_unknown_invoices (
    id              text COLLATE "C" NOT NULL,
    field           text NOT NULL CHECK (field IN ('status', 'billing reason')),
    value           text NOT NULL,
    subscription    text COLLATE "C" NOT NULL REFERENCES subscriptions,
    stripe_customer text COLLATE "C" NOT NULL,
    seen_at         timestamptz NOT NULL,
    PRIMARY KEY (id, field)
);
CREATE INDEX stripe_unknown_invoices_by_subscription ON stripe_unknown_invoices (subscription);

-- What an organisation's events call the account that our key belongs to.
ALTER TABLE stripe_progress ADD own_context text;

-- Stripe never changes a rate's percentage, so each is read once.
CREATE TABLE stripe_tax_rates (
    id      text COLLATE "C" PRIMARY KEY,
    percent numeric NOT NULL
);

-- A negative measurement goes to Stripe as a credit note for each line that it corrects, and
-- stripe_invoice is that line's. Only the first of these hand-overs has the measurement as a line.
ALTER TABLE hand_overs
    ADD correction      uuid REFERENCES measurements,
    ADD credited_line   text COLLATE "C",
    ADD credited_amount numeric CHECK (credited_amount > 0),
    ADD CHECK (num_nonnulls(correction, credited_line, credited_amount) IN (0, 3));
CREATE UNIQUE INDEX hand_overs_credit_a_line_once ON hand_overs (subscription, correction, credited_line)
    WHERE correction IS NOT NULL AND state <> 'closed';
CREATE INDEX measurements_to_give_back ON measurements (subscription)
    WHERE invoiced_on IS NULL AND amount + already_credited < 0;

ALTER TABLE stripe_subscriptions
    -- Why a correction could not be given back, and when to try again.
    ADD correction_obstacle text,
    ADD correction_retry_at timestamptz;

ALTER TABLE stripe_subscriptions
    -- The customer's VAT id when we last looked, and the last that Stripe is known to have had.
    ADD vat_id_seen  text,
    ADD vat_id_sent  text,
    -- Why Stripe's invoices do not follow it, and when to look again.
    ADD vat_obstacle text,
    ADD vat_retry_at timestamptz;
