"""Letting a meter's first price on a plan cover periods that ended before it was set."""

from pydantic import Field

from onerater.catalog.days import seller_days
from onerater.catalog.pricebook import FirstPrice
from onerater.core.activity import record_activity
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, Text
from onerater.errors import InvalidInputError, NotFoundError, RefusedError
from onerater.rating.periods import parse_time
from onerater.repricing.catalog.versions import lock_catalog, store_version


class Backdating(Input):
    plan: Id
    meter: Id
    since: Text = Field(
        description="The period running then is billed, and each one after it. A date is the "
        "seller's."
    )


def extend_first_price(engine: Engine, request: Backdating) -> FirstPrice:
    """Stores the same catalog as a new version, which carries the request."""
    plan, meter = request.plan, request.meter
    with engine.db.transaction() as connection:
        book, now = lock_catalog(connection), engine.now()
        if plan not in book.plan_versions:
            raise NotFoundError(f"The catalog has no plan {plan!r}.")
        if meter not in book.plan(plan).usage:
            raise RefusedError(f"Plan {plan!r} does not price {meter!r}: add it to the catalog.")
        if meter in book.meters_always_priced[plan]:
            raise RefusedError(f"Plan {plan!r} has priced {meter!r} from the start.")
        first = FirstPrice(plan, meter, parse_time(request.since, seller_days(book).zone))
        if first.since > now:
            raise InvalidInputError("since must not be in the future.")
        store_version(connection, book.version + 1, now, book.catalog, [first])
        subject = f"catalog:{book.version + 1}"
        record_activity(connection, engine, "price backdated", subject, **first._asdict())
    return first
