"""A new subscription of ours, from its contract."""

from collections.abc import Sequence
from datetime import datetime

from onerater.catalog.pricebook import PriceBook
from onerater.changes.addons import check_addons
from onerater.changes.contracts.checks import check_phases, check_plans
from onerater.changes.contracts.expansion import expand
from onerater.changes.contracts.faults import blaming, fault
from onerater.changes.contracts.fee_terms import (
    agreed_in,
    in_force_from,
    rescheduled,
    set_by_contract,
)
from onerater.changes.creation import NewSubscription, new_subscription
from onerater.changes.thresholds import checked_threshold
from onerater.core.db.pool import Connection
from onerater.subscriptions.calendar import next_due
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.contracts import Version, insert_contracts
from onerater.subscriptions.store.subscriptions.contract import set_contracts


def subscription_from(
    contract: Contract, book: PriceBook, zone: str, now: datetime
) -> tuple[Subscription, Version]:
    """Makes both in memory, for `insert_subscriptions` and then `put_in_force`."""
    if (plan := contract.phases[0].plan) is None:
        raise fault("phases[1].plan", "is missing; a new subscription needs one")
    with blaming("phases[1].plan"):
        currency = contract.currency or book.plan_on_sale(plan).currency
    check_plans(contract, book, currency, set())
    version = expand(contract, zone, currency)
    first = version.phases[0]
    request = NewSubscription(
        id=contract.subscription,
        customer=contract.customer,
        plan=plan,
        seats=1 if first.seats is None else first.seats,
        addons=first.addons,
        start=contract.phases[0].start,
        trial_days=contract.trial_days or 0,
        billed_through=contract.billed_through,
        usage_from=contract.usage_from,
        po_number=contract.po_number,
        currency=currency,
        bill_on_first_of_month=contract.bill_on_first_of_month,
        fees_in_arrears=contract.fees_in_arrears,
    )
    with blaming("phases[1]"):
        check_addons(book, plan, first.addons, currency)
    begun = new_subscription(book, request, zone, now, agreed=agreed_in(first))
    begun.phases = version.phases
    wanted = in_force_from(set_by_contract(contract, version.phases, first.start))
    subscription = rescheduled(begun, book, wanted, first.start)
    elsewhere_until = subscription.billed_through if contract.billed_through else None
    check_phases(subscription, book, first.start, elsewhere_until)
    if contract.billed_through:
        _settle_what_was_billed_elsewhere(subscription, now)
    subscription.current_period_end = next_due(subscription, book)
    subscription.spend_threshold = checked_threshold(contract.spend_threshold, subscription)
    return subscription, version


def put_in_force(connection: Connection, versions: Sequence[Version], now: datetime) -> None:
    if versions:
        set_contracts(connection, insert_contracts(connection, versions, now))


def _settle_what_was_billed_elsewhere(subscription: Subscription, now: datetime) -> None:
    """Takes it that the earlier system has prorated the phases that have begun."""
    first, *later = subscription.terms
    for term in later:
        if term.starts_at < subscription.billed_through and term.starts_at <= now:
            if term.anchor != first.anchor:
                raise fault("billed_through", "start the contract after its change of interval")
            term.is_settled = True
