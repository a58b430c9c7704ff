"""Shorthand for contracts with discounts and minimums. Every unit of usage costs 1.00."""

from onerater.usage.corrections import void_events
from tests.books import METERS, plan

WITH_TEXTS = METERS + 'texts = { aggregation = "sum" }\n'
MINIMUM = 'minimum = { amount = "2000.00" }\n'
FIFTH_OFF = 'discounts = [{ percent = "20", on = "usage" }]\n'


def sign(books, terms, *, seat_price=None, tax="0", top="", plans=(), **usage):
    """Signs a contract from 1 April on the plan `team`, and goes on to the 28th."""
    usage = usage or {"envelopes": "1", "texts": "1"}
    books.catalog(*plans or [plan(seat_price=seat_price, **usage)], tax=tax, meters=WITH_TEXTS)
    books.contract(contract(terms, top))
    books.sweep("2026-04-28")


def contract(terms, top=""):
    return f'{top}\n[[phases]]\nstart = 2026-04-01\nplan = "team"\nseats = 1\n{terms}'


def phase(start, terms=""):
    return f"\n[[phases]]\nstart = {start}\n{terms}\n"


def void(books, event):
    void_events(books.engine, "acme", [event], "sent by mistake")


def billed_at(books, time):
    """Sweeps, and returns the type and amount of each line that this issued."""
    known = len(books.lines())
    books.sweep(time)
    return [(line.type, line.amount) for line in books.lines()[known:]]


def for_period(books, start="2026-04-01"):
    """Returns what all the usage lines of a period come to, by stage."""
    rows = books.sql(
        "SELECT stage, sum(amount)::text FROM measurements WHERE period_start = %s GROUP BY 1"
        " HAVING sum(amount) <> 0",
        [start],
    )
    return dict(rows)
