"""Every write of a subscription's status or rater, each by a transition in `states.py`.

A `Subscription` that is passed in must have been loaded under its row's lock.
"""

from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter

from onerater.core.db.bulk import as_json, copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.states import check_transition, state_of
from onerater.subscriptions.store.subscriptions.reads import COLUMNS

_ADVANCE = """
    UPDATE subscriptions s
    SET status = n.status, current_period_end = n.current_period_end,
        billed_through = n.billed_through, invoice_at = n.invoice_at,
        usage_closed_through = n.usage_closed_through, usage_watermark = n.usage_watermark,
        may_back_bill = true
    FROM json_to_recordset(%s) AS n (
        id text, status text, current_period_end timestamptz, billed_through timestamptz,
        invoice_at timestamptz, usage_closed_through timestamptz, usage_watermark bigint)
    WHERE s.id = n.id AND s.id = ANY(%s::text[])
"""


def insert_ours(
    connection: Connection, subscriptions: Sequence[Subscription], now: datetime
) -> None:
    for subscription in subscriptions:
        check_transition(subscription.id, "create", "new", subscription.state)
    as_row = attrgetter(*COLUMNS)
    columns = ", ".join((*COLUMNS, "created_at"))
    copy_rows(connection, "subscriptions", columns, [(*as_row(s), now) for s in subscriptions])


def insert_stripes(
    connection: Connection,
    subscription_id: str,
    *,
    customer: str,
    currency: str,
    timezone: str,
    status: str,
    stripe_sub_id: str,
    started_at: datetime,
    period_start: datetime,
    now: datetime,
) -> None:
    """Stores one that began in Stripe, with nothing billed or closed after `period_start`."""
    check_transition(subscription_id, "create", "new", state_of(status, stripe_sub_id))
    connection.execute(
        """
        INSERT INTO subscriptions (
            id, customer, currency, timezone, status, stripe_sub_id, started_at, created_at,
            current_period_end, billed_through, usage_from, usage_closed_through)
        SELECT %s, %s, %s, %s, %s, %s, %s, %s, at, at, at, at FROM (SELECT %s AS at) start
        """,
        [
            *(subscription_id, customer, currency, timezone, status, stripe_sub_id),
            *(started_at, now, period_start),
        ],
    )


def save_billed(connection: Connection, subscriptions: Sequence[Subscription]) -> None:
    """Stores how far drafting took them. It made their `bill` transitions, in memory."""
    progress = (
        {
            "id": s.id,
            "status": s.status,
            "current_period_end": s.current_period_end,
            "billed_through": s.billed_through,
            "invoice_at": s.invoice_at,
            "usage_closed_through": s.usage_closed_through,
            "usage_watermark": s.usage_watermark,
        }
        for s in subscriptions
    )
    connection.execute(_ADVANCE, [as_json(progress), text_array(s.id for s in subscriptions)])


def start_move_to_stripe(connection: Connection, subscription: Subscription) -> None:
    subscription.change_state("start move to Stripe", "moving")
    _save_status(connection, subscription)


def call_off_move_to_stripe(connection: Connection, subscription: Subscription) -> None:
    subscription.change_state("call off move to Stripe", "active")
    _save_status(connection, subscription)


def give_to_stripe(
    connection: Connection, subscription: Subscription, stripe_sub_id: str, status: str
) -> None:
    """Makes Stripe the rater, saves how far usage is closed, and clears what the sweep read."""
    subscription.change_state("give to Stripe", status, stripe_sub_id)
    connection.execute(
        """
        UPDATE subscriptions
        SET status = %s, stripe_sub_id = %s, usage_closed_through = %s, invoice_at = NULL,
            set_aside = NULL, set_aside_reason = NULL, credit_unused_seats = false
        WHERE id = %s
        """,
        [status, stripe_sub_id, subscription.usage_closed_through, subscription.id],
    )


def mirror_stripe(
    connection: Connection,
    subscription: Subscription,
    status: str,
    *,
    trial_end: datetime | None,
    ends_at: datetime | None,
    period_start: datetime,
    period_end: datetime,
) -> None:
    """Stores what Stripe says of one that it rates, and saves how far usage is closed."""
    subscription.change_state("mirror Stripe", status, subscription.stripe_sub_id)
    connection.execute(
        """
        UPDATE subscriptions
        SET status = %(status)s, trial_end = %(trial_end)s, ends_at = %(ends_at)s,
            current_period_start = %(start)s, current_period_end = %(end)s,
            billed_through = %(end)s, usage_closed_through = %(closed_through)s
        WHERE id = %(id)s
        """,
        {
            "id": subscription.id,
            "status": status,
            "trial_end": trial_end,
            "ends_at": ends_at,
            "start": period_start,
            "end": period_end,
            "closed_through": subscription.usage_closed_through,
        },
    )


def take_from_stripe(connection: Connection, subscription: Subscription, start: datetime) -> None:
    """Makes us the rater from `start`. The caller then sets when it is next due."""
    subscription.change_state("take from Stripe", "active")
    connection.execute(
        """
        UPDATE subscriptions
        SET status = %(status)s, stripe_sub_id = NULL, current_period_start = NULL, ends_at = NULL,
            billed_through = %(start)s,
            trial_end = CASE WHEN trial_end > %(start)s THEN %(start)s ELSE trial_end END
        WHERE id = %(id)s
        """,
        {"id": subscription.id, "status": subscription.status, "start": start},
    )


def _save_status(connection: Connection, subscription: Subscription) -> None:
    query = "UPDATE subscriptions SET status = %s WHERE id = %s"
    connection.execute(query, [subscription.status, subscription.id])
