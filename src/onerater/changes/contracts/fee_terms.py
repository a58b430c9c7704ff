"""The `terms` rows that bill a contract's fees.

A key keeps the value that was last set, whether by a phase or by `subscriptions change`. So a
change by hand lasts until a phase names its key, and an amendment of other keys keeps it.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from onerater.catalog.items import addon_item
from onerater.catalog.pricebook import PriceBook
from onerater.changes.contracts.faults import blaming, fault
from onerater.changes.intervals import anchor_for, refuse_shorter_interval
from onerater.core.db.pool import Connection
from onerater.rating.fees import FeeDiscount
from onerater.subscriptions.agreed_fees import NOTHING_AGREED, AgreedFees
from onerater.subscriptions.calendar import INSTANT, next_seat_boundary
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.model import Subscription, Term
from onerater.subscriptions.phases import Phase
from onerater.subscriptions.store.terms import delete_unsettled_terms, insert_terms

# The plan, seats, add-ons and agreed fees of a term, or some of them.
Values = dict[str, Any]
# What is set at each instant.
Settings = dict[datetime, Values]

_UNSET: Values = {"plan": None, "seats": 1, "addons": {}, **dict(NOTHING_AGREED)}


def agreed_in(phase: Phase) -> AgreedFees:
    return AgreedFees(
        seat_price=phase.seat_price,
        base_price=phase.base_price,
        addon_prices=dict(phase.addon_prices),
        discounts=tuple(
            FeeDiscount(percent=each.percent, amount=each.amount)
            for each in phase.discounts
            if each.on != "usage"
        ),
        is_paused=phase.is_paused,
    )


def set_by_contract(contract: Contract, phases: Sequence[Phase], started_at: datetime) -> Settings:
    settings: Settings = {}
    number, agreed = 0, dict(NOTHING_AGREED)
    for phase in phases:
        before, agreed = agreed, dict(agreed_in(phase))
        values = {key: value for key, value in agreed.items() if value != before[key]}
        if phase.number != number:
            number, written = phase.number, contract.phases[phase.number - 1]
            cleared = {path.partition(".")[0] for path in written.clear}
            for key in ("plan", "seats", "addons"):
                if key in cleared or getattr(written, key) is not None:
                    values[key] = getattr(phase, key)
        settings.setdefault(max(phase.start, started_at), {}).update(values)
    return settings


def set_by_hand(subscription: Subscription, by_contract: Settings) -> Settings:
    """Returns what its terms have set that the contract does not explain."""
    settings, in_force = Settings(), _UNSET
    for start in sorted({term.starts_at for term in subscription.terms}.union(by_contract)):
        expected = in_force | by_contract.get(start, {})
        in_force = values_of(subscription.term_at(start))
        settings[start] = {key: value for key, value in in_force.items() if value != expected[key]}
    return settings


def newly_set(old: Settings, new: Settings) -> Settings:
    return {
        start: dict(item for item in values.items() if item not in old.get(start, {}).items())
        for start, values in new.items()
    }


def in_force_from(*layers: Settings) -> Settings:
    """Returns all the values from each instant on. At one instant, a later layer wins."""
    wanted, in_force = Settings(), _UNSET
    for start in sorted({start for layer in layers for start in layer}):
        for layer in layers:
            in_force = in_force | layer.get(start, {})
        wanted[start] = in_force
    return wanted


def first_difference(subscription: Subscription, wanted: Settings) -> datetime | None:
    differing = (
        start
        for start in sorted({term.starts_at for term in subscription.terms}.union(wanted))
        if _wanted_at(wanted, start) != values_of(subscription.term_at(start))
    )
    return next(differing, None)


def rescheduled(
    subscription: Subscription, book: PriceBook, wanted: Settings, since: datetime
) -> Subscription:
    """Returns a copy whose terms are the wanted ones from `since` on. It stores nothing."""
    kept = [term for term in subscription.terms if term.starts_at < since or term.is_settled]
    changed = replace(subscription, terms=kept)
    for start in [since, *(start for start in wanted if start > since)]:
        values = _wanted_at(wanted, start)
        if values != values_of(kept[-1]):
            if values["plan"] is None:
                raise fault("phases[1].plan", "is missing; add it")
            boundary = next_seat_boundary(changed, book, start - INSTANT)
            phase = changed.phase_at(start)
            with blaming(f"phases[{phase.number if phase else 1}].plan"):
                refuse_shorter_interval(changed, book, values["plan"], start, boundary)
            anchor = anchor_for(changed, book, values["plan"], start, boundary)
            kept.append(_term(subscription.id, start, anchor, values))
    return changed


def store_terms(connection: Connection, changed: Subscription, since: datetime) -> None:
    """Stores what `rescheduled` made."""
    delete_unsettled_terms(connection, changed.id, since)
    insert_terms(connection, [term for term in changed.terms if not term.id])


def values_of(term: Term) -> Values:
    return {
        "plan": term.plan,
        "seats": term.seats,
        "addons": dict(term.addons),
        **dict(term.agreed),
    }


def _wanted_at(wanted: Settings, instant: datetime) -> Values:
    return next((wanted[start] for start in reversed(wanted) if start <= instant), _UNSET)


def _term(subscription_id: str, start: datetime, anchor: datetime, values: Values) -> Term:
    agreed = AgreedFees(**{key: values[key] for key in AgreedFees.model_fields})
    term = Term(subscription_id, start, values["plan"], values["seats"], anchor, is_settled=False)
    term.addons, term.agreed = values["addons"], agreed
    term.extra_plans = [addon_item(addon) for addon in sorted(term.addons)]
    return term
