"""What is never paid for takes no effect, and usage can be billed while a subscription rests."""

from collections.abc import Iterator
from datetime import timedelta

from onerater.doctor.stripe.contract.lines import usage_line
from onerater.doctor.stripe.contract.observations import (
    Observation,
    either_way,
    is_refused,
    needed,
    not_tried,
)
from onerater.doctor.stripe.contract.sandbox import DECLINING_CARD, SETTLED_AFTER, Sandbox
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import dig, to_seconds
from onerater.stripe.payloads.subscriptions import read_subscription

_DAY = timedelta(days=1)


def try_unpaid_changes(stripe: Sandbox) -> Iterator[Observation]:
    price, customer = stripe.create_price(), stripe.create_customer()
    abandoned = stripe.subscribe(customer, price, payment_behavior="default_incomplete")
    yield needed("Is an unpaid start incomplete?", read_subscription(abandoned).is_attempt)
    dropped = stripe.subscribe(
        stripe.create_customer(), price, payment_behavior="default_incomplete"
    )
    yield needed(
        "Does it still show as never paid once cancelled?",
        read_subscription(
            stripe.call("delete", "/v1/subscriptions/{id}", dropped["id"])
        ).is_attempt,
    )
    declining = stripe.post("/v1/payment_methods/{id}/attach", DECLINING_CARD, customer=customer)
    unpaid, paid = (_upgrade(stripe, customer, price, declining["id"]) for _ in range(2))
    yield needed("Does a pending update leave the items as they were?", _seats(unpaid) == 1)
    good_card = dig(stripe.get("/v1/customers/{id}", customer), "invoice_settings")
    method = good_card["default_payment_method"]
    stripe.post("/v1/invoices/{id}/pay", paid["latest_invoice"], payment_method=method)
    stripe.advance_to(stripe.now + _DAY)
    yield needed("Does it take effect once paid?", _seats(stripe.subscription(paid["id"])) == 2)
    lapsed = stripe.invoice(unpaid["latest_invoice"])
    yield needed(
        "Is its invoice an update's, and void within a day if not?",
        (lapsed["billing_reason"], lapsed["status"]) == ("subscription_update", "void"),
    )
    yield needed(
        "Does an unpaid start expire within a day?",
        stripe.subscription(abandoned["id"])["status"] == "incomplete_expired",
    )
    yield needed(
        "Does a subscription name its test clock?",
        read_subscription(paid).test_clock == stripe.clock,
    )
    events = [
        event
        for event in stripe.each("/v1/events", type="customer.subscription.created")
        if dig(event, "data", "object", "customer") == customer
    ]
    if events:
        created = events[0]["data"]["object"]["created"]
        yield either_way(
            "Is an event dated by that clock?", lambda: events[0]["created"] == created
        )
        yield either_way("Does an event carry a context?", lambda: bool(events[0].get("context")))


def _upgrade(stripe: Sandbox, customer: str, price: str, card: str) -> Json:
    """Makes a paid subscription whose second seat waits for a payment that failed."""
    subscription = stripe.change(
        stripe.subscribe(customer, price)["id"], default_payment_method=card
    )
    return stripe.change(
        subscription["id"],
        items=[{"id": subscription["items"]["data"][0]["id"], "quantity": 2}],
        payment_behavior="pending_if_incomplete",
        proration_behavior="always_invoice",
    )


def _seats(subscription: Json) -> int:
    return read_subscription(subscription).items[0].quantity


def try_pauses(stripe: Sandbox) -> Iterator[Observation]:
    price, customer = stripe.create_price(), stripe.create_customer()
    resting, postponed = (stripe.subscribe(customer, price)["id"] for _ in range(2))
    paused = stripe.subscribe(stripe.create_customer(), price)["id"]
    period = read_subscription(stripe.subscription(resting)).items[0].period
    stripe.advance_to(stripe.now + 10 * _DAY)
    stripe.change(resting, pause_collection={"behavior": "mark_uncollectible"})
    new_day = period.end + 20 * _DAY
    stripe.change(postponed, trial_end=to_seconds(new_day), proration_behavior="none")
    moved = read_subscription(stripe.subscription(postponed))
    yield needed(
        "Does a billing date moved with trial_end show as a trial from that moment?",
        moved.trial == moved.items[0].period == (stripe.now, new_day),
    )
    can_pause = not is_refused(lambda: stripe.post("/v1/subscriptions/{id}/pause", paused))
    usage_only = stripe.finalize(stripe.draft(customer, usage_line(700)), auto_advance=True)
    stripe.advance_to(period.end + SETTLED_AFTER)
    yield needed(
        "Is our own invoice collected while a subscription's collection is paused?",
        stripe.invoice(usage_only)["status"] == "paid",
    )
    yield either_way(
        "Is that subscription's renewal written off?",
        lambda: stripe.invoices_of(resting)[0]["status"] == "uncollectible",
    )
    question = "Does a paused subscription say so, and keep its period?"
    if can_pause:
        remote = read_subscription(stripe.subscription(paused))
        yield needed(question, remote.is_paused and remote.items[0].period.start == period.start)
    else:
        yield not_tried(question, "Stripe would not pause it")
