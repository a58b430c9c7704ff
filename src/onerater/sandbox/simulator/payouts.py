"""Money on its way between the balance and the bank."""

from copy import copy

from . import funds
from .errors import Refusal
from .records import Plain
from .timeline import DAY
from .world import World

_DAYS_TO_ARRIVE = 2


def start_payout(world: World, amount: int, currency: str, **more: object) -> Plain:
    """Pay out. A negative amount is taken from the bank account."""
    if amount > funds.balances(world)[0][currency] or not amount:
        raise Refusal("The available balance is too low.", code="balance_insufficient")
    return _send(world, amount, currency, **more)


def reverse(world: World, payout: Plain) -> Plain:
    if payout["status"] != "paid" or payout["reversed_by"] or payout["amount"] < 0:
        raise Refusal("Only a payout that is paid can be reversed, and only once.")
    previous = copy(payout)
    reversal = _send(world, -payout["amount"], payout["currency"], original_payout=payout.id)
    payout.update(reversed_by=reversal.id)
    world.emit("payout.updated", payout, previous)
    return reversal


def cancel(world: World, payout: Plain) -> None:
    if payout["status"] != "pending" or payout["automatic"]:
        raise Refusal("Only a manual payout that is pending can be cancelled.")
    _give_back(world, payout, "canceled", "payout_cancel")


def fail(world: World, payout: Plain, code: str) -> None:
    """Have the bank refuse it, which it may do after the payout was shown as paid."""
    if payout["failure_balance_transaction"]:
        raise Refusal("This payout has come back already.")
    payout.update(failure_code=code, failure_message=f"The bank refused it: {code}.")
    _give_back(world, payout, "failed", "payout_failure")


def _send(world: World, amount: int, currency: str, **more: object) -> Plain:
    today = world.timeline.now // DAY * DAY
    fields = {
        **dict.fromkeys(("failure_balance_transaction", "failure_code", "failure_message")),
        **dict.fromkeys(("original_payout", "reversed_by", "statement_descriptor")),
        "id": world.new_funds_id("po"),
        "amount": amount,
        "arrival_date": today + _DAYS_TO_ARRIVE * DAY,
        "automatic": False,
        "currency": currency,
        "description": "STRIPE PAYOUT",
        "destination": "ba_simulated",
        "metadata": {},
        "method": "standard",
        "reconciliation_status": "not_applicable",
        "source_type": "card",
        "status": "pending",
        "trace_id": {"status": "pending", "value": None},
        "type": "bank_account",
        **more,
    }
    payout = world.add_plain("payout", "po", fields)
    moved = funds.move(world, -amount, currency, "payout", "payout", payout.id)
    payout.update(balance_transaction=moved.id)
    world.emit("payout.created", payout)
    world.timeline.schedule(today + DAY, _go_on, world, payout, "pending", "in_transit")
    world.timeline.schedule(payout["arrival_date"], _go_on, world, payout, "in_transit", "paid")
    return payout


def _go_on(world: World, payout: Plain, before: str, after: str) -> None:
    if payout["status"] != before:
        return
    previous = copy(payout)
    payout.update(status=after)
    if after == "paid":
        payout.update(trace_id={"status": "supported", "value": payout.id[-16:].upper()})
    world.emit("payout.paid" if after == "paid" else "payout.updated", payout, previous)


def _give_back(world: World, payout: Plain, status: str, type: str) -> None:
    amount, currency = payout["amount"], payout["currency"]
    moved = funds.move(world, amount, currency, type, "payout_reversal", payout.id)
    payout.update(status=status, failure_balance_transaction=moved.id)
    world.emit(f"payout.{status}", payout)
