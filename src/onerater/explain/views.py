"""An explanation: sentences that a customer can read, and the figures behind them."""

import datetime as dt

from pydantic import BaseModel, Field

from onerater.invoices.line_views import LineView
from onerater.invoices.views import InvoiceView
from onerater.journal.views import JournalRowView


class PriceSource(BaseModel):
    plan: str
    catalog_version: int | None
    is_negotiated: bool
    text: str


class Step(BaseModel):
    """One row of the arithmetic. The amounts of a line's steps add up to what it should be."""

    label: str
    calculation: str = Field(description="Such as `300 x 0.01 + 5.00`; may be empty.")
    amount: str = Field(description="Exact, so it may have more places than the currency.")


class DayOfUsage(BaseModel):
    date: dt.date
    quantity: str


class Usage(BaseModel):
    meter: str
    rate: str | None = Field(description="Everything here counts only the events that took it.")
    aggregation: str
    unit: str | None
    timezone: str
    part: int = Field(description="Above 1 for late usage and corrections.")
    quantity: str = Field(description="For the whole period, as known when the line was rated.")
    events: int
    new_events: int = Field(description="Those that no earlier part had seen.")
    withdrawn_events: int = Field(description="Seen by an earlier part, and voided since.")
    carried_in: str | None = Field(description="The level in effect when the period began.")
    daily: list[DayOfUsage]


class Moment(BaseModel):
    at: dt.datetime
    text: str


class UsageNow(BaseModel):
    """A meter's period by the events known today."""

    amount: str
    difference: str = Field(description="How much less that is than when the line was rated.")
    quantity: str
    daily: list[DayOfUsage]
    text: str


class Standing(BaseModel):
    """What has become of a line that charged. Amounts are net of tax."""

    given_back: str
    left_to_give_back: str
    correction_to_come: str = Field(description="For corrected usage; no document has it yet.")
    to_offer: str = Field(
        description="What corrected usage still owes; otherwise all that is left."
    )
    usage: UsageNow | None = Field(description="Set if the period's usage has changed since.")
    text: str


class LineExplanation(BaseModel):
    number: str
    customer: str
    subscription: str | None
    currency: str
    line: LineView
    rated_by: str = Field(description="Who priced the line, and why the other could not.")
    price: PriceSource | None = None
    summary: list[str] = []
    steps: list[Step] = []
    usage: Usage | None = Field(default=None, description="Set if there are events to download.")
    timeline: list[Moment] = []
    standing: Standing | None = None
    recomputed_amount: str | None = None
    agrees: bool | None = Field(default=None, description="Null where we cannot recompute it.")
    verdict: str


class InvoiceExplanation(BaseModel):
    invoice: InvoiceView
    lines: list[LineExplanation]
    journal: list[JournalRowView] = Field(
        description="What it has posted, with its revenue and the money on it."
    )
    agrees: bool = Field(description="No line that can be recomputed disagrees.")
