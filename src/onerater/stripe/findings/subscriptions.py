"""The findings about a Stripe subscription's state, and about moves between raters."""

from onerater.core.db.planner import looked_up
from onerater.stripe.findings.kind import NAMED, Kind

# Its subject names the period, so that one that was dismissed returns with each renewal.
_BLOCKED = Kind(
    "stripe_subscription_held",
    f"""
    SELECT id || ' ' || period_start::date, subscription, NULL::numeric, NULL, blocked_reason
    FROM stripe_subscriptions WHERE {NAMED} AND role = 'holder' AND blocked_reason IS NOT NULL
    """,
    "No further usage of {subscription} is billed, because onerater cannot follow it in "
    "Stripe: {detail}.",
    "Change that in Stripe, or upgrade onerater, and it catches up: "
    "onerater subscriptions show {quoted}",
)

# Only in books from before unpaid attempts were left alone.
_NOBODY_BILLS = Kind(
    "stripe_attempt_ended_billing",
    f"""
    SELECT l.id, l.subscription, NULL::numeric, NULL, l.owned_from::date::text
    FROM {looked_up("stripe_subscriptions", NAMED)} l
    WHERE l.role = 'holder' AND l.snapshot ->> 'status' = 'incomplete_expired' AND EXISTS (
        SELECT FROM ownerships WHERE subscription = l.subscription AND rater = 'onerater' OFFSET 0)
    """,
    "Stripe's {subject} took {subscription} from us but was never paid, so nobody bills it from "
    "{detail}.",
    "If the customer has left, dismiss this. To bill it again: "
    "onerater subscriptions move-from-stripe {quoted}",
)

_MOVE_TO_STRIPE = Kind(
    "stripe_move_unfinished",
    f"""
    SELECT subscription, subscription, NULL::numeric, NULL, error FROM rater_moves
    WHERE {NAMED} AND destination = 'stripe' AND state IN ('ready', 'sent') AND error IS NOT NULL
    """,
    "We have stopped billing {subscription}, and Stripe has no subscription for it yet: {detail}",
    "To try again, an hour or more after an unanswered call: onerater subscriptions "
    "move-to-stripe {quoted} . To take it back: onerater subscriptions call-off-move {quoted}",
)

_MOVE_FROM_STRIPE = Kind(
    "stripe_cancellation_refused",
    f"""
    SELECT subscription, subscription, NULL::numeric, NULL, error FROM rater_moves
    WHERE {NAMED} AND destination = 'onerater' AND state IN ('ready', 'sent')
      AND error IS NOT NULL
    """,
    "{subscription} cannot move from Stripe yet: {detail}",
    "Mend that, then: onerater subscriptions move-from-stripe {quoted} . To leave it with Stripe: "
    "onerater subscriptions call-off-move {quoted}",
)

_CARD_UNUSED = Kind(
    "stripe_card_unused",
    f"""
    SELECT id, subscription, NULL::numeric, NULL, error FROM card_collections
    WHERE {NAMED} AND state = 'collected' AND error IS NOT NULL
    """,
    "A card was given for {subscription}, but we still bill it: {detail}",
    "Mend that and it moves by itself, or accept the differences: onerater subscriptions "
    "move-to-stripe {quoted} . To keep billing it: onerater subscriptions call-off-move {quoted}",
)

# Stripe voids a first invoice whose bank debit fails, and leaves the subscription running.
_FIRST_INVOICE_VOIDED = Kind(
    "stripe_first_invoice_voided",
    f"""
    SELECT i.number, m.subscription, sum(l.amount), i.currency, min(l.period_start)::date::text
    FROM (SELECT DISTINCT subscription FROM rater_moves
          WHERE {NAMED} AND destination = 'stripe' AND state = 'done') m,
         {looked_up("stripe_subscriptions", "subscription = m.subscription")} s,
         {looked_up("invoice_lines", "subscription = m.subscription AND kind = 'subscription'")} l,
         {looked_up("invoices", "id = l.invoice")} i
    WHERE l.rater = 'stripe' AND l.period_start <= s.owned_from + interval '1 second'
      AND l.period_end > s.owned_from + interval '1 second' AND l.amount > 0
      AND i.status = 'void' AND s.role = 'holder'
      AND (SELECT purpose FROM stripe_invoices WHERE id = i.stripe_id) = 'other'
      -- A revision bills the same time again.
      AND NOT EXISTS (
          SELECT FROM invoice_lines again, {looked_up("invoices", "id = again.invoice")} revision
          WHERE again.subscription = m.subscription AND again.kind = 'subscription'
            AND again.period_start = l.period_start AND revision.status <> 'void' OFFSET 0)
    GROUP BY 1, 2, 4
    """,
    "{subject}, Stripe's first invoice after the move of {subscription}, was voided, so nobody has "
    "billed its seats from {detail}.",
    "If they are forgiven or billed some other way, dismiss this. Otherwise charge them in Stripe.",
)

_MOVE_FORGOTTEN = Kind(
    "stripe_move_forgotten",
    f"""
    SELECT id, subscription, NULL::numeric, NULL, ''
    FROM {looked_up("stripe_subscriptions", NAMED)} l
    WHERE role = 'holder' AND snapshot ? 'move'
      AND NOT EXISTS (SELECT FROM rater_moves WHERE id = (snapshot ->> 'move')::uuid OFFSET 0)
    """,
    "{subscription} was cancelled in Stripe for a move that this database does not know, as after "
    "a restore. Nobody bills it once Stripe has ended it.",
    "Take the move up again: onerater subscriptions move-from-stripe {quoted}",
)

# Its subject names the VAT id, so that one that was dismissed returns with the next change.
_VAT_ID_UNUSED = Kind(
    "stripe_vat_id_unused",
    f"""
    SELECT concat_ws(' ', subscription, vat_id_seen), subscription, NULL::numeric, NULL,
           vat_obstacle
    FROM stripe_subscriptions WHERE {NAMED} AND role = 'holder' AND vat_obstacle IS NOT NULL
    """,
    "Stripe's invoices for {subscription} do not follow the customer's VAT id: {detail}",
    "Set the customer's tax id and tax status in Stripe, and this clears within six hours. If "
    "they are right as they are, dismiss this.",
)

KINDS = (
    _VAT_ID_UNUSED,
    _MOVE_FORGOTTEN,
    _BLOCKED,
    _NOBODY_BILLS,
    _FIRST_INVOICE_VOIDED,
    _MOVE_TO_STRIPE,
    _MOVE_FROM_STRIPE,
    _CARD_UNUSED,
)
