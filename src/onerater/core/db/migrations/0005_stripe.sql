-- What we know of Stripe, and the hand-over of measurements onto its drafts.

CREATE TABLE stripe_progress (
    only_row      boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- From here on, every new subscription is ours to follow, heard of or not.
    connected_at  timestamptz,
    -- When the last complete reconciliation began.
    reconciled_at timestamptz
);
INSERT INTO stripe_progress DEFAULT VALUES;

-- The latest second in which calls have been promised to any process.
CREATE UNLOGGED TABLE stripe_rate_limits (
    endpoint text    PRIMARY KEY,
    second   bigint  NOT NULL,
    calls    integer NOT NULL
);

-- The outcome of each event. The claim on one is an advisory lock, which dies with its holder.
CREATE TABLE stripe_webhooks (
    seq         bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    id          text COLLATE "C" PRIMARY KEY,
    type        text        NOT NULL,
    object_id   text,
    state       text        NOT NULL CHECK (state IN ('done', 'ignored', 'failed', 'unusable')),
    detail      text        NOT NULL,
    attempts    integer     NOT NULL DEFAULT 1,
    received_at timestamptz NOT NULL
);
CREATE INDEX stripe_webhooks_in_trouble ON stripe_webhooks (seq) WHERE state IN ('failed', 'unusable');

CREATE SEQUENCE stripe_read_seq;

CREATE TABLE stripe_subscriptions (
    id                    text COLLATE "C" PRIMARY KEY,
    stripe_customer       text COLLATE "C" NOT NULL,
    subscription          text COLLATE "C" NOT NULL REFERENCES subscriptions,
    -- Only the holder moves periods and gets usage; the others' invoices are still recorded.
    role                  text        NOT NULL CHECK (role IN ('holder', 'duplicate', 'retired')),
    snapshot              jsonb       NOT NULL,
    -- Drawn after each read, so that a list begun earlier is known to be possibly older.
    read_seq              bigint      NOT NULL DEFAULT nextval('stripe_read_seq'),
    owned_from            timestamptz NOT NULL,
    -- What it was on up to this instant makes its first term.
    terms_from            timestamptz NOT NULL,
    period_start          timestamptz NOT NULL,
    -- We have seen every renewal invoice up to this boundary.
    invoices_seen_through timestamptz NOT NULL,
    invoices_listed_at    timestamptz,
    -- When to ask Stripe, if no webhook has come.
    look_at               timestamptz,
    -- Why its usage could not be put on the last invoice.
    obstacle              text,
    retry_at              timestamptz
);
CREATE UNIQUE INDEX stripe_subscriptions_one_holder ON stripe_subscriptions (subscription) WHERE role = 'holder';
CREATE INDEX stripe_subscriptions_by_subscription ON stripe_subscriptions (subscription);
CREATE INDEX stripe_subscriptions_by_customer ON stripe_subscriptions (stripe_customer);
CREATE INDEX stripe_subscriptions_to_look_at ON stripe_subscriptions (look_at) WHERE look_at IS NOT NULL;
CREATE INDEX stripe_subscriptions_unseen_renewal ON stripe_subscriptions (period_start)
    WHERE role = 'holder' AND invoices_seen_through < period_start;
CREATE INDEX stripe_subscriptions_duplicate ON stripe_subscriptions (id) WHERE role = 'duplicate';
CREATE INDEX terms_without_plan ON terms (subscription) WHERE plan IS NULL;

-- The time between a subscription's end and its revival under the same tag. Usage in it is parked.
CREATE TABLE lapses (
    subscription text COLLATE "C" NOT NULL REFERENCES subscriptions,
    starts_at    timestamptz NOT NULL,
    ends_at      timestamptz NOT NULL CHECK (ends_at > starts_at),
    PRIMARY KEY (subscription, starts_at) INCLUDE (ends_at)
);

-- What a subscription was on at one instant, by an event, a read or an invoice. Terms and
-- boundaries are worked out from the whole set, so the order of arrival cannot matter.
CREATE TABLE stripe_sightings (
    id            bigint GENERATED ALWAYS AS IDENTITY,
    stripe_sub_id text COLLATE "C" NOT NULL,
    at            timestamptz NOT NULL,
    -- Stripe's times are whole seconds. Within one, the greater weight is taken as the later.
    weight        integer     NOT NULL,
    facts         jsonb       NOT NULL
);
CREATE UNIQUE INDEX stripe_sightings_once ON stripe_sightings (stripe_sub_id, at, weight, md5(facts::text));

