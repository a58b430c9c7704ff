"""A dispute leads back to its invoice, and says when the money went."""

from collections.abc import Iterator

from onerater.doctor.stripe.contract.lines import usage_line
from onerater.doctor.stripe.contract.observations import Observation, needed
from onerater.doctor.stripe.contract.sandbox import SEAT_PRICE, Sandbox
from onerater.stripe.invoices.payments import invoice_paid_by
from onerater.stripe.payloads.disputes import Dispute, read_dispute
from onerater.stripe.payloads.fields import dig

_DISPUTING_CARD = "pm_card_createDispute"


def try_disputes(stripe: Sandbox) -> Iterator[Observation]:
    invoice = stripe.draft(stripe.create_customer(_DISPUTING_CARD), usage_line(SEAT_PRICE))
    stripe.post("/v1/invoices/{id}/pay", invoice)
    payment = stripe.first_hundred("/v1/invoice_payments", invoice=invoice, status="paid")[0]
    intent = dig(payment, "payment", "payment_intent")

    def dispute_now() -> Dispute | None:
        return next(map(read_dispute, stripe.each("/v1/disputes", payment_intent=intent)), None)

    dispute = stripe.wait_for("dispute a payment by its test card", dispute_now)
    yield needed(
        "Does a dispute lead to its invoice?",
        invoice_paid_by(stripe, dispute.payment_intent) == invoice,
    )
    lost = read_dispute(stripe.post("/v1/disputes/{id}/close", dispute.id))
    yield needed(
        "Does a lost one show that the money went, and when?",
        lost.outcome == "lost" and lost.withdrawn_at is not None,
    )
    yield needed("Does the invoice stay paid?", stripe.invoice(invoice)["status"] == "paid")
