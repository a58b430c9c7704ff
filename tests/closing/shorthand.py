"""Closing and reopening, for books whose usage periods run from the 15th."""

from typing import get_args

from onerater.closing.closing import accrue_and_lock, close_books
from onerater.closing.reopening import reopen_books
from onerater.closing.views import Acceptable, CloseRequest, ReopenRequest
from tests.books import plan


def mid_month(books, *plans, **catalog):
    """Envelopes cost 1 and seats nothing. 100 are used in April and 40 in May, by 5 May."""
    books.move_to("2026-04-15")
    books.catalog(*plans or [plan(seat_price=None, envelopes="1.00")], **catalog)
    books.subscribe(start="2026-04-15")
    books.sweep("2026-05-05")
    books.use(100, "2026-04-20")
    books.use(40, "2026-05-02")
    return books


def close(books, through="2026-04-30", *accept, dry_run=False, **more):
    request = CloseRequest(through=through, accept=list(accept), **more)
    return close_books(books.engine, request, dry_run=dry_run)


def close_regardless(books, through):
    """Without the audit, and whatever the checklist says."""
    accrue_and_lock(books.engine, CloseRequest(through=through, accept=get_args(Acceptable)), None)


def reopen(books, first_day="2026-04-01", reason="A statement was missing"):
    return reopen_books(books.engine, ReopenRequest(first_day=first_day, reason=reason))


def accrued(outcome):
    return [f"{each.day} {each.product} {each.amount}" for each in outcome.accruals]


def not_clear(outcome):
    return {item.name: item.state for item in outcome.checklist if item.state != "clear"}
