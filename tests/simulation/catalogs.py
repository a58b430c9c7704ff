"""Random plans for the model, and the same plans as the catalog file that a user would write."""

from decimal import Decimal
from fractions import Fraction

from tests.simulation.model.catalog import AGGREGATIONS, Allowance, Plan, Price

METERED_PRICE = "price_calls"
_INTERVALS = {1: "month", 3: "quarter", 12: "year"}
# Only a customer's second subscription is on it, and it may be in another currency than the rest.
SIDE_PLAN = "side"
# Sold in Stripe beside a monthly plan: a product with usage of its own, and one with none.
SECOND_PLAN, ADD_ON_PRICE = "fax", "price_support"
# Those in Stripe that are neither a plan's seats nor an add-on of the catalog's.
OTHER_PRICES = (METERED_PRICE, ADD_ON_PRICE, f"price_{SECOND_PLAN}")
_MONTHS = {
    "team": (1, 1),
    "plus": (1, 1),
    "quarterly": (3, 3),
    "annual": (12, 1),
    SIDE_PLAN: (1, 1),
    SECOND_PLAN: (1, 1),
}
# By the months that each is sold for. Only the fax line has usage.
ADDONS = {"sso": 1, "fax_line": 1, "training": 12}
PROPERTIES = {"country": ("DE", "FR", "US"), "route": ("premium", "basic")}
_RATES = (
    (("country", "DE"),),
    (("country", "FR"),),
    (("country", "DE"), ("route", "premium")),
)
_PLACES = {"EUR": 2, "USD": 2, "JPY": 0}


def decimal(number):
    return Decimal(number.numerator) / number.denominator


def money(cents, currency):
    return f"{decimal(cents).scaleb(-_PLACES[currency]):f}"


def cents_of(amount, currency):
    cents = Decimal(amount).scaleb(_PLACES[currency])
    assert cents == int(cents), f"{amount} is finer than {currency}"
    return int(cents)


def addons_for(plan):
    months = None if plan == SIDE_PLAN else _MONTHS[plan][0]
    return [name for name in ADDONS if ADDONS[name] == months]


def random_plans(random, currency, side_currency, has_terms):
    plans = {}
    for name, months in _MONTHS.items():
        meters = [meter for meter in AGGREGATIONS if (meter == "faxes") == (name == SECOND_PLAN)]
        usage = {meter: _random_price(random) for meter in meters}
        if name == "plus" and random.random() < 0.5:
            del usage["senders"]
        seat_price = random.randint(300, 3000) * months[0]
        sold_in = side_currency if name == SIDE_PLAN else currency
        plans[name] = Plan(*months, seat_price, usage, sold_in, random.random() < 0.2)
    return _with_terms(random, plans, currency) if has_terms else plans


def _with_terms(random, plans, currency):
    for name, months in ADDONS.items():
        usage = {"faxes": _random_price(random)} if name == "fax_line" else {}
        plans[name] = Plan(months, months, random.randint(300, 3000), usage, currency, False)
    for name, terms in plans.items():
        changes = {"usage": {m: _with_rates(random, price) for m, price in terms.usage.items()}}
        if random.random() < 0.25:
            tiers = ((2, terms.seat_price, 0), (None, terms.seat_price * 3 // 4, 250))
            changes["seat_tiers"] = Price(random.choice(["graduated", "volume"]), 0, tiers)
        if name in _MONTHS and name != SECOND_PLAN:
            changes["base_price"] = random.choice([0, random.randint(500, 9000)])
            if random.random() < 0.1:
                changes["prepaid"] = Allowance(random.randint(100, 3000), random.random() < 0.5)
        plans[name] = terms._replace(**changes)
    return plans


def _with_rates(random, price):
    chosen = random.sample(_RATES, random.choice([0, 0, 1, 3]))
    rates = tuple((where, _random_price(random)) for where in chosen)
    return price._replace(included_per_seat=random.choice([0, 0, 0, 1]), rates=rates)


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
        prices += f", dimensions = {list(PROPERTIES)}"
        text += f'{meter} = {{ aggregation = "{aggregation}"{prices} }}\n'
    return text


def plans_toml(plans, first_currency=None):
    """With `first_currency`, each plan is sold in that too, at prices that nobody is to pay."""
    return [_plan_toml(name, terms, first_currency) for name, terms in plans.items()]


def _plan_toml(name, terms, first_currency):
    text = f"[{'addons' if name in ADDONS else 'plans'}.{name}]\n"
    text += f'currency = "{first_currency or terms.currency}"\nstripe_prices = ["price_{name}"]\n'
    text += f'interval = "{_INTERVALS[terms.months]}"\n'
    if name not in ADDONS:
        text += f'usage_interval = "{_INTERVALS[terms.usage_months]}"\n'
    if terms.reprices:
        text += 'on_plan_change = "reprice"\n'
    for key, price, decoy in _prices_toml(name, terms):
        if first_currency:
            text += f"{key} = {decoy}\ncurrencies.{terms.currency}."
        text += f"{key} = {price}\n"
    return text


def _prices_toml(name, terms):
    """Each key with its price, and with one that nobody is to pay."""
    each = f'"{money(terms.seat_price, terms.currency)}"'
    if terms.seat_tiers:
        each = f"{{ {_price_toml(terms.seat_tiers, terms.currency)} }}"
    yield "price" if name in ADDONS else "seat_price", each, '"77"'
    if terms.base_price:
        yield "base_price", f'"{money(terms.base_price, terms.currency)}"', '"77"'
    if prepaid := terms.prepaid:
        amount, rolls_over = money(prepaid.cents, terms.currency), str(prepaid.rolls_over).lower()
        yield "prepaid", f'{{ amount = "{amount}", roll_over = {rolls_over} }}', '{ amount = "77" }'
    for meter, price in terms.usage.items():
        table = f"{{ {_price_toml(price, terms.currency)} }}"
        yield f"usage.{meter}", table, '{ model = "unit", price = "7" }'


def _rate_toml(where, price, currency):
    keys = ", ".join(f'{key} = "{value}"' for key, value in where)
    return f"{{ where = {{ {keys} }}, {_price_toml(price, currency)} }}"


def _price_toml(price, currency):
    text = f'model = "{price.model}", included = {price.included}, '
    if price.included_per_seat:
        text += f"included_per_seat = {price.included_per_seat}, "
    if price.rates:
        text += f"rates = [{', '.join(_rate_toml(*rate, currency) for rate in price.rates)}], "
    if price.model in ("unit", "package"):
        size = f", size = {price.size}" if price.model == "package" else ""
        return f'{text}price = "{money(price.tiers[0][1], currency)}"{size}'
    tiers = []
    for up_to, rate, flat in price.tiers:
        limit = f"up_to = {up_to}, " if up_to else ""
        amounts = f'price = "{money(rate, currency)}", flat = "{money(flat, currency)}"'
        tiers.append(f"{{ {limit}{amounts} }}")
    return f"{text}tiers = [{', '.join(tiers)}]"
