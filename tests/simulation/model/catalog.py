"""Prices and plans."""

import math
from fractions import Fraction
from typing import NamedTuple

AGGREGATIONS = {
    "envelopes": "sum",
    "calls": "count",
    "senders": "unique",
    "mailboxes": "peak",
    "domains": "latest",
    "gigabytes": "average",
    "faxes": "sum",
}


class Price(NamedTuple):
    model: str
    included: int
    # Each is (up to, cents a unit, flat cents). A unit or package price has one.
    tiers: tuple
    size: int = 1
    included_per_seat: int = 0
    # Each is (the properties that an event must have, its price).
    rates: tuple = ()

    def of(self, quantity, seats=0):
        if (units := quantity - self.included - self.included_per_seat * seats) <= 0:
            return 0
        if self.model == "package":
            units = math.ceil(Fraction(units) / self.size)
        total, below = 0, 0
        for up_to, rate, flat in self.tiers:
            is_last = up_to is None or units <= up_to
            if self.model == "volume":
                total = units * rate + flat
            else:
                total += ((units if is_last else up_to) - below) * rate + flat
            if is_last:
                break
            below = up_to
        return total

    def rate_of(self, event):
        """The match with the most keys, or else none."""
        matches = [where for where, _ in self.rates if set(where) <= set(event.properties)]
        return max(matches, key=len, default=())

    def at_rate(self, where):
        return dict(self.rates).get(where) if where else self


def fee(price, count):
    """A fee's price is cents for each, or a table."""
    return price.of(count) if isinstance(price, Price) else price * count


class Allowance(NamedTuple):
    """Credit that is granted each period."""

    cents: int
    rolls_over: bool


class Plan(NamedTuple):
    """An add-on is one too, whose seats are how many are held."""

    months: int
    usage_months: int
    # Also the amount of its price in Stripe.
    seat_price: int
    usage: dict
    currency: str
    # Whether a change to it prices the whole period, not only what is used from then on.
    reprices: bool
    base_price: int = 0
    # If set, we charge by it and not by `seat_price`.
    seat_tiers: Price | None = None
    prepaid: Allowance | None = None
