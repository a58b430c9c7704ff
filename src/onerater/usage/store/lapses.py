"""The `lapses` table: the times between one of Stripe's subscriptions and its successor."""

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.rating.periods import Period


def store_lapse(connection: Connection, subscription: str, lapse: Period) -> None:
    connection.execute("INSERT INTO lapses VALUES (%s, %s, %s)", [subscription, *lapse])


def lapses_of(connection: Connection, subscription: str) -> list[Period]:
    query = "SELECT starts_at AS start, ends_at AS end FROM lapses WHERE subscription = %s"
    return fetch_all(connection, Period, query, [subscription])
