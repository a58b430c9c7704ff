"""What a period costs under each rater, and each way in which the two differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from statistics import mode

from onerater.billing.fee_periods import bill_next_period
from onerater.catalog.days import Days
from onerater.catalog.items import SEATS
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.errors import RefusedError
from onerater.invoices.lines import Line
from onerater.invoices.tax import tax_for
from onerater.ledger.store.customer_credits import credit_balances
from onerater.moves.in_stripe.billing_days import Cycle, first_drift
from onerater.moves.in_stripe.quotes import QuoteLine
from onerater.moves.requests import Bill, BillLine
from onerater.moves.requests import MoveDifference as Difference
from onerater.rating.money import format_money, format_quantity, percent_of, places
from onerater.rating.raters import Rater
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.model import Subscription
from onerater.taxes.rules import Tax

# A price that is agreed or listed for a later period would be lost in a move too.
_PERIODS_COMPARED = 36
_ZERO = Decimal(0)


@dataclass(frozen=True)
class Ours:
    """Our billing of a subscription from its `billed_through`."""

    subscription: Subscription
    # For each period in turn.
    fee_lines: list[list[Line]]
    tax: Tax
    cycle: Cycle

    @property
    def seat_lines(self) -> list[Line | None]:
        """None where the plan has no seat price."""
        return [next((x for x in lines if x.item == SEATS), None) for lines in self.fee_lines]

    @property
    def start(self) -> datetime:
        return self.subscription.billed_through


@dataclass(frozen=True)
class Stripes:
    # The plan's comes first.
    lines: list[QuoteLine]
    cycle: Cycle
    # Of its tax rates; None where Stripe Tax decides.
    tax_percent: Decimal | None


def our_billing(subscription: Subscription, book: PriceBook, customer: Customer) -> Ours:
    start, zone, ahead = subscription.billed_through, subscription.timezone, replace(subscription)
    term = subscription.term_at(start)
    return Ours(
        subscription,
        [bill_next_period(ahead, book) for _ in range(_PERIODS_COMPARED)],
        tax_for(book.seller, customer, Days(zone).day_of(start)),
        Cycle(term.anchor, book.plan(str(term.plan)).months, zone),
    )


def our_bill(ours: Ours) -> Bill:
    lines = []
    for line in ours.fee_lines[0]:
        tax = percent_of(line.amount, ours.tax.percent, ours.subscription.currency)
        lines += [QuoteLine(None, line.description, int(line.quantity), line.amount, _ZERO, tax)]
    return _bill("onerater", lines, ours.cycle, ours)


def stripes_bill(ours: Ours, stripes: Stripes) -> Bill:
    return _bill("stripe", stripes.lines, stripes.cycle, ours)


def credit_left_with(
    connection: Connection, rater: Rater, subscription: Subscription
) -> str | None:
    """Returns the customer's credit with one rater, which the other's invoices do not use."""
    credits = credit_balances(connection, [subscription.customer], lock=False, holder=rater)
    credit = credits.get((subscription.customer, subscription.currency))
    return format_money(credit, subscription.currency) if credit else None


def differences_between(ours: Ours, stripes: Stripes) -> list[Difference]:
    """Lists how the two raters' bills differ.

    Each is worded for both directions, and alike for any number of seats.
    """
    comparisons = (_add_ons, _our_items, _coupon, _price, _tax, _calendar)
    return [difference for compare in comparisons for difference in compare(ours, stripes)]


def refuse_unless_accepted(name: str, differences: Sequence[Difference]) -> None:
    if waiting := [difference for difference in differences if not difference.is_accepted]:
        listed = " ".join(f"{each.name}: {each.description}" for each in waiting)
        names = ", ".join(each.name for each in waiting)
        raise RefusedError(
            f"Moving {name!r} would change what the customer pays. {listed} Remove each "
            f"difference, or accept it by name ({names})."
        )


def _bill(rater: Rater, lines: Sequence[QuoteLine], cycle: Cycle, ours: Ours) -> Bill:
    currency, days = ours.subscription.currency, Days(ours.subscription.timezone)
    dates = [days.day_of(instant) for instant in cycle.dates_from(ours.start)]
    discount, tax = sum((x.discount for x in lines), _ZERO), sum((x.tax for x in lines), _ZERO)
    return Bill(
        rater=rater,
        currency=currency,
        lines=[
            BillLine(
                description=line.description,
                quantity=line.quantity,
                amount=format_money(line.amount, currency),
            )
            for line in lines
        ],
        discount=format_money(discount, currency),
        tax=format_money(tax, currency),
        total=format_money(sum((line.amount for line in lines), tax - discount), currency),
        months=cycle.months,
        billing_day=mode(date.day for date in dates),
        billing_dates=dates[:3],
    )


def _money(amount: Decimal, ours: Ours) -> str:
    return f"{format_money(amount, ours.subscription.currency)} {ours.subscription.currency}"


def _add_ons(ours: Ours, stripes: Stripes) -> Iterator[Difference]:
    if extra := stripes.lines[1:]:
        listed = "; ".join(f"{line.description} ({_money(line.amount, ours)})" for line in extra)
        yield Difference(name="add_on", description=f"Only Stripe charges for {listed}.")


def _our_items(ours: Ours, stripes: Stripes) -> Iterator[Difference]:
    if extra := {x.item: x for lines in ours.fee_lines for x in lines if x.item != SEATS}:
        listed = "; ".join(f"{x.description} ({_money(x.amount, ours)})" for x in extra.values())
        yield Difference(name="add_on", description=f"Only our bill has {listed}.")


def _coupon(ours: Ours, stripes: Stripes) -> Iterator[Difference]:
    if discount := sum((line.discount for line in stripes.lines), _ZERO):
        words = f"Only Stripe takes a coupon off the bill ({_money(discount, ours)})."
        yield Difference(name="coupon", description=words)


def _price(ours: Ours, stripes: Stripes) -> Iterator[Difference]:
    theirs = stripes.lines[0].amount if stripes.lines else _ZERO
    seats = ours.subscription.term_at(ours.start).seats or 1
    for position, line in enumerate(ours.seat_lines):
        if (amount := line.amount if line else _ZERO) != theirs:
            is_agreed, later = bool(line and line.negotiated_price), ""
            if position and line and line.period_start:
                later = f" from {Days(ours.subscription.timezone).day_of(line.period_start)}"
            yield Difference(
                name="agreed_price" if is_agreed else "list_price",
                description=f"A seat costs {_money(theirs / seats, ours)} in Stripe, and "
                f"{_money(amount / seats, ours)} at our {'agreed' if is_agreed else 'list'} "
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
