"""Random contracts for the model, and the same contracts as a user would write them."""

from datetime import timedelta
from fractions import Fraction

from tests.simulation.catalogs import addons_for, decimal, money
from tests.simulation.model.catalog import Allowance
from tests.simulation.model.contract import inheriting
from tests.simulation.model.subscription import NO_PHASE, Discount, Minimum

_METERS = ("envelopes", "envelopes", "mailboxes", "domains", "gigabytes")
_FEE_KEYS = {"base": "base_price", "seats": "seat_price"}


def random_moment(random, boundaries, since):
    """After `since`: as often at one of the boundaries as inside a period."""
    inside = since + timedelta(seconds=random.randint(1, 35 * 86400))
    return random.choice([inside, min((b for b in boundaries if b > since), default=inside)])


def random_usage_terms(random, *, with_fees):
    def discount():
        on = random.choice(["fees", "usage", "all"] if with_fees else ["usage"])
        if random.random() < 0.6:
            return Discount(on, percent=Fraction(random.choice([50, 125, 200, 333, 1000]), 10))
        return Discount(on, cents=random.choice([300, 3000, 30_000]) + random.randrange(100))

    def minimum():
        cents = random.choice([500, 5000, 20_000]) + random.randrange(1000)
        per = random.choice(["period", "period", "phase"])
        return Minimum(cents, per, random.choice(["usage", "usage", "all"]))

    def price_keys():
        if random.random() < 0.3:
            return {"included": random.choice([0, 5, 50])}
        return {"model": "unit", "tiers": ((None, Fraction(random.randint(1, 999), 10), 0),)}

    return _some_of(
        random,
        discounts=(0.6, tuple(discount() for _ in range(random.choice([0, 1, 1, 1, 2])))),
        minimum=(0.5, random.choice([minimum(), minimum(), minimum(), None])),
        prepaid=(0.2, random.choice([random_allowance(random), random_allowance(random), None])),
        usage=(0.5, {random.choice(_METERS): random.choice([price_keys(), price_keys(), None])}),
    )


def random_fee_terms(random, plan):
    item = random.choice(["base", "seats", *addons_for(plan)])
    return _some_of(
        random,
        seats=(0.4, random.randint(1, 9)),
        addons=(0.5, random_addons(random, plan)),
        fee_prices=(0.4, {item: random.choice([random.randint(100, 9000)] * 3 + [None])}),
    )


def random_addons(random, plan):
    return tuple((name, random.randint(1, 5)) for name in addons_for(plan) if random.random() < 0.6)


def random_allowance(random):
    return Allowance(random.choice([200, 2000]) + random.randrange(100), random.random() < 0.5)


def _some_of(random, **choices):
    return {key: value for key, (odds, value) in choices.items() if random.random() < odds}


def without_contradictions(contract, owes):
    """Mends what the manual says is refused."""
    named, phase, renewals = {}, NO_PHASE, contract.renewals(owes.zone)
    for start in sorted({*contract.named, *renewals}):
        keys = _clearing_only_what_is_inherited(contract.named.get(start, {}), phase)
        if "discounts" in keys and owes.term_at(start).plan == "annual":
            keys["discounts"] = tuple(
                each._replace(on="fees") if each.cents and each.on == "all" else each
                for each in keys["discounts"]
            )
        if keys.get("minimum") and owes.term_at(start).plan == "annual" and owes.fees_in_arrears:
            keys["minimum"] = keys["minimum"]._replace(counts="usage")
        if start in renewals and phase.start not in renewals and _has_phase_minimum(phase):
            keys = {"minimum": phase.minimum} | keys
        if keys or start in contract.named:
            named[start] = keys
        phase = inheriting(phase, start, keys)
    has_end = renewals or start < (contract.committed_until or start)
    if _has_phase_minimum(phase) and not has_end:
        named[start]["minimum"] = phase.minimum._replace(per="period")
    contract = contract._replace(named=named)
    if contract.uplift and not any(
        phase.minimum or phase.fee_prices or any("tiers" in keys for keys in phase.usage.values())
        for phase in contract.phases(owes.zone)
        if phase.start in renewals
    ):
        return contract._replace(uplift=0)
    return contract


def _has_phase_minimum(phase):
    return phase.minimum and phase.minimum.per == "phase"


def _clearing_only_what_is_inherited(named, phase):
    keys = {key: value for key, value in named.items() if value is not None or getattr(phase, key)}
    for table in keys.keys() & {"usage", "fee_prices"}:
        inherited = getattr(phase, table)
        keys[table] = {key: v for key, v in keys[table].items() if v or inherited.get(key)}
    return keys


def contract_keys(contract, owes):
    """The file's keys."""
    keys = {"subscription": owes.name, "customer": owes.customer, "currency": owes.currency}
    keys |= {"committed_until": contract.committed_until, "phases": []}
    keys["pauses"] = [{"start": start, "end": end} for start, end in contract.pauses]
    if contract.uplift is not None:
        keys["renewal"] = {"months": 1, "uplift_percent": str(contract.uplift)}
    for start, named in sorted(contract.named.items()):
        phase = dict(_phase_keys(named, lambda cents: money(cents, owes.currency)))
        clear = [key for key, value in phase.items() if value is None]
        keys["phases"].append({"start": start, "clear": clear})
        for path in (key for key in phase if key not in clear):
            table, _, key = path.rpartition(".")
            within = keys["phases"][-1].setdefault(table, {}) if table else keys["phases"][-1]
            within[key] = phase[path]
    return keys


def _phase_keys(named, amount):
    for key, value in named.items():
        match key, value:
            case "usage", _:
                for meter, keys in value.items():
                    yield f"usage.{meter}", keys and _price_keys(keys, amount)
            case "fee_prices", _:
                for item, cents in value.items():
                    yield _FEE_KEYS.get(item, f"addon_prices.{item}"), cents and amount(cents)
            case "addons", _:
                yield key, dict(value)
            case "discounts", _:
                yield key, [_discount_keys(discount, amount) for discount in value]
            case _, Minimum(cents, per, counts):
                yield key, {"amount": amount(cents), "per": per, "counts": counts}
            case _, Allowance(cents, rolls_over):
                yield key, {"amount": amount(cents), "roll_over": rolls_over}
            case _:
                yield key, value


def _price_keys(keys, amount):
    return {"model": "unit", "price": amount(keys["tiers"][0][1])} if "tiers" in keys else keys


def _discount_keys(discount, amount):
    if discount.cents:
        return {"on": discount.on, "amount": amount(discount.cents)}
    return {"on": discount.on, "percent": str(decimal(discount.percent))}
