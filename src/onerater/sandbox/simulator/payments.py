"""Cards, and the objects that charging one leaves behind."""

from .records import Collectable, Customer, Invoice, Plain
from .world import World

DECLINING_LAST4 = "0341"
TEST_CARDS = {
    "pm_card_visa": ("visa", "4242"),
    "pm_card_mastercard": ("mastercard", "4444"),
    "pm_card_chargeCustomerFail": ("visa", DECLINING_LAST4),
}


def attach_card(world: World, customer: Customer, test_card: str) -> Plain:
    brand, last4 = TEST_CARDS[test_card]
    card = {"brand": brand, "last4": last4, "exp_month": 12, "exp_year": 2099}
    fields = {"type": "card", "card": card, "customer": customer.id, "metadata": {}}
    method = world.add_plain("payment_method", "pm", fields, customer.id)
    world.emit("payment_method.attached", method)
    return method


def card_for(world: World, payer: Collectable) -> Plain | None:
    subscription = payer.subscription if isinstance(payer, Invoice) else None
    for method_id in (
        payer.default_payment_method,
        subscription.default_payment_method if subscription else None,
        payer.customer.default_payment_method,
    ):
        if method_id and (method := world.plain("payment_method", method_id))["customer"]:
            return method
    return None


def declines(card: Plain) -> bool:
    return bool(card["card"]["last4"] == DECLINING_LAST4)


def request_payment(world: World, invoice: Invoice) -> Plain:
    """The payment that an invoice expects from the moment it opens."""
    common = {"created": invoice.timeline.now, "currency": invoice.currency}
    intent_fields = common | {
        "amount": invoice.amount_due,
        "customer": invoice.customer.id,
        "latest_charge": None,
        "status": "requires_payment_method",
    }
    intent = world.add_plain("payment_intent", "pi", intent_fields)
    fields = common | {
        "amount_paid": None,
        "amount_requested": invoice.amount_due,
        "invoice": invoice.id,
        "is_default": True,
        "payment": {"type": "payment_intent", "payment_intent": intent.id},
        "status": "open",
        "status_transitions": {"canceled_at": None, "paid_at": None},
    }
    return world.add_plain("invoice_payment", "inpay", fields, invoice.id, intent.id)


def cancel_payment(invoice: Invoice) -> None:
    if invoice.payment and invoice.payment["status"] == "open":
        transitions = {"canceled_at": invoice.timeline.now, "paid_at": None}
        invoice.payment.update(status="canceled", status_transitions=transitions)


def charge_card(world: World, invoice: Invoice, card: Plain) -> bool:
    assert invoice.payment is not None, "bug: an open invoice always expects a payment"
    intent = world.plain("payment_intent", invoice.payment["payment"]["payment_intent"])
    paid = not declines(card)
    fields = {
        "created": invoice.timeline.now,
        "amount": invoice.amount_due,
        "amount_captured": invoice.amount_due if paid else 0,
        "amount_refunded": 0,
        "currency": invoice.currency,
        "customer": invoice.customer.id,
        "disputed": False,
        "failure_code": None if paid else "card_declined",
        "metadata": {},
        "paid": paid,
        "payment_intent": intent.id,
        "payment_method": card.id,
        "refunded": False,
        "status": "succeeded" if paid else "failed",
    }
    charge = world.add_plain("charge", "ch", fields, invoice.customer.id, intent.id)
    invoice.charge_id = charge.id
    intent.update(latest_charge=charge.id)
    world.emit(f"charge.{charge['status']}", charge)
    if paid:
        intent.update(status="succeeded", amount=invoice.amount_due)
        transitions = {"canceled_at": None, "paid_at": invoice.timeline.now}
        invoice.payment.update(
            status="paid", amount_paid=invoice.amount_due, status_transitions=transitions
        )
        world.emit("invoice_payment.paid", invoice.payment)
    return paid
