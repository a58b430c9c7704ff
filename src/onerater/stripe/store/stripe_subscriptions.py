"""The Stripe subscriptions that we follow, and which subscription of ours each stands for."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, fetch_value, find_one, find_value
from onerater.rating.periods import Period
from onerater.stripe.payloads.subscriptions import StripeSubscription
from onerater.stripe.store.stripe_progress import NOTE_NAMED_PRICES

# Only the current link, stored as "holder", moves periods and gets usage. The others' invoices
# are still recorded.
Role = Literal["holder", "duplicate", "retired"]


@dataclass(slots=True)
class Link:
    """Our record of a Stripe subscription, tied to one of ours. The schema explains each column."""

    remote: StripeSubscription
    subscription: str
    role: Role
    owned_from: datetime
    terms_from: datetime
    invoices_seen_through: datetime
    invoices_listed_at: datetime | None = None
    blocked_reason: str | None = None

    @property
    def is_current(self) -> bool:
        return self.role == "holder"


class _LinkRow(NamedTuple):
    snapshot: str
    subscription: str
    role: Role
    owned_from: datetime
    terms_from: datetime
    invoices_seen_through: datetime
    invoices_listed_at: datetime | None
    blocked_reason: str | None


class Unlisted(NamedTuple):
    """One whose invoices have not been listed up to its current period."""

    id: str
    period_start: datetime
    invoices_seen_through: datetime


class _Differing(NamedTuple):
    id: str
    is_known: bool


_decode_snapshot = msgspec.json.Decoder(StripeSubscription).decode


def load_link(connection: Connection, stripe_sub_id: str | None) -> Link | None:
    query = """
        SELECT snapshot::text, subscription, role, owned_from, terms_from, invoices_seen_through,
               invoices_listed_at, blocked_reason FROM stripe_subscriptions WHERE id = %s
    """
    row = find_one(connection, _LinkRow, query, [stripe_sub_id])
    return Link(_decode_snapshot(row.snapshot), *row[1:]) if row else None


def followed_ids(connection: Connection) -> set[str]:
    return set(fetch_column(connection, str, "SELECT id FROM stripe_subscriptions"))


def linked_subscriptions(connection: Connection) -> list[str]:
    return fetch_column(connection, str, "SELECT subscription FROM stripe_subscriptions")


def customers_on_test_clocks(connection: Connection) -> list[str]:
    query = """
        SELECT DISTINCT stripe_customer FROM stripe_subscriptions WHERE snapshot ? 'test_clock'
        ORDER BY 1
    """
    return fetch_column(connection, str, query)


def differing(connection: Connection, remotes: Sequence[StripeSubscription]) -> dict[str, bool]:
    """Returns those that are not stored as they are, and whether each was followed or sighted."""
    query = """
        SELECT r.id, s.id IS NOT NULL
               OR EXISTS (SELECT FROM stripe_sightings WHERE stripe_sub_id = r.id) AS is_known
        FROM json_to_recordset(%s) AS r (id text, snapshot text)
        LEFT JOIN stripe_subscriptions s ON s.id = r.id
        WHERE s.snapshot IS DISTINCT FROM r.snapshot::jsonb
    """
    snapshots = as_json({"id": remote.id, "snapshot": _snapshot_of(remote)} for remote in remotes)
    return dict(fetch_all(connection, _Differing, query, [snapshots]))


def draw_read_seq(connection: Connection) -> int:
    """Returns a number that is lower than that of every later read."""
    return fetch_value(connection, int, "SELECT nextval('stripe_read_seq')")


def is_read_since(connection: Connection, id: str, read_seq: int) -> bool:
    query = "SELECT 1 FROM stripe_subscriptions WHERE id = %s AND read_seq > %s"
    return find_value(connection, int, query, [id, read_seq]) is not None


def unlisted(connection: Connection) -> list[Unlisted]:
    query = """
        SELECT id, period_start, invoices_seen_through FROM stripe_subscriptions
        WHERE role = 'holder'
          AND (invoices_seen_through < period_start OR invoices_listed_at IS NULL)
    """
    return fetch_all(connection, Unlisted, query)


def save_link(
    connection: Connection, link: Link, period_start: datetime, look_at: datetime | None
) -> None:
    connection.execute(
        """
        INSERT INTO stripe_subscriptions AS s (
            id, stripe_customer, subscription, role, snapshot, owned_from, terms_from,
            invoices_seen_through, period_start, look_at, blocked_reason)
        VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
        ON CONFLICT (id) DO UPDATE
        SET role = excluded.role, snapshot = excluded.snapshot, read_seq = excluded.read_seq,
            owned_from = excluded.owned_from, terms_from = excluded.terms_from,
            period_start = excluded.period_start, look_at = excluded.look_at,
            blocked_reason = excluded.blocked_reason
        """,
        [
            link.remote.id,
            link.remote.customer,
            link.subscription,
            link.role,
            _snapshot_of(link.remote),
            link.owned_from,
            link.terms_from,
            link.invoices_seen_through,
            period_start,
            look_at,
            link.blocked_reason,
        ],
    )


def confirm_snapshot(connection: Connection, remote: StripeSubscription) -> bool:
    """Counts `remote` as a read if it is just what we have, and returns whether it is."""
    cursor = connection.execute(
        "UPDATE stripe_subscriptions SET read_seq = DEFAULT"
        " WHERE id = %s AND role <> 'duplicate' AND snapshot = %s",
        [remote.id, _snapshot_of(remote)],
    )
    return cursor.rowcount > 0


def _snapshot_of(remote: StripeSubscription) -> str:
    return msgspec.json.encode(remote).decode()


def retire(connection: Connection, stripe_sub_id: str) -> None:
    connection.execute(
        "UPDATE stripe_subscriptions SET role = 'retired', look_at = NULL, obstacle = NULL"
        " WHERE id = %s",
        [stripe_sub_id],
    )


def reach_back(connection: Connection, id: str, terms_from: datetime, start: datetime) -> None:
    """Moves its first term earlier, and has its invoices listed again from `start`."""
    connection.execute(
        "UPDATE stripe_subscriptions SET terms_from = %s, invoices_listed_at = NULL,"
        " invoices_seen_through = least(invoices_seen_through, %s) WHERE id = %s",
        [terms_from, start, id],
    )


def note_renewal_seen(connection: Connection, id: str | None, period: Period) -> None:
    """Counts its invoices as seen to the period's end, unless that would pass over a gap."""
    connection.execute(
        "UPDATE stripe_subscriptions SET invoices_seen_through = %(end)s WHERE id = %(id)s"
        " AND invoices_seen_through >= %(start)s AND invoices_seen_through < %(end)s",
        {"id": id, **period._asdict()},
    )


