"""Findings about corrections that have not reached the customer in full."""

from onerater.core.db.planner import looked_up
from onerater.stripe.findings.kind import NAMED, Kind
from onerater.stripe.store.hand_overs import THEIR_INVOICES
from onerater.usage.store.measurements import LINE_AMOUNT

_CORRECTION_WAITING = Kind(
    "stripe_correction_waiting",
    f"""
    SELECT s.subscription, s.subscription, sum({LINE_AMOUNT}), m.currency,
           correction_obstacle
    FROM {looked_up("stripe_subscriptions", NAMED)} s,
         {looked_up("measurements", "subscription = s.subscription AND invoiced_on IS NULL")} m
    WHERE correction_obstacle IS NOT NULL AND s.role = 'holder'
      AND {LINE_AMOUNT} < 0 AND m.stripe_item_id IS NULL
    GROUP BY 1, 4, 5
    """,
    "A correction to the usage of {subscription} has not been given back: {detail}",
    "If nothing is owed, or the invoice is too small and you have credited the customer's balance, "
    "dismiss this. Otherwise mend that in Stripe, then: onerater reconcile",
)

_CREDIT_UNANSWERED = Kind(
    "stripe_credit_unanswered",
    f"""
    SELECT stripe_invoice, h.subscription, -sum(credited_amount), i.currency, ''
    FROM {looked_up("hand_overs", f"{NAMED} AND state <> 'closed'")} h, {THEIR_INVOICES}
    WHERE correction IS NOT NULL AND state = 'sent' GROUP BY 1, 2, 4
    """,
    "Stripe did not say whether it made our credit note on {subject} for {subscription}, so it is "
    "not sent again.",
    "This clears if the credit note appears. If it has not after a day: "
    "onerater stripe reoffer {subject}",
)

_CORRECTION_SHORT = Kind(
    "stripe_correction_short",
    f"""
    SELECT * FROM (
        SELECT m.id::text, m.subscription, {LINE_AMOUNT} - l.amount - (
                   SELECT coalesce(sum(r.amount), 0)
                   FROM invoice_lines r, {looked_up("invoices", "id = r.invoice")} n
                   WHERE (r.rest_of_invoice, r.rest_of_position) = (l.invoice, l.position)
                     AND n.status <> 'void') AS amount, i.currency, i.number
        FROM {looked_up("measurements", f"{NAMED} AND amount < 0")} m,
             {looked_up("invoice_lines", "measurement = m.id")} l,
             {looked_up("invoices", "id = l.invoice")} i
        WHERE (i.issuer, i.kind) = ('stripe', 'credit_note') AND i.status <> 'void'
          AND NOT EXISTS (SELECT FROM hand_overs WHERE subscription = m.subscription
                             AND state <> 'closed' AND correction = m.id OFFSET 0)) given
    WHERE amount <> 0
    """,
    "Only part of a correction to the usage of {subscription} could be given back, from {detail}.",
    "If the rest was given some other way, dismiss this. Otherwise credit it by hand first.",
)

KINDS = (_CORRECTION_WAITING, _CREDIT_UNANSWERED, _CORRECTION_SHORT)
