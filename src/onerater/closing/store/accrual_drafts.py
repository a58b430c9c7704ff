"""The temporary table `accrual_drafts`, which collects a closing's accruals until it commits."""

import datetime as dt
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from onerater.catalog.seller import TaxCategory
from onerater.core.db.bulk import copy_rows, create_temporary_table, text_array
from onerater.core.db.pool import Connection


class Draft(NamedTuple):
    """An amount that is earned evenly from `first_day` through `last_day`."""

    # The one day that it is accrued on. With None, each day accrues what is earned by then.
    day: dt.date | None
    first_day: dt.date
    last_day: dt.date
    amount: Decimal
    currency: str
    customer: str
    subscription: str
    basis: Literal["usage", "fees"]
    # These four say what it sells, as on a line.
    type: str
    item: str | None
    plan: str | None
    meter: str | None
    tax_category: TaxCategory | None
    tax_percent: Decimal | None
    country: str | None


def create_drafts(connection: Connection) -> None:
    create_temporary_table(
        connection,
        """accrual_drafts (
            day date, first_day date, last_day date, amount numeric, currency text COLLATE "C",
            customer text COLLATE "C", subscription text COLLATE "C", basis text COLLATE "C",
            type text, item text COLLATE "C", plan text COLLATE "C", meter text COLLATE "C",
            tax_category text COLLATE "C", tax_percent numeric, country text COLLATE "C")
        ON COMMIT DROP""",
    )


def store_drafts(connection: Connection, drafts: Sequence[Draft]) -> None:
    copy_rows(connection, "accrual_drafts", ", ".join(Draft._fields), drafts)


def delete_drafts(connection: Connection, subscriptions: Iterable[str]) -> None:
    query = "DELETE FROM accrual_drafts WHERE subscription = ANY(%s::text[])"
    connection.execute(query, [text_array(subscriptions)])
