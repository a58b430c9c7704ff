"""A contract's terms in words."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from onerater.core.activity import as_phrase
from onerater.subscriptions.phases import Minimum, Phase

_DISCOUNTED = {"fees": "fees", "usage": "usage", "all": "fees and usage"}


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
        yield f"{meter}: {as_phrase(keys.model_dump(mode='json', exclude_unset=True))}"
    for each in phase.discounts:
        off = f"{each.percent:f}%" if each.percent else f"{each.amount:f} {currency} each period"
        yield f"{off} off {_DISCOUNTED[each.on]}"
    if phase.minimum:
        yield _minimum_in_words(phase.minimum, currency, zone)
    if prepaid := phase.prepaid:
        unused = "rolls over" if prepaid.roll_over else "does not roll over"
        yield f"credit of {prepaid.amount:f} {currency} each period, which {unused}"


def _minimum_in_words(minimum: Minimum, currency: str, zone: str) -> str:
    span = "each period"
    if minimum.start and minimum.end:
        span = f"from {local_time(minimum.start, zone)} to {local_time(minimum.end, zone)}"
    return f"at least {minimum.amount:f} {currency} of {_DISCOUNTED[minimum.counts]} {span}"
