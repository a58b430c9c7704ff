"""What the columns of one account's CSV export mean."""

from typing import Annotated, Literal, Self

from iso4217 import Currency
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    StringConstraints,
    field_validator,
    model_validator,
)

from onerater.bank.readers.statement import compact
from onerater.tables import DateOrder, DecimalMark

Column = Annotated[StrictInt, Field(ge=0)] | Annotated[str, Field(min_length=1)]
"""A name in the header, or a position counted from 0."""

Encoding = Literal["utf-8", "cp1252", "latin-1", "cp1250", "cp1251", "iso-8859-2", "utf-16"]

CURRENCIES = frozenset(currency.code for currency in Currency if currency.exponent is not None)

CREDIT_VALUES = (
    *("C", "CR", "CRDT", "Credit", "In", "Incoming", "Deposit", "Money in", "+"),
    *("H", "Haben", "Eingang", "Gutschrift", "Bij", "Crédit"),
)
DEBIT_VALUES = (
    *("D", "DR", "DB", "DBIT", "Debit", "Out", "Outgoing", "Withdrawal", "Money out", "-"),
    *("S", "Soll", "Ausgang", "Belastung", "Af", "Debet", "Débit"),
)
BOOKED_VALUES = (
    *("Booked", "BOOK", "Posted", "Completed", "Cleared", "Settled", "Executed", "Sent"),
    *("Gebucht", "Umsatz gebucht", "Udført"),
)
PENDING_VALUES = (
    *("Pending", "PDNG", "Processing", "Reserved", "Declined", "Failed", "Cancelled", "Reverted"),
    *("Vorgemerkt", "Umsatz vorgemerkt", "Offen", "Venter", "Reserveret"),
)


class CsvMapping(BaseModel):
    """Give `amount_column`, or `debit_column` and `credit_column`.

    The separator and the header are found in the file. So are `date_order` and `decimal_mark`
    if left out, but a short file may not show them, and is then refused.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    account: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
    currency: str | None = None
    currency_column: Column | None = None
    encoding: Encoding = "utf-8"

    date_column: Column
    date_order: DateOrder | None = None

    amount_column: Column | None = Field(None, description="Money in is positive.")
    direction_column: Column | None = Field(None, description="Gives unsigned amounts a sign.")
    credit_values: tuple[str, ...] = CREDIT_VALUES
    debit_values: tuple[str, ...] = DEBIT_VALUES
    credit_column: Column | None = None
    debit_column: Column | None = None
    debits_are_negative: bool | None = Field(
        None, description="Needed only if the debit column has both signs."
    )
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
        """Every column that the mapping uses."""
        single = [value for name, value in self if name.endswith("_column") and value is not None]
        return [*single, *self.text_columns]

    @field_validator("currency")
    @classmethod
    def _is_a_currency(cls, code: str | None) -> str | None:
        if code is not None and compact(code) not in CURRENCIES:
            raise ValueError(f"{code!r} is not an ISO 4217 code like EUR")
        return code and compact(code)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.currency is None and self.currency_column is None:
            raise ValueError("give currency or currency_column")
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
