"""Findings about Stripe's invoices and the usage on them: each one's query, and its words."""

from onerater.core.db.planner import looked_up
from onerater.stripe.findings.kind import ANY_NAME, NAMED, Kind
from onerater.stripe.store.hand_overs import THEIR_INVOICES, THEIR_LINES, THEIR_MEASUREMENTS
from onerater.stripe.store.stripe_tags import UNKNOWN_TAGS
from onerater.usage.store.measurements import LINE_AMOUNT

# Usage that cannot be priced yet; worked out from the catalog, not by a query.
USAGE_BLOCKED = "stripe_usage_held"
# Something from Stripe that retrying cannot cure; a clean reconciliation clears it.
UNUSABLE = "stripe_unusable"

# Given by the comparison that an audit makes.
INVOICE_MISSING = "stripe_invoice_missing"
INVOICE_DIFFERS = "stripe_invoice_differs"
DISPUTE_DIFFERS = "stripe_dispute_differs"
TAG_DIFFERS = "stripe_tag_differs"

_SEATS = "kind = 'subscription'"
_UNSETTLED = """
    (customer, subscription) = (s.customer, s.id) AND status = ANY('{open, uncollectible}')
"""
_TAGGED_LINE = looked_up("invoice_lines", "(invoice, position) = (t.invoice, t.position)")
_CREDITED = f"""
    (SELECT coalesce(-sum(c.amount), 0)
     FROM invoice_lines c, {looked_up("invoices", "id = c.invoice")} n
     WHERE (c.adjusts_invoice, c.adjusts_position) = (l.invoice, l.position) AND n.status <> 'void')
"""
_LEFT = f"""
    l.amount - {_CREDITED} - (
        SELECT coalesce(sum(amount), 0) FROM corrections_in_force
        WHERE (corrected_invoice, corrected_position) = (l.invoice, l.position))
"""

# Measurements `m` of the named subscriptions, on a voided invoice `i`, that neither a revision nor
# a replacement carries.
VOIDED_USAGE = f"""
    {looked_up("measurements", NAMED)} m, {looked_up("invoices", "id = m.invoiced_on")} i
    WHERE i.issuer = 'stripe' AND i.status = 'void' AND NOT EXISTS (
        SELECT FROM measurements r WHERE r.replaces = m.id
        UNION ALL
        SELECT FROM stripe_tags t, {looked_up("invoices", "id = t.invoice")} other
        WHERE t.measurement = m.id AND other.status <> 'void')
"""

_USAGE_NOT_SENT = Kind(
    "stripe_usage_not_sent",
    f"""
    SELECT s.subscription, s.subscription, sum({LINE_AMOUNT}), m.currency, obstacle
    FROM {looked_up("stripe_subscriptions", NAMED)} s,
         {looked_up("measurements", "subscription = s.subscription AND invoiced_on IS NULL")} m
    WHERE obstacle IS NOT NULL AND m.stripe_item_id IS NULL AND {LINE_AMOUNT} >= 0
    GROUP BY 1, 4, 5
    """,
    "The usage of {subscription} is on no invoice: {detail}",
    "Mend that in Stripe, and the usage goes on the next invoice. Or, if it is running, bill it "
    "ourselves: onerater subscriptions move-from-stripe {quoted}",
)

_DRAFT_OVERDUE = Kind(
    "stripe_draft_overdue",
    f"""
    SELECT id, subscription, NULL::numeric, NULL, created_at::date::text FROM stripe_invoices
    WHERE {NAMED} AND status = 'draft' AND read_at > due_by AND finalization_error IS NULL
    """,
    "Stripe's invoice {subject} for {subscription} has been a draft since {detail}, so nothing on "
    "it is being collected.",
    "Finalise it: https://dashboard.stripe.com/invoices/{subject}",
)

_FINALIZATION_FAILED = Kind(
    "stripe_finalization_failed",
    f"""
    SELECT id, subscription, NULL::numeric, NULL, finalization_error FROM stripe_invoices
    WHERE {NAMED} AND status = 'draft' AND finalization_error IS NOT NULL
    """,
    "Stripe could not finalise {subject} for {subscription}: {detail}",
    "Mend that and finalise it: https://dashboard.stripe.com/invoices/{subject}",
)

BILLED_TWICE = Kind(
    "stripe_usage_billed_twice",
    f"""
    SELECT t.measurement::text, t.subscription, min(l.amount), min(i.currency),
           string_agg(i.number, ' and ' ORDER BY i.id)
    FROM (SELECT * FROM (
              SELECT *, count(*) OVER (PARTITION BY measurement) AS lines FROM (
                  SELECT measurement, subscription, invoice, position FROM stripe_tags
                  WHERE {NAMED}
                  UNION
                  SELECT t.measurement, t.subscription, l.invoice, l.position
                  FROM {looked_up("stripe_tags", NAMED)} t, LATERAL (
                      SELECT t.measurement AS id UNION ALL
                      SELECT id FROM measurements WHERE replaces = t.measurement) same,
                  {looked_up("invoice_lines", "measurement = same.id")} l) places) counted
          WHERE lines > 1) t,
         {_TAGGED_LINE} l, {looked_up("invoices", "id = l.invoice")} i
    WHERE (i.status <> 'void' OR i.issuer = 'onerater') AND l.amount <> {_CREDITED}
    GROUP BY 1, 2 HAVING count(*) > 1
    """,
    "One measurement of {subscription} is on more than one line: {detail}.",
    "In Stripe, void the later invoice or raise a credit note on the extra line.",
)

