"""A measurement as a line for Stripe, taxed like the seats of its plan and always net."""

from collections.abc import Iterable, Sequence
from functools import cache

from onerater.catalog.items import addon_item
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.pool import Connection
from onerater.languages.phrases import Wording
from onerater.rating.money import to_stripe
from onerater.stripe.client.gateway import Caller, Json, if_offered
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.fields import id_of, to_seconds
from onerater.stripe.payloads.prices import addon_for, plan_of
from onerater.stripe.payloads.subscriptions import price_of
from onerater.stripe.payloads.tags import write_tag
from onerater.stripe.store.stripe_invoices import StoredInvoice
from onerater.stripe.store.stripe_subscriptions import Link
from onerater.subscriptions.customer_wording import wording_for_subscription
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.phases import Phase
from onerater.usage.measurements import Measurement

# What makes two tax rates the same, to a customer and in a tax return.
_RATE_FIELDS = (
    *("display_name", "percentage", "inclusive", "country", "state", "jurisdiction", "tax_type"),
)


def write_lines(
    session: Session, draft: StoredInvoice, link: Link, measurements: Sequence[Measurement]
) -> list[Json]:
    """Returns the lines for `add_lines`.

    It reads from Stripe only under Stripe Tax, or for seats with tax rates of their own.
    """
    book, lines = load_price_book(session.connection), []
    words = wording_for_subscription(session.connection, link.subscription)
    main = link.remote.main_item(book)
    product_of = cache(lambda price: product_like(session, _price_on(session, link, price)))
    rates_like = cache(lambda rates: usable_tax_rates(session, rates))
    discountable = {m.id for m in open_to_coupons(session.connection, book, measurements)}
    for measurement in measurements:
        seats = next(
            (i for i in (main, *link.remote.items) if _is_priced_by(book, measurement, i.price)),
            main,
        )
        line = _untaxed_line(book, measurement, words)
        line["discountable"] = measurement.id in discountable
        if draft.is_tax_automatic:
            # Only a price can state a line's tax behaviour and code.
            line["price_data"] = product_of(seats.price) | {
                "currency": measurement.currency.lower(),
                "unit_amount": line.pop("amount"),
                "tax_behavior": "exclusive",
            }
        elif rates := tuple(draft.tax_rates) if seats is main else seats.tax_rates:
            line["tax_rates"] = rates_like(rates)
        lines.append(line)
    return lines


def _is_priced_by(book: PriceBook, measurement: Measurement, price: str) -> bool:
    """Tells whether the price is that of the plan or add-on which priced the measurement."""
    addon = addon_for(book, price)
    name = addon_item(addon) if addon else plan_of(book, [price])
    return name is not None and name == measurement.plan


def usable_tax_rates(session: Caller, ids: Iterable[str]) -> list[str]:
    """Returns the rates, with an active twin for any that is archived and cannot be applied."""
    return [_usable_tax_rate(session, id) for id in ids]


def _usable_tax_rate(session: Caller, id: str) -> str:
    """Returns the rate or its twin. If we may not look, Stripe is left to refuse it."""
    with if_offered():
        rate = session.get("/v1/tax_rates/{id}", id)
        return id if rate["active"] else str(_active_twin(session, rate)["id"])
    return id


def _active_twin(session: Caller, archived: Json) -> Json:
    for rate in session.each("/v1/tax_rates", active=True):
        if all(rate.get(name) == archived.get(name) for name in _RATE_FIELDS):
            return rate
    fields = {name: archived[name] for name in _RATE_FIELDS if archived.get(name) is not None}
    description = f"Made by onerater for the usage of subscriptions that keep {archived['id']}"
    return session.post("/v1/tax_rates", description=description, **fields)


def product_like(session: Caller, price: Json) -> Json:
    """Names the price's product, for its tax code, or a copy of it if it is archived."""
    with if_offered():
        product = session.get("/v1/products/{id}", price["product"])
        if not product["active"]:
            code = id_of(product.get("tax_code"))
            return {"product_data": {"name": product["name"], "tax_code": code}}
    return {"product": price["product"]}


def _price_on(session: Session, link: Link, price: str) -> Json:
    """Reads a price from the subscription if it is still there, since any key may read that."""
    items = session.get("/v1/subscriptions/{id}", link.remote.id)["items"]["data"]
    shown = (each for each in map(price_of, items) if each["id"] == price)
    return next(shown, None) or session.get("/v1/prices/{id}", price)


def open_to_coupons(
    connection: Connection, book: PriceBook, measurements: Sequence[Measurement]
) -> list[Measurement]:
    """Returns those that Stripe may discount: none that a contract discounts or floors."""
    allowed = [
        m
        for m in measurements
        if m.plan and m.line_amount >= 0 and book.plan_at(m.plan, m.period_start).plan.discountable
    ]
    if not allowed:
        return []
    during = load_subscription(connection, allowed[0].subscription).phases_during
    return [m for m in allowed if not keeps_coupons_off(during(m.period_start, m.period_end))]


def keeps_coupons_off(phases: Iterable[Phase]) -> bool:
    return any(phase.discounts or phase.minimum for phase in phases)


def describe(book: PriceBook, measurement: Measurement, words: Wording) -> str:
    return words.text_of(measurement.wording(book, with_quantity=True))


def _untaxed_line(book: PriceBook, measurement: Measurement, words: Wording) -> Json:
    amount = to_stripe(measurement.line_amount, measurement.currency)
    start, end = to_seconds(measurement.period_start), to_seconds(measurement.period_end)
    return {
        "amount": amount,
        "description": describe(book, measurement, words),
        "period": {"start": start, "end": end},
        "metadata": write_tag(measurement),
    }
