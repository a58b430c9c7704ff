"""The customers, what they owe by plain arithmetic, and what their invoices say."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

from tests.books import plan

OURS, STRIPES = 60, 6
SEAT_PRICE = Decimal(10)
# Over a cent a unit, so that one event too many or too few always shows.
UNIT_PRICES = {"envelopes": Decimal("0.0125"), "calls": Decimal("0.035")}


class Subscriber(NamedTuple):
    start: datetime
    seats: int
    stripe_id: str | None = None

    def periods_until(self, instant):
        months = 0
        while (start := self.start + relativedelta(months=months)) <= instant:
            yield start
            months += 1


def subscribe_everyone(books, stripe, random):
    """By customer. Ours renew all through the month."""
    books.catalog(plan(seat_price=SEAT_PRICE, **{m: str(p) for m, p in UNIT_PRICES.items()}))
    now, subscribers = stripe.now().replace(microsecond=0), {}
    for number in range(OURS):
        name, seats = f"ours-{number}", random.randint(1, 9)
        start = now - timedelta(seconds=random.randrange(27 * 86_400))
        books.subscribe(name, name, start=start.isoformat(), seats=seats)
        subscribers[name] = Subscriber(start, seats)
    # Workers leave one that was never billed, and is far behind, to a person.
    books.sweep()
    price = stripe.create_price(int(SEAT_PRICE * 100), id="price_team")
    for number in range(STRIPES):
        name, seats = f"stripes-{number}", random.randint(1, 9)
        tags = {"onerater_subscription": name, "onerater_customer": name}
        stripe_id = stripe.subscribe(stripe.create_customer(), price, seats, metadata=tags)
        subscribers[name] = Subscriber(now, seats, stripe_id)
    return subscribers


def seats_owed(subscribers, now):
    """Amounts by customer, the start of the period, and what they are for."""
    return {
        (name, start, "seats"): subscriber.seats * SEAT_PRICE
        for name, subscriber in subscribers.items()
        for start in subscriber.periods_until(now)
    }


def usage_owed(subscribers, events):
    units = Counter()
    for event in events:
        name, time = event["customer"], datetime.fromisoformat(event["time"])
        *_, start = subscribers[name].periods_until(time)
        units[name, start, event["meter"]] += event.get("value", 1)
    return {
        key: (count * UNIT_PRICES[key[2]]).quantize(Decimal("0.01"), ROUND_HALF_UP)
        for key, count in units.items()
    }


def billed(subscribers, books, stripe):
    """The same, from our issued invoices and from those that Stripe has finalised."""
    amounts = Counter()
    for invoice in books.invoices(issuer="onerater"):
        for line in invoice.lines:
            key = invoice.customer, line.period_start, line.meter or "seats"
            amounts[key] += Decimal(line.amount)
    for name, subscriber in subscribers.items():
        for line in _lines_in_stripe(stripe, subscriber.stripe_id) if subscriber.stripe_id else ():
            start = datetime.fromtimestamp(line["period"]["start"], UTC)
            meter = next((m for m in UNIT_PRICES if m in line["description"].lower()), "seats")
            amounts[name, start, meter] += Decimal(line["amount"]).scaleb(-2)
    return dict(amounts)


def _lines_in_stripe(stripe, stripe_id):
    for invoice in stripe.invoices(customer=stripe.subscription(stripe_id)["customer"]):
        if invoice["status"] not in ("draft", "void"):
            yield from invoice["lines"]["data"]
