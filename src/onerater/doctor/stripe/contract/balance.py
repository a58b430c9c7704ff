"""A payment and its refund show in the balance, with their fees, and lead to their invoice."""

from collections.abc import Iterator

from onerater.catalog.days import Days
from onerater.doctor.stripe.contract.lines import usage_line
from onerater.doctor.stripe.contract.observations import Observation, needed
from onerater.doctor.stripe.contract.sandbox import SEAT_PRICE, Sandbox
from onerater.rating.money import from_stripe
from onerater.stripe.payloads.balance import WITH_SOURCES, Movement, read_balance, read_movement
from onerater.stripe.payloads.fields import dig


def try_balance(stripe: Sandbox) -> Iterator[Observation]:
    before = read_balance(stripe.get("/v1/balance"))
    invoice = stripe.draft(stripe.create_customer(), usage_line(SEAT_PRICE))
    paid = stripe.post("/v1/invoices/{id}/pay", invoice)["amount_paid"]
    payment = stripe.first_hundred("/v1/invoice_payments", invoice=invoice, status="paid")[0]
    intent = dig(payment, "payment", "payment_intent")

    def movement_of(source: str) -> Movement:
        def look() -> Movement | None:
            listed = stripe.each("/v1/balance_transactions", source=source, expand=WITH_SOURCES)
            return next((read_movement(each, Days("UTC")) for each in listed), None)

        return stripe.wait_for("show a transaction in its balance", look)

    charge = movement_of(stripe.first_hundred("/v1/charges", payment_intent=intent)[0]["id"])
    refund = movement_of(stripe.post("/v1/refunds", payment_intent=intent, amount=paid // 2)["id"])
    taken, given = charge.transaction, refund.transaction
    yield needed(
        "Do the balance transactions of a charge and a refund lead to their invoice?",
        (charge.payment_intent, refund.payment_intent) == (intent, intent),
    )
    yield needed(
        "Do they show what was paid and refunded, before any conversion?",
        [(each.source_amount, each.source_currency) for each in (taken, given)]
        == [(from_stripe(amount, "EUR"), "EUR") for amount in (paid, -(paid // 2))],
    )
    yield needed(
        "Is each fee of a kind that we know?", not (taken.fee_unknown or given.fee_unknown)
    )
    moved = read_balance(stripe.get("/v1/balance"))[taken.currency] - before.get(taken.currency, 0)
    yield needed(
        "Does the balance move by their amounts less their fees, if nothing else is paid?",
        moved == taken.amount - taken.fee + given.amount - given.fee,
    )
