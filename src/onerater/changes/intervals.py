"""When a plan with other intervals takes over the calendar.

`boundary` is always the end of the time that is billed by `start`.
"""

from datetime import datetime

from onerater.catalog.pricebook import PriceBook
from onerater.errors import RefusedError
from onerater.subscriptions.calendar import INSTANT, anchor_from, calendar_term, is_in_trial
from onerater.subscriptions.model import Subscription, Term


def refuse_shorter_interval(
    subscription: Subscription, book: PriceBook, plan: str, start: datetime, boundary: datetime
) -> None:
    running = plan_of(_running(subscription, start, boundary))
    is_billed = start < boundary and not is_in_trial(subscription, start)
    if is_billed and book.plan(plan).months < book.plan(running).months:
        raise RefusedError("A shorter interval can only begin at the period's end.")


def anchor_for(
    subscription: Subscription, book: PriceBook, plan: str, start: datetime, boundary: datetime
) -> datetime:
    """Returns the anchor of a term on that plan from `start`."""
    running = _running(subscription, start, boundary)
    is_same_cadence = _cadence(book, plan) == _cadence(book, plan_of(running))
    return running.anchor if is_same_cadence else anchor_from(subscription, boundary)


def plan_of(term: Term) -> str:
    assert term.plan is not None, "a subscription that we bill always has a plan"
    return term.plan


def _running(subscription: Subscription, start: datetime, boundary: datetime) -> Term:
    return calendar_term(subscription, min(start, boundary - INSTANT))


def _cadence(book: PriceBook, name: str) -> tuple[int, int]:
    return book.plan(name).months, book.plan(name).usage_months
