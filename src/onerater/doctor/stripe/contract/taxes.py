"""Usage is taxed like its seats, and a correction gives the same tax back."""

from collections.abc import Iterator
from decimal import Decimal

from onerater.doctor.stripe.contract.lines import tag, tags_of, usage_line
from onerater.doctor.stripe.contract.observations import (
    Observation,
    either_way,
    is_refused,
    needed,
    not_tried,
)
from onerater.doctor.stripe.contract.sandbox import SEAT_PRICE, Sandbox
from onerater.rating.countries import EU
from onerater.stripe.client.gateway import Json
from onerater.stripe.handover.corrections import credit_for_line
from onerater.stripe.handover.usage_invoice_coupons import discounts_like_renewals
from onerater.stripe.handover.usage_invoice_settings import settings_like_renewals
from onerater.stripe.handover.usage_lines import product_like
from onerater.stripe.payloads.fields import dig
from onerater.stripe.payloads.invoices import read_credit_note, read_invoice

_SOFTWARE_FOR_BUSINESS = "txcd_10103001"
_SHOWN = {"custom_fields": [{"name": "Order", "value": "17"}], "footer": "Thank you"}
# Well-formed ids, of two countries so that one is always abroad.
_VAT_IDS = {"DE": "DE123456789", "FR": "FRAB123456789"}


def try_tax_rates(stripe: Sandbox) -> Iterator[Observation]:
    customer, rate = stripe.create_customer(), stripe.create_tax_rate()
    subscription = stripe.subscribe(
        customer,
        stripe.create_price(),
        default_tax_rates=[rate],
        discounts=[{"coupon": stripe.create_coupon()}],
        invoice_settings=_SHOWN,
        payment_settings={"payment_method_types": ["card"]},
    )
    stripe.post("/v1/tax_rates/{id}", rate, active=False)
    yield either_way(
        "Can an archived tax rate be applied anew?",
        lambda: not is_refused(lambda: stripe.draft(customer, usage_line(1, tax_rates=[rate]))),
    )
    settings = settings_like_renewals(stripe, stripe.subscription(subscription["id"]))
    line = usage_line(SEAT_PRICE, discountable=True)
    invoice = stripe.invoice(stripe.draft(customer, line, **settings))
    yield needed(
        "Has a usage-only invoice its subscription's tax, and no discount?",
        invoice["total"] == SEAT_PRICE * 120 // 100,
    )
    discounts = discounts_like_renewals(stripe, stripe.subscription(subscription["id"]), stripe.now)
    discounted = stripe.draft(customer, line, **settings | {"discounts": discounts})
    yield needed(
        "Can it be given the subscription's percentage off?",
        stripe.invoice(discounted)["total"] == SEAT_PRICE * 60 // 100,
    )
    yield needed(
        "Does it take the subscription's custom fields, footer and payment methods?",
        invoice | _SHOWN == invoice
        and dig(invoice, "payment_settings", "payment_method_types") == ["card"],
    )
    yield from _try_credit_notes(stripe, stripe.finalize(invoice["id"]))


