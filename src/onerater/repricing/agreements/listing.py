"""The list of what has been agreed with a customer, and what has become of each agreement."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from onerater.catalog.store.negotiated_prices import PriceRow, decisions_of
from onerater.core.db.pool import Connection
from onerater.rating.fields import Number
from onerater.rating.prices import UsagePrice
from onerater.repricing.bill_changes import BillChange

Status = Literal["agreed", "replaced", "withdrawn"]


class NegotiatedPriceView(BaseModel):
    id: int
    plan: str
    meter: str | None
    currency: str
    effective_from: datetime = Field(description="For periods that start then or later.")
    seat_price: Number | None
    usage_price: UsagePrice | None = Field(description="The whole price, as it was when agreed.")
    named_keys: list[str] | None = Field(
        description="The keys of usage_price that were agreed; the rest follow the plan and "
        "earlier agreements. Null means all."
    )
    status: Status = Field(description="`replaced`: later ones override all of it from its start.")
    bills: list[BillChange] | None = Field(
        default=None, description="Only in the reply that agrees it: the invoices that it affects."
    )


def view_agreements(connection: Connection, customer_id: str) -> list[NegotiatedPriceView]:
    """Returns the customer's agreements in the order in which they lie over each other."""
    decisions = decisions_of(connection, [customer_id])
    withdrawn = {row.withdraws for row in decisions}
    rows = [row for row in decisions if row.withdraws is None]
    views = []
    for index, row in enumerate(rows):
        later = [each for each in rows[index + 1 :] if each.id not in withdrawn]
        status: Status = "replaced" if _is_replaced(row, later) else "agreed"
        fields = row._replace(effective_from=_start(row))._asdict()
        views.append(
            NegotiatedPriceView(**fields, status="withdrawn" if row.id in withdrawn else status)
        )
    return views


def _start(row: PriceRow) -> datetime:
    """Returns the earliest start on the subscriptions that it was agreed for."""
    starts = sorted(map(datetime.fromisoformat, row.starts.values()))
    start = row.effective_from
    return next((each for each in starts if each >= start), start) if start.year > 1970 else start


def _is_replaced(row: PriceRow, later: Sequence[PriceRow]) -> bool:
    subject, covered = (row.plan, row.meter, row.currency), set[str]()
    for each in later:
        if (each.plan, each.meter, each.currency) == subject and _start(each) <= _start(row):
            if each.named_keys is None:
                return True
            covered.update(each.named_keys)
    keys = set(row.named_keys or row.usage_price or ()) - {"model"}
    return bool(keys) and keys <= covered
