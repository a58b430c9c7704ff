"""A contract's terms in words."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from onerater.rating.prices import Tier
from onerater.rating.rates import in_words
from onerater.subscriptions.phases import Minimum, Phase

_DISCOUNTED = {"fees": "fees", "usage": "usage", "all": "fees and usage"}
_PRICED = {"unit": " each", "package": " a package"}
_RATES_WORDED_MAX = 5


def local_time(instant: datetime, zone: str) -> str:
    """Writes it as a contract would: a bare day if it is midnight in the zone."""
    local = instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    return local.isoformat(" ").removesuffix(" 00:00:00")


def phase_in_words(phase: Phase, currency: str, zone: str) -> Iterator[str]:
    """Yields a phrase for each of its terms."""
    if phase.is_paused:
        yield "paused: no fees"
    if phase.plan:
        yield f"plan {phase.plan}"
    if phase.seats is not None:
        yield f"seats: {phase.seats}"
    if phase.seat_price is not None:
        yield f"{phase.seat_price:f} {currency} a seat"
    if phase.base_price is not None:
        yield f"base fee {phase.base_price:f} {currency}"
    for addon, count in phase.addons.items():
        price = phase.addon_prices.get(addon)
        yield f"add-on {addon}: {count}" + ("" if price is None else f" at {price:f} {currency}")
    for meter, keys in phase.usage.items():
        yield f"usage of {meter}: {'; '.join(_price_in_words(keys.named(), currency))}"
    for each in phase.discounts:
        off = f"{each.percent:f}%" if each.percent else f"{each.amount:f} {currency} each period"
        yield f"{off} off {_DISCOUNTED[each.on]}"
    if phase.minimum:
        yield _minimum_in_words(phase.minimum, currency, zone)
    if prepaid := phase.prepaid:
        unused = "rolls over" if prepaid.roll_over else "does not roll over"
        yield f"credit of {prepaid.amount:f} {currency} each period, which {unused}"


def _price_in_words(keys: Mapping[str, Any], currency: str) -> Iterator[str]:
    model, size = keys.get("model"), keys.get("size")
    if "price" in keys:
        unit = f" for each {size:,f}" if size else _PRICED.get(model or "", "")
        yield f"{keys['price']:f} {currency}{unit}"
    elif size:
        yield f"packages of {size:,f}"
    elif "tiers" in keys:
        tiers = ", ".join(_tier_in_words(tier) for tier in keys["tiers"])
        yield f"{model or ''} tiers in {currency}: {tiers}".strip()
    elif model:
        yield f"{model} price"
    if "included" in keys:
        yield f"{keys['included']:,f} free"
    if "included_per_seat" in keys:
        yield f"{keys['included_per_seat']:,f} free for each seat"
    if (rates := keys.get("rates")) == ():
        yield "no rates"
    for rate in (rates or ())[:_RATES_WORDED_MAX]:
        named = {key: value for key, value in rate if key in rate.model_fields_set}
        yield f"for {in_words(rate.where)}, {', '.join(_price_in_words(named, currency))}"
    if rates and len(rates) > _RATES_WORDED_MAX:
        yield f"{len(rates)} rates in all"


def _tier_in_words(tier: Tier) -> str:
    flat = f" plus {tier.flat:f} flat" if tier.flat else ""
    return f"{tier.price:f}{flat} " + (f"up to {tier.up_to:,f}" if tier.up_to else "beyond")


def _minimum_in_words(minimum: Minimum, currency: str, zone: str) -> str:
    span = "each period"
    if minimum.start and minimum.end:
        span = f"from {local_time(minimum.start, zone)} to {local_time(minimum.end, zone)}"
    return f"at least {minimum.amount:f} {currency} of {_DISCOUNTED[minimum.counts]} {span}"
