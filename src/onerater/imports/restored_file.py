"""The file that `invoices list --json` wrote, read for what a restore has forgotten."""

import heapq
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from operator import attrgetter
from typing import Annotated, Literal, NamedTuple, Self

import msgspec
from pydantic import AwareDatetime, BaseModel, Field, model_validator

from onerater.catalog.model import TaxCategory
from onerater.errors import InvalidInputError, TooLargeError
from onerater.inputs import Id, Text, parse_input

FILE_BYTES_MAX = 150_000_000

_Number = Annotated[Decimal, Field(max_digits=40)]
_Description = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00]*$")]


class IssuedLine(BaseModel):
    kind: Literal["subscription", "usage", "adjustment"]
    meter: Id | None = None
    description: _Description
    quantity: _Number
    unit_price: _Number | None = None
    amount: _Number
    period_start: AwareDatetime | None = None
    period_end: AwareDatetime | None = None

    @model_validator(mode="after")
    def _says_what_it_bills(self) -> Self:
        is_dated = self.kind != "adjustment" or self.period_start or self.period_end
        if is_dated and not (self.period_start and self.period_end):
            raise ValueError("it needs period_start and period_end")
        if self.kind == "usage" and self.meter is None:
            raise ValueError("a usage line needs its meter")
        return self

    @property
    def is_for_seats(self) -> bool:
        """Or a proration of them."""
        return self.kind != "usage" and self.period_start is not None

    @property
    def billed_at(self) -> datetime | None:
        """Seats are billed in advance, and usage in arrears."""
        return self.period_end if self.kind == "usage" else self.period_start


class Issued(BaseModel):
    number: Id
    kind: Literal["invoice", "credit_note"] = "invoice"
    customer: Id
    customer_name: Text | None = None
    subscription: Id | None = None
    credits: Id | None = None
    issued_at: AwareDatetime
    due_date: date | None = None
    currency: Annotated[str, Field(pattern="^[A-Z]{3}$")]
    tax_category: TaxCategory | None = None
    tax_percent: _Number | None = None
    total: _Number
    amount_due: _Number | None = None
    po_number: Text | None = None
    note: Text | None = None
    lines: Annotated[list[IssuedLine], Field(min_length=1)]

    @property
    def billed_at(self) -> datetime | None:
        """How far the sweep had got with its subscription."""
        times = [] if self.credits else [line.billed_at for line in self.lines]
        return max(filter(None, times), default=None)


class _Entry(NamedTuple):
    issued_at: datetime
    position: int
    number: str
    raw: msgspec.Raw


class IssuedFile:
    """Every document is checked at once, and kept as text until it is wanted."""

    def __init__(self, data: bytes) -> None:
        if len(data) > FILE_BYTES_MAX:
            raise TooLargeError(
                f"The file is over {FILE_BYTES_MAX:,} bytes; list the invoices with --issued-from."
            )
        self.billed_until: dict[str | None, datetime] = {}
        self._by_kind: dict[str, list[_Entry]] = {"invoice": [], "credit_note": []}
        try:
            for index, raw in enumerate(msgspec.json.decode(data, type=list[msgspec.Raw])):
                self._add(index, raw)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InvalidInputError(
                f"The file is not the JSON that onerater invoices list --json prints ({error})."
            ) from None

    def __iter__(self) -> Iterator[Issued]:
        """In the order of issue, which within a series is that of the numbers."""
        series = [
            sorted(entries, key=lambda entry: (entry.issued_at, len(entry.number), entry.number))
            for entries in self._by_kind.values()
        ]
        for entry in heapq.merge(*series, key=attrgetter("issued_at", "position")):
            yield parse_input(Issued, _fields(entry.raw))

    def __len__(self) -> int:
        return sum(map(len, self._by_kind.values()))

    def _add(self, index: int, raw: msgspec.Raw) -> None:
        fields = _fields(raw)
        if fields.get("issuer") == "stripe":
            return
        try:
            issued = parse_input(Issued, fields)
        except InvalidInputError as error:
            raise InvalidInputError(f"Document {index + 1} of the file: {error}") from None
        self._by_kind[issued.kind].append(_Entry(issued.issued_at, index, issued.number, raw))
        if at := issued.billed_at:
            name = issued.subscription
            self.billed_until[name] = max(at, self.billed_until.get(name, at))


_fields = msgspec.json.Decoder(dict[str, object], float_hook=Decimal).decode
