"""Every type of message. Each names things by their ids; their present state is in the API."""

from datetime import datetime
from uuid import UUID

import msgspec

from onerater.rating.raters import Rater


class _Message(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="type"):
    id: UUID
    # The cursor from which to read on.
    position: int
    # When its transaction began, so not always in the order of positions.
    recorded_at: datetime
    # As in the activity: `invoice:INV-000001`.
    subject: str

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class _AboutDocument(_Message, frozen=True):
    """A document is named by our number, or by Stripe's id."""

    issuer: Rater
    customer: str
    subscription: str | None


class InvoiceIssued(_AboutDocument, frozen=True, tag="invoice.issued"):
    """We issued an invoice, or first recorded one of Stripe's."""

    invoice: str


class InvoicePaid(_AboutDocument, frozen=True, tag="invoice.paid"):
    """An invoice became paid. If a payment is undone, this can happen again."""

    invoice: str


class InvoiceCredited(_AboutDocument, frozen=True, tag="invoice.credited"):
    """A credit note was issued, which is the subject."""

    credit_note: str
    # None if it is against no one invoice.
    invoice: str | None


class _AboutSubscription(_Message, frozen=True):
    subscription: str
    customer: str


class SubscriptionCreated(_AboutSubscription, frozen=True, tag="subscription.created"):
    """It was created, imported, or first seen in Stripe."""


class SubscriptionChanged(_AboutSubscription, frozen=True, tag="subscription.changed"):
    """Its plan, items, status, trial, end or rater was changed, for now or for a later date."""


class SubscriptionEnded(_AboutSubscription, frozen=True, tag="subscription.ended"):
    """Its end has come, and its rater has closed it."""


class MoveCompleted(_AboutSubscription, frozen=True, tag="move.completed"):
    move: UUID
    # Who bills it now.
    rater: Rater


class _AboutFinding(_Message, frozen=True):
    finding: int
    kind: str
    customer: str | None
    subscription: str | None


class FindingOpened(_AboutFinding, frozen=True, tag="finding.opened"):
    pass


class FindingCleared(_AboutFinding, frozen=True, tag="finding.cleared"):
    pass


Message = (
    InvoiceIssued
    | InvoicePaid
    | InvoiceCredited
    | SubscriptionCreated
    | SubscriptionChanged
    | SubscriptionEnded
    | MoveCompleted
    | FindingOpened
    | FindingCleared
)
