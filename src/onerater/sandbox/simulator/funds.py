"""The account's own money: each movement of its balance, with Stripe's fee and any conversion."""

from collections import Counter
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal

from .records import Json, Plain
from .timeline import DAY
from .world import ACCOUNT_CURRENCY, World

PENDING_SECONDS = 3 * DAY
_CARD_PERCENT, _CARD_FIXED, _DEBIT_FIXED = Decimal("1.5"), 25, 35
_CONVERSION_PERCENT = 2

# Each with its amount and description.
Fees = Sequence[tuple[int, str]]


def move(
    world: World,
    amount: int,
    currency: str,
    type: str,
    category: str,
    source: str | None = None,
    *,
    fees: Fees = (),
    pending_until: int = 0,
    **more: object,
) -> Plain:
    """Record a balance transaction, converting the amount if the account has a rate for it."""
    rate = world.exchange_rates.get(currency)
    amount, currency = _settled(world, amount, currency)
    details = [_fee_detail(fee, currency, text, "stripe_fee") for fee, text in fees if fee]
    if tax := _rounded(Decimal(sum(fee for fee, _ in fees)) * world.quirks.fee_tax_percent / 100):
        details.append(_fee_detail(tax, currency, "VAT", "tax"))
    fee, now = sum(detail["amount"] for detail in details), world.timeline.now
    fields = {
        "id": world.new_funds_id("txn"),
        "amount": amount,
        "available_on": max(now, pending_until),
        "balance_type": "payments",
        "currency": currency,
        "description": None,
        "exchange_rate": float(rate) if rate else None,
        "fee": fee,
        "fee_details": details,
        "net": amount - fee,
        "reporting_category": category,
        "source": source,
        "type": type,
        **more,
    }
    return world.add_plain("balance_transaction", "txn", fields, source)


def take_in(world: World, charge: Plain) -> None:
    """Credit a charge. A debit is credited from its start, and taken out again if it fails."""
    by_card = charge["payment_method_details"]["type"] == "card"
    amount, currency = _settled(world, charge["amount"], charge["currency"])
    fee = _rounded(amount * _CARD_PERCENT / 100) + _CARD_FIXED if by_card else _DEBIT_FIXED
    fees = [(fee, "Stripe processing fees")]
    if currency != charge["currency"]:
        conversion = _rounded(Decimal(amount) * _CONVERSION_PERCENT / 100)
        fees.append((conversion, "Stripe currency conversion fee"))
    wait = PENDING_SECONDS + (0 if by_card else world.quirks.debit_days * DAY)
    moved = move(
        *(world, charge["amount"], charge["currency"]),
        *("charge" if by_card else "payment", "charge", charge.id),
        fees=fees,
        pending_until=world.timeline.now + wait,
    )
    charge.update(balance_transaction=moved.id)


def take_out_failed(world: World, charge: Plain) -> None:
    credited = world.plain("balance_transaction", charge["balance_transaction"])
    moved = move(
        *(world, -credited["amount"], credited["currency"]),
        *("payment_failure_refund", "charge_failure", charge.id),
        pending_until=credited["available_on"],
        exchange_rate=credited["exchange_rate"],
    )
    charge.update(failure_balance_transaction=moved.id)


def balances(world: World) -> tuple[Counter[str], Counter[str]]:
    """Return what is available and what is pending, by currency."""
    available, pending = Counter({ACCOUNT_CURRENCY: 0}), Counter({ACCOUNT_CURRENCY: 0})
    for each in world.filed("balance_transaction"):
        if each["balance_type"] == "payments":
            part = pending if each["available_on"] > world.timeline.now else available
            part[each["currency"]] += each["net"]
    return available, pending


def transaction_shape(world: World, transaction: Plain) -> Json:
    is_pending = transaction["available_on"] > world.timeline.now
    common = {"id": transaction.id, "object": transaction.kind, "created": transaction.created}
    return common | transaction.fields | {"status": "pending" if is_pending else "available"}


def _settled(world: World, amount: int, currency: str) -> tuple[int, str]:
    rate = world.exchange_rates.get(currency)
    return (_rounded(amount * rate), ACCOUNT_CURRENCY) if rate else (amount, currency)


def _rounded(amount: Decimal) -> int:
    return int(amount.to_integral_value(ROUND_HALF_UP))


def _fee_detail(amount: int, currency: str, description: str, type: str) -> Json:
    return {
        "amount": amount,
        "application": None,
        "currency": currency,
        "description": description,
        "type": type,
    }
