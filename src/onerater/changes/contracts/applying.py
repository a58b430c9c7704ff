"""Applying a contract: it creates its subscription, or amends it."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from pydantic import Field

from onerater.billing.preview import next_of
from onerater.billing.replay.comparing import Replay
from onerater.billing.replay.contracts import replay_phases
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.changes.applying import lock_unchanged, recorded
from onerater.changes.contracts.amending import Consent, amend
from onerater.changes.contracts.creating import put_in_force, subscription_from
from onerater.changes.creation import insert_subscriptions
from onerater.changes.outcome import Before, Outcome, forecast, outcome_of
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.transactions import atomic
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import NotFoundError
from onerater.findings.wording import command
from onerater.pauses.leaps import refuse_change_out_of_order
from onerater.rating.money import format_money
from onerater.subscriptions.calendar import usage_period_at
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.contract_views import ContractView, contract_seen, view_contracts
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.store.contracts import contracts_of
from onerater.subscriptions.store.customers import customer_zone, lock_customer
from onerater.subscriptions.store.subscriptions.reads import subscription_exists
from onerater.usage.parking import reroute_events
from onerater.usage.so_far import unbilled_measurements
from onerater.usage.waiting import take_in_waiting_events
from onerater.usage.watermark import latest_seq

_PERIODS_SHOWN = 2

Effect = Literal["created", "amended", "unchanged"]


class ContractOutcome(Outcome):
    effect: Effect
    contract: ContractView
    corrects_from: datetime | None = Field(description="Billed time is repriced from here on.")
    usage_for_stripe: str | None = Field(
        description="Our part of Stripe's next invoice, net, with the usage so far. Null if ours."
    )
    replays: list[Replay] = Field(description="In a preview: the last periods, under its phases.")


def apply_contract(
    engine: Engine, contract: Contract, consent: Consent | None = None
) -> ContractOutcome:
    """Creates or amends the subscription. Applying the same contract again changes nothing."""
    name, consent = contract.subscription, consent or Consent()
    take_in_waiting_events(engine, [name])
    with atomic(engine) as engine, engine.db.connection() as connection:
        book, before = load_price_book(connection), Before(latest_seq(connection))
        effect: Effect = "created"
        corrects_from = None
        replays: list[Replay] = []
        if not _create_unless_known(connection, engine, book, contract):
            subscription = lock_unchanged(connection, engine, name)
            to_come = forecast(connection, engine, subscription, subscription.current_period_end)
            before = Before(before.seq, next_of(to_come.invoices))
            stored = contracts_of(connection, [name]).get(name)
            refuse_if_changed(engine, *contract_seen(name, stored.version if stored else None))
            old = stored.contract if stored else None
            effect = "unchanged" if old == contract else "amended"
            if effect == "amended":
                refuse_change_out_of_order(connection, engine.now(), subscription.customer, name)
                version = stored.version + 1 if stored else 1
                was = load_subscription(connection, name)
                with recorded(
                    connection, engine, "contract amended", name, version=version, **dict(consent)
                ):
                    corrects_from = amend(
                        connection, engine, book, subscription, contract, old, consent
                    )
                if engine.is_preview:
                    replays = replay_phases(connection, book, was, engine.effective_at())
        reroute_events(engine, [name])
        now = engine.effective_at()
        return ContractOutcome(
            **dict(outcome_of(engine, name, before, _shown_until(connection, book, name, now))),
            effect=effect,
            contract=view_contracts(connection, [name], now)[0],
            corrects_from=corrects_from,
            usage_for_stripe=_usage_for_stripe(connection, name, now),
            replays=replays,
        )


def _create_unless_known(
    connection: Connection, engine: Engine, book: PriceBook, contract: Contract
) -> bool:
    name = contract.subscription
    if subscription_exists(connection, name):
        return False
    # Of two who apply the same new contract at once, the second then finds it unchanged.
    lock_customer(connection, contract.customer)
    if subscription_exists(connection, name):
        return False
    if (zone := customer_zone(connection, contract.customer)) is None:
        create = command("customers create", contract.customer)
        raise NotFoundError(f"customer: there is no customer {contract.customer!r}. Run: {create}")
    subscription, version = subscription_from(contract, book, zone, engine.effective_at())
    insert_subscriptions(connection, [subscription], engine.now())
    put_in_force(connection, [version], engine.now())
    first = subscription.terms[0]
    detail = {"customer": contract.customer, "plan": first.plan, "seats": first.seats}
    subject = f"subscription:{name}"
    record_activity(connection, engine, "subscription created", subject, **detail, contract=1)
    return True


def _usage_for_stripe(connection: Connection, name: str, now: datetime) -> str | None:
    s = load_subscription(connection, name)
    if s.stripe_sub_id is None:
        return None
    waiting = unbilled_measurements(connection, [s], now, shortfalls_through=s.current_period_end)
    return format_money(sum((each.line_amount for each in waiting), Decimal(0)), s.currency)


def _shown_until(connection: Connection, book: PriceBook, name: str, now: datetime) -> datetime:
    subscription = load_subscription(connection, name)
    until = max(now, subscription.usage_closed_through)
    for _ in range(_PERIODS_SHOWN):
        until = usage_period_at(subscription, book, until).end
    return until
