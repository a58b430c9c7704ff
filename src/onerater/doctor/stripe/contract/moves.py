"""Both moves: neither leaves a day unbilled or billed twice, and each costs what was previewed."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from uuid import uuid4
from zoneinfo import ZoneInfo

from onerater.doctor.stripe.contract.observations import Observation, either_way, is_refused, needed
from onerater.doctor.stripe.contract.sandbox import (
    DECLINING_CARD,
    NAME,
    SEAT_PRICE,
    SETTLED_AFTER,
    Sandbox,
)
from onerater.moves.in_stripe.billing_days import Cycle, cycle_in_stripe, first_charge
from onerater.moves.in_stripe.cancelling import comment_of, is_cancelled_by
from onerater.moves.in_stripe.cards import reusable_method
from onerater.moves.in_stripe.coupons import lasting_discounts, make_coupons
from onerater.moves.in_stripe.creating import PAID_OR_NOTHING
from onerater.moves.in_stripe.offers import Price, make_price, price_like
from onerater.moves.in_stripe.quotes import QuoteLine, quote
from onerater.rating.fees import FeeDiscount
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import optional_time
from onerater.stripe.payloads.invoices import read_invoice
from onerater.stripe.payloads.subscriptions import read_subscription
from onerater.stripe.store.rater_moves import StoredMove

_BERLIN = "Europe/Berlin"
_SESSION = "/v1/checkout/sessions/{id}"
_VAT_ID = {"type": "eu_vat", "value": "DE123456789"}
_HOUR = timedelta(hours=1)


def try_moving_to_stripe(stripe: Sandbox) -> Iterator[Observation]:
    customer, rate = stripe.create_customer(card=None), stripe.create_tax_rate()
    price = stripe.create_price(currency_options={"usd": {"unit_amount": 2 * SEAT_PRICE}})
    yield needed(
        "Does Checkout give a link for a card, and show when it has expired?",
        lambda: _expires(stripe, customer),
    )
    # No call completes a Checkout session, so this makes the setup intent that it would.
    setup = stripe.post(
        "/v1/setup_intents",
        customer=customer,
        payment_method="pm_card_visa",
        allowed_payment_method_types=["card"],
        confirm=True,
        expand=["latest_attempt"],
    )
    terms = {"default_tax_rates": [rate], "items": [{"price": price, "quantity": 3}]}
    buyer: Json = {"customer": customer, "customer_details": {"tax_ids": [_VAT_ID]}}
    quoted = quote(stripe, **buyer, currency="usd", subscription_details=terms)
    stripe.post("/v1/customers/{id}/tax_ids", customer, **_VAT_ID)
    subscription = stripe.post(
        "/v1/subscriptions",
        customer=customer,
        currency="usd",
        default_payment_method=reusable_method(setup),
        **terms,
        **PAID_OR_NOTHING,
    )
    first = read_invoice(stripe.invoice(subscription["latest_invoice"]))
    yield needed("Is a card that was set up then charged?", first.status == "paid")
    yield needed(
        "Is the charge what was previewed, with tax, in a price's second currency?",
        first.currency == "USD" and first.amount("total") == _gross(quoted) == Decimal("72.00"),
    )
    declining = stripe.create_customer(DECLINING_CARD)
    is_refused(lambda: stripe.subscribe(declining, price, **PAID_OR_NOTHING))
    yield needed(
        "Does a first charge that fails leave no subscription?",
        not stripe.first_hundred("/v1/subscriptions", customer=declining, status="all"),
    )


def try_agreed_fees(stripe: Sandbox) -> Iterator[Observation]:
    """Tries an agreed price, a base fee and two discounts, as a move gives them to Stripe."""
    customer, shown = stripe.create_customer(), stripe.get("/v1/prices/{id}", stripe.create_price())
    listed = Price(shown["id"], "EUR", None, shown["product"], {"interval": "month"})
    seats, base = price_like(listed, Decimal(7)), price_like(listed, Decimal(49), is_base_fee=True)
    assert seats and base, "bug: Stripe can charge both amounts"
    counts = ((seats, 3), (base, 1))
    previewed = [price.for_preview() | {"quantity": count} for price, count in counts]
    quoted = quote(
        stripe, customer=customer, discounts="", subscription_details={"items": previewed}
    )
    yield needed("Can prices be previewed before they are made?", _gross(quoted) == Decimal(70))
    for price in (seats, base):
        make_price(stripe, price)
        stripe.made.append(("/v1/prices", price.id))
    # A real move's coupons may be in use, so these are of amounts that it would hardly have.
    discounts = (FeeDiscount(amount=Decimal("20.02")), FeeDiscount(percent=Decimal("49.99")))
    subscription = stripe.post(
        "/v1/subscriptions",
        customer=customer,
        items=[{"price": price.id, "quantity": count} for price, count in counts],
        discounts=make_coupons(stripe, discounts, "EUR"),
    )
    first = read_invoice(stripe.invoice(subscription["latest_invoice"]))
    yield needed(
        "Is a plan a price, which keeps the id that we give it?",
        {line.price for line in first.lines} == {seats.id, base.id},
    )
    net = sum(line.net for line in first.lines)
    yield needed(
        "Do coupons apply in turn, and does each line show its share?",
        first.amount("total") == net and abs(net - Decimal(25)) <= Decimal("0.01"),
    )
    yield needed(
        "Can lasting coupons be read back?",
        lasting_discounts(stripe, stripe.subscription(subscription["id"]), stripe.now) == discounts,
    )


def _expires(stripe: Sandbox, customer: str) -> bool:
    opened = stripe.post(
        "/v1/checkout/sessions",
        mode="setup",
        customer=customer,
        currency="eur",
        success_url="https://example.com/",
    )
    stripe.post(f"{_SESSION}/expire", opened["id"])
    closed = stripe.get(_SESSION, opened["id"], expand=["setup_intent.latest_attempt"])
    return bool(opened["url"] and closed["status"] == "expired")


def _gross(lines: list[QuoteLine]) -> Decimal:
    return sum((line.amount - line.discount + line.tax for line in lines), Decimal(0))


def try_billing_days(stripe: Sandbox) -> Iterator[Observation]:
    """Tries, from 10 April, each way in which Stripe is told where our billing ended."""
    year, prices = stripe.now.year, {months: stripe.create_price(months) for months in (1, 3)}

    def day(month: int, day: int, zone: str = "UTC") -> datetime:
        return datetime(year, month, day, tzinfo=ZoneInfo(zone)).astimezone(UTC)

    stripe.advance_to(day(4, 10))
    cases = {
        "later this month": (Cycle(day(1, 20), 1), day(4, 20)),
        "over a month ahead": (Cycle(day(1, 15), 1), day(5, 15)),
        "some days ago": (Cycle(day(1, 5), 1), day(4, 5)),
        "on 30 April, for a billing day of the 31st": (Cycle(day(1, 31), 1), day(4, 30)),
        "on 1 May in Berlin": (Cycle(day(1, 1, _BERLIN), 1, _BERLIN), day(5, 1, _BERLIN)),
        "on 30 April, for a quarter": (Cycle(day(1, 31), 3), day(4, 30)),
    }
    started = {}
    for number, (name, (ours, billed_through)) in enumerate(cases.items()):
        if number % 3 == 0:
            customer = stripe.create_customer()
        cycle = cycle_in_stripe(ours, billed_through, stripe.now)
        timing = first_charge(cycle, billed_through, stripe.now)
        assert timing is not None, "bug: each of these days can be kept"
        subscription = stripe.subscribe(customer, prices[ours.months], **timing, **PAID_OR_NOTHING)
        started[name] = subscription["id"], cycle.dates_from(billed_through)
    for month in (6, 7):
        stripe.advance_to(day(month, 4))
    for name, (id, dates) in started.items():
        whole = [(start, end, SEAT_PRICE) for start, end in pairwise(dates) if start < stripe.now]
        yield needed(
            f"Are whole periods charged from where we stopped, {name}?",
            _charges(stripe, id) == whole,
        )


def _charges(stripe: Sandbox, subscription: str) -> list[tuple[datetime, datetime, int]]:
    lines = [line for each in stripe.invoices_of(subscription) for line in read_invoice(each).lines]
    return sorted((*line.period, int(line.amount * 100)) for line in lines if line.amount)


def try_moving_from_stripe(stripe: Sandbox) -> Iterator[Observation]:
    price, customer, other = stripe.create_price(), *(stripe.create_customer() for _ in range(2))
    priced = {
        "default_tax_rates": [stripe.create_tax_rate()],
        "discounts": [{"coupon": stripe.create_coupon()}],
    }
    staying = stripe.subscribe(other, price, **priced)["id"]
    moving, leaving, quitting = (stripe.subscribe(customer, price)["id"] for _ in range(3))
    period_end = read_subscription(stripe.subscription(moving)).items[0].period.end
    quoted = quote(stripe, subscription=staying)
    schedule = stripe.post("/v1/subscription_schedules", from_subscription=moving)["id"]
    yield either_way(
        "Does a schedule stop a subscription from being cancelled?",
        lambda: is_refused(lambda: stripe.change(moving, cancel_at_period_end=True)),
    )
    stripe.post("/v1/subscription_schedules/{id}/release", schedule)
    move = StoredMove(uuid4(), moving, "onerater", customer, {}, stripe.now)
    marked = {"cancel_at_period_end": True, "cancellation_details": {"comment": comment_of(move)}}
    replies = [stripe.change(id, **marked) for id in (moving, leaving, quitting, staying)]
    yield needed(
        "Does a cancellation show our comment, also once a schedule is released?",
        all(is_cancelled_by(stripe, move, reply) for reply in replies),
    )
    move = move._replace(canceled_at=optional_time(replies[0]["canceled_at"]))
    stripe.advance_to(stripe.now + _HOUR)
    stripe.change(staying, cancel_at_period_end=False)
    yield needed(
        "Is it still ours after an unrelated change?",
        is_cancelled_by(stripe, move, stripe.change(moving, description=NAME)),
    )
    yield needed(
        "Is the customer's own, later cancellation told from ours?",
        not is_cancelled_by(stripe, move, stripe.change(leaving, cancel_at_period_end=True)),
    )
    yield needed(
        "Is a cancellation at once told from ours?",
        not is_cancelled_by(
            stripe, move, stripe.call("delete", "/v1/subscriptions/{id}", quitting)
        ),
    )
    stripe.advance_to(period_end + SETTLED_AFTER)
    ended = stripe.subscription(moving)
    charged = [each for each in stripe.invoices_of(moving) if each["total"]]
    yield needed(
        "Does it end with its period, and is no more charged?",
        (read_subscription(ended).ended_at, len(charged)) == (period_end, 1),
    )
    yield needed(
        "Is the cancellation still known as ours then?", is_cancelled_by(stripe, move, ended)
    )
    renewal = read_invoice(stripe.invoices_of(staying)[0])
    yield needed("Does one that we take back renew?", renewal.purpose == "renewal")
    yield needed(
        "Is a renewal what was previewed, with its coupon and tax?",
        renewal.amount("total") == _gross(quoted) == Decimal("6.00"),
    )
