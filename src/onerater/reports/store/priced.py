"""The temporary table `priced`, in which PostgreSQL sorts the unbilled report."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.bulk import copy_rows, create_temporary_table
from onerater.core.db.pool import Connection
from onerater.core.db.rows import stream_pages
from onerater.rating.raters import Rater
from onerater.subscriptions.model import Subscription


class Priced(NamedTuple):
    currency: str
    customer: str
    subscription: str
    issuer: Rater
    amount: Decimal
    on_hold: str | None


_COLUMNS = ", ".join(Priced._fields)


def priced_rows(
    subscriptions: Iterable[Subscription], amounts: Mapping[str, Decimal]
) -> list[Priced]:
    """Returns a row for each that has an amount, or usage without a price."""
    return [
        Priced(
            *(s.currency, s.customer, s.id, "stripe" if s.stripe_sub_id else "onerater"),
            *(amounts.get(s.id, Decimal(0)), s.blocked_reason),
        )
        for s in subscriptions
        if amounts.get(s.id) or s.blocked_reason
    ]


def create_priced(connection: Connection) -> None:
    create_temporary_table(
        connection,
        """priced (
            currency text COLLATE "C", customer text, subscription text COLLATE "C", issuer text,
            amount numeric, on_hold text)""",
    )


def store_priced(connection: Connection, rows: Sequence[Priced]) -> None:
    copy_rows(connection, "priced", _COLUMNS, rows)


def largest_first(connection: Connection, page_size: int) -> Generator[list[Priced]]:
    query = f"SELECT {_COLUMNS} FROM priced ORDER BY currency, amount DESC, subscription"
    return stream_pages(connection, Priced, query, size=page_size)
