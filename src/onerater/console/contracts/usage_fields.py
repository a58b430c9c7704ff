"""The fields of a phase's usage price, with its tiers and rates."""

from collections.abc import Mapping
from dataclasses import replace

from onerater.catalog.model import Meter
from onerater.console.contracts.inputs import entry, select, tick
from onerater.console.rate_fields import rates_field
from onerater.console.rows import Buttons, Group, Item, Row

_MODELS = {
    "unit": "Each unit",
    "package": "Each package",
    "graduated": "Graduated tiers",
    "volume": "Volume tiers",
}


def usage_group(usage: Row, number: int, meters: Mapping[str, Meter]) -> Group:
    choices = {"": "Choose"} | {name: meter.name or name for name, meter in meters.items()}
    items: list[Item] = [
        select(usage, "meter", "Meter", choices, is_required=True),
        *_price(usage, {"": "As before"} | _MODELS),
    ]
    chosen = meters.get(usage.get("meter") or "")
    dimensions = [d for each in ([chosen] if chosen else meters.values()) for d in each.dimensions]
    if dimensions or usage.rows("rates") or usage.get("unit_rates") or usage.get("no_rates"):
        listed = rates_field(f"{usage.place}unit_rates")
        items += [
            replace(listed, value=usage.get("unit_rates")),
            *(_rate(rate, n) for n, rate in enumerate(usage.rows("rates"), 1)),
            Buttons([usage.adding("rates", "Add rate with tiers, packages or free units")]),
            tick(usage, "no_rates", "No rates: this one price is for all events"),
        ]
    hint = "Fill in only what changes."
    return Group(f"Usage price {number}", usage.place, items, "box", hint, is_removable=True)


def _rate(rate: Row, number: int) -> Group:
    where = entry(rate, "where", "For events with", "text", hint="As in country=DE")
    items = [replace(where, is_required=True), *_price(rate, _MODELS)]
    return Group(f"Further rate {number}", rate.place, items, "box", is_removable=True)


def _price(price: Row, models: Mapping[str, str]) -> list[Item]:
    tiers = price.rows("tiers")
    return [
        select(price, "model", "Priced by", models),
        entry(price, "price", "Price", hint="For a unit or a package."),
        entry(price, "included", "Free units"),
        entry(price, "included_per_seat", "Free units for each seat"),
        entry(price, "size", "Units in a package"),
        *(_tier(tier, n, is_last=n == len(tiers)) for n, tier in enumerate(tiers, 1)),
        Buttons([price.adding("tiers", "Add tier")]),
    ]


def _tier(tier: Row, number: int, *, is_last: bool) -> Group:
    items = [
        entry(tier, "up_to", "Up to", hint="Empty in the last tier." if is_last else ""),
        entry(tier, "price", "Unit price"),
        entry(tier, "flat", "Flat fee"),
    ]
    hint = "Graduated: each unit costs what its own tier does. Volume: what the total's tier does."
    hint = hint if number == 1 else ""
    return Group(f"Tier {number}", tier.place, items, "line", hint, is_removable=True)
