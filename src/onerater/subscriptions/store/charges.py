"""The `charges` table: one-off amounts for a subscription's next invoice."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value
from onerater.languages.phrases import Phrase, to_stored, wording_in

_FOR_EARLY_END = "subscription = %s AND is_for_early_end AND invoiced_on IS NULL"


class ChargeRow(NamedTuple):
    id: int
    subscription: str
    description: str
    quantity: Decimal
    unit_price: Decimal
    created_at: datetime
    wording: str | None


def uninvoiced_charges(connection: Connection, subscriptions: Iterable[str]) -> list[ChargeRow]:
    """Returns the charges that are on no invoice yet, oldest first."""
    query = f"""
        SELECT {", ".join(ChargeRow._fields)} FROM charges
        WHERE subscription = ANY(%s::text[]) AND invoiced_on IS NULL ORDER BY created_at, id
    """
    return fetch_all(connection, ChargeRow, query, [text_array(subscriptions)])


def insert_charge(
    connection: Connection,
    subscription: str,
    wording: str | Phrase,
    quantity: Decimal,
    unit_price: Decimal,
    now: datetime,
    *,
    is_for_early_end: bool = False,
) -> None:
    text = wording_in("en").text_of(wording)
    connection.execute(
        "INSERT INTO charges"
        " (subscription, description, wording, quantity, unit_price, created_at, is_for_early_end)"
        " VALUES (%s, %s, %s, %s, %s, %s, %s)",
        [subscription, text, to_stored(wording), quantity, unit_price, now, is_for_early_end],
    )


def mark_charges_invoiced(connection: Connection, invoice_of_charge: dict[int, int]) -> None:
    connection.cursor().executemany(
        "UPDATE charges SET invoiced_on = %s WHERE id = %s",
        [(invoice, charge) for charge, invoice in invoice_of_charge.items()],
    )


def has_charge_for_early_end(connection: Connection, subscription: str) -> bool:
    query = f"SELECT EXISTS (SELECT FROM charges WHERE {_FOR_EARLY_END})"
    return fetch_value(connection, bool, query, [subscription])


def delete_charge_for_early_end(connection: Connection, subscription: str) -> None:
    connection.execute(f"DELETE FROM charges WHERE {_FOR_EARLY_END}", [subscription])
