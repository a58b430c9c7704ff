"""The journal's rows, as the interfaces show them."""

import datetime as dt

from pydantic import BaseModel, Field

from onerater.catalog.accounts import Account
from onerater.catalog.seller import TaxCategory
from onerater.journal.accounts import EntryKind
from onerater.journal.store.journal import JournalRow
from onerater.rating.money import format_money, format_quantity


class JournalRowView(BaseModel):
    entry: int
    kind: EntryKind
    date: dt.date = Field(description="The day that it is posted on.")
    belongs_to: dt.date = Field(description="Earlier than `date` if that day was closed.")
    debit: Account
    credit: Account
    amount: str
    currency: str
    product: str | None
    tax_category: TaxCategory | None
    tax_percent: str | None


def view_row(row: JournalRow) -> JournalRowView:
    return JournalRowView(
        entry=row.entry,
        kind=row.kind,
        date=row.date,
        belongs_to=row.belongs_to,
        debit=row.debit,
        credit=row.credit,
        amount=format_money(row.amount, row.currency),
        currency=row.currency,
        product=row.product,
        tax_category=row.tax_category,
        tax_percent=None if row.tax_percent is None else format_quantity(row.tax_percent),
    )
