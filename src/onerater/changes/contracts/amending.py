"""Giving a subscription that exists a contract, or a new version of its contract."""

import json
from dataclasses import replace
from datetime import datetime

from pydantic import Field

from onerater.catalog.pricebook import PriceBook
from onerater.changes.contracts.billed import BilledSoFar, Difference, key_at
from onerater.changes.contracts.checks import check_phases, check_plans, refuse_stripes_fees
from onerater.changes.contracts.creating import put_in_force
from onerater.changes.contracts.expansion import expand, owed_from
from onerater.changes.contracts.faults import fault
from onerater.changes.contracts.fee_terms import (
    first_difference,
    in_force_from,
    newly_set,
    rescheduled,
    set_by_contract,
    set_by_hand,
    store_terms,
    values_of,
)
from onerater.changes.contracts.rest_of_term import CommittedTerm, RestOfTerm, committed_term
from onerater.changes.thresholds import checked_threshold
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input
from onerater.errors import RefusedError
from onerater.rating.periods import parse_time
from onerater.subscriptions.calendar import next_due
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.contract_wording import local_time
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.phases import Minimum
from onerater.subscriptions.store.contracts import Version
from onerater.subscriptions.store.subscriptions.contract import set_po_number, set_spend_threshold
from onerater.subscriptions.store.subscriptions.dates import set_next_due
from onerater.usage.store.routing_changes import note_routing_change
from onerater.usage.store.usage_periods import rate_again_since

_SET_ONCE = ("trial_days", "billed_through", "usage_from")


class Consent(Input):
    """What an amendment may do only when it is asked for by name."""

    correct: bool = Field(default=False, description="Reprice time that is billed already.")
    rest_of_term: RestOfTerm = None


def amend(
    connection: Connection,
    engine: Engine,
    book: PriceBook,
    before: Subscription,
    contract: Contract,
    old: Contract | None,
    consent: Consent,
) -> datetime | None:
    """Stores it for a locked subscription, and returns from when it corrects billed time."""
    now = engine.effective_at()
    version = expand(contract, before.timezone, before.currency)
    version = owed_from(version, before.usage_from, before.timezone)
    _refuse_another_subscription(before, version, old)
    _refuse_a_minimum_twice(before, version)
    committed = committed_term(connection, engine, book, before)
    after, fees = replace(before, phases=version.phases), None
    billed = BilledSoFar.of(connection, before)
    if before.stripe_sub_id:
        refuse_stripes_fees(before, contract, old)
    else:
        after, fees = _with_new_fees(billed, book, version, old)
    usage = billed.usage_difference(after)
    corrections = [usage] if usage and billed.corrects_usage(usage, now) else []
    corrections += [fees] if fees and billed.corrects_fees(fees, now) else []
    since = min([now, *(each.since for each in (fees, usage) if each)])
    check_phases(after, book, since, billed.elsewhere_until, before)
    if corrections and not consent.correct:
        raise _needs_consent(min(corrections), before.timezone)

    put_in_force(connection, [version], engine.now())
    if contract.po_number != (old and old.po_number):
        set_po_number(connection, before.id, contract.po_number)
    if contract.spend_threshold != (old and old.spend_threshold):
        threshold = checked_threshold(contract.spend_threshold, before)
        set_spend_threshold(connection, before.id, threshold)
    if fees:
        store_terms(connection, after, fees.since)
        set_next_due(connection, before.id, next_due(after, book))
        note_routing_change(connection, [before.id])
    if committed:
        _enforce(committed, load_subscription(connection, before.id), version, since, consent)
    # Only now, since the committed term is measured without the usage of periods that are open.
    if usage and usage.since < billed.rated_through:
        rate_again_since(connection, before.id, usage.since)
    return min(corrections).since if corrections else None


