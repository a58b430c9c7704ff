"""Which days are closed, who closed and reopened them, and what stands accrued."""

from datetime import date, timedelta

from onerater.closing.store.accruals import accrued_between
from onerater.closing.views import Accrual, Closings, ClosingView
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.journal.store.closings import load_closings
from onerater.rating.money import format_money


def list_closings(engine: Engine) -> Closings:
    with engine.db.connection() as connection:
        rows = load_closings(connection)
    history = [ClosingView.model_validate(row._asdict()) for row in reversed(rows)]
    return Closings(closed_through=history[0].through if history else None, history=history)


def view_accruals(connection: Connection, after: date | None, through: date) -> list[Accrual]:
    first = after + timedelta(days=1) if after else date.min
    return [
        Accrual(day=day, currency=currency, product=product, amount=format_money(amount, currency))
        for day, currency, product, amount in accrued_between(connection, first, through)
    ]
