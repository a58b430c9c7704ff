"""The Stripe subscriptions that we follow, and which subscription of ours each stands for."""

from dataclasses import dataclass
from datetime import datetime

import msgspec

from onerater.core.db.pool import Connection
from onerater.stripe.payloads.subscriptions import StripeSubscription


@dataclass(slots=True)
class Link:
    """The schema explains each column."""

    remote: StripeSubscription
    subscription: str
    role: str
    owned_from: datetime
    terms_from: datetime
    invoices_seen_through: datetime
    invoices_listed_at: datetime | None = None
    hold: str | None = None

    @property
    def is_holder(self) -> bool:
        return self.role == "holder"


def load_link(connection: Connection, stripe_sub_id: str | None) -> Link | None:
    row = connection.execute(
        "SELECT snapshot::text, subscription, role, owned_from, terms_from, invoices_seen_through,"
        " invoices_listed_at, hold FROM stripe_subscriptions WHERE id = %s",
        [stripe_sub_id],
    ).fetchone()
    return row and Link(msgspec.json.decode(row.snapshot, type=StripeSubscription), *row[1:])


def save_link(
    connection: Connection, link: Link, period_start: datetime, look_at: datetime | None
) -> None:
    connection.execute(
        """
        INSERT INTO stripe_subscriptions AS s (
            id, stripe_customer, subscription, role, snapshot, owned_from, terms_from,
            invoices_seen_through, period_start, look_at, hold)
        VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
        ON CONFLICT (id) DO UPDATE
        SET role = excluded.role, snapshot = excluded.snapshot, read_seq = excluded.read_seq,
            owned_from = excluded.owned_from, terms_from = excluded.terms_from,
            period_start = excluded.period_start, look_at = excluded.look_at, hold = excluded.hold
        """,
        [
            link.remote.id,
            link.remote.customer,
            link.subscription,
            link.role,
            snapshot_of(link.remote),
            link.owned_from,
            link.terms_from,
            link.invoices_seen_through,
            period_start,
            look_at,
            link.hold,
        ],
    )


def snapshot_of(remote: StripeSubscription) -> str:
    return msgspec.json.encode(remote).decode()


def retire(connection: Connection, stripe_sub_id: str) -> None:
    connection.execute(
        "UPDATE stripe_subscriptions SET role = 'retired', look_at = NULL, obstacle = NULL"
        " WHERE id = %s",
        [stripe_sub_id],
    )


def note_connection(connection: Connection, instant: datetime) -> None:
    connection.execute(
        "UPDATE stripe_progress SET connected_at = %(at)s"
        " WHERE connected_at IS NULL OR connected_at > %(at)s",
        {"at": instant},
    )


def customers_on_test_clocks(connection: Connection) -> list[str]:
    rows = connection.execute(
        "SELECT DISTINCT stripe_customer FROM stripe_subscriptions WHERE snapshot ? 'test_clock'"
        " ORDER BY 1"
    )
    return [row.stripe_customer for row in rows]
