"""The lines of Stripe's that carry a measurement's tag. Of a draft, only tags we do not know."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

import msgspec

from onerater.core.db.bulk import copy_rows
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, fetch_value, find_one
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.tags import Tag

# Tags `t` whose measurement this database does not have.
UNKNOWN_TAGS = """
    stripe_tags t WHERE NOT EXISTS (SELECT FROM measurements WHERE id = t.measurement OFFSET 0)
"""


class TaggedLine(NamedTuple):
    stripe_invoice: str
    stripe_line_id: str
    stripe_item_id: str
    # Where our copy has the line; None on a draft.
    invoice: int | None
    position: int | None
    measurement: UUID
    subscription: str
    # None where the line is known only by its item, or its tag was mangled.
    tag: Json | None


_COLUMNS = ", ".join(TaggedLine._fields)


def as_stored(tag: Tag | None) -> Json | None:
    metadata: Json | None = msgspec.to_builtins(tag)
    return metadata


def insert(connection: Connection, lines: Sequence[TaggedLine]) -> None:
    rows = [(*line[:-1], msgspec.json.encode(line.tag).decode()) for line in lines]
    copy_rows(connection, "stripe_tags", _COLUMNS, rows)


def delete_of_invoice(connection: Connection, stripe_invoice: str) -> list[str]:
    """Deletes the invoice's tags, and returns the subscriptions that they named."""
    query = "DELETE FROM stripe_tags WHERE stripe_invoice = %s RETURNING subscription"
    return fetch_column(connection, str, query, [stripe_invoice])


def find_first(connection: Connection, measurement: UUID | None) -> TaggedLine | None:
    query = f"SELECT {_COLUMNS} FROM stripe_tags WHERE measurement = %s ORDER BY invoice LIMIT 1"
    return find_one(connection, TaggedLine, query, [measurement])


def find_creditable(connection: Connection, measurement: UUID | None) -> TaggedLine | None:
    """Returns the line that carries the measurement now, which a revision may have changed.

    A void invoice, or one whose payment was taken back, leaves nothing to give back.
    """
    query = f"""
        SELECT {_COLUMNS} FROM stripe_tags t
        WHERE t.measurement = %s AND (SELECT status <> 'void' FROM invoices WHERE id = t.invoice)
          AND NOT EXISTS (SELECT FROM stripe_disputes d
                          WHERE d.stripe_invoice = t.stripe_invoice AND is_withdrawn)
        ORDER BY t.invoice, t.position LIMIT 1
    """
    return find_one(connection, TaggedLine, query, [measurement])


def subscriptions_with_unknown_tags(connection: Connection) -> list[str]:
    query = f"SELECT DISTINCT subscription FROM {UNKNOWN_TAGS} ORDER BY 1"
    return fetch_column(connection, str, query)


def unknown_tags(connection: Connection, subscription: str) -> list[TaggedLine]:
    """Returns them in the order of their parts; of two lines with one tag, the earlier."""
    query = f"""
        SELECT {_COLUMNS} FROM (
            SELECT DISTINCT ON (measurement) * FROM {UNKNOWN_TAGS} AND subscription = %s
            ORDER BY measurement, invoice, position) first
        ORDER BY length(tag ->> 'onerater_part'), tag ->> 'onerater_part'
    """
    return fetch_all(connection, TaggedLine, query, [subscription])


def has_tag_of_lost_contract(connection: Connection, subscription: str) -> bool:
    """Whether a line was priced by a contract that is unknown, with none applied since."""
    query = """
        SELECT EXISTS (
            SELECT FROM stripe_tags t
            WHERE subscription = %s AND tag ->> 'onerater_contract' IS NOT NULL AND NOT EXISTS (
                SELECT FROM contracts c WHERE c.subscription = t.subscription AND (
                    c.id::text = tag ->> 'onerater_contract'
                    OR c.applied_at >= (SELECT issued_at FROM invoices WHERE id = t.invoice)
                    OR c.applied_at >= (tag ->> 'onerater_period_end')::timestamptz)))
    """
    return fetch_value(connection, bool, query, [subscription])