LINE_EDITED = Kind(
    "stripe_line_edited",
    f"""
    SELECT m.id::text, m.subscription, l.amount - {LINE_AMOUNT}, i.currency,
           i.number
    FROM {looked_up("stripe_tags", NAMED)} t, {looked_up("measurements", "id = t.measurement")} m,
         {_TAGGED_LINE} l, {looked_up("invoices", "id = l.invoice")} i
    WHERE i.status <> 'void' AND i.kind = 'invoice'
      AND {LINE_AMOUNT} NOT IN (l.amount, l.amount - {_CREDITED})
    """,
    "A usage line of {subscription} on {detail} was changed in Stripe from the amount we rated.",
    "If that was meant, dismiss this. Otherwise credit or charge the difference in Stripe.",
)

_USAGE_VOIDED = Kind(
    "stripe_usage_voided",
    f"""
    SELECT i.number, m.subscription, sum({LINE_AMOUNT}), i.currency, i.stripe_id
    FROM {VOIDED_USAGE}
    GROUP BY 1, 2, 4, 5 HAVING bool_or({LINE_AMOUNT} <> 0)
    """,
    "Stripe's {subject} was voided with usage of {subscription} on it.",
    "If it is forgiven, dismiss this. To bill it again: onerater stripe reoffer {detail}",
)

# Stripe makes no attempt on the invoices of an unpaid subscription, and stops those that it finds
# at a cancellation. With collection paused, it may write one off as it issues it.
_USAGE_UNCOLLECTED = Kind(
    "stripe_usage_uncollected",
    f"""
    SELECT i.number, s.id, sum({_LEFT}), i.currency, i.stripe_id
    FROM {looked_up("subscriptions", f"id = {ANY_NAME}")} s,
         {looked_up("invoices", _UNSETTLED)} i, {looked_up("stripe_invoices", "invoice = i.id")} t,
         {looked_up("invoice_lines", "invoice = i.id")} l
    WHERE l.measurement IS NOT NULL AND l.amount > 0 AND CASE t.status
        WHEN 'open' THEN i.due_date IS NULL AND t.purpose <> 'usage_only' AND (
            s.status = 'unpaid' OR s.status = 'canceled' AND t.created_at < s.ends_at)
        WHEN 'uncollectible' THEN i.issued_at + interval '1 hour' > (
            SELECT min(effective_at) FILTER (WHERE kind = 'write_off') FROM ledger_entries
            WHERE invoice = i.id) END
    GROUP BY 1, 2, 4, 5 HAVING sum({_LEFT}) > 0
    """,
    "Stripe is not collecting its invoice {subject}, which has usage of {subscription} on it.",
    "If it is forgiven, dismiss this. Otherwise charge it: "
    "https://dashboard.stripe.com/invoices/{detail}",
)

_ITEM_STRAYED = Kind(
    "stripe_item_strayed",
    f"""
    SELECT m.id::text, h.subscription, {LINE_AMOUNT}, m.currency, h.stripe_invoice
    FROM {looked_up("hand_overs", f"{NAMED} AND state <> 'closed'")} h,
         {THEIR_INVOICES}, {THEIR_LINES}, {THEIR_MEASUREMENTS}
    WHERE i.status <> 'draft' AND l.outcome = 'open' AND h.correction IS NULL
    """,
    "A usage line of {subscription} was taken off {detail}, but its invoice item still exists.",
    "Let Stripe put the item on an invoice, or delete the item and run: onerater reconcile",
)

_UNKNOWN_TAG = Kind(
    "stripe_unknown_tag",
    f"""
    SELECT subscription, subscription, sum((tag ->> 'onerater_amount')::numeric
               + coalesce(tag ->> 'onerater_set_off', '0')::numeric),
           (SELECT currency FROM stripe_invoices WHERE id = min(stripe_invoice)), count(*)::text
    FROM {UNKNOWN_TAGS} AND {NAMED} GROUP BY 1
    """,
    "Stripe has usage lines for {subscription} that this database does not know ({detail}), as "
    "after a restore. Its usage is blocked.",
    "Count them as billed: onerater restore adopt {quoted}",
)

