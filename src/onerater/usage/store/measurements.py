"""The `measurements` table. Only where a measurement is billed ever changes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from datetime import datetime
from decimal import Decimal
from operator import attrgetter
from typing import NamedTuple
from uuid import UUID

from onerater.core.db.bulk import as_json, copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value, find_value
from onerater.usage.measurements import Measurement, Share, Stage, Strand
from onerater.usage.periods import UsagePeriod

_NAMES = [column.name for column in fields(Measurement)]
MEASUREMENT_COLUMNS = ", ".join(_NAMES)
# What the line of a measurement `m` carries.
LINE_AMOUNT = "(m.amount + m.already_credited + m.set_off)"
_TYPES = """
    uuid text text timestamptz timestamptz int4 numeric numeric numeric text text int4 int8 int8
    timestamptz uuid text int8 jsonb numeric text text numeric int8 jsonb text numeric
"""
_as_row = attrgetter(*_NAMES)

_MEASURED = """
    SELECT m.subscription, m.period_start, m.stage, m.meter, m.rate, max(m.part) AS parts,
           sum(m.quantity) FILTER (WHERE counts) AS quantity,
           sum(m.amount) FILTER (WHERE counts) AS amount,
           coalesce(sum(credited) FILTER (WHERE counts), 0)
               - sum(m.already_credited) FILTER (WHERE counts) AS credit_left,
           sum(m.set_off) FILTER (WHERE counts) AS set_off,
           every(m.timing IS NOT DISTINCT FROM 'early') AS is_all_early,
           (array_agg(m.plan ORDER BY m.part DESC))[1] AS plan,
           (array_agg(m.catalog_version ORDER BY m.part DESC))[1] AS catalog_version,
           (array_agg(m.negotiated_price ORDER BY m.part DESC))[1] AS negotiated_price,
           (array_agg(m.contract ORDER BY m.part DESC))[1] AS contract,
           (array_agg(m.shares ORDER BY m.part DESC))[1] AS shares
    FROM json_to_recordset(%s) AS p (subscription text, start timestamptz)
    JOIN measurements m ON m.subscription = p.subscription AND m.period_start = p.start,
    LATERAL (SELECT
        NOT EXISTS (SELECT FROM measurements r WHERE r.replaces = m.id) AS counts,
        (SELECT -sum(c.amount) FROM invoice_lines l
         JOIN invoice_lines c ON (c.adjusts_invoice, c.adjusts_position) = (l.invoice, l.position)
         JOIN invoices note
           ON note.id = c.invoice AND (note.issuer = 'onerater' OR note.status <> 'void')
         WHERE l.measurement = m.id) AS credited) facts
    GROUP BY 1, 2, 3, 4, 5
"""


class MeasuredSoFar(NamedTuple):
    """The sum of a strand's parts in one period, and the price of the last of them."""

    subscription: str
    period_start: datetime
    stage: Stage
    meter: str
    rate: str
    parts: int
    quantity: Decimal
    amount: Decimal
    # Given by credit notes, and not yet set against a correction.
    credit_left: Decimal
    set_off: Decimal
    is_all_early: bool
    plan: str | None
    catalog_version: int | None
    negotiated_price: int | None
    contract: int | None
    shares: list[Share] | None


class _Item(NamedTuple):
    stripe_item_id: str
    id: UUID


def store_measurements(connection: Connection, measurements: Sequence[Measurement]) -> None:
    copy_rows(connection, "measurements", MEASUREMENT_COLUMNS, map(_as_row, measurements), _TYPES)


def mark_invoiced(connection: Connection, measurements: Iterable[Measurement]) -> None:
    """Saves `invoiced_on` for those that were stored before they had one."""
    connection.cursor().executemany(
        "UPDATE measurements SET invoiced_on = %s WHERE id = %s",
        [(each.invoiced_on, each.id) for each in measurements if each.invoiced_on],
    )


def land_measurements(connection: Connection, invoice_id: int, items: Mapping[UUID, str]) -> None:
    """Marks them as billed on Stripe's invoice, given the id of each one's item or line there."""
    connection.execute(
        """
        UPDATE measurements m SET invoiced_on = %s, stripe_item_id = coalesce(stripe_item_id, item)
        FROM json_to_recordset(%s) AS l (id uuid, item text) WHERE m.id = l.id AND m.id = ANY(%s)
        """,
        [invoice_id, as_json({"id": id, "item": item} for id, item in items.items()), list(items)],
    )


