"""Gapless numbers, and the payment reference made from each."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field
from stdnum.iso7064 import mod_97_10

from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection, is_rehearsal
from onerater.core.engine import Engine
from onerater.core.inputs import Input
from onerater.errors import RefusedError

DocumentKind = Literal["invoice", "credit_note"]

# ISO 11649 leaves room for this many letters and digits after the check digits.
_REFERENCE_LENGTH_MAX = 21
_NOT_ALPHANUMERIC = re.compile("[^A-Z0-9]")


class Number(NamedTuple):
    series: int
    sequence: int
    text: str


class NewSeries(Input):
    kind: DocumentKind = "invoice"
    prefix: Annotated[str, Field(max_length=12, pattern=r"^[A-Za-z0-9._/-]*$")]
    next: Annotated[int, Field(ge=1, lt=10**9)] = 1
    digits: Annotated[int, Field(ge=1, le=9)] = 6


class SeriesView(BaseModel):
    kind: DocumentKind
    prefix: str
    digits: int
    first: int
    next: int
    is_current: bool


def take_numbers(connection: Connection, kind: str, count: int) -> list[Number]:
    """The series stays locked until commit, so a rollback hands the numbers back."""
    if not count:
        return []
    if is_rehearsal(connection):
        query = "SELECT nextval('preview_numbers') FROM generate_series(1, %s)"
        return [Number(0, n, f"PREVIEW-{n}") for (n,) in connection.execute(query, [count])]
    lock_series(connection)
    [series] = connection.execute(
        "UPDATE number_series SET next = next + %s WHERE kind = %s AND is_current RETURNING *",
        [count, kind],
    )
    return [
        Number(series.id, sequence, f"{series.prefix}{sequence:0{series.digits}}")
        for sequence in range(series.next - count, series.next)
    ]


def payment_reference(number: str) -> str:
    """An ISO 11649 creditor reference."""
    body = _NOT_ALPHANUMERIC.sub("", number.upper())[-_REFERENCE_LENGTH_MAX:]
    return f"RF{mod_97_10.calc_check_digits(body + 'RF')}{body}"


def start_series(engine: Engine, series: NewSeries) -> list[SeriesView]:
    """Later documents are numbered from `series.next`, for instance to continue an old system's."""
    with engine.db.transaction() as connection:
        lock_series(connection)
        # Numbers that differ only in case or punctuation would share a payment reference.
        letters = _NOT_ALPHANUMERIC.sub("", series.prefix.upper())
        clash = connection.execute(
            """
            SELECT number FROM invoices,
                LATERAL (SELECT regexp_replace(upper(number), '[^A-Z0-9]', '', 'g') AS bare) n,
                LATERAL (SELECT substring(bare FROM '^' || %(letters)s || '([0-9]+)$') AS digits) d
            WHERE issuer = 'onerater' AND digits::numeric >= %(next)s
              AND (length(digits) = %(digits)s OR (length(digits) > %(digits)s AND digits !~ '^0'
                                                   AND length(digits) <= 9))
            ORDER BY digits::numeric DESC LIMIT 1
            """,
            {"letters": letters, "next": series.next, "digits": series.digits},
        ).fetchone()
        if clash:
            raise RefusedError(f"This series would reach {clash.number}, which is issued already.")
        if connection.execute(
            "SELECT FROM number_series WHERE is_current AND kind <> %s"
            " AND regexp_replace(upper(prefix), '[^A-Z0-9]', '', 'g') = %s",
            [series.kind, letters],
        ).rowcount:
            raise RefusedError("Invoices and credit notes need different prefixes.")
        connection.execute(
            "UPDATE number_series SET is_current = false WHERE kind = %s", [series.kind]
        )
        connection.execute(
            "INSERT INTO number_series (kind, prefix, digits, first, next)"
            " VALUES (%(kind)s, %(prefix)s, %(digits)s, %(next)s, %(next)s)",
            dict(series),
        )
        record_activity(connection, engine, "series started", "numbering", **dict(series))
    return list_series(engine)


def list_series(engine: Engine) -> list[SeriesView]:
    with engine.db.connection() as connection:
        rows = connection.execute(
            "SELECT * FROM number_series WHERE is_current OR next > first ORDER BY id"
        )
        return [SeriesView(**row._asdict()) for row in rows]


def lock_series(connection: Connection) -> None:
    # One lock for both kinds, so that no two issuers can take them in opposite orders.
    if not is_rehearsal(connection):
        connection.execute("SELECT pg_advisory_xact_lock(1869505906, 3)")
