"""Random plans for the model, and the same plans as the catalog file that a user would write."""

from decimal import Decimal
from fractions import Fraction

from tests.books import plan
from tests.simulation.model import AGGREGATIONS, Plan, Price

METERED_PRICE = "price_calls"
_INTERVALS = {1: "month", 3: "quarter", 12: "year"}
# Only a customer's second subscription is on it, and it may be in another currency than the rest.
SIDE_PLAN = "side"
# Sold in Stripe beside a monthly plan: a product with usage of its own, and one with none.
SECOND_PLAN, ADD_ON_PRICE = "fax", "price_support"
_MONTHS = {
    "team": (1, 1),
    "plus": (1, 1),
    "quarterly": (3, 3),
    "annual": (12, 1),
    SIDE_PLAN: (1, 1),
    SECOND_PLAN: (1, 1),
}
_PLACES = {"EUR": 2, "USD": 2, "JPY": 0}


def decimal(number):
    return Decimal(number.numerator) / number.denominator


def money(cents, currency):
    return f"{decimal(cents).scaleb(-_PLACES[currency]):f}"


def cents_of(amount, currency):
    cents = Decimal(amount).scaleb(_PLACES[currency])
    assert cents == int(cents), f"{amount} is finer than {currency}"
    return int(cents)


def random_plans(random, currency, side_currency):
    plans = {}
    for name, months in _MONTHS.items():
        meters = [meter for meter in AGGREGATIONS if (meter == "faxes") == (name == SECOND_PLAN)]
        usage = {meter: _random_price(random) for meter in meters}
        if name == "plus" and random.random() < 0.5:
            del usage["senders"]
        seat_price = random.randint(300, 3000) * months[0]
        sold_in = side_currency if name == SIDE_PLAN else currency
        plans[name] = Plan(*months, seat_price, usage, sold_in, random.random() < 0.2)
    return plans


def _random_price(random):
    def tier(up_to, flat=0):
        return up_to, Fraction(random.randint(1, 9999), random.choice([100, 1000])), flat

    model = random.choice(["unit", "package", "graduated", "volume"])
    tiers = (tier(None),)
    if model in ("graduated", "volume"):
        tiers = tuple(tier(up_to, random.choice([0, 0, 150])) for up_to in (2, 40, None))
    return Price(model, random.choice([0, 0, 1, 10]), tiers, random.randint(2, 9))


def meters_toml(*, names_metered_price):
    text = "[meters]\n"
    for meter, aggregation in AGGREGATIONS.items():
        is_named = names_metered_price and meter == "calls"
        prices = f', stripe_prices = ["{METERED_PRICE}"]' if is_named else ""
        text += f'{meter} = {{ aggregation = "{aggregation}"{prices} }}\n'
    return text


def plans_toml(plans, first_currency=None):
    """With `first_currency`, each plan is sold in that too, at prices that nobody is to pay."""
    return [_plan_toml(name, terms, first_currency) for name, terms in plans.items()]


def _plan_toml(name, terms, first_currency):
    seat_price, interval = money(terms.seat_price, terms.currency), _INTERVALS[terms.months]
    usage = {meter: _price_toml(price, terms.currency) for meter, price in terms.usage.items()}
    more = f'usage_interval = "{_INTERVALS[terms.usage_months]}"'
    if terms.reprices:
        more += '\non_plan_change = "reprice"'
    if first_currency is None:
        return plan(name, seat_price, interval, terms.currency, more, **usage)
    table = f"currencies.{terms.currency}"
    more += f'\n{table}.seat_price = "{seat_price}"'
    more += "".join(f"\n{table}.usage.{meter} = {{ {price} }}" for meter, price in usage.items())
    return plan(name, "77", interval, first_currency, more, **dict.fromkeys(usage, "7"))


def _price_toml(price, currency):
    text = f'model = "{price.model}", included = {price.included}, '
    if price.model in ("unit", "package"):
        size = f", size = {price.size}" if price.model == "package" else ""
        return f'{text}price = "{money(price.tiers[0][1], currency)}"{size}'
    tiers = []
    for up_to, rate, flat in price.tiers:
        limit = f"up_to = {up_to}, " if up_to else ""
        amounts = f'price = "{money(rate, currency)}", flat = "{money(flat, currency)}"'
        tiers.append(f"{{ {limit}{amounts} }}")
    return f"{text}tiers = [{', '.join(tiers)}]"
