"""Stripe's balance, its transactions with their sources, and payouts."""

from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.days import Days
from onerater.rating.money import from_stripe
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import dig, id_of, reader, to_time
from onerater.stripe_balance.store.stripe_payouts import Payout
from onerater.stripe_balance.store.stripe_transactions import Transaction, TransactionKind

WITH_SOURCES = ["data.source"]

# By reporting category, with the types that it is known for. Any other pair is unknown.
_KINDS: dict[str, tuple[TransactionKind, set[str]]] = {
    "charge": ("collection", {"charge", "payment"}),
    "charge_failure": ("collection", {"payment_failure_refund"}),
    "partial_capture_reversal": ("collection", {"refund"}),
    "refund": ("collection", {"refund", "payment_refund"}),
    "refund_failure": ("collection", {"refund_failure", "adjustment"}),
    "dispute": ("collection", {"adjustment"}),
    "dispute_reversal": ("collection", {"adjustment"}),
    "fee": ("fee", {"stripe_fee", "stripe_fx_fee", "tax_fee", "adjustment"}),
    "tax": ("fee", {"tax_fee"}),
    "payout": ("payout", {"payout"}),
    "payout_reversal": ("payout", {"payout_cancel", "payout_failure"}),
}
_COSTS = {"stripe_fee", "application_fee", "payment_method_passthrough_fee", "tax"}


class Movement(NamedTuple):
    transaction: Transaction
    payment_intent: str | None
    payout: Payout | None


def read_movement(payload: Json, days: Days) -> Movement:
    """Reads a balance transaction whose source is expanded."""
    return reader(lambda payload: _movement(payload, days))(payload)


def _movement(payload: Json, days: Days) -> Movement:
    type, category, source = payload["type"], payload["reporting_category"], payload["source"]
    known, types = _KINDS.get(category, ("unknown", set()))
    kind: TransactionKind = known if type in types else "unknown"
    currency, created_at = payload["currency"].upper(), to_time(payload["created"])
    amount, fee = (from_stripe(payload[name], currency) for name in ("amount", "fee"))
    if payload["amount"] - payload["fee"] != payload["net"]:
        raise ValueError("its net is not its amount less its fee")

    def fees_of(types: set[str]) -> Decimal:
        details = payload.get("fee_details") or ()
        return from_stripe(sum(d["amount"] for d in details if d["type"] in types), currency)

    paid = source if kind == "collection" and source else {"currency": currency}
    source_currency, source_amount = paid["currency"].upper(), amount
    if source_currency != currency:
        source_amount = from_stripe(paid["amount"], source_currency).copy_sign(amount)
    transaction = Transaction(
        id=payload["id"],
        type=type,
        category=category,
        kind=kind,
        balance_type=payload.get("balance_type") or "payments",
        created_at=created_at,
        day=days.day_of(created_at),
        currency=currency,
        amount=amount,
        fee=fee,
        fee_tax=fees_of({"tax"}),
        fee_unknown=fee - fees_of(_COSTS),
        description=payload.get("description"),
        source=id_of(source),
        source_amount=source_amount,
        source_currency=source_currency,
    )
    payout = read_payout(source) if kind == "payout" and source else None
    return Movement(transaction, id_of(paid.get("payment_intent")), payout)


@reader
def read_payout(payload: Json) -> Payout:
    return Payout(
        id=payload["id"],
        created_at=to_time(payload["created"]),
        amount=from_stripe(payload["amount"], payload["currency"]),
        currency=payload["currency"].upper(),
        status=payload["status"],
        # Stripe gives a day, as its midnight in UTC.
        arrival_date=to_time(payload["arrival_date"]).date(),
        trace_id=dig(payload, "trace_id", "value"),
        reverses=id_of(payload.get("original_payout")),
        failure=(payload.get("failure_code") or "").replace("_", " ") or None,
    )


@reader
def read_balance(payload: Json) -> dict[str, Decimal]:
    """Returns what is available and pending together, by currency."""
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for part in (*payload["available"], *payload["pending"]):
        totals[part["currency"].upper()] += from_stripe(part["amount"], part["currency"])
    return dict(totals)
