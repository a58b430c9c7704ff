"""Whether a contract's phases fit the catalog, and whoever bills the subscription."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal

from onerater.catalog.plans import Plan
from onerater.catalog.pricebook import PriceBook
from onerater.changes.addons import check_addons
from onerater.changes.contracts.faults import blaming, fault
from onerater.changes.contracts.fees_read import check_fees_are_known
from onerater.changes.contracts.inheritance import Terms, terms_after
from onerater.changes.creation import plan_we_can_bill
from onerater.errors import RefusedError
from onerater.rating.money import round_money
from onerater.subscriptions.contract import Contract, PhaseTerms
from onerater.subscriptions.model import Subscription, Term
from onerater.subscriptions.phases import Phase

_FEE_KEYS = ("plan", "seats", "addons", "seat_price", "base_price", "addon_prices")


def check_phases(
    after: Subscription,
    book: PriceBook,
    since: datetime,
    elsewhere_until: datetime | None,
    before: Subscription | None = None,
) -> None:
    """Checks the phases from `since` on. What it had `before` need no longer be on sale.

    `elsewhere_until` is how far an earlier system billed its fees, if one did.
    """
    addons = {addon for term in before.terms for addon in term.addons} if before else set()
    for phase in after.phases:
        if phase.end is not None and phase.end <= since:
            continue
        key, term = f"phases[{phase.number}]", after.term_at(max(phase.start, since))
        if not after.is_stripes:
            _check_addons(after, book, phase, term, addons)
        usage_from = max(phase.start, after.usage_from)
        is_elsewhere = elsewhere_until is not None and usage_from < elsewhere_until
        check_fees_are_known(after, book, phase, term, has_fees_elsewhere=is_elsewhere)
        _check_usage(after, book, phase, term, max(phase.start, since))
        for name, amount in _amounts(phase):
            if amount != round_money(amount, after.currency):
                raise fault(f"{key}.{name}", f"{amount} has too many decimals for {after.currency}")


def refuse_stripes_fees(s: Subscription, contract: Contract, old: Contract | None) -> None:
    """Refuses keys that price fees, except those that it had already or that Stripe agrees with."""
    earlier = {written.start: written for written in old.phases} if old else {}
    keys = [
        f"phases[{number}].{key}"
        for number, written in enumerate(contract.phases, 1)
        for key in _fee_keys(written, earlier.get(written.start), s.terms[-1])
    ]
    if any(pause not in (old.pauses if old else ()) for pause in contract.pauses):
        keys.append("pauses")
    if keys:
        raise RefusedError(
            f"{keys[0]}: Stripe bills {s.id!r}, and alone prices, discounts and pauses its fees. "
            "Leave the key out, or discount only usage, and set it in Stripe: "
            f"https://dashboard.stripe.com/subscriptions/{s.stripe_sub_id}"
        )


def _fee_keys(written: PhaseTerms, earlier: PhaseTerms | None, in_stripe: Term) -> Iterator[str]:
    for key in _FEE_KEYS:
        allowed = (None, getattr(earlier, key, None), getattr(in_stripe, key, None))
        if getattr(written, key) not in allowed:
            yield key
    for discount in written.discounts or ():
        if discount.on != "usage" and discount not in ((earlier and earlier.discounts) or ()):
            yield "discounts"


def _check_addons(
    s: Subscription, book: PriceBook, phase: Phase, term: Term, had: set[str]
) -> None:
    with blaming(f"phases[{phase.number}]"):
        check_addons(book, str(term.plan), term.addons, s.currency, already=had)
    with blaming(f"phases[{phase.number}].addon_prices"):
        for addon in phase.addon_prices.keys() - had:
            book.addon_on_sale(addon)


def check_plans(contract: Contract, book: PriceBook, currency: str, had: set[str | None]) -> None:
    """Checks that we can bill each plan that is named, other than those that it `had`."""
    for number, written in enumerate(contract.phases, 1):
        if written.plan and written.plan not in had:
            with blaming(f"phases[{number}].plan"):
                if not plan_we_can_bill(book, written.plan).in_currency(currency):
                    raise RefusedError(f"Plan {written.plan!r} is not sold in {currency}.")
    _check_inherited_amounts(contract, book)


def _check_inherited_amounts(contract: Contract, book: PriceBook) -> None:
    """Refuses to carry an amount for each month over to a plan that bills by the year, or back."""
    terms: Terms = {}
    for number, written in enumerate(contract.phases, 1):
        earlier, terms = terms.get("plan"), terms_after(terms, written, number)
        if earlier and written.plan:
            for key in _meant_for_other_periods(terms, book.plan(earlier), book.plan(written.plan)):
                if getattr(written, key) is None:
                    raise fault(
                        f"phases[{number}].{key}",
                        f"it is inherited from plan {earlier!r}, whose periods have another "
                        f'length; name it again, or end it with clear = ["{key}"]',
                    )


def _meant_for_other_periods(terms: Terms, old: Plan, new: Plan) -> Iterator[str]:
    amounts_on = {each.on for each in terms.get("discounts", ()) if each.amount}
    if old.months != new.months:
        yield from (key for key in ("seat_price", "base_price") if terms.get(key))
        yield from ["discounts"] if amounts_on - {"usage"} else ()
    if old.usage_months != new.usage_months:
        yield from ["discounts"] if amounts_on - {"fees"} else ()
        yield from ["minimum"] if "minimum" in terms and terms["minimum"].per == "period" else ()
        yield from ["prepaid"] if "prepaid" in terms else ()


def _check_usage(s: Subscription, book: PriceBook, phase: Phase, term: Term, at: datetime) -> None:
    for meter, keys in phase.usage.items():
        key = f"phases[{phase.number}].usage.{meter}"
        versions = (
            book.plan_at(plan, at, s.currency, s.kept_version(plan, at)) for plan in term.plans
        )
        latest = (book.plan(plan).in_currency(s.currency) for plan in term.plans)
        offers = (*(version.plan for version in versions), *filter(None, latest))
        prices = [plan.usage[meter] for plan in offers if meter in plan.usage]
        if not prices:
            raise fault(
                key,
                f"neither plan {term.plan!r} nor an add-on prices it; correct the name, "
                f'or end it with clear = ["usage.{meter}"]',
            )
        with blaming(key):
            price = keys.laid_over(prices[0])
        if keys.rates and (problem := book.meters[meter].fault_in_rates(price)):
            inner, _, remedy = problem.partition(": ")
            raise fault(f"{key}.{inner}", remedy)


def _amounts(phase: Phase) -> Iterator[tuple[str, Decimal]]:
    yield from (("discounts", each.amount) for each in phase.discounts if each.amount)
    if phase.minimum:
        yield "minimum.amount", phase.minimum.amount
    if phase.prepaid:
        yield "prepaid.amount", phase.prepaid.amount
