"""What the reports share: their dates, their shape and their export."""

import datetime as dt
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice
from typing import Annotated, Generic, Self, TextIO, TypeVar

from dateutil.relativedelta import relativedelta
from pydantic import BaseModel, Field, model_validator
from pydantic_core import to_json

from onerater.catalog.days import last_of_month, today
from onerater.core.engine import Engine
from onerater.core.inputs import Input
from onerater.errors import InvalidInputError
from onerater.rating.money import format_money
from onerater.spreadsheets import write_csv

Day = Annotated[dt.date, Field(ge=dt.date(1970, 1, 1), lt=dt.date(9999, 1, 1))]
Row = TypeVar("Row", bound=BaseModel)


class AsOf(Input):
    as_of: Day | None = Field(default=None, description="The end of this day; today by default.")
    totals_only: bool = False


class Between(Input):
    """Both days count. By default, from the first of the last day's month."""

    first_day: Day | None = None
    last_day: Day | None = Field(default=None, description="Today by default.")

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.first_day and self.last_day and self.last_day < self.first_day:
            raise ValueError("the last day is before the first")
        return self

    def days(self, engine: Engine) -> tuple[dt.date, dt.date]:
        last = self.last_day or today(engine)
        first = self.first_day or last.replace(day=1)
        if last < first:
            raise InvalidInputError(f"{first} is after today; give the last day as well.")
        return first, last

    def with_twelve_months(self, engine: Engine) -> Self:
        """Returns a copy that covers twelve calendar months, unless it has a first day."""
        month = (self.last_day or today(engine)).replace(day=1)
        first = self.first_day or month - relativedelta(months=11)
        return self.model_copy(update={"first_day": first})


def month_ends(first: dt.date, last: dt.date) -> list[dt.date]:
    """Returns the last days of the months that end from one day through another."""
    ends = []
    while (end := last_of_month(first)) <= last:
        ends.append(end)
        first = end + dt.timedelta(days=1)
    return ends


class MoneyRow(BaseModel):
    """A row that takes every Decimal as an amount in its currency, and formats it."""

    currency: str

    @model_validator(mode="before")
    @classmethod
    def _format_amounts(cls, fields: Mapping[str, object]) -> dict[str, object]:
        currency = str(fields["currency"])
        return {
            name: format_money(value, currency) if isinstance(value, Decimal) else value
            for name, value in fields.items()
        }


class Report(BaseModel, Generic[Row]):
    first_day: dt.date | None = None
    last_day: dt.date
    rows: list[Row]
    totals: list[Row] = Field(description="One for each currency; what it sums over is null.")

    def streamed(self) -> "StreamedReport[Row]":
        [row_type] = self.__pydantic_generic_metadata__["args"]
        return StreamedReport(row_type, self.last_day, iter(self.rows), self.totals, self.first_day)


@dataclass(frozen=True)
class StreamedReport(Generic[Row]):
    """A report of any length. It can be read once, and has its totals when `rows` has run out."""

    row_type: type[Row]
    last_day: dt.date
    rows: Iterator[Row]
    totals: list[Row]
    first_day: dt.date | None = None

    def columns(self) -> list[str]:
        return list(self.row_type.model_fields)

    def days(self) -> dict[str, dt.date | None]:
        return {"first_day": self.first_day, "last_day": self.last_day}

    def collect(self, rows_max: int | None = None) -> Report[Row]:
        """Reads the whole report. `rows_max` cuts the rows short, never the totals."""
        rows = list(islice(self.rows, rows_max))
        for _ in self.rows:
            pass
        model: type[Report[Row]] = Report[self.row_type]  # type: ignore[name-defined]
        return model(
            first_day=self.first_day, last_day=self.last_day, rows=rows, totals=self.totals
        )

    def write_csv(self, file: TextIO) -> None:
        """Writes the rows without totals, so that a column can be summed; or else the totals."""
        first = list(islice(self.rows, 1))
        rows = chain(first or self.totals, self.rows)
        write_csv(file, self.columns(), (vars(row).values() for row in rows))

    def write_json(self, file: TextIO) -> None:
        """Writes JSON in the shape of a `Report`."""
        file.write(to_json(self.days()).decode().removesuffix("}") + ',"rows":[')
        for position, row in enumerate(self.rows):
            file.write(("," if position else "") + row.model_dump_json())
        file.write(f'],"totals":{to_json(self.totals).decode()}}}')