def note_listed(connection: Connection, id: str, listed_at: datetime) -> None:
    connection.execute(
        "UPDATE stripe_subscriptions SET invoices_listed_at = %s,"
        " invoices_seen_through = greatest(invoices_seen_through, period_start) WHERE id = %s",
        [listed_at, id],
    )


def note_all_listed(connection: Connection, rows: Sequence[Unlisted], listed_at: datetime) -> None:
    """Notes that their invoices were listed. A row that a webhook has locked is skipped."""
    connection.execute(
        """
        UPDATE stripe_subscriptions s SET invoices_listed_at = %s,
            invoices_seen_through = greatest(s.invoices_seen_through, free.period_start)
        FROM (SELECT p.* FROM json_to_recordset(%s) AS p (id text, period_start timestamptz)
              JOIN stripe_subscriptions l ON l.id = p.id
              FOR NO KEY UPDATE OF l SKIP LOCKED) free
        WHERE s.id = free.id
        """,
        [listed_at, as_json(row._asdict() for row in rows)],
    )


def set_obstacle(connection: Connection, id: str, obstacle: str | None) -> list[str]:
    """Stores why its usage is on no invoice, and returns our subscription if that is news."""
    query = """
        UPDATE stripe_subscriptions SET obstacle = %(obstacle)s
        WHERE id = %(id)s AND obstacle IS DISTINCT FROM %(obstacle)s RETURNING subscription
    """
    return fetch_column(connection, str, query, {"id": id, "obstacle": obstacle})


def set_overflow(connection: Connection, id: str | None, has_overflow: bool) -> None:
    """Says whether its waiting charges get a usage-only invoice, without waiting for a renewal."""
    connection.execute(
        "UPDATE stripe_subscriptions SET has_overflow = %s WHERE id = %s", [has_overflow, id]
    )


def put_off_usage_invoice(connection: Connection, id: str | None, retry_at: datetime) -> None:
    """Raises no usage-only invoice before `retry_at`, if it has an obstacle."""
    connection.execute(
        "UPDATE stripe_subscriptions SET retry_at = %s WHERE id = %s AND obstacle IS NOT NULL",
        [retry_at, id],
    )


def put_off_late_usage(connection: Connection, id: str, look_at: datetime) -> None:
    connection.execute(
        "UPDATE stripe_subscriptions SET late_usage_look_at = %s WHERE id = %s", [look_at, id]
    )


def note_corrections(
    connection: Connection, id: str, obstacle: str | None, retry_at: datetime | None
) -> None:
    connection.execute(
        "UPDATE stripe_subscriptions SET correction_obstacle = %s, correction_retry_at = %s"
        " WHERE id = %s",
        [obstacle, retry_at, id],
    )


def retry_corrections(connection: Connection, subscription: str) -> None:
    connection.execute(
        "UPDATE stripe_subscriptions SET correction_retry_at = NULL WHERE subscription = %s",
        [subscription],
    )


def note_vat_id(
    connection: Connection,
    id: str,
    *,
    seen: str | None,
    sent: str | None,
    obstacle: str | None,
    retry_at: datetime | None,
) -> None:
    connection.execute(
        "UPDATE stripe_subscriptions SET vat_id_seen = %s, vat_id_sent = %s,"
        " vat_obstacle = %s, vat_retry_at = %s WHERE id = %s",
        [seen, sent, obstacle, retry_at, id],
    )


def look_again_at_prices(connection: Connection, new: list[str], named: list[str]) -> None:
    """Has those read again that were seen on a `new` price beside another `named` one.

    It also remembers the `named` prices.
    """
    connection.execute(
        f"""
        WITH noted AS ({NOTE_NAMED_PRICES})
        UPDATE stripe_subscriptions SET look_at = '1970-01-01Z'
        WHERE role = 'holder' AND id IN (
            SELECT stripe_sub_id FROM stripe_sightings
            WHERE facts -> 'quantities' ?| %(new)s
              AND 1 < (SELECT count(*) FROM jsonb_object_keys(facts -> 'quantities') price
                       WHERE price = ANY(%(named)s)))
        """,
        {"named": named, "new": new},
    )


def bring_retries_forward(connection: Connection, now: datetime) -> None:
    """Makes due now each usage-only invoice that was put off, and each look at a test clock."""
    connection.execute("UPDATE stripe_subscriptions SET retry_at = NULL WHERE retry_at IS NOT NULL")
    connection.execute(
        "UPDATE stripe_subscriptions SET look_at = %(now)s"
        " WHERE look_at > %(now)s AND snapshot ? 'test_clock'",
        {"now": now},
    )
