"""Payment methods, and the objects that charging one leaves behind."""

from typing import Literal

from . import funds
from .records import Collectable, Customer, Invoice, Json, Plain
from .world import World

Outcome = Literal["succeeded", "processing", "failed", "requires_action"]

FAILING_LAST4 = ("0341", "3001")
# Once set up, this card pays off session; on session it always asks its owner.
AUTHENTICATING_LAST4 = "3155"
DISPUTED_LAST4 = "0259"
TEST_METHODS = {
    "pm_card_visa": ("card", "4242"),
    "pm_card_mastercard": ("card", "4444"),
    "pm_card_chargeCustomerFail": ("card", "0341"),
    "pm_card_authenticationRequiredOnSetup": ("card", AUTHENTICATING_LAST4),
    "pm_card_createDispute": ("card", DISPUTED_LAST4),
    "pm_success_de": ("sepa_debit", "3000"),
    "pm_failed_de": ("sepa_debit", "3001"),
}


def attach_method(world: World, customer: Customer, token: str) -> Plain:
    kind, last4 = TEST_METHODS[token]
    brand = "mastercard" if last4 == "4444" else "visa"
    card = {"brand": brand, "exp_month": 12, "exp_year": 2099}
    details = {"last4": last4, **(card if kind == "card" else {"country": "DE"})}
    fields = {"type": kind, kind: details, "customer": customer.id, "metadata": {}}
    method = world.add_plain("payment_method", "pm", fields, customer.id)
    world.emit("payment_method.attached", method)
    return method


def method_for(world: World, payer: Collectable) -> Plain | None:
    subscription = payer.subscription if isinstance(payer, Invoice) else None
    for method_id in (
        payer.default_payment_method,
        subscription.default_payment_method if subscription else None,
        payer.customer.default_payment_method,
    ):
        if method_id and (method := world.plain("payment_method", method_id))["customer"]:
            return method
    return None


def last4(method: Plain) -> str:
    return str(method[method["type"]]["last4"])


def outcome_of(payer: Collectable, method: Plain | None, on_session: bool) -> Outcome:
    """Return what an attempt to charge this method would show at once."""
    allowed = (payer["payment_settings"] or {}).get("payment_method_types")
    if method is None or (allowed and method["type"] not in allowed):
        return "failed"
    if method["type"] == "sepa_debit":
        return "processing" if payer.currency == "eur" else "failed"
    if on_session and last4(method) == AUTHENTICATING_LAST4:
        return "requires_action"
    return "failed" if last4(method) in FAILING_LAST4 else "succeeded"


def request_payment(world: World, invoice: Invoice) -> Plain:
    """Return the payment that an invoice expects from the moment it opens."""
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


def intent_of(world: World, invoice: Invoice) -> Plain:
    assert invoice.payment is not None, "bug: an open invoice always expects a payment"
    return world.plain("payment_intent", invoice.payment["payment"]["payment_intent"])


def start_charge(world: World, invoice: Invoice, method: Plain) -> Plain:
    intent = intent_of(world, invoice)
    fields = _charge_fields(invoice.amount_due, invoice.currency, intent, method["type"]) | {
        "created": invoice.timeline.now,
        "customer": invoice.customer.id,
        "payment_method": method.id,
    }
    charge = world.add_plain("charge", "ch", fields, invoice.customer.id, intent.id)
    invoice.charge_id = charge.id
    intent.update(latest_charge=charge.id, status="processing", amount=invoice.amount_due)
    return charge


def charge_without_invoice(world: World, amount: int, currency: str) -> Plain:
    fields = {"amount": amount, "currency": currency, "customer": None, "status": "succeeded"}
    intent = world.add_plain("payment_intent", "pi", fields)
    fields = _charge_fields(amount, currency, intent, "card")
    charge = world.add_plain("charge", "ch", fields, intent.id)
    intent.update(latest_charge=charge.id)
    _capture(world, charge)
    return charge


def _charge_fields(amount: int, currency: str, intent: Plain, method_type: str) -> Json:
    return {
        **dict.fromkeys(("balance_transaction", "failure_balance_transaction", "failure_code")),
        **dict.fromkeys(("customer", "payment_method")),
        "amount": amount,
        "amount_captured": 0,
        "amount_refunded": 0,
        "currency": currency,
        "disputed": False,
        "metadata": {},
        "paid": False,
        "payment_intent": intent.id,
        "payment_method_details": {"type": method_type},
        "refunded": False,
        "status": "pending",
    }


def _capture(world: World, charge: Plain) -> None:
    charge.update(amount_captured=charge["amount"], paid=True, status="succeeded")
    if not charge["balance_transaction"]:
        funds.take_in(world, charge)
    world.emit("charge.succeeded", charge)


def succeed(world: World, invoice: Invoice, charge: Plain) -> None:
    assert invoice.payment is not None, "bug: an open invoice always expects a payment"
    _capture(world, charge)
    intent_of(world, invoice).update(status="succeeded")
    transitions = {"canceled_at": None, "paid_at": invoice.timeline.now}
    invoice.payment.update(
        status="paid", amount_paid=charge["amount"], status_transitions=transitions
    )
    world.emit("invoice_payment.paid", invoice.payment)


def fail(world: World, charge: Plain) -> None:
    by_card = charge["payment_method_details"]["type"] == "card"
    code = "card_declined" if by_card else "insufficient_funds"
    charge.update(amount_captured=0, failure_code=code, paid=False, status="failed")
    if charge["balance_transaction"]:
        funds.take_out_failed(world, charge)
    world.plain("payment_intent", charge["payment_intent"]).update(status="requires_payment_method")
    world.emit("charge.failed", charge)
