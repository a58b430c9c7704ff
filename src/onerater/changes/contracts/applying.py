"""Applying a contract: it creates its subscription, or amends it."""

from onerater.changes.contracts.expansion import expand
from onerater.changes.contracts.fee_terms import term_of
from onerater.changes.contracts.inheritance import fault
from onerater.changes.creation import NewSubscription, insert_subscriptions, prepare
from onerater.core.engine import Engine
from onerater.core.transactions import atomic
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.loading import lock_subscription
from onerater.subscriptions.store.contracts import insert_contracts
from onerater.subscriptions.store.subscriptions.contract import set_contracts
from onerater.subscriptions.store.subscriptions.reads import subscription_exists
from onerater.usage.parking import reroute_events


def apply_contract(engine: Engine, contract: Contract) -> None:
    name, first = contract.subscription, contract.phases[0]
    with atomic(engine) as engine, engine.db.connection() as connection:
        if subscription_exists(connection, name):
            phases = expand(contract, lock_subscription(connection, name).timezone)
        else:
            if first.plan is None:
                raise fault("phases[1].plan", "is missing; add it")
            request = NewSubscription(
                id=name,
                customer=contract.customer,
                plan=first.plan,
                start=first.start,
                trial_days=contract.trial_days or 0,
                billed_through=contract.billed_through,
                usage_from=contract.usage_from,
                po_number=contract.po_number,
                currency=contract.currency,
            )
            subscription = prepare(connection, engine, request)
            phases = expand(contract, subscription.timezone)
            anchor = subscription.terms[0].anchor
            subscription.terms = [term_of(phase, name, anchor) for phase in phases]
            subscription.terms[0].is_settled = True
            insert_subscriptions(connection, [subscription], engine.now())
        set_contracts(connection, insert_contracts(connection, [(contract, phases)], engine.now()))
        reroute_events(engine, [name])
