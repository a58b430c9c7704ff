"""What the columns of one account's CSV export mean."""

from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    StringConstraints,
    field_validator,
    model_validator,
)

from onerater.bank.readers.csv.words import (
    BOOKED_VALUES,
    CREDIT_VALUES,
    CURRENCIES,
    DEBIT_VALUES,
    PENDING_VALUES,
)
from onerater.bank.readers.statement import compact
from onerater.spreadsheets import DateOrder, DecimalMark

Column = Annotated[StrictInt, Field(ge=0)] | Annotated[str, Field(min_length=1)]
"""A name in the header, or a position counted from 0."""

Encoding = Literal[
    "utf-8", "cp1252", "latin-1", "cp1250", "cp1251", "cp1257", "iso-8859-2", "utf-16"
]


class CsvMapping(BaseModel):
    """Give `amount_column`, or `debit_column` and `credit_column`.

    The separator and the header are found in the file. So are `date_order` and `decimal_mark`
    if left out, but a short file may not show them, and is then refused.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    account: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
    currency: str | None = None
    currency_column: Column | None = None
    encoding: Encoding | None = None

    date_column: Column
    date_order: DateOrder | None = None

    amount_column: Column | None = Field(None, description="Money in is positive.")
    direction_column: Column | None = Field(None, description="Gives unsigned amounts a sign.")
    credit_values: tuple[str, ...] = CREDIT_VALUES
    debit_values: tuple[str, ...] = DEBIT_VALUES
    credit_column: Column | None = None
    debit_column: Column | None = None
    debits_are_negative: bool | None = Field(
        None, description="False if money out is positive, as on a card's statement."
    )
    credits_are_negative: bool = Field(
        False,
        description="As some cards write money in, in `credit_column` or beside its direction.",
    )
    fee_column: Column | None = Field(None, description="A fee on top of the amount.")
    gross_column: Column | None = Field(None, description="The amount before a fee was taken.")
    decimal_mark: DecimalMark | None = None
    balance_column: Column | None = Field(None, description="The balance after each row.")

    status_column: Column | None = None
    booked_values: tuple[str, ...] = BOOKED_VALUES
    pending_values: tuple[str, ...] = Field(PENDING_VALUES, description="Rows to leave out.")

    text_columns: tuple[Column, ...] = ()
    counterparty_column: Column | None = None
    counterparty_iban_column: Column | None = None
    reference_column: Column | None = Field(None, description="The payer's structured reference.")
    bank_reference_column: Column | None = Field(None, description="The bank's id for the row.")

    def columns(self) -> list[str | int]:
        """Returns every column that the mapping uses."""
        single = [value for name, value in self if name.endswith("_column") and value is not None]
        return [*single, *self.text_columns]

    def names(self) -> list[str]:
        """Returns the columns that it finds by their header."""
        return [column for column in self.columns() if isinstance(column, str)]

    @field_validator("currency")
    @classmethod
    def _is_a_currency(cls, code: str | None) -> str | None:
        if code is not None and compact(code) not in CURRENCIES:
            raise ValueError(f"{code!r} is not an ISO 4217 code like EUR")
        return code and compact(code)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.currency is None and self.currency_column is None:
            raise ValueError("give a currency code or currency_column")
        sides = {self.debit_column, self.credit_column}
        if self.amount_column is None:
            complete = len(sides - {None}) == 2 and self.direction_column is None
        else:
            complete = sides == {None}
        if not complete:
            raise ValueError(
                "give either amount_column (with direction_column if it has no signs),"
                " or both debit_column and credit_column"
            )
        return self
