"""Refusing terms that read a period's fees where those cannot be known when its usage is billed."""

from onerater.catalog.pricebook import PriceBook
from onerater.changes.contracts.faults import fault
from onerater.subscriptions.model import Subscription, Term
from onerater.subscriptions.phases import Phase


def check_fees_are_known(
    s: Subscription, book: PriceBook, phase: Phase, term: Term, *, has_fees_elsewhere: bool
) -> None:
    """`has_fees_elsewhere` says that an earlier system billed fees for the phase's usage."""
    plan = book.plan(term.plan) if term.plan else None
    has_one_period = plan is None or plan.months == plan.usage_months
    key = None
    if any(each.is_shared_with_fees for each in phase.discounts):
        key = f"phases[{phase.number}].discounts"
        if not has_one_period:
            raise fault(
                key,
                f"plan {term.plan!r} bills usage more often than fees, so an amount on all has no "
                'one period; give one amount on = "fees" and one on = "usage"',
            )
    if phase.minimum and phase.minimum.counts == "all":
        key = f"phases[{phase.number}].minimum.counts"
        if s.fees_in_arrears and not has_one_period:
            raise fault(
                key,
                f"plan {term.plan!r} would bill its fees after the usage that they count with; "
                'use counts = "usage", or bill fees in advance',
            )
    if key and has_fees_elsewhere:
        raise fault(
            key,
            "fees up to billed_through were billed elsewhere, so they are not known here; "
            "start this term in a phase at billed_through",
        )
