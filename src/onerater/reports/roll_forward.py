"""opening + invoiced - credited - paid + refunded - written off = closing."""

from pydantic import Field

from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.rating.raters import Rater
from onerater.reports.report import Between, MoneyRow, Report


class RollForwardRow(MoneyRow):
    issuer: Rater | None
    opening: str = Field(description="Due on invoices, less customers' credit.")
    invoiced: str
    credited: str
    paid: str = Field(description="With the bank fees that were kept of payments.")
    refunded: str
    written_off: str
    closing: str


# Applying credit adds up to zero, except where Stripe spends a balance that was given by hand.
_ROLL_FORWARD = """
    SELECT currency, issuer,
        coalesce(sum(amount) FILTER (WHERE kind = 'opening'), 0) AS opening,
        coalesce(sum(amount) FILTER (WHERE kind = 'invoice'), 0) AS invoiced,
        coalesce(-sum(amount) FILTER (WHERE kind IN ('credit_note', 'credit_applied')), 0)
            AS credited,
        coalesce(-sum(amount) FILTER (WHERE kind IN ('payment', 'bank_fee')), 0) AS paid,
        coalesce(sum(amount) FILTER (WHERE kind = 'refund'), 0) AS refunded,
        coalesce(-sum(amount) FILTER (WHERE kind = 'write_off'), 0) AS written_off,
        sum(amount) AS closing
    FROM (
        SELECT currency, issuer,
               CASE WHEN booked_on < %(first)s THEN 'opening' ELSE kind END AS kind,
               sum(total) AS amount
        FROM booked_invoices WHERE kind = 'invoice' AND booked_on <= %(last)s GROUP BY 1, 2, 3
        UNION ALL
        SELECT currency, holder, CASE WHEN booked_on < %(first)s THEN 'opening' ELSE kind END,
               sum(amount)
        FROM booked_ledger_entries WHERE booked_on <= %(last)s GROUP BY 1, 2, 3) moves
    GROUP BY currency, ROLLUP (issuer) ORDER BY currency, issuer
"""


def roll_forward(engine: Engine, between: Between) -> Report[RollForwardRow]:
    first, last = between.days(engine)
    with engine.db.connection() as connection:
        views = fetch_all(connection, RollForwardRow, _ROLL_FORWARD, {"first": first, "last": last})
    return Report[RollForwardRow](
        first_day=first,
        last_day=last,
        rows=[view for view in views if view.issuer],
        totals=[view for view in views if not view.issuer],
    )
