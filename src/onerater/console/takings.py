"""What was billed in recent months, and what is overdue, for the home page."""

from datetime import date
from decimal import Decimal

from dateutil.relativedelta import relativedelta
from pydantic import BaseModel

from onerater.catalog.days import today
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.rating.raters import Rater

MONTHS_SHOWN = 6


class Billed(BaseModel):
    currency: str
    month: date
    issuer: Rater
    rater: Rater
    amount: Decimal


class Overdue(BaseModel):
    currency: str
    invoices: int
    amount: Decimal


class Takings(BaseModel):
    months: list[date]
    billed: list[Billed]
    overdue: list[Overdue]


def total_takings(engine: Engine) -> Takings:
    """Totals each month's invoice lines, and the overdue invoices.

    Lines are net of tax, and credit notes come off. Stripe's void invoices billed nothing.
    """
    day = today(engine)
    this_month = day.replace(day=1)
    months = [this_month - relativedelta(months=n) for n in reversed(range(MONTHS_SHOWN))]
    billed = """
        SELECT i.currency, date_trunc('month', i.issue_date)::date AS month, i.issuer, l.rater,
               sum(l.amount) AS amount
        FROM invoices i JOIN invoice_lines l ON l.invoice = i.id
        WHERE i.issue_date >= %s AND (i.issuer, i.status) <> ('stripe', 'void')
          AND (i.issuer = 'stripe' OR i.series IS NOT NULL)
        GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
    """
    overdue = """
        SELECT currency, count(*) AS invoices, sum(amount_due) AS amount FROM invoices
        WHERE status = 'open' AND due_date < %s GROUP BY 1 ORDER BY 2 DESC, 1
    """
    with engine.db.connection() as connection:
        amounts = fetch_all(connection, Billed, billed, [months[0]], prepare=False)
        late = fetch_all(connection, Overdue, overdue, [day], prepare=False)
    first = min((each.month for each in amounts), default=this_month)
    return Takings(
        months=[month for month in months if month >= first],
        billed=amounts,
        overdue=late,
    )
