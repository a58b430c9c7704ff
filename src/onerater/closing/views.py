"""What closing and reopening take and show."""

import datetime as dt
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from onerater.core.inputs import Input, Text
from onerater.reports.report import Day

Acceptable = Literal["unmatched_money", "waiting_usage", "invoices_due", "stripe_behind"]
ItemName = Literal["billing_paused", "audit", Acceptable, "exchange_rates", "accounts"]
State = Literal["clear", "blocks", "open", "accepted", "noted"]


class CloseRequest(Input):
    through: Day = Field(description="The last day to close. It must have ended for the seller.")
    accept: list[Acceptable] = Field(default=[], description="Open items to close in spite of.")
    reason: Text | None = Field(default=None, description="Kept with the closing.")


class ReopenRequest(Input):
    first_day: Day = Field(description="This day and all later ones are opened.")
    reason: Text


class ChecklistItem(BaseModel):
    name: ItemName
    title: str
    state: State = Field(
        description="`blocks` must be mended, and `open` mended or accepted. `noted` stops nothing."
    )
    problem: str | None
    remedy: str | None

    @property
    def stops_closing(self) -> bool:
        return self.state in ("blocks", "open")


class Accrual(BaseModel):
    day: dt.date = Field(description="It is reversed on the next.")
    currency: str
    product: str | None
    amount: str


class CloseOutcome(BaseModel):
    through: dt.date
    result: Literal["closed", "closed_already", "would_close", "would_refuse"]
    checklist: list[ChecklistItem]
    accruals: list[Accrual]


class ClosingView(BaseModel):
    action: Literal["close", "reopen"]
    through: dt.date | None = Field(description="The last day that was closed afterwards.")
    actor: str
    reason: str | None
    at: dt.datetime
    open_items: list[ChecklistItem] = Field(description="Those accepted or noted.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def accepted(self) -> list[str]:
        return [item.name for item in self.open_items if item.state == "accepted"]


class Closings(BaseModel):
    closed_through: dt.date | None
    history: list[ClosingView] = Field(description="The newest first.")
