"""Fills in what each written phase inherits from the one before."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from onerater.errors import InvalidInputError
from onerater.rating.discounts import Discount
from onerater.rating.periods import parse_time
from onerater.rating.prices import PriceKeys
from onerater.subscriptions.contract import Contract, PhaseTerms
from onerater.subscriptions.phases import Minimum, Phase, Prepaid

_PLAIN_KEYS = ("plan", "seats", "seat_price", "base_price", "addons", "addon_prices")
_CLEARABLE = (*_PLAIN_KEYS[2:], "discounts", "minimum", "prepaid", "usage")


def fault(key: str, remedy: str) -> InvalidInputError:
    return InvalidInputError(f"The contract is not valid:\n  {key}: {remedy}")


def written_phases(contract: Contract, zone: str) -> list[Phase]:
    """Returns a phase for each that is written, with what it inherits."""
    starts = [parse_time(written.start, zone) for written in contract.phases]
    ends: Sequence[datetime | None] = [*starts[1:], None]
    phases: list[Phase] = []
    terms: dict[str, Any] = {}
    for number, (written, start, end) in enumerate(
        zip(contract.phases, starts, ends, strict=True), 1
    ):
        if end is not None and end <= start:
            raise fault(f"phases[{number + 1}].start", "must be after that of the phase before")
        terms = _without(terms, written.clear, f"phases[{number}].clear")
        terms = terms | _named(written, terms.get("usage", {}))
        phases.append(Phase(start, end, number, **terms))
    return phases


def _without(terms: dict[str, Any], cleared: Sequence[str], key: str) -> dict[str, Any]:
    kept = dict(terms)
    for path in cleared:
        name, _, item = path.partition(".")
        if name not in _CLEARABLE:
            raise fault(key, f"{path!r} cannot be cleared; use {', '.join(_CLEARABLE)}")
        inherited = kept.get(name)
        if item and isinstance(inherited, dict) and item in inherited:
            kept[name] = {each: value for each, value in inherited.items() if each != item}
        elif not item and inherited not in (None, {}, ()):
            del kept[name]
        else:
            raise fault(key, f"the phase inherits no {path}")
    return kept


def _named(written: PhaseTerms, usage: dict[str, PriceKeys]) -> dict[str, Any]:
    named = {key: value for key in _PLAIN_KEYS if (value := getattr(written, key)) is not None}
    if written.addons is not None:
        named["addons"] = {name: count for name, count in written.addons.items() if count}
    if written.discounts is not None:
        named["discounts"] = tuple(Discount(**dict(each)) for each in written.discounts)
    if written.minimum:
        named["minimum"] = Minimum(**dict(written.minimum))
    if written.prepaid:
        named["prepaid"] = Prepaid(**dict(written.prepaid))
    changed = {meter: _merged(usage.get(meter), keys) for meter, keys in written.usage.items()}
    return named | {"usage": usage | changed}


def _merged(inherited: PriceKeys | None, keys: PriceKeys) -> PriceKeys:
    """Lays keys over inherited ones. Those of one price model mean nothing to another."""
    if inherited is None:
        return keys
    kept = inherited.named()
    if keys.model not in (None, inherited.model):
        own = {"unit": {"price"}, "package": {"price", "size"}}.get(keys.model or "", {"tiers"})
        ended = {"price", "size", "tiers"} - (own if inherited.model is None else set())
        kept = {key: value for key, value in kept.items() if key not in ended}
    return PriceKeys(**kept | keys.named())