def _refuse_another_subscription(s: Subscription, version: Version, old: Contract | None) -> None:
    """Refuses what would make it a different subscription, and one that cannot change now."""
    if s.status == "moving":
        raise RefusedError(f"{s.id!r} is moving to Stripe; amend its contract afterwards.")
    if s.state in ("canceled", "ended in Stripe"):
        raise RefusedError(f"{s.id!r} has ended; give a new contract a new subscription id.")
    contract = version.contract
    fixed = {key: getattr(s, key) for key in ("customer", "currency", "fees_in_arrears")}
    for key, stored in (fixed | {"bill_on_first_of_month": bool(s.prorated_start)}).items():
        named = getattr(contract, key)
        if key in contract.model_fields_set and named not in (None, stored):
            raise fault(key, f"{s.id!r} exists with {json.dumps(stored)}, which cannot change")
    for key in _SET_ONCE:
        named = getattr(contract, key) or None
        if key in contract.model_fields_set and named != (getattr(old, key, None) or None):
            raise fault(key, f"it counts only when a subscription is created, and {s.id!r} exists")
    began_it = bool(s.phases) and s.phases[0].start == s.started_at
    if began_it and version.phases[0].start != s.started_at:
        start = local_time(s.started_at, s.timezone)
        raise fault(
            "phases[1].start",
            f"must stay {start}, as the file has the whole history; add later phases, or cancel "
            "it and start another subscription",
        )


def _refuse_a_minimum_twice(before: Subscription, version: Version) -> None:
    """Refuses a new phase that cuts a minimum's time in two and inherits it for the second part."""
    for phase in version.phases:
        was = before.phase_at(phase.start)
        old, new = was.minimum if was else None, phase.minimum
        if not (old and old.start and new and new.start == phase.start > old.start):
            continue
        written = version.contract.phases[phase.number - 1]
        if written.minimum is None and parse_time(written.start, before.timezone) == phase.start:
            raise fault(
                f"phases[{phase.number}].minimum",
                f"the {old.amount} agreed from {local_time(old.start, before.timezone)} would be "
                "owed by the start of this phase, and then again; divide it between the two, or "
                "change seats and add-ons with subscriptions change",
            )


def _with_new_fees(
    billed: BilledSoFar, book: PriceBook, version: Version, old: Contract | None
) -> tuple[Subscription, Difference | None]:
    s = billed.subscription
    check_plans(version.contract, book, s.currency, {term.plan for term in s.terms})
    was = set_by_contract(old, s.phases, s.started_at) if old else {}
    new = set_by_contract(version.contract, version.phases, s.started_at)
    wanted = in_force_from(new, set_by_hand(s, was), newly_set(was, new))
    after = replace(s, phases=version.phases)
    if (since := first_difference(s, wanted)) is None:
        return after, None
    had, has = values_of(s.term_at(since)), wanted[since]
    key = key_at(after, since, next(name for name in had if had[name] != has[name]))
    billed.refuse_settled_fees(Difference(since, key), book)
    return rescheduled(after, book, wanted, since), Difference(since, key)


def _needs_consent(correction: Difference, zone: str) -> RefusedError:
    return RefusedError(
        f"{correction.key}: this reprices time that is billed, from "
        f"{local_time(correction.since, zone)}. Start a later phase instead, or add --correct "
        '("correct") to put the difference on the next invoice. A preview with it shows how much.'
    )


def _enforce(
    committed: CommittedTerm,
    after: Subscription,
    version: Version,
    since: datetime,
    consent: Consent,
) -> None:
    now = committed.engine.effective_at()
    if committed.until > now and (version.commitment.end_at(now) or now) < committed.until:
        has_renewed = committed.until > committed.stored.commitment.term_ends[0]
        key = "renewal" if has_renewed else "committed_until"
        committed.waive_or_refuse(key, consent.rest_of_term)
    if not after.stripe_sub_id:
        committed.settle_lowering(after, since, consent.rest_of_term)
        return
    # Stripe's coming periods are not ours to work out, so only the terms can be compared.
    for start in sorted({max(p.start, since) for p in (*committed.before.phases, *after.phases)}):
        was, will_be = (_minimum_at(each, start) for each in (committed.before, after))
        if start < committed.until and was and _is_lower(will_be, was):
            committed.waive_or_refuse(key_at(after, start, "minimum"), consent.rest_of_term)
            return


def _minimum_at(subscription: Subscription, instant: datetime) -> Minimum | None:
    phase = subscription.phase_at(instant)
    return phase.minimum if phase else None


def _is_lower(new: Minimum | None, old: Minimum) -> bool:
    if new is None or new.amount < old.amount or new.per != old.per:
        return True
    is_longer = new.end is not None and old.end is not None and new.end > old.end
    return is_longer or (new.counts, old.counts) == ("all", "usage")
