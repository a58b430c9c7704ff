"""The fields that choose a subscription's plan and add-ons."""

from collections.abc import Mapping
from decimal import Decimal

from pydantic import BaseModel

from onerater.catalog.plans import Addon, Plan
from onerater.changes.creation import Seats
from onerater.console import formats, queries
from onerater.console.fields import Field, Typed, heading
from onerater.core.engine import Engine


class _Count(BaseModel):
    count: Seats


def plan_choices(engine: Engine, currency: str | None = None) -> dict[str, str]:
    return {
        name: f"{plan.name or name}: {_fees(plan, 'a seat')} each {plan.interval}"
        for name, listed in queries.plans_on_sale(engine).items()
        if (plan := listed.in_currency(currency or listed.currency)) and plan.can_be_billed_by_us
    }


def addon_fields(
    engine: Engine, currency: str | None = None, present: Mapping[str, int] | None = None
) -> list[Field]:
    """Returns a field for each add-on on sale, and for each that is `present` already."""
    on_sale: dict[str, Addon] = queries.addons_on_sale(engine)
    labels = {name: (name, "No longer on sale.") for name in present or ()}
    for name, addon in on_sale.items():
        priced = addon.as_plan().in_currency(currency or addon.currency)
        if priced and priced.can_be_billed_by_us:
            labels[name] = (
                addon.name or name,
                f"{_fees(priced, 'for one')} each {addon.interval}.",
            )
    fields = []
    for name, (label, hint) in labels.items():
        now = "" if present is None else f"Now {present.get(name, 0)}. "
        hint = now + formats.capitalised(hint)
        fields.append(Field(f"addon:{name}:count", label, "number", hint=hint, width=3))
    about = "How many of each." if present is None else "0 removes one. No change, if empty."
    return [heading("Add-ons", about), *fields] if fields else []


def typed_addons(typed: Typed) -> dict[str, int]:
    prefixes = [name.removesuffix("count") for name in typed if name.startswith("addon:")]
    return {
        prefix.removeprefix("addon:").removesuffix(":"): typed.read(_Count, prefix).count
        for prefix in prefixes
    }


def _fees(plan: Plan, unit: str) -> str:
    fees = [formats.money(plan.base_price, plan.currency)] if plan.base_price else []
    if plan.seat_price is not None and not isinstance(plan.seat_price, Decimal):
        fees.append("tiered prices")
    elif plan.seat_price or not fees:
        fees.append(f"{formats.money(plan.seat_price or '0', plan.currency)} {unit}")
    return " and ".join(fees)