_AWAITING_REPLAY = Kind(
    "stripe_awaiting_replay",
    f"""
    SELECT id, id, NULL::numeric, NULL,
           (SELECT count(*) FROM usage_periods WHERE subscription = s.id AND NOT is_rated)::text
    FROM subscriptions s WHERE id = {ANY_NAME} AND blocked_reason IS NOT NULL
      AND NOT EXISTS (SELECT FROM {UNKNOWN_TAGS} AND t.subscription = s.id)
    """,
    "The usage of {subscription} is blocked until the events lost in the restore are sent again.",
    "Send them, then: onerater restore release {quoted}",
    counts="periods",
)

# Stripe's last proration gave back the time of our line `o`, and charged none of it again.
_TIME_GIVEN_BACK = """
    (SELECT p.amount < 0 FROM invoices i JOIN invoice_lines p ON p.invoice = i.id
     WHERE i.customer = theirs.customer AND i.kind = 'invoice' AND i.status <> 'void'
       AND p.subscription = l.subscription AND p.rater = 'stripe'
       AND p.kind = 'adjustment' AND p.period_end = l.period_end
       AND p.period_start BETWEEN l.period_start AND o.period_start
     ORDER BY p.period_start DESC, p.amount DESC LIMIT 1)
"""


def _seats_overlap() -> Kind:
    return Kind(
        "stripe_seats_overlap",
        f"""
        SELECT * FROM (
            SELECT theirs.number || ' ' || ours.number, l.subscription,
                   round(extract(epoch FROM least(l.period_end, o.period_end)
                                            - greatest(l.period_start, o.period_start))
                         * least(l.amount / extract(epoch FROM l.period_end - l.period_start),
                                 o.amount / extract(epoch FROM o.period_end - o.period_start)),
                         scale(o.amount))
                   + (SELECT coalesce(sum(subtotal), 0) FROM invoices
                      WHERE credits IN (ours.id, theirs.id) AND status <> 'void') AS amount,
                   ours.currency, format('our %%s and on Stripe''s %%s', ours.number, theirs.number)
            FROM {looked_up("invoice_lines", f"{NAMED} AND {_SEATS}")} o,
                 {looked_up("invoice_lines", f"subscription = o.subscription AND {_SEATS}")} l,
                 {looked_up("invoices", "id = o.invoice")} ours,
                 {looked_up("invoices", "id = l.invoice")} theirs
            WHERE o.rater = 'onerater' AND l.rater = 'stripe' AND theirs.status <> 'void'
              AND tstzrange(l.period_start, l.period_end) && tstzrange(o.period_start, o.period_end)
              AND {_TIME_GIVEN_BACK} IS NOT TRUE) overlap
        WHERE amount > 0
        """,
        "The same time of {subscription} is on {detail}.",
        "Credit the overlap in Stripe, or on our invoice with: onerater invoices credit",
    )


_SECOND_SUBSCRIPTION = Kind(
    "stripe_second_subscription",
    f"""
    SELECT id, subscription, NULL::numeric, NULL, '' FROM stripe_subscriptions
    WHERE {NAMED} AND role = 'duplicate'
    """,
    "A second live Stripe subscription, {subject}, is tagged {subscription}. It charges for seats "
    "but gets no usage.",
    "Cancel one of the two: https://dashboard.stripe.com/subscriptions/{subject}",
)

_CHARGES_STRANDED = Kind(
    "stripe_charges_stranded",
    f"""
    SELECT id, id, NULL::numeric, NULL, count::text FROM subscriptions s, LATERAL (
        SELECT count(*) FROM (
            SELECT FROM charges WHERE subscription = s.id AND invoiced_on IS NULL UNION ALL
            SELECT FROM terms WHERE subscription = s.id AND NOT is_settled) unbilled) c
    WHERE id = {ANY_NAME} AND stripe_sub_id IS NOT NULL AND count > 0
    """,
    "Stripe took {subscription} while a proration or charge of ours was still unbilled.",
    "Bill it with onerater invoices create, then dismiss this.",
    counts="charges",
)

UNKNOWN_INVOICE = Kind(
    "stripe_invoice_unknown",
    f"""
    SELECT id, subscription, NULL::numeric, NULL, string_agg(field || ' ' || value, ' and ')
    FROM stripe_unknown_invoices WHERE {NAMED} GROUP BY 1, 2
    """,
    "Stripe's invoice {subject} has the {detail}, which this version does not handle. The usage of "
    "{subscription} is blocked.",
    "Upgrade onerater, or see what it bills and dismiss this to let the usage go on: "
    "https://dashboard.stripe.com/invoices/{subject}",
)

KINDS = (
    UNKNOWN_INVOICE,
    _USAGE_NOT_SENT,
    _DRAFT_OVERDUE,
    _FINALIZATION_FAILED,
    BILLED_TWICE,
    LINE_EDITED,
    _USAGE_VOIDED,
    _USAGE_UNCOLLECTED,
    _ITEM_STRAYED,
    _UNKNOWN_TAG,
    _AWAITING_REPLAY,
    _seats_overlap(),
    _SECOND_SUBSCRIPTION,
    _CHARGES_STRANDED,
)
