"""Gapless numbers, and the payment reference made from each."""

import re
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field
from stdnum.iso7064 import mod_97_10

from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection, is_rehearsal
from onerater.core.engine import Engine
from onerater.core.inputs import Input
from onerater.documents.model import DocumentKind
from onerater.errors import RefusedError
from onerater.invoices.store.invoices import last_number_in_reach
from onerater.invoices.store.number_series import (
    advance_series,
    draw_preview_numbers,
    load_series,
    lock_series,
    replace_series,
)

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


def take_numbers(connection: Connection, kind: DocumentKind, count: int) -> list[Number]:
    """Takes the next numbers. The series stays locked, so a rollback hands them back."""
    if not count:
        return []
    if is_rehearsal(connection):
        return [Number(0, n, f"PREVIEW-{n}") for n in draw_preview_numbers(connection, count)]
    lock_series(connection)
    series = advance_series(connection, kind, count)
    return [Number(series.id, n, series.number(n)) for n in range(series.next - count, series.next)]


def bare(number: str) -> str:
    """Drops case and punctuation from a number or prefix, as a payment reference does."""
    return _NOT_ALPHANUMERIC.sub("", number.upper())


def payment_reference(number: str) -> str:
    """Makes the number into an ISO 11649 creditor reference."""
    body = bare(number)[-_REFERENCE_LENGTH_MAX:]
    return f"RF{mod_97_10.calc_check_digits(body + 'RF')}{body}"


def start_series(engine: Engine, series: NewSeries) -> list[SeriesView]:
    """Numbers later documents from `series.next`, for instance to continue an old system's."""
    with engine.db.transaction() as connection:
        lock_series(connection)
        # Numbers that differ only in case or punctuation would share a payment reference.
        letters = bare(series.prefix)
        if clash := last_number_in_reach(connection, letters, series.digits, series.next):
            raise RefusedError(f"This series would reach {clash}, which is issued already.")
        if any(
            other.is_current and other.kind != series.kind and bare(other.prefix) == letters
            for other in load_series(connection)
        ):
            raise RefusedError("Invoices and credit notes need different prefixes.")
        replace_series(connection, series.kind, series.prefix, series.digits, series.next)
        record_activity(connection, engine, "series started", "numbering", **dict(series))
    return list_series(engine)


def list_series(engine: Engine) -> list[SeriesView]:
    """Lists the current series, and the earlier ones that gave out a number."""
    with engine.db.connection() as connection:
        stored = load_series(connection)
    return [SeriesView(**s._asdict()) for s in stored if s.is_current or s.next > s.first]
