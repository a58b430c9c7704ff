"""Contracts as users see them: the file, and the timeline that follows from it."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from pydantic import BaseModel, Field, field_serializer

from onerater.core.activity import as_phrase
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.paging import Page
from onerater.errors import NotFoundError
from onerater.rating.raters import Rater
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.contract_wording import local_time, phase_in_words
from onerater.subscriptions.loading import load_subscriptions
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.phases import fee_changes
from onerater.subscriptions.store.contracts import StoredContract, contracts_of, ids_with_contract


class PhaseView(BaseModel):
    start: datetime
    end: datetime | None
    phase: int = Field(description="The phase of the file that it is or continues, from 1.")
    renewals: int = Field(description="How many renewals have begun by its start.")
    is_paused: bool
    is_current: bool
    terms: list[str] = Field(description="All that is in force, in words.")


class ContractView(BaseModel):
    subscription: str
    customer: str
    rater: Rater
    currency: str
    timezone: str
    version: int
    applied_at: datetime
    committed_until: datetime | None = Field(description="With the renewals that bind by now.")
    notice_by: datetime | None = Field(description="Without notice before this, it renews.")
    ends_at: datetime | None
    timeline: list[PhaseView] = Field(description="With renewals and pauses, up to its end.")
    notes: list[str] = Field(description="What a reader of the file might not expect.")
    file: Contract = Field(description="Applying it again changes nothing.")

    @field_serializer("file", when_used="json")
    def _as_written(self, file: Contract) -> dict[str, object]:
        return file.as_written()


def get_contract(engine: Engine, subscription_id: str) -> ContractView:
    if view := find_contract(engine, subscription_id):
        return view
    raise NotFoundError(f"There is no contract for a subscription {subscription_id!r}.")


def find_contract(engine: Engine, subscription_id: str) -> ContractView | None:
    with engine.db.connection() as connection:
        return next(iter(view_contracts(connection, [subscription_id], engine.now())), None)


def list_contracts(
    engine: Engine, *, customer: str | None = None, after: str | None = None, limit: int = 100
) -> Page[ContractView]:
    with engine.db.connection() as connection:
        ids = ids_with_contract(connection, customer, after, limit + 1)
        items = view_contracts(connection, ids[:limit], engine.now())
    return Page[ContractView](items=items, next=ids[limit - 1] if len(ids) > limit else None)


def view_contracts(connection: Connection, ids: Sequence[str], now: datetime) -> list[ContractView]:
    """Returns the views of those that have a contract."""
    stored = contracts_of(connection, ids)
    return [_view(s, stored[s.id], now) for s in load_subscriptions(connection, stored)]


def contract_seen(subscription_id: str, version: int | None) -> tuple[str, dict[str, object]]:
    """Returns the subject and values by which an amendment is refused after a newer one."""
    return f"the contract of:{subscription_id}", {"version": version}


def _view(s: Subscription, stored: StoredContract, now: datetime) -> ContractView:
    until, notice_by = stored.commitment.end_at(now), stored.commitment.next_notice(now)
    if s.ends_at and until and s.ends_at <= until:
        until, notice_by = s.ends_at, None
    timeline = [
        PhaseView(
            start=phase.start,
            end=min(filter(None, (phase.end, s.ends_at)), default=None),
            phase=phase.number,
            renewals=phase.renewals,
            is_paused=phase.is_paused,
            is_current=phase is s.phase_at(now) and not (s.ends_at and s.ends_at <= now),
            terms=list(phase_in_words(phase, s.currency, s.timezone)),
        )
        for phase in s.phases
        if s.ends_at is None or phase.start < s.ends_at
    ]
    return ContractView(
        subscription=s.id,
        customer=s.customer,
        rater="stripe" if s.stripe_sub_id else "onerater",
        currency=s.currency,
        timezone=s.timezone,
        version=stored.version,
        applied_at=stored.applied_at,
        committed_until=until,
        notice_by=notice_by,
        ends_at=s.ends_at,
        timeline=timeline,
        notes=[*_departures(s, now), *_left_to_stripe(s, now), *_notes(s, stored)],
        file=stored.contract,
    )


def _departures(s: Subscription, now: datetime) -> Iterator[str]:
    """Says where the plan, seats or add-ons that are billed from now on are not the contract's."""
    how = "Stripe has" if s.stripe_sub_id else "Changed outside the contract:"
    said = set()
    starts = {now, *(term.starts_at for term in s.terms), *(phase.start for phase in s.phases)}
    for start in sorted(at for at in starts if now <= at and not (s.ends_at and s.ends_at <= at)):
        phase, term = s.phase_at(start), s.term_at(start)
        for key in ("plan", "seats", "addons") if phase else ():
            agreed, billed = getattr(phase, key), getattr(term, key)
            fact = f"{key} {as_phrase(billed or 0)}, where it says {as_phrase(agreed or 0)}"
            if agreed is not None and agreed != billed and fact not in said:
                said.add(fact)
                yield f"{how} {fact}, from {local_time(term.starts_at, s.timezone)}."


def _left_to_stripe(s: Subscription, now: datetime) -> Iterator[str]:
    if s.stripe_sub_id and (coming := [at for at in fee_changes(s.phases) if at >= now]):
        yield (
            f"Its fees change on {local_time(coming[0], s.timezone)}, which Stripe will not "
            "follow. Make that change in Stripe."
        )


def _notes(s: Subscription, stored: StoredContract) -> Iterator[str]:
    contract, zone = stored.contract, s.timezone
    per_phase = {p.number for p in s.phases if p.minimum and p.minimum.per == "phase"}
    for number in sorted(per_phase):
        if contract.phases[number - 1].minimum is None:
            yield (
                f"Phase {number} inherits a minimum per phase, which is owed in full again for "
                'each time that the timeline gives it. To end it, add clear = ["minimum"].'
            )
    if any(p.minimum and p.minimum.start and p.minimum.start < s.usage_from for p in s.phases):
        yield (
            f"Usage before {local_time(s.usage_from, zone)} is not known here, so a minimum for "
            "a phase that began earlier is owed only for its share of the time since."
        )
    if s.ends_at and (later := [p for p in s.phases if p.start >= s.ends_at and not p.renewals]):
        yield f"It ends before the terms from {local_time(later[0].start, zone)} begin."
    if contract.renewal and contract.renewal.uplift_percent:
        yield "The uplift raises the prices and minimum named here. Others follow the catalog."
    if contract.renewal and not s.ends_at:
        last = local_time(stored.commitment.term_ends[-1], zone)
        yield f"It renews until {last}, and then runs on without a committed term."