def recording_items_while(is_still_open: str) -> str:
    """Builds the statement that notes Stripe's item on each measurement `seen` that has none.

    Its parameters are JSON rows of id and item, those of the query given, and the ids again.
    """
    # With IS NULL, the planner may read the whole index of waiting measurements: a burst's worth.
    return f"""
        UPDATE measurements m SET stripe_item_id = seen.item
        FROM json_to_recordset(%s) AS seen (id uuid, item text), LATERAL (
            {is_still_open}) still_open
        WHERE m.id = seen.id AND m.id = ANY(%s)
          AND num_nonnulls(m.stripe_item_id, m.invoiced_on) = 0
    """


def free_measurements(connection: Connection, ids: Iterable[UUID]) -> None:
    """Forgets their items in Stripe, so that they can be handed over again."""
    connection.execute(
        "UPDATE measurements SET stripe_item_id = NULL WHERE id = ANY(%s)", [list(ids)]
    )


def find_measurements(connection: Connection, ids: Iterable[UUID]) -> dict[UUID, Measurement]:
    """Returns those of them that exist, by id."""
    query = f"SELECT {MEASUREMENT_COLUMNS} FROM measurements WHERE id = ANY(%s)"
    return {each.id: each for each in fetch_all(connection, Measurement, query, [list(ids)])}


def measurement_ids_by_item(connection: Connection, items: Iterable[str]) -> dict[str, UUID]:
    query = "SELECT stripe_item_id, id FROM measurements WHERE stripe_item_id = ANY(%s::text[])"
    return dict(fetch_all(connection, _Item, query, [text_array(items)]))


def uninvoiced_measurements(
    connection: Connection, subscription_ids: Iterable[str]
) -> list[Measurement]:
    """Returns those on no invoice, oldest first. Some may be in an open hand-over to Stripe."""
    return fetch_all(
        connection,
        Measurement,
        f"SELECT {MEASUREMENT_COLUMNS} FROM measurements"
        " WHERE subscription = ANY(%s::text[]) AND invoiced_on IS NULL"
        " ORDER BY period_start, array_position('{usage,discount,shortfall,prepaid}', stage),"
        " meter, rate, part",
        [text_array(subscription_ids)],
    )


def measured_in(connection: Connection, periods: Sequence[UsagePeriod]) -> list[MeasuredSoFar]:
    return fetch_all(connection, MeasuredSoFar, _MEASURED, [as_json(periods)])


def adopted_measurements(connection: Connection, subscription: str) -> list[Measurement]:
    """Returns those that were read back from invoices after a restore, not counted from events."""
    query = (
        f"SELECT {MEASUREMENT_COLUMNS} FROM measurements"
        " WHERE subscription = %s AND watermark IS NULL"
    )
    return fetch_all(connection, Measurement, query, [subscription])


def early_measurements(connection: Connection, subscriptions: Iterable[str]) -> list[Measurement]:
    """Returns those made while their period was running, without any that were offered again."""
    query = (
        f"SELECT {MEASUREMENT_COLUMNS} FROM measurements"
        " WHERE subscription = ANY(%s::text[]) AND timing = 'early' AND replaces IS NULL"
    )
    return fetch_all(connection, Measurement, query, [text_array(subscriptions)])


def last_part(
    connection: Connection, subscription: str, period_start: datetime, strand: Strand
) -> int:
    """Returns the highest part measured of a strand in a period, or 0."""
    return fetch_value(
        connection,
        int,
        "SELECT coalesce(max(part), 0) FROM measurements"
        " WHERE (subscription, period_start, stage, meter, rate) = (%s, %s, %s, %s, %s)",
        [subscription, period_start, *strand],
    )


def has_uninvoiced_charge(
    connection: Connection, subscription: str, period_start: datetime, meter: str, rate: str
) -> bool:
    """Whether a charge waits for an invoice. With no meter, it may be any of the period's."""
    return fetch_value(
        connection,
        bool,
        "SELECT EXISTS (SELECT FROM measurements WHERE (subscription, period_start) = (%s, %s)"
        " AND (%s = '' OR (meter, rate) = (%s, %s))"
        " AND invoiced_on IS NULL AND amount + set_off > 0)",
        [subscription, period_start, meter, meter, rate],
    )


def measured_through(connection: Connection, subscription: str) -> datetime | None:
    """Returns the end of the last period of which anything is measured."""
    query = "SELECT max(period_end) FROM measurements WHERE subscription = %s"
    return find_value(connection, datetime, query, [subscription])
