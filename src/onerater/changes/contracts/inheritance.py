"""What a written phase makes of the terms that it inherits."""

from collections.abc import Sequence
from typing import Any

from onerater.changes.contracts.faults import fault
from onerater.rating.discounts import Discount
from onerater.rating.price_keys import PriceKeys
from onerater.subscriptions.contract import PhaseTerms
from onerater.subscriptions.phases import Minimum, Prepaid

# Fields of a `Phase`, by name. One that is missing has its default.
Terms = dict[str, Any]

_PLAIN_KEYS = ("plan", "seats", "seat_price", "base_price", "addons", "addon_prices")
_CLEARABLE = (*_PLAIN_KEYS[2:], "discounts", "minimum", "prepaid", "usage")
_KEYS_OF_MODEL = {
    "unit": {"price"},
    "package": {"price", "size"},
    "graduated": {"tiers"},
    "volume": {"tiers"},
}


def terms_after(inherited: Terms, written: PhaseTerms, number: int) -> Terms:
    kept = _without(inherited, written.clear, f"phases[{number}].clear")
    return kept | _named(written, kept) | {"number": number}


def _without(terms: Terms, cleared: Sequence[str], key: str) -> Terms:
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


def _named(written: PhaseTerms, kept: Terms) -> Terms:
    named = {key: value for key in _PLAIN_KEYS if (value := getattr(written, key)) is not None}
    if written.addons is not None:
        named["addons"] = {name: count for name, count in written.addons.items() if count}
    if written.addon_prices is not None:
        named["addon_prices"] = kept.get("addon_prices", {}) | written.addon_prices
    if written.discounts is not None:
        named["discounts"] = tuple(Discount(**dict(each)) for each in written.discounts)
    if written.minimum:
        named["minimum"] = Minimum(**dict(written.minimum))
    if written.prepaid:
        named["prepaid"] = Prepaid(**dict(written.prepaid))
    usage = kept.get("usage", {})
    changed = {meter: _merged(usage.get(meter), keys) for meter, keys in written.usage.items()}
    return named | {"usage": usage | changed}


def _merged(inherited: PriceKeys | None, keys: PriceKeys) -> PriceKeys:
    """Lays keys over inherited ones. Those of one price model mean nothing to another."""
    if inherited is None:
        return keys
    kept = inherited.named()
    if keys.model and keys.model != inherited.model:
        # Keys inherited without a model are of the plan's, which may be the one named now.
        fitting = set() if inherited.model else _KEYS_OF_MODEL[keys.model]
        ended = set().union(*_KEYS_OF_MODEL.values()) - fitting
        kept = {key: value for key, value in kept.items() if key not in ended}
    return PriceKeys(**kept | keys.named())