-- Drafts too, unlike invoices. The status only moves forward, so no snapshot can undo a later one.
CREATE TABLE stripe_invoices (
    id                 text COLLATE "C" PRIMARY KEY,
    stripe_customer    text COLLATE "C" NOT NULL,
    stripe_sub_id      text COLLATE "C",
    subscription       text COLLATE "C",
    purpose            text        NOT NULL CHECK (purpose IN ('renewal', 'usage_only', 'other')),
    status             text        NOT NULL CHECK (status IN ('draft', 'open', 'uncollectible', 'paid', 'void', 'deleted')),
    created_at         timestamptz NOT NULL,
    period_end         timestamptz NOT NULL,
    currency           text        NOT NULL,
    -- What a hand-over needs to know of the draft.
    tax_rates          text[]      NOT NULL DEFAULT '{}',
    is_tax_inclusive   boolean     NOT NULL DEFAULT false,
    foreign_items      integer     NOT NULL DEFAULT 0,
    auto_advance       boolean     NOT NULL DEFAULT false,
    wants_usage        boolean     NOT NULL DEFAULT false,
    -- A draft still there when read after due_by has outstayed its time.
    due_by             timestamptz,
    read_at            timestamptz,
    look_at            timestamptz,
    finalization_error text,
    -- Once out of draft.
    invoice            bigint      UNIQUE REFERENCES invoices,
    balance_applied    numeric     NOT NULL DEFAULT 0,
    paid               numeric     NOT NULL DEFAULT 0
);
CREATE INDEX stripe_invoices_drafts ON stripe_invoices (subscription) WHERE status = 'draft';
CREATE INDEX stripe_invoices_waiting ON stripe_invoices (created_at) WHERE wants_usage;
CREATE INDEX stripe_invoices_to_look_at ON stripe_invoices (look_at) WHERE look_at IS NOT NULL;

-- Every line of Stripe's that carries a measurement's tag, linked or not. Of a draft, only
-- the tags that we do not know.
CREATE TABLE stripe_tags (
    stripe_invoice text COLLATE "C" NOT NULL REFERENCES stripe_invoices,
    stripe_line_id text COLLATE "C" NOT NULL,
    stripe_item_id text COLLATE "C" NOT NULL,
    measurement    uuid    NOT NULL,
    subscription   text COLLATE "C" NOT NULL,
    tag            jsonb   NOT NULL,
    invoice        bigint  REFERENCES invoices,
    position       integer,
    PRIMARY KEY (stripe_invoice, stripe_line_id)
);
CREATE INDEX stripe_tags_by_measurement ON stripe_tags (measurement);
CREATE INDEX stripe_tags_by_subscription ON stripe_tags (subscription);

-- Where a credit note's total went; the rest reduced what was due.
CREATE TABLE stripe_credit_notes (
    credit_note bigint  PRIMARY KEY REFERENCES invoices,
    to_balance  numeric NOT NULL,
    refunded    numeric NOT NULL,
    out_of_band numeric NOT NULL
);

CREATE TABLE stripe_refunds (
    id             text COLLATE "C" PRIMARY KEY,
    -- Null for a payment that no invoice asked for.
    stripe_invoice text COLLATE "C",
    amount         numeric NOT NULL,
    has_failed     boolean NOT NULL
);
CREATE INDEX stripe_refunds_by_invoice ON stripe_refunds (stripe_invoice);

-- One add_lines call. "sent" means that it may have been executed; "answered", that we have
-- Stripe's reply or have read the draft since.
CREATE TABLE hand_overs (
    id             uuid        PRIMARY KEY,
    subscription   text COLLATE "C" NOT NULL,
    stripe_invoice text COLLATE "C" NOT NULL REFERENCES stripe_invoices,
    state          text        NOT NULL CHECK (state IN ('ready', 'sent', 'answered', 'closed')),
    created_at     timestamptz NOT NULL,
    sent_at        timestamptz,
    closed_at      timestamptz
);
CREATE INDEX hand_overs_by_invoice ON hand_overs (stripe_invoice);
CREATE INDEX hand_overs_open ON hand_overs (subscription) WHERE state <> 'closed';
CREATE TRIGGER hand_overs_move_forward BEFORE UPDATE ON hand_overs FOR EACH ROW
    WHEN (OLD.state = 'closed' OR OLD.stripe_invoice <> NEW.stripe_invoice
          OR (OLD.state = 'answered' AND NEW.state IN ('ready', 'sent')))
    EXECUTE FUNCTION refuse_change('a hand-over is sent at most once, to one invoice');

CREATE TABLE hand_over_lines (
    hand_over   uuid NOT NULL REFERENCES hand_overs,
    measurement uuid NOT NULL REFERENCES measurements,
    outcome     text NOT NULL DEFAULT 'open' CHECK (outcome IN ('open', 'landed', 'freed')),
    PRIMARY KEY (measurement, hand_over)
);
CREATE UNIQUE INDEX measurements_are_handed_over_once ON hand_over_lines (measurement) WHERE outcome <> 'freed';
CREATE INDEX hand_over_lines_by_hand_over ON hand_over_lines (hand_over);
CREATE TRIGGER hand_over_lines_stay BEFORE UPDATE OF hand_over, measurement OR DELETE OR TRUNCATE ON hand_over_lines
    EXECUTE FUNCTION refuse_change('a handed-over measurement can only land or be freed');

