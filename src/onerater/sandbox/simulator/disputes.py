"""Money that is taken back after a payment. Its invoice stays paid throughout."""

from copy import copy

from . import funds
from .errors import Refusal
from .records import Plain
from .world import World

FEE = 1500
CLOSED = ("lost", "won", "warning_closed")


def open_dispute(
    world: World,
    charge: Plain,
    amount: int | None = None,
    reason: str = "fraudulent",
    inquiry: bool = False,
) -> Plain:
    """Dispute a charge. An inquiry takes no money unless it is escalated."""
    amount = charge["amount_captured"] if amount is None else amount
    if charge["status"] != "succeeded" or not 0 < amount <= charge["amount_captured"]:
        raise Refusal("Only what a successful charge took can be disputed.")
    fields = {
        **{name: charge[name] for name in ("currency", "payment_intent")},
        "amount": amount,
        "balance_transactions": [],
        "charge": charge.id,
        "created": world.time_for(charge),
        "is_charge_refundable": True,
        "metadata": {},
        "payment_method_details": charge["payment_method_details"],
        "reason": reason,
        "status": "warning_needs_response",
    }
    dispute = world.add_plain("dispute", "du", fields, charge.id, charge["payment_intent"])
    charge.update(disputed=True)
    if not inquiry:
        _withdraw(world, dispute)
    world.emit("charge.dispute.created", dispute)
    if not inquiry:
        world.emit("charge.dispute.funds_withdrawn", dispute)
    return dispute


def escalate(world: World, dispute: Plain) -> None:
    if dispute["status"] != "warning_needs_response":
        raise Refusal("Only an open inquiry can become a chargeback.")
    previous = copy(dispute)
    _withdraw(world, dispute)
    world.emit("charge.dispute.updated", dispute, previous)
    world.emit("charge.dispute.funds_withdrawn", dispute)


def close(world: World, dispute: Plain, won: bool) -> None:
    if dispute["status"] in CLOSED:
        raise Refusal("This dispute is already closed.")
    inquiry = not dispute["balance_transactions"]
    dispute.update(status="warning_closed" if inquiry else "won" if won else "lost")
    if won and not inquiry:
        dispute.update(is_charge_refundable=True)
        _move_funds(world, dispute, dispute["amount"], 0)
        world.emit("charge.dispute.funds_reinstated", dispute)
    world.emit("charge.dispute.closed", dispute)


def blocks_refund(world: World, charge: Plain) -> bool:
    return not all(each["is_charge_refundable"] for each in world.filed("dispute", charge.id))


def _withdraw(world: World, dispute: Plain) -> None:
    dispute.update(status="needs_response", is_charge_refundable=False)
    _move_funds(world, dispute, -dispute["amount"], FEE)


def _move_funds(world: World, dispute: Plain, amount: int, fee: int) -> None:
    moved = funds.move(
        *(world, amount, dispute["currency"]),
        *("adjustment", "dispute" if amount < 0 else "dispute_reversal", dispute.id),
        fees=[(fee, "Dispute fee")],
    )
    shown = funds.transaction_shape(world, moved)
    dispute.update(balance_transactions=[*dispute["balance_transactions"], shown])
