"""Each way in which what Stripe would charge differs from what we would."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction

from onerater.catalog.days import Days
from onerater.catalog.items import BASE, SEATS, addon_item, addon_of
from onerater.catalog.pricebook import PriceBook
from onerater.errors import RefusedError
from onerater.languages.discounts import describe_discounts
from onerater.moves.bills import Ours, Stripes
from onerater.moves.in_stripe.billing_days import first_drift
from onerater.moves.requests import MoveDifference as Difference
from onerater.rating.fees import discount_on
from onerater.rating.money import format_money, format_quantity, percent_of, places, round_money
from onerater.stripe.handover.usage_lines import keeps_coupons_off
from onerater.subscriptions.calendar import INSTANT

_ZERO = Decimal(0)


def differences_between(
    ours: Ours, stripes: Stripes, book: PriceBook, more: Iterable[Difference]
) -> list[Difference]:
    """Returns the differences between the two bills and `more`, joined by name.

    Each is worded for both directions, and alike for any number of seats.
    """
    found = (
        *_add_ons(ours, stripes),
        *_coupon(ours, stripes, book),
        *_prices(ours, stripes),
        *_tax(ours, stripes),
        *_calendar(ours, stripes),
        *more,
    )
    by_name: dict[str, Difference] = {}
    for difference in found:
        if (first := by_name.setdefault(difference.name, difference)) is not difference:
            first.description += f" {difference.description}"
    return list(by_name.values())


def refuse_unless_accepted(name: str, differences: Sequence[Difference]) -> None:
    if waiting := [difference for difference in differences if not difference.is_accepted]:
        listed = " ".join(f"{each.name}: {each.description}" for each in waiting)
        names = ", ".join(each.name for each in waiting)
        raise RefusedError(
            f"Moving {name!r} would change what the customer pays. {listed} Remove each "
            f"difference, or accept it by name ({names})."
        )


def _money(amount: Decimal, ours: Ours) -> str:
    return f"{format_money(amount, ours.subscription.currency)} {ours.subscription.currency}"


def _add_ons(ours: Ours, stripes: Stripes) -> Iterator[Difference]:
    if extra := [line for line in stripes.lines if line.item is None]:
        listed = "; ".join(f"{line.description} ({_money(line.amount, ours)})" for line in extra)
        yield Difference(name="add_on", description=f"Only Stripe charges for {listed}.")
    theirs = {line.item for line in stripes.lines}
    if lost := sorted(addon for addon in ours.term.addons if addon_item(addon) not in theirs):
        words = f"Only we have the add-on {', '.join(lost)}: none of its stripe_prices fits."
        yield Difference(name="add_on", description=words)


def _coupon(ours: Ours, stripes: Stripes, book: PriceBook) -> Iterator[Difference]:
    currency, agreed = ours.subscription.currency, ours.term.agreed.discounts
    theirs = stripes.discount(currency)
    expected = round_money(discount_on(Fraction(stripes.fees), agreed), currency)
    # Stripe may round each coupon on each line.
    rounding = Decimal(max(len(stripes.lines) * len(agreed) - 1, 0)).scaleb(-places(currency))
    if abs(theirs - expected) > rounding:
        words = f"Only Stripe takes a coupon off the bill ({_money(theirs, ours)})."
        if agreed:
            words = (
                f"Stripe takes {_money(theirs, ours)} off the fees, and we "
                f"{describe_discounts(agreed, currency)}."
            )
        yield Difference(name="coupon", description=words)
    elif agreed and book.plan(str(ours.term.plan)).discountable:
        phases = ours.subscription.phases_during(ours.start, ours.start + INSTANT)
        if not keeps_coupons_off(phases):
            words = "Only in Stripe does the discount come off usage too: the plan is discountable."
            yield Difference(name="coupon", description=words)


def _prices(ours: Ours, stripes: Stripes) -> Iterator[Difference]:
    items = {SEATS: _ZERO, BASE: _ZERO}
    for line in stripes.lines:
        if line.item:
            items[line.item] = items.get(line.item, _ZERO) + line.amount
    for item, theirs in items.items():
        yield from _price(ours, item, theirs)


def _price(ours: Ours, item: str, theirs: Decimal) -> Iterator[Difference]:
    name, count = ("A seat", ours.term.seats or 1) if item == SEATS else ("The base fee", 1)
    if addon := addon_of(item):
        name, count = f"The add-on {addon}", ours.term.addons[addon]
    for position, line in enumerate(fees.get(item) for fees in ours.fees):
        if (amount := line.amount if line else _ZERO) != theirs:
            is_agreed, later = bool(line and ours.is_agreed(line)), ""
            if position and line and line.period_start:
                later = f" from {Days(ours.subscription.timezone).day_of(line.period_start)}"
            yield Difference(
                name="agreed_price" if is_agreed else "list_price",
                description=f"{name} costs {_money(theirs / count, ours)} in Stripe, and "
                f"{_money(amount / count, ours)} at our {'agreed' if is_agreed else 'list'} "
                f"price{later}.",
            )
            return


def _tax(ours: Ours, stripes: Stripes) -> Iterator[Difference]:
    """Yields any difference in tax.

    Usage is taxed alike, so the rate matters even where the seats are free.
    """
    currency, percent = ours.subscription.currency, stripes.tax_percent
    net = sum((line.amount - line.discount for line in stripes.lines), _ZERO)
    tax = sum((line.tax for line in stripes.lines), _ZERO)
    is_same = percent == ours.tax.percent
    if net:
        # Stripe rounds each line's tax by itself.
        rounding = Decimal(len(stripes.lines) - 1).scaleb(-places(currency))
        is_same = abs(percent_of(net, ours.tax.percent, currency) - tax) <= rounding
        percent = round(100 * tax / net, 1)
    if not is_same:
        theirs = "what Stripe Tax decides" if percent is None else f"{format_quantity(percent)}%"
        words = f"Tax is {theirs} in Stripe, and {format_quantity(ours.tax.percent)}% with us."
        yield Difference(name="tax", description=words)


def _calendar(ours: Ours, stripes: Stripes) -> Iterator[Difference]:
    if stripes.cycle.months != ours.cycle.months:
        words = "Stripe's price and our plan are not billed at the same interval."
        yield Difference(name="interval", description=words)
    elif drift := first_drift(ours.cycle, stripes.cycle, ours.start):
        our_day, their_day = map(Days(ours.subscription.timezone).day_of, drift)
        words = f"Stripe would renew it on {their_day}, and we on {our_day}."
        yield Difference(name="billing_day", description=words)
