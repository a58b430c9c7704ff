"""What a period costs under each rater."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from statistics import mode

from onerater.billing.fee_periods import bill_next_period, period_fee_lines
from onerater.catalog.days import Days
from onerater.catalog.items import BASE, DISCOUNT, SEATS, addon_item
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.invoices.lines import Line, net_of
from onerater.invoices.tax import tax_for
from onerater.ledger.store.customer_credits import credit_balances
from onerater.moves.in_stripe.billing_days import Cycle
from onerater.moves.in_stripe.quotes import QuoteLine
from onerater.moves.requests import Bill, BillLine
from onerater.rating.fees import FeeDiscount, discount_on
from onerater.rating.money import format_money, percent_of, round_for_stripe
from onerater.rating.raters import Rater
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.model import Subscription, Term
from onerater.taxes.rules import Tax

# A price that is agreed or listed for a later period would be lost in a move too.
_PERIODS_COMPARED = 36
_ZERO = Decimal(0)


@dataclass(frozen=True)
class Ours:
    """Our billing of a subscription from its `billed_through`."""

    subscription: Subscription
    # What it then has, as if no pause were running.
    term: Term
    # For each period in turn and by item, if it kept that term.
    fees: list[dict[str, Line]]
    tax: Tax
    cycle: Cycle
    # What we would really bill first.
    next_lines: list[Line]

    def is_agreed(self, line: Line) -> bool:
        """Tells whether its price is this customer's own, or one that it was kept on."""
        agreed, kept = self.term.agreed, self.subscription.kept_version(str(line.plan), self.start)
        prices = {SEATS: agreed.seat_price, BASE: agreed.base_price}
        prices |= {addon_item(addon): price for addon, price in agreed.addon_prices.items()}
        return bool(line.negotiated_price or kept) or prices.get(str(line.item)) is not None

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
    # Those that the move would give it, and that its lines do not show yet.
    coupons: tuple[FeeDiscount, ...] = ()

    @property
    def fees(self) -> Decimal:
        return sum((line.amount for line in self.lines), _ZERO)

    def discount(self, currency: str) -> Decimal:
        given = round_for_stripe(discount_on(Fraction(self.fees), self.coupons), currency)
        return sum((line.discount for line in self.lines), given)


def our_billing(subscription: Subscription, book: PriceBook, customer: Customer) -> Ours:
    start, zone = subscription.billed_through, subscription.timezone
    term = subscription.term_at(start)
    term = replace(term, agreed=term.agreed.model_copy(update={"is_paused": False}))
    ahead = replace(subscription, terms=[term])
    periods = [bill_next_period(ahead, book) for _ in range(_PERIODS_COMPARED)]
    return Ours(
        subscription,
        term,
        [{str(x.item): x for x in lines if x.item != DISCOUNT} for lines in periods],
        tax_for(book.seller, customer, Days(zone).day_of(start)),
        Cycle(term.anchor, book.plan(str(term.plan)).months, zone),
        period_fee_lines(subscription, book, start),
    )


def our_bill(ours: Ours) -> Bill:
    fees = [line for line in ours.next_lines if line.item != DISCOUNT]
    net = net_of(ours.next_lines)
    tax = percent_of(net, ours.tax.percent, ours.subscription.currency)
    return _bill("onerater", fees, net_of(fees) - net, tax, ours.cycle, ours)


def stripes_bill(ours: Ours, stripes: Stripes) -> Bill:
    currency, tax = ours.subscription.currency, sum((line.tax for line in stripes.lines), _ZERO)
    discount = stripes.discount(currency)
    if stripes.coupons and stripes.fees:
        percent = 100 * tax / stripes.fees if stripes.tax_percent is None else stripes.tax_percent
        tax = percent_of(stripes.fees - discount, percent, currency)
    return _bill("stripe", stripes.lines, discount, tax, stripes.cycle, ours)


def credit_left_with(
    connection: Connection, rater: Rater, subscription: Subscription
) -> str | None:
    """Returns the customer's credit with one rater, which the other's invoices do not use."""
    credits = credit_balances(connection, [subscription.customer], lock=False, holder=rater)
    credit = credits.get((subscription.customer, subscription.currency))
    return format_money(credit, subscription.currency) if credit else None


def _bill(
    rater: Rater,
    lines: Sequence[Line | QuoteLine],
    discount: Decimal,
    tax: Decimal,
    cycle: Cycle,
    ours: Ours,
) -> Bill:
    currency, days = ours.subscription.currency, Days(ours.subscription.timezone)
    dates = [days.day_of(instant) for instant in cycle.dates_from(ours.start)]
    return Bill(
        rater=rater,
        currency=currency,
        lines=[
            BillLine(
                description=line.description,
                quantity=int(line.quantity),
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
