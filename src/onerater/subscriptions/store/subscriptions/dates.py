"""Writes of when a subscription is due, ends and has its usage rated. The caller has its lock."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.subscriptions.model import Subscription


def set_next_due(connection: Connection, subscription_id: str, due_at: datetime) -> None:
    query = "UPDATE subscriptions SET current_period_end = %s WHERE id = %s"
    connection.execute(query, [due_at, subscription_id])


def set_extra_boundary(connection: Connection, subscription_id: str, at: datetime) -> None:
    """Has the sweep invoice it at `at`, as well as at its periods' ends."""
    query = "UPDATE subscriptions SET invoice_at = %s WHERE id = %s"
    connection.execute(query, [at, subscription_id])


def set_end(
    connection: Connection, subscription_id: str, end: datetime | None, *, credit_unused: bool
) -> None:
    """Sets or removes the end. What was left of its minimums at another end no longer holds."""
    connection.execute(
        "UPDATE subscriptions SET ends_at = %s, credit_unused_seats = %s,"
        " rest_of_period_minimum = NULL, rest_of_phase_minimum = NULL WHERE id = %s",
        [end, credit_unused, subscription_id],
    )


def save_rest_of_minimums(connection: Connection, subscription: Subscription) -> None:
    connection.execute(
        "UPDATE subscriptions SET rest_of_period_minimum = %s, rest_of_phase_minimum = %s"
        " WHERE id = %s",
        [subscription.rest_of_period_minimum, subscription.rest_of_phase_minimum, subscription.id],
    )


def begin_usage_at(connection: Connection, subscription_id: str, start: datetime) -> None:
    """Sets where usage begins, on a subscription that has no closed period yet."""
    connection.execute(
        "UPDATE subscriptions SET usage_from = %(at)s, usage_closed_through = %(at)s"
        " WHERE id = %(id)s",
        {"at": start, "id": subscription_id},
    )


def extend_usage_back(connection: Connection, subscription_id: str, start: datetime) -> None:
    """Makes usage begin earlier. The caller stores the periods in between."""
    query = "UPDATE subscriptions SET usage_from = %s WHERE id = %s"
    connection.execute(query, [start, subscription_id])


def save_usage_progress(connection: Connection, subscriptions: Sequence[Subscription]) -> None:
    """Stores how far their usage is closed and counted."""
    connection.execute(
        """
        UPDATE subscriptions s SET usage_closed_through = n.through, usage_watermark = n.watermark
        FROM json_to_recordset(%s) AS n (id text, through timestamptz, watermark bigint)
        WHERE s.id = n.id AND s.id = ANY(%s::text[])
        """,
        [
            as_json(
                {"id": s.id, "through": s.usage_closed_through, "watermark": s.usage_watermark}
                for s in subscriptions
            ),
            text_array(s.id for s in subscriptions),
        ],
    )


def note_billed_early(connection: Connection, subscription_id: str, through: datetime) -> None:
    """Records that its running period has measurements. It must come before they are stored."""
    connection.execute(
        "UPDATE subscriptions SET billed_early_through = greatest(billed_early_through, %s)"
        " WHERE id = %s",
        [through, subscription_id],
    )


def set_blocked_reason(connection: Connection, ids: Iterable[str], reason: str | None) -> None:
    """Stops their usage from being rated or, with no reason, lets it be rated again."""
    query = "UPDATE subscriptions SET blocked_reason = %s WHERE id = ANY(%s::text[])"
    connection.execute(query, [reason, text_array(ids)])
