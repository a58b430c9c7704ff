"""What the reports share: their dates, their shape and their export."""

import datetime as dt
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Generic, Self, TextIO, TypeVar

from pydantic import BaseModel, Field, model_validator

from onerater.engine import Engine
from onerater.errors import InvalidInputError
from onerater.inputs import Input
from onerater.rating.money import format_money
from onerater.receivables.settling import start_of
from onerater.tables import write_csv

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
        last = self.last_day or engine.now().date()
        first = self.first_day or last.replace(day=1)
        if last < first:
            raise InvalidInputError(f"{first} is after today; give the last day as well.")
        return first, last


class Report(BaseModel, Generic[Row]):
    first_day: dt.date | None = None
    last_day: dt.date
    rows: list[Row]
    totals: list[Row] = Field(description="One for each currency; what it sums over is null.")

    def columns(self) -> list[str]:
        [row_type] = self.__pydantic_generic_metadata__["args"]
        return list(row_type.model_fields)

    def write_csv(self, file: TextIO) -> None:
        """Without the totals, so that a column can be summed; or only them, if there is no more."""
        rows = (dict(row).values() for row in self.rows or self.totals)
        write_csv(file, self.columns(), rows)


def end_of(day: dt.date) -> dt.datetime:
    return start_of(day + dt.timedelta(days=1))


def with_money(row_type: type[Row], fields: Mapping[str, object]) -> Row:
    """Every Decimal is taken as an amount in the row's currency."""
    currency = str(fields["currency"])
    return row_type.model_validate(
        {
            name: format_money(value, currency) if isinstance(value, Decimal) else value
            for name, value in fields.items()
        }
    )
