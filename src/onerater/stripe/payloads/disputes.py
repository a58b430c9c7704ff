"""Stripe's disputes, which include bank debits that fail late."""

from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from onerater.rating.money import from_stripe
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import id_of, reader, to_time

Outcome = Literal["open", "won", "lost"]

_INQUIRIES = ("warning_needs_response", "warning_under_review")
_CHARGEBACKS = ("needs_response", "under_review", "appeal_needs_response", "appeal_under_review")
_OUTCOMES: dict[str, Outcome] = {
    **dict.fromkeys((*_INQUIRIES, *_CHARGEBACKS), "open"),
    **dict.fromkeys(("won", "warning_closed", "prevented"), "won"),
    "lost": "lost",
}


class Dispute(NamedTuple):
    id: str
    payment_intent: str | None
    amount: Decimal
    status: str
    reason: str
    outcome: Outcome
    is_withdrawn: bool
    created_at: datetime
    # When the money left, and when it came back.
    withdrawn_at: datetime | None
    reinstated_at: datetime | None


@reader
def read_dispute(payload: Json) -> Dispute:
    status, movements = payload["status"], payload.get("balance_transactions") or ()
    if status not in _OUTCOMES:
        raise ValueError(f"its status {status!r} is unknown")
    left = min((to_time(m["created"]) for m in movements if m["amount"] < 0), default=None)
    back = max((to_time(m["created"]) for m in movements if m["amount"] > 0), default=None)
    # A chargeback can be prevented by giving the money up.
    outcome: Outcome = "lost" if status == "prevented" and left and not back else _OUTCOMES[status]
    return Dispute(
        id=payload["id"],
        payment_intent=id_of(payload.get("payment_intent")),
        amount=from_stripe(payload["amount"], payload["currency"]),
        status=status,
        reason=payload["reason"].replace("_", " "),
        outcome=outcome,
        is_withdrawn=outcome == "lost" or status in _CHARGEBACKS,
        created_at=to_time(payload["created"]),
        withdrawn_at=left,
        reinstated_at=back,
    )
