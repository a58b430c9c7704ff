"""Changing the plan, seats or add-ons of a subscription that has a contract."""

from datetime import datetime

from onerater.catalog.pricebook import PriceBook
from onerater.changes.addons import check_addons
from onerater.changes.contracts.checks import check_phases
from onerater.changes.contracts.fee_terms import (
    Settings,
    Values,
    in_force_from,
    rescheduled,
    set_by_contract,
    set_by_hand,
    store_terms,
)
from onerater.core.db.pool import Connection
from onerater.errors import RefusedError
from onerater.subscriptions.contract_wording import local_time
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.contracts import contracts_of


def change_beside_contract(
    connection: Connection, s: Subscription, book: PriceBook, values: Values, start: datetime
) -> None:
    """Sets these values from `start`, until a later phase names their keys."""
    by_contract = _set_by_contract(connection, s)
    by_hand, current = set_by_hand(s, by_contract), s.term_at(start).addons
    # A scheduled change keeps the add-ons that it set itself, and otherwise follows this one.
    for at, later in by_hand.items():
        if at > start and "addons" in later and "addons" in values:
            own = {name: later["addons"].get(name, 0) for name in {*current, *later["addons"]}}
            own = {name: count for name, count in own.items() if count != current.get(name, 0)}
            later["addons"] = {name: n for name, n in (values["addons"] | own).items() if n}
    wanted = in_force_from(by_contract, by_hand, {start: values})
    changed = rescheduled(s, book, wanted, start)
    had = {addon for term in s.terms for addon in term.addons}
    for term in (term for term in changed.terms if not term.id):
        check_addons(book, str(term.plan), term.addons, s.currency, already=had)
    check_phases(changed, book, start, None, s)
    store_terms(connection, changed, start)


def refuse_overriding_contract(
    connection: Connection, s: Subscription, values: Values, start: datetime, now: datetime
) -> None:
    """Refuses to displace a phase that is still to come, or to move its prices to another plan."""
    named = _set_by_contract(connection, s).get(start, {}) if start > now else {}
    if keys := [key for key in values if named.get(key, values[key]) != values[key]]:
        raise RefusedError(
            f"The contract of {s.id!r} sets {' and '.join(keys)} from "
            f"{local_time(start, s.timezone)}: amend the contract instead."
        )
    to_come = [phase for phase in s.phases if phase.end is None or phase.end > start]
    has_prices = any(
        p.usage or p.seat_price is not None or p.base_price is not None for p in to_come
    )
    if has_prices and values.get("plan") not in (None, s.term_at(start).plan):
        raise RefusedError(
            f"The contract of {s.id!r} has its own prices, which were not agreed for "
            f"{values['plan']!r}. Amend it with a phase that names the plan."
        )


def _set_by_contract(connection: Connection, s: Subscription) -> Settings:
    return set_by_contract(contracts_of(connection, [s.id])[s.id].contract, s.phases, s.started_at)
