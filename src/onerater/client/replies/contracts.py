"""A contract, and the outcome of applying it."""

from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from onerater.client.replies.basics import Rater
from onerater.client.replies.prices import Replay
from onerater.client.replies.subscriptions import Outcome


class ContractPhase(Struct, frozen=True):
    start: datetime
    end: datetime | None
    phase: int
    renewals: int
    is_paused: bool
    terms: list[str]


class Contract(Struct, frozen=True):
    subscription: str
    customer: str
    rater: Rater
    version: int
    committed_until: datetime | None
    notice_by: datetime | None
    ends_at: datetime | None
    timeline: list[ContractPhase]
    notes: list[str]
    # The keys as they were written. Change them and apply them to amend it.
    file: dict[str, Any]


class ContractOutcome(Outcome, frozen=True, kw_only=True):
    effect: Literal["created", "amended", "unchanged"]
    contract: Contract
    corrects_from: datetime | None
    usage_for_stripe: Decimal | None
    replays: list[Replay]
