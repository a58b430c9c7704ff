"""What the form holds for a stored contract, and for two people's changes to one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onerater.console.rows import Draft
from onerater.rating.rates import rate_key
from onerater.subscriptions.contract import Contract

Written = Mapping[str, Any]

CLEAR = "clear:"
PRICE_LEAVES = ("model", "price", "size", "included", "included_per_seat")
_PARTS = {
    "po_number": "the PO number",
    "spend_threshold": "the spend threshold",
    "committed_until": "the committed term",
    "months": "the renewal",
    "uplift_percent": "the uplift",
    "notice_days": "the notice",
    "pauses": "the pauses",
}


def contract_draft(contract: Contract) -> Draft:
    written = contract.as_written()
    renewal = contract.renewal.model_dump(mode="json") if contract.renewal else {}
    return Draft.of(
        _some(written, "po_number", "spend_threshold", "committed_until") | renewal,
        pauses=[Draft.of(each) for each in written.get("pauses", ())],
        phases=[phase_draft(each) for each in written["phases"]],
    )


def phase_draft(phase: Written) -> Draft:
    values = _some(phase, "start", "plan", "seats", "seat_price", "base_price")
    values |= {CLEAR + key: True for key in phase.get("clear", ())}
    values |= {f"no_{key}": key in phase and not phase[key] for key in ("addons", "discounts")}
    counts, prices = phase.get("addons", {}), phase.get("addon_prices", {})
    usage, minimum, prepaid = phase.get("usage", {}), phase.get("minimum"), phase.get("prepaid")
    return Draft.of(
        values,
        addons=[
            Draft.of({"name": name, "count": counts.get(name), "price": prices.get(name)})
            for name in sorted(counts | prices)
        ],
        usage=[usage_draft(meter, usage[meter]) for meter in sorted(usage)],
        discounts=[_discount(each) for each in phase.get("discounts", ())],
        minimum=[Draft.of({"per": "period", "counts": "usage"} | minimum)] if minimum else [],
        prepaid=[Draft.of(prepaid)] if prepaid else [],
    )


def usage_draft(meter: str, keys: Written) -> Draft:
    """Rates with just a unit price, of which there may be hundreds, are lines of one field."""
    lines, rates = [], []
    for rate in keys.get("rates", ()):
        where = rate_key(rate["where"]).replace(",", ", ")
        if rate.keys() == {"where", "model", "price"} and where.isprintable():
            lines.append(f"{where}: {rate['price']}")
        else:
            rates.append(
                Draft.of(_some(rate, *PRICE_LEAVES) | {"where": where}, tiers=_tiers(rate))
            )
    values = {"meter": meter, "unit_rates": "\n".join(lines), "no_rates": keys.get("rates") == []}
    return Draft.of(values | _some(keys, *PRICE_LEAVES), tiers=_tiers(keys), rates=rates)


class Merged(NamedTuple):
    draft: Draft
    advice: str


def merge(opened: Draft, mine: Draft, theirs: Draft) -> Merged:
    """Puts my changes on a colleague's newer version. Where we both changed a part, it is theirs.

    A phase is one part, known by its start: its position may have changed.
    """
    was, own, newer = _parts(opened), _parts(mine), _parts(theirs)
    changed = [name for name in was | newer if was.get(name) != newer.get(name)]
    if not changed:
        return Merged(mine, "The form still has what you entered.")
    lost = [name for name in changed if own.get(name) not in (was.get(name), newer.get(name))]
    parts = {name: part for name, part in own.items() if name not in changed}
    parts |= {name: newer[name] for name in changed if name in newer}
    draft = Draft()
    for _, part in sorted(parts.items()):
        draft.values |= part.values
        for kind, rows in part.rows.items():
            draft.rows.setdefault(kind, []).extend(rows)
    advice = f"A colleague changed {', '.join(changed)}. The form now has that, and your changes"
    if lost:
        return Merged(draft, f"{advice} except those to {', '.join(lost)}: enter them again.")
    return Merged(draft, f"{advice} as well.")


def _parts(draft: Draft) -> dict[str, Draft]:
    values = draft.values.items()
    parts = {_PARTS[name]: Draft({name: value}) for name, value in values if name in _PARTS}
    if pauses := draft.rows.get("pauses"):
        parts[_PARTS["pauses"]] = Draft(rows={"pauses": pauses})
    for phase in draft.rows.get("phases", ()):
        name = f"the phase from {phase.values.get('start')}"
        parts.setdefault(name, Draft(rows={"phases": []})).rows["phases"].append(phase)
    return parts


def _discount(discount: Written) -> Draft:
    kind = "percent" if "percent" in discount else "amount"
    return Draft.of({"value": discount[kind], "kind": kind, "on": discount["on"]})


def _tiers(price: Written) -> list[Draft]:
    return [Draft.of(tier) for tier in price.get("tiers", ())]


def _some(written: Written, *keys: str) -> dict[str, object]:
    return {key: written[key] for key in keys if key in written}