def try_stripe_tax(stripe: Sandbox) -> Iterator[Observation]:
    question = "Is usage taxed on top, like its seats?"
    account = stripe.get("/v1/tax/settings")
    if account["status"] != "active":
        yield not_tried(question, "Stripe Tax is not set up in this sandbox")
        return
    address = account["head_office"]["address"]
    customer = stripe.create_customer(address=address)
    price = stripe.create_price(tax_code=_SOFTWARE_FOR_BUSINESS, tax_behavior="exclusive")
    subscription = stripe.subscribe(customer, price, automatic_tax={"enabled": True})
    seats = stripe.invoice(subscription["latest_invoice"])
    if seats["total"] == SEAT_PRICE:
        yield not_tried(question, "Stripe Tax adds nothing at the head office's own address")
        return
    settings = settings_like_renewals(stripe, subscription)
    product = product_like(stripe, stripe.get("/v1/prices/{id}", price))
    priced = product | {"currency": "eur", "tax_behavior": "exclusive"}
    lines = [
        usage_line(amount, price_data=priced | {"unit_amount": amount}) | {"amount": None}
        for amount in (SEAT_PRICE, 0)
    ]
    invoice = stripe.invoice(stripe.draft(customer, *lines, **settings))
    yield needed(question, invoice["total"] == seats["total"])
    items = stripe.first_hundred("/v1/invoiceitems", invoice=invoice["id"])
    yield needed("Does a line with a price keep our metadata?", len(tags_of(items)) == len(lines))
    yield needed(
        "Can the rates that Stripe Tax applied be read?", lambda: _has_rates(stripe, seats)
    )
    plain = usage_line(SEAT_PRICE)
    yield either_way(
        "Does tax come out of a line that states no tax behaviour?",
        lambda: stripe.invoice(stripe.draft(customer, plain, **settings))["total"] == SEAT_PRICE,
    )
    yield either_way(
        "Does an invoice with automatic tax take a negative line?",
        lambda: not is_refused(lambda: stripe.draft(customer, plain, usage_line(-100), **settings)),
    )
    yield either_way(
        "Does an invoice get automatic tax without asking?",
        lambda: stripe.invoice(stripe.draft(customer, plain))["automatic_tax"]["enabled"],
    )
    untaxed = {"automatic_tax": {"enabled": False}}
    yield needed(
        "Can an invoice decline automatic tax?",
        lambda: not stripe.invoice(stripe.draft(customer, plain, **untaxed))["total_taxes"],
    )
    if address["country"] in EU:
        yield either_way(
            "Does a VAT id from abroad bring reverse charge?",
            lambda: _is_reverse_charged(
                stripe, price, "FR" if address["country"] == "DE" else "DE"
            ),
        )
    yield from _try_credit_notes(stripe, stripe.finalize(invoice["id"]))


def _has_rates(stripe: Sandbox, invoice: Json) -> bool:
    taxes = [tax for line in read_invoice(invoice).lines for tax in line.taxes if tax.amount]
    return bool(taxes) and all(
        tax.rate and stripe.get("/v1/tax_rates/{id}", tax.rate)["percentage"] for tax in taxes
    )


def _is_reverse_charged(stripe: Sandbox, price: str, country: str) -> bool:
    preview = stripe.post(
        "/v1/invoices/create_preview",
        automatic_tax={"enabled": True},
        customer_details={
            "address": {"country": country},
            "tax_ids": [{"type": "eu_vat", "value": _VAT_IDS[country]}],
        },
        subscription_details={"items": [{"price": price}]},
    )
    return "reverse_charge" in [tax["taxability_reason"] for tax in preview["total_taxes"]]


def _try_credit_notes(stripe: Sandbox, invoice_id: str) -> Iterator[Observation]:
    """Credits half of the line before the invoice is paid, and the rest after."""
    invoice = stripe.invoice(invoice_id)
    line = max(read_invoice(invoice).lines, key=lambda line: line.amount)

    def credit_half() -> Json:
        credit = credit_for_line(stripe, invoice_id, line.id, SEAT_PRICE // 2)
        return credit | {"metadata": tag("credit")}

    credit = credit_half()
    quoted = stripe.get("/v1/credit_notes/preview", **credit)["total"]
    yield needed(
        "Does a credit note's preview add the line's tax?", abs(2 * quoted - invoice["total"]) <= 1
    )
    first = stripe.post("/v1/credit_notes", **credit)
    yield needed(
        "Does it come off an open invoice, as previewed?",
        stripe.invoice(invoice_id)["amount_remaining"] == invoice["total"] - quoted,
    )
    credited = [(x.credits_line, x.net) for x in read_credit_note(first).lines if x.taxes]
    yield needed(
        "Does it show our metadata, and its line with the tax?",
        tags_of([first]) == ["credit"] and credited == [(line.id, Decimal(SEAT_PRICE) / 200)],
    )
    stripe.post("/v1/invoices/{id}/pay", invoice_id)

    def reaches_the_balance() -> bool:
        rest = stripe.post("/v1/credit_notes", **credit_half())["total"]
        return bool(stripe.get("/v1/customers/{id}", invoice["customer"])["balance"] == -rest)

    yield needed("Does one for a paid invoice reach the customer's balance?", reaches_the_balance)
