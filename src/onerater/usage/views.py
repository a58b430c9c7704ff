"""How usage events are shown."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from onerater.catalog.pricebook import BEFORE_FIRST_PRICE


class ParkedEvent(BaseModel):
    customer: str
    id: str
    meter: str
    time: datetime
    value: str | None
    properties: dict[str, str]
    reason: str

    @property
    def can_be_backdated(self) -> bool:
        return self.reason == BEFORE_FIRST_PRICE


class EventRevision(BaseModel):
    id: str
    revision: int = Field(description="0 as it arrived; each correction or move adds one.")
    meter: str
    time: datetime
    value: str | None
    properties: dict[str, str]
    subscription: str | None
    state: Literal["live", "parked", "void"]
    reason: str | None = Field(description="Why it is parked or void.")
    received_at: datetime
    voided_at: datetime | None
    voided_by: str | None


class RejectedEvent(BaseModel):
    id: int = Field(description="Its place in the inbox, not the event's own id.")
    event: str = Field(description="The JSON as the application wrote it.")
    reason: str
