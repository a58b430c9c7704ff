"""What an audit reports."""

from datetime import datetime

from pydantic import BaseModel, Field

from onerater.findings.listing import FindingView


class EventCounts(BaseModel):
    """Each event is under exactly one heading."""

    billed: int = Field(default=0, description="Rated and on an invoice, if only at no charge.")
    waiting: int = Field(default=0, description="For its period's end, or for the next invoice.")
    parked: int = 0
    voided: int = 0
    rejected: int = Field(default=0, description="Written to the inbox, but malformed.")
    free_in_trial: int = 0
    before_billing_began: int = Field(default=0, description="Dated before `usage_from`.")
    rated_by_stripe: int = 0
    lost: int = Field(default=0, description="On a subscription that will never bill them.")


class Checked(BaseModel):
    subscriptions: int
    invoices: int
    measurements: int
    unswept: int = Field(description="Subscriptions with a boundary that is due but not billed.")
    adopted: int = Field(description="Measurements adopted after a restore, taken as they are.")


class AuditReport(BaseModel):
    ran_at: datetime
    passed: bool = Field(description="No violation is open, and Stripe, if set up, was compared.")
    checked: Checked
    events: EventCounts
    compared_with_stripe: bool
    stripe_error: str | None = Field(description="Why Stripe could not be compared.")
    violation_count: int
    violations: list[FindingView] = Field(description="The first 100; the rest are in findings.")
    dismissed_violations: int = Field(description="Accepted by a person; they do not fail it.")
    waiting_for_a_person: dict[str, int] = Field(description="Other open findings, by kind.")
