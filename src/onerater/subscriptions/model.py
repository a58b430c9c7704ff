"""A subscription as billing sees it: its row, its dated terms and its customer's own prices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from onerater.catalog.agreements import NegotiatedPrice, decided_for, standing
from onerater.subscriptions.agreed_fees import NOTHING_AGREED, AgreedFees
from onerater.subscriptions.phases import Phase
from onerater.subscriptions.states import Event, State, check_transition, state_of

# Why a subscription is set aside.
Why = Literal["held", "behind", "failed", "approval"]


@dataclass(slots=True)
class Term:
    """What a subscription has from `starts_at` on. The schema explains each column."""

    subscription: str
    starts_at: datetime
    plan: str | None
    seats: int
    anchor: datetime
    is_settled: bool
    # 0 until it is stored.
    id: int = 0
    metered_prices: Sequence[str] = ()
    extra_plans: Sequence[str] = ()
    # No count is zero.
    addons: Mapping[str, int] = field(default_factory=dict)
    agreed: AgreedFees = field(default_factory=lambda: NOTHING_AGREED)

    @property
    def plans(self) -> tuple[str, ...]:
        """Its plan, then its add-ons and any other product that Stripe has on it, as plans."""
        return (self.plan, *self.extra_plans) if self.plan else tuple(self.extra_plans)


class KeptPrices(NamedTuple):
    """An earlier catalog's prices for a plan, which periods that start in a span of time have."""

    id: int
    subscription: str
    plan: str
    catalog_version: int
    starts_at: datetime
    ends_at: datetime | None

    def has_ended_by(self, instant: datetime) -> bool:
        return self.ends_at is not None and self.ends_at <= instant


@dataclass(slots=True)
class Subscription:
    """A row of `subscriptions`, whose schema explains each column, and what belongs to it."""

    id: str
    customer: str
    currency: str
    timezone: str
    # This and `stripe_sub_id` change only through `change_state`.
    status: str
    stripe_sub_id: str | None
    started_at: datetime
    trial_end: datetime | None
    ends_at: datetime | None
    credit_unused_seats: bool
    current_period_start: datetime | None
    current_period_end: datetime
    billed_through: datetime
    invoice_at: datetime | None
    usage_from: datetime
    usage_closed_through: datetime
    usage_watermark: int
    blocked_reason: str | None
    set_aside: Why | None
    set_aside_reason: str | None
    may_back_bill: bool
    po_number: str | None
    rest_of_period_minimum: Decimal | None = None
    rest_of_phase_minimum: Decimal | None = None
    reprices_through: datetime | None = None
    contract: int | None = None
    fees_in_arrears: bool = False
    prorated_start: datetime | None = None
    billed_early_through: datetime | None = None
    spend_threshold: Decimal | None = None
    # No column: whether its customer has ever had a grant in its currency.
    has_prepaid: bool = False
    # No column: whether there are `kept_prices` to load.
    has_kept_prices: bool = False
    terms: list[Term] = field(default_factory=list)
    negotiated: list[NegotiatedPrice] = field(default_factory=list)
    # Its contract's, oldest first and without gaps. The first may start after the subscription.
    phases: list[Phase] = field(default_factory=list)
    kept_prices: list[KeptPrices] = field(default_factory=list)

    @property
    def state(self) -> State:
        return state_of(self.status, self.stripe_sub_id)

    @property
    def is_stripes(self) -> bool:
        """Whether Stripe prices its seats, or is about to."""
        return self.stripe_sub_id is not None or self.status == "moving"

    @property
    def fees_from(self) -> datetime:
        """When the first period of fees begins, whoever billed it."""
        return self.prorated_start or self.terms[0].anchor

    def is_billed_early_after(self, instant: datetime) -> bool:
        return self.billed_early_through is not None and self.billed_early_through > instant

    def change_state(self, event: Event, status: str, stripe_sub_id: str | None = None) -> None:
        """Makes a transition in memory. Without `stripe_sub_id`, we are the rater after it."""
        check_transition(self.id, event, self.state, state_of(status, stripe_sub_id))
        self.status, self.stripe_sub_id = status, stripe_sub_id

    def term_at(self, instant: datetime) -> Term:
        for term in reversed(self.terms):
            if term.starts_at <= instant:
                return term
        return self.terms[0]

    def terms_during(self, start: datetime, end: datetime) -> list[Term]:
        """Returns the terms in force, oldest first, but none that was replaced as it began."""
        if len(self.terms) == 1:
            return self.terms
        later = {term.starts_at: term for term in self.terms if start < term.starts_at < end}
        return [self.term_at(start), *later.values()]

    def phase_at(self, instant: datetime) -> Phase | None:
        for phase in reversed(self.phases):
            if phase.start <= instant:
                return phase
        return None

    def phases_during(self, start: datetime, end: datetime) -> list[Phase]:
        """Returns the phases that overlap [start, end), oldest first."""
        return [p for p in self.phases if p.start < end and (p.end is None or start < p.end)]

    def kept_version(self, plan: str, period_start: datetime) -> int | None:
        """Returns the earlier version of the catalog that prices the plan then, if one does."""
        for kept in self.kept_prices:
            if (
                kept.plan == plan
                and kept.starts_at <= period_start
                and not kept.has_ended_by(period_start)
            ):
                return kept.catalog_version
        return None

    def negotiated_at(
        self, plan: str, meter: str | None, period_start: datetime
    ) -> NegotiatedPrice | None:
        """Returns the last agreement that stands for the period, if any does."""
        if not self.negotiated:
            return None
        agreements = standing(decided_for(self.negotiated, plan, meter, period_start))
        return agreements[-1] if agreements else None
