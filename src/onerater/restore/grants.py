"""After a restore: the grant behind a forgotten draw."""

from collections.abc import Sequence
from datetime import datetime

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.errors import RefusedError
from onerater.findings.wording import command
from onerater.rating.periods import Period
from onerater.subscriptions.loading import load_subscriptions
from onerater.subscriptions.store.subscriptions.reads import ids_of_customer
from onerater.usage.measurements import Measurement
from onerater.usage.periods import close_running_periods
from onerater.usage.prepaid.recurring import grant_for_period
from onerater.usage.store.prepaid_grants import NewGrantRow, find_grant, insert_grants
from onerater.usage.store.usage_periods import closed_periods


def recover_grant(
    connection: Connection, customer: str, draw: Measurement, pending: Sequence[NewGrantRow] = ()
) -> None:
    """Makes a forgotten recurring grant again, and refuses if the draw's grant cannot have paid.

    `pending` are about to be stored by the caller.
    """
    if draw.rate in [grant.id for grant in pending]:
        return
    if grant := find_grant(connection, draw.rate, lock=True):
        if not (draw.replaces or 0 <= grant.drawn - draw.amount <= grant.amount):
            raise RefusedError(
                f"It draws {-draw.amount} {draw.currency} of the prepaid credit {grant.id}, of "
                f"which {grant.drawn} out of {grant.amount} is drawn. Enter earlier documents "
                "first, and check that it was granted again with its original amount."
            )
    elif recurring := _recurring_grant(connection, customer, draw.rate, draw.rated_at):
        insert_grants(connection, [recurring])
    else:
        again = command("prepaid grant", customer, id=draw.rate, currency=draw.currency)
        raise RefusedError(
            "It draws on prepaid credit that was granted since the backup. Grant it again, adding "
            f"its --amount, --from and --expires, and for a sale its --price and --invoice: {again}"
        )


def _recurring_grant(
    connection: Connection, customer: str, grant_id: str, now: datetime
) -> NewGrantRow | None:
    book = load_price_book(connection)
    for s in load_subscriptions(connection, ids_of_customer(connection, customer)):
        running = [Period(p.start, p.end) for p in close_running_periods(s, book, now)]
        for start, end in (*closed_periods(connection, s.id), *running):
            grant = grant_for_period(book, s, start, end, now)
            if grant and grant.id == grant_id:
                return grant
    return None
