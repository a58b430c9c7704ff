"""Short ways to the states that the simulator's tests start from."""

from datetime import UTC, datetime, timedelta

HOUR = timedelta(hours=1)
DAY = timedelta(days=1)


def at(month, day=1, hour=0, year=2027):
    return datetime(year, month, day, hour, tzinfo=UTC)


def unix(*date, **keywords):
    return int(at(*date, **keywords).timestamp())


def subscribe(sim, card="good", amount=3100, **params):
    return sim.subscribe(sim.create_customer(card), sim.create_price(amount), **params)


def customer_in(sim, country, **params):
    return sim.create_customer(address={"country": country}, **params)


def subscribe_with_tax(sim, customer=None, currency="eur", **price):
    """A subscription to 100.00 a month under Stripe Tax."""
    customer, price = customer or customer_in(sim, "DE"), sim.create_price(10000, currency, **price)
    return sim.subscribe(customer, price, automatic_tax={"enabled": True})


def renewal_draft(sim, **params):
    subscription = subscribe(sim, **params)
    sim.advance_to(at(2))
    return latest(sim, subscription)


def latest(sim, subscription):
    return sim.invoices(subscription=subscription)[-1]


def one_off(sim, *line_amounts, card="good", customer=None, **params):
    customer = customer or sim.create_customer(card)
    invoice = sim.client.v1.invoices.create({"customer": customer, **params})
    if line_amounts:
        sim.client.v1.invoices.add_lines(invoice.id, lines(*line_amounts))
    return invoice.id


def lines(*line_amounts):
    return {"lines": [{"amount": amount} for amount in line_amounts]}


def amounts(invoice):
    return [line["amount"] for line in invoice["lines"]["data"]]


def period(sim, subscription):
    item = sim.subscription(subscription)["items"]["data"][0]
    return item["current_period_start"], item["current_period_end"]
