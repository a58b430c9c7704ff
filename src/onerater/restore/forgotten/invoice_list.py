"""The file that `invoices list --json` wrote, read for what a restore has forgotten."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from operator import attrgetter
from typing import Annotated, Literal, NamedTuple, Self

import msgspec
from pydantic import AwareDatetime, BaseModel, Field, model_validator

from onerater.catalog.items import SEATS
from onerater.catalog.seller import TaxCategory
from onerater.core.inputs import Id, Text, parse_input
from onerater.errors import InvalidInputError, TooLargeError
from onerater.invoices.line_types import TRAITS, LineKind, LineType
from onerater.languages.names import Language
from onerater.rating.exchange import ExchangeRate, RateSource
from onerater.rating.periods import Period
from onerater.usage.measurements import Strand, stage_of

FILE_BYTES_MAX = 150_000_000

_Number = Annotated[Decimal, Field(max_digits=40)]
_Currency = Annotated[str, Field(pattern="^[A-Z]{3}$")]
_Description = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00]*$")]


class NamedLine(BaseModel):
    invoice: Text | None = None
    position: Annotated[int, Field(ge=1, lt=2**31)]


class _CorrectedLine(NamedLine):
    amount: _Number
    tax: _Number


class IssuedLine(BaseModel):
    type: LineType = "other"
    kind: LineKind
    meter: Id | None = None
    rate: Id | None = None
    description: _Description
    quantity: _Number
    unit_price: _Number | None = None
    amount: _Number
    already_credited: Annotated[_Number, Field(ge=0)] | None = None
    period_start: AwareDatetime | None = None
    period_end: AwareDatetime | None = None
    plan: Text | None = None
    item: Text | None = None
    seats: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    seat_price: _Number | None = None
    tax_category: TaxCategory | None = None
    tax_percent: _Number | None = None
    tax_exemption_reason: _Description | None = None
    corrects: list[_CorrectedLine] = []
    adjusts: NamedLine | None = None
    rest_of: NamedLine | None = None

    @model_validator(mode="after")
    def _says_what_it_bills(self) -> Self:
        is_dated = self.kind != "adjustment" or self.period_start or self.period_end
        if is_dated and not (self.period_start and self.period_end):
            raise ValueError("it needs period_start and period_end")
        if self.kind == "usage" and (self.meter is None) == (self.strand.stage == "usage"):
            raise ValueError("a line of usage needs its meter, and one of a later stage has none")
        return self

    @property
    def strand(self) -> Strand:
        return Strand(stage_of(self.type), self.meter or "", self.rate or "")

    @property
    def is_for_seats(self) -> bool:
        """Whether it bills or prorates seats, and does not just continue a line that does."""
        return TRAITS[self.type].is_for_seats and not self.rest_of

    @property
    def is_proration(self) -> bool:
        return TRAITS[self.type].is_proration and not self.rest_of

    @property
    def billed_at(self) -> datetime | None:
        """When it fell due: seats are billed in advance, and usage in arrears."""
        if self.kind == "usage":
            return self.period_end
        return self.period_start if self.is_for_seats else None


class _RestOfMinimums(BaseModel):
    ends_at: AwareDatetime
    period: _Number | None = None
    phase: _Number | None = None


class _StatedRate(BaseModel):
    day: date
    base: _Currency
    quote: _Currency
    rate: Annotated[_Number, Field(gt=0)]
    source: RateSource


class Issued(BaseModel):
    number: Id
    kind: Literal["invoice", "credit_note"] = "invoice"
    customer: Id
    customer_name: Text | None = None
    language: Language | None = None
    subscription: Id | None = None
    contract_applied_at: AwareDatetime | None = None
    rest_of_minimums: _RestOfMinimums | None = None
    credits: Id | None = None
    replaces: Id | None = None
    issued_at: AwareDatetime
    issue_date: date | None = None
    due_date: date | None = None
    currency: _Currency
    accounting_tax: _StatedRate | None = None
    tax_category: TaxCategory | None = None
    tax_percent: _Number | None = None
    total: _Number
    amount_due: _Number | None = None
    po_number: Text | None = None
    note: Text | None = None
    lines: Annotated[list[IssuedLine], Field(min_length=1)]
    _names_corrections: bool = False

    @model_validator(mode="after")
    def _has_the_types_of_its_lines(self) -> Self:
        """Infers the types that earlier lists leave out, and checks each against its kind."""
        self._names_corrections = all(line.type != "other" for line in self.lines)
        for line in self.lines:
            if line.type == "other":
                line.type = "credit" if self.credits else _inferred_type(line)
                if line.type in ("seats", "remaining_time"):
                    line.seats = int(line.quantity)
            if TRAITS[line.type].is_for_seats:
                line.item = line.item or SEATS
            if line.is_for_seats and not line.period_start:
                raise ValueError("a line for seats needs period_start and period_end")
            if TRAITS[line.type].kind != line.kind:
                raise ValueError(f"a line of the type {line.type} is not of the kind {line.kind}")
        return self

    @model_validator(mode="after")
    def _has_a_rate_of_its_currency(self) -> Self:
        if (rate := self.accounting_tax) and [rate.base, rate.quote].count(self.currency) != 1:
            raise ValueError(f"its accounting_tax has no exchange rate for {self.currency}")
        return self

    @property
    def exchange_rate(self) -> ExchangeRate | None:
        return ExchangeRate(**dict(self.accounting_tax)) if self.accounting_tax else None

    @property
    def names_corrections(self) -> bool:
        return self._names_corrections

    @property
    def is_swept(self) -> bool:
        by_hand = all(TRAITS[line.type].is_made_from_a_line for line in self.lines)
        return self.subscription is not None and not by_hand

    @property
    def billed_at(self) -> datetime | None:
        """How far the sweep had got with its subscription."""
        if early := self.early_period:
            return early.start
        return max(filter(None, (line.billed_at for line in self.lines)), default=None)

    @property
    def early_period(self) -> Period | None:
        """The running period that it bills early, as far as it was counted."""
        for line in self.lines:
            if line.type == "early_usage" and line.period_start and line.period_end:
                return Period(line.period_start, line.period_end)
        return None


def _inferred_type(line: IssuedLine) -> LineType:
    if line.kind == "usage":
        return "usage"
    if line.kind == "subscription":
        return "seats"
    if line.period_start is None:
        return "charge"
    return "unused_time" if line.quantity < 0 else "remaining_time"


class _Entry(NamedTuple):
    issued_at: datetime
    position: int
    number: str
    raw: msgspec.Raw


class IssuedFile:
    """The file's documents, all checked at once and kept as text until they are wanted."""

    def __init__(self, data: bytes) -> None:
        if len(data) > FILE_BYTES_MAX:
            raise TooLargeError(
                f"The file is over {FILE_BYTES_MAX:,} bytes; list the invoices with --issued-from."
            )
        self.billed_until: dict[str | None, datetime] = {}
        self._prorations: dict[object, list[tuple[str, IssuedLine]]] = defaultdict(list)
        self._returns: dict[object, list[tuple[str, str, IssuedLine]]] = defaultdict(list)
        self._by_kind: dict[str, list[_Entry]] = {"invoice": [], "credit_note": []}
        try:
            for index, raw in enumerate(msgspec.json.decode(data, type=list[msgspec.Raw])):
                self._add(index, raw)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InvalidInputError(
                f"The file is not the JSON that onerater invoices list --json prints ({error})."
            ) from None

    def __iter__(self) -> Iterator[Issued]:
        """Yields them in the order of issue, which within a series is that of the numbers."""
        series = [
            sorted(entries, key=lambda entry: (entry.issued_at, len(entry.number), entry.number))
            for entries in self._by_kind.values()
        ]
        for entry in heapq.merge(*series, key=attrgetter("issued_at", "position")):
            yield parse_input(Issued, _fields(entry.raw))

    def __len__(self) -> int:
        return sum(map(len, self._by_kind.values()))

    def prorations_beside(self, issued: Issued) -> list[IssuedLine]:
        """Returns the same periods' prorations that went on other documents of the same sweep."""
        ends = {line.period_end for line in issued.lines if line.is_proration}
        return [
            line
            for number, line in self._prorations.get((issued.subscription, issued.issued_at), ())
            if number != issued.number and line.period_end in ends
        ]

    def returns_beside(self, issued: Issued) -> list[tuple[str, str, IssuedLine]]:
        """Returns the credit that its sweep gave back: the number, subscription and line."""
        return self._returns.get((issued.customer, issued.issued_at), [])

    def _add(self, index: int, raw: msgspec.Raw) -> None:
        fields = _fields(raw)
        if fields.get("issuer") == "stripe":
            return
        try:
            issued = parse_input(Issued, fields)
        except InvalidInputError as error:
            raise InvalidInputError(f"Document {index + 1} of the file: {error}") from None
        self._by_kind[issued.kind].append(_Entry(issued.issued_at, index, issued.number, raw))
        for line in issued.lines:
            if line.is_proration:
                self._prorations[issued.subscription, issued.issued_at].append(
                    (issued.number, line)
                )
            elif line.type == "prepaid_draw" and line.amount > 0 and issued.subscription:
                self._returns[issued.customer, issued.issued_at].append(
                    (issued.number, issued.subscription, line)
                )
        if at := issued.billed_at:
            name = issued.subscription
            self.billed_until[name] = max(at, self.billed_until.get(name, at))


_fields = msgspec.json.Decoder(dict[str, object], float_hook=Decimal).decode