CREATE FUNCTION check_hand_over_line() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    is_invoiced boolean := (
        SELECT invoiced_on IS NOT NULL FROM measurements WHERE id = NEW.measurement FOR NO KEY UPDATE);
    fault text := CASE
        WHEN TG_OP = 'UPDATE' AND OLD.outcome <> 'open' THEN 'its hand-over is settled'
        WHEN is_invoiced <> (NEW.outcome = 'landed') THEN 'it lands when it is invoiced, and only then'
        WHEN NEW.outcome = 'freed' AND 'draft' = (
            SELECT status FROM stripe_invoices
            WHERE id = (SELECT stripe_invoice FROM hand_overs WHERE id = NEW.hand_over)) THEN 'it cannot be freed from a draft'
        END;
BEGIN
    IF fault IS NOT NULL THEN
        RAISE integrity_constraint_violation USING MESSAGE = format('measurement %s: %s', NEW.measurement, fault);
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER hand_over_lines_are_sound BEFORE INSERT OR UPDATE ON hand_over_lines FOR EACH ROW
    EXECUTE FUNCTION check_hand_over_line();

CREATE FUNCTION check_measurement_flags() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
DECLARE
    outcomes text[] := ARRAY(SELECT DISTINCT outcome FROM hand_over_lines WHERE measurement = OLD.id);
BEGIN
    IF OLD.stripe_item_id IS NOT NULL AND OLD.stripe_item_id IS DISTINCT FROM NEW.stripe_item_id
       AND (NEW.stripe_item_id IS NOT NULL OR outcomes <> '{freed}') THEN
        RAISE integrity_constraint_violation USING MESSAGE = format(
            'only freeing may clear the stripe_item_id of measurement %s', OLD.id);
    END IF;
    IF 'open' = ANY (outcomes) AND (SELECT issuer = 'onerater' FROM invoices WHERE id = NEW.invoiced_on) THEN
        RAISE integrity_constraint_violation USING MESSAGE = format(
            'measurement %s is in an open hand-over, so no invoice of ours may carry it', OLD.id);
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER measurements_keep_their_hand_over BEFORE UPDATE OF stripe_item_id, invoiced_on ON measurements
    FOR EACH ROW WHEN (OLD.invoiced_on IS NULL) EXECUTE FUNCTION check_measurement_flags();

-- After a restore, a recorded line is linked to the measurement that is adopted from its own tag.
-- Nothing that the customer sees can change.
DROP TRIGGER invoice_lines_are_final ON invoice_lines;
CREATE TRIGGER invoice_lines_are_final BEFORE UPDATE OF
    invoice, position, kind, rater, subscription, meter, description, quantity, unit_price, amount,
    period_start, period_end, plan, catalog_version, negotiated_price, adjusts_invoice,
    adjusts_position, stripe_line_id
    OR DELETE OR TRUNCATE ON invoice_lines
    EXECUTE FUNCTION refuse_change('an issued invoice is final; raise a credit note');

CREATE FUNCTION check_line_adoption() RETURNS trigger LANGUAGE plpgsql SET search_path = onerater AS $$
BEGIN
    IF OLD.measurement IS NOT NULL OR NOT EXISTS (
        SELECT FROM stripe_tags t JOIN measurements m ON m.id = t.measurement
        WHERE (t.measurement, t.invoice, t.position, m.invoiced_on)
            = (NEW.measurement, OLD.invoice, OLD.position, OLD.invoice)
    ) THEN
        RAISE integrity_constraint_violation USING
            MESSAGE = 'invoice_lines: an issued invoice is final; raise a credit note';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER invoice_lines_are_linked_once BEFORE UPDATE OF measurement ON invoice_lines FOR EACH ROW
    EXECUTE FUNCTION check_line_adoption();

-- A Checkout session that collects a card and subscribes to nothing.
CREATE TABLE card_collections (
    id              text COLLATE "C" PRIMARY KEY,
    subscription    text COLLATE "C" NOT NULL REFERENCES subscriptions,
    stripe_customer text COLLATE "C" NOT NULL,
    -- The move that completing it starts.
    request         jsonb       NOT NULL,
    state           text        NOT NULL CHECK (state IN ('open', 'collected', 'closed')),
    payment_method  text,
    error           text,
    look_at         timestamptz NOT NULL
);
CREATE INDEX card_collections_unfinished ON card_collections (subscription) WHERE state <> 'closed';

CREATE TABLE rater_moves (
    id              uuid        PRIMARY KEY,
    subscription    text COLLATE "C" NOT NULL REFERENCES subscriptions,
    destination     text        NOT NULL CHECK (destination IN ('stripe', 'onerater')),
    stripe_customer text COLLATE "C" NOT NULL,
    -- Of the subscription to create in Stripe.
    parameters      jsonb,
    state           text        NOT NULL CHECK (state IN ('ready', 'sent', 'done', 'abandoned')),
    error           text,
    created_at      timestamptz NOT NULL,
    sent_at         timestamptz,
    look_at         timestamptz NOT NULL
);
CREATE UNIQUE INDEX rater_moves_unfinished ON rater_moves (subscription) WHERE state IN ('ready', 'sent');
CREATE INDEX rater_moves_by_subscription ON rater_moves (subscription);

CREATE INDEX findings_open_by_subscription ON findings (subscription) WHERE cleared_at IS NULL;
