"""Each phase of a contract has reached the terms from which its fees are billed."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from onerater.audit.checks.history import History
from onerater.audit.checks.remedies import RESTORE
from onerater.findings.store.findings import Finding
from onerater.rating.periods import format_time

_CHANGED_BY_HAND = ("plan", "seats", "addons")


def check_phases_are_billed(history: History) -> Iterator[Finding]:
    """Skips one that Stripe has billed, as a move carries Stripe's fees in place of these."""
    if history.was_ever_stripes:
        return
    s, before = history.subscription, dict[str, Any]()
    for phase in history.phases:
        start = max(phase.start, s.started_at)
        if history.phase_at(start) is not phase.terms:
            continue
        term = history.term_at(start)
        agreed, billed = _fees(phase.terms), _fees(term.agreed)
        wrong = [key for key in agreed if agreed[key] != billed.get(key)]
        # A term of its own may be a person's change at that very instant.
        if before and term.starts_at != start:
            changed = (key for key in _CHANGED_BY_HAND if phase.terms.get(key) != before.get(key))
            wrong += [
                key for key in changed if (phase.terms.get(key) or 0) != (getattr(term, key) or 0)
            ]
        if wrong:
            cause = (
                f"From {format_time(start)}, {s.id} is not billed as its contract says: "
                f"{', '.join(wrong)}."
            )
            yield history.finding("contract_not_billed", str(start), cause, RESTORE)
        before = phase.terms


def _fees(terms: Mapping[str, Any]) -> dict[str, object]:
    """Returns the prices, discounts and pause that are named, as values that can be compared."""
    prices = {key: terms.get(key) for key in ("seat_price", "base_price")}
    prices |= {f"addon_prices.{name}": each for name, each in terms.get("addon_prices", {}).items()}
    fees: dict[str, object] = {k: Decimal(v) for k, v in prices.items() if isinstance(v, str)}
    if discounts := [each for each in terms.get("discounts", ()) if each.get("on") != "usage"]:
        fees["discounts"] = [
            (Decimal(each.get("percent", 0)), Decimal(each.get("amount", 0))) for each in discounts
        ]
    return fees | {"pause": terms.get("is_paused", False)}
