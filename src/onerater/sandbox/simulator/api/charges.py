"""The payments of invoices, their charges, and the refunds and disputes of those."""

from copy import copy

from .. import disputes, funds
from ..errors import Refusal, missing_parameter
from ..records import Json, Plain
from ..routing import (
    PAGING,
    Call,
    Page,
    listable,
    page,
    pick,
    retrievable,
    route,
)
from ..world import World

retrievable("/v1/invoice_payments", "invoice_payment")
retrievable("/v1/payment_intents", "payment_intent")
retrievable("/v1/charges", "charge")
listable("/v1/charges", "charge", indexed="payment_intent customer", others="created")
retrievable("/v1/disputes", "dispute")
listable("/v1/disputes", "dispute", indexed="charge payment_intent", others="created")
retrievable("/v1/refunds", "refund")
listable("/v1/refunds", "refund", indexed="charge payment_intent", others="created")


@route(
    "GET /v1/invoice_payments", f"{PAGING} created invoice payment{{type! payment_intent}} status"
)
def list_invoice_payments(call: Call) -> Page:
    get = call.params.get
    intent_id = (get("payment") or {}).get("payment_intent")

    def keep(payment: Plain) -> bool:
        return get("invoice") in (None, payment["invoice"]) and (
            get("status") in (None, payment["status"])
        )

    return page(call, call.world.filed("invoice_payment", intent_id or get("invoice")), keep)


@route("POST /v1/disputes/{id}/close")
def concede_dispute(call: Call) -> Plain:
    dispute = call.world.plain("dispute", call.id)
    disputes.close(call.world, dispute, won=False)
    return dispute


@route("POST /v1/refunds", "amount charge metadata payment_intent reason")
def create_refund(call: Call) -> Plain:
    world, params = call.world, call.params
    charge_id = params.get("charge")
    if params.get("payment_intent"):
        charge_id = world.plain("payment_intent", params["payment_intent"])["latest_charge"]
    if not charge_id:
        raise missing_parameter("charge")
    return refund_charge(world, world.plain("charge", charge_id), params)


def refund_charge(world: World, charge: Plain, params: Json) -> Plain:
    left = charge["amount_captured"] - charge["amount_refunded"]
    amount = left if params.get("amount") is None else params["amount"]
    if disputes.blocks_refund(world, charge):
        raise Refusal(f"{charge.id} has been charged back.", code="charge_disputed")
    if not left:
        raise Refusal(f"{charge.id} has nothing left to refund.", code="charge_already_refunded")
    if not 0 < amount <= left:
        raise Refusal(f"The refund must be between 1 and {left}.", param="amount")
    fields = {
        "amount": amount,
        "charge": charge.id,
        "metadata": params.get("metadata") or {},
        "reason": params.get("reason"),
        "status": "succeeded",
        **pick(charge.fields, ("currency", "customer", "payment_intent", "payment_method")),
    }
    refund = world.add_plain("refund", "re", fields, charge.id, charge["payment_intent"])
    type = "refund" if charge["payment_method_details"]["type"] == "card" else "payment_refund"
    moved = funds.move(world, -amount, charge["currency"], type, "refund", refund.id)
    refund.update(balance_transaction=moved.id)
    previous = copy(charge)
    charge.update(amount_refunded=charge["amount_refunded"] + amount, refunded=amount == left)
    world.emit("refund.created", refund)
    world.emit("charge.refunded", charge, previous)
    return refund
