"""What Stripe charges and credits for a subscription's items."""

from datetime import UTC, datetime
from decimal import Decimal

from msgspec.structs import replace

from . import discounts, pricing
from .records import Line, Subscription, SubscriptionItem
from .timeline import cycle_containing
from .totals import line_amount, nearest
from .world import World


def charge_lines(world: World, subscription: Subscription, start: int, end: int) -> list[Line]:
    """Bill licensed items, in advance. Each item remembers its line, for later credits."""
    lines = []
    for item in subscription.items:
        longer = item.interval != subscription.interval
        if not item.metered and not (longer and item.billed and item.billed.end > start):
            item_end = item_period(subscription, item)[1] if longer else end
            lines.append(charge_line(world, subscription, item, start, item_end))
    return lines


def item_period(subscription: Subscription, item: SubscriptionItem) -> tuple[int, int]:
    """Return the subscription's period, unless the item has a longer interval of its own."""
    if item.interval == subscription.interval or subscription.status == "trialing":
        return subscription.period_start, subscription.period_end
    start, end = cycle_containing(subscription.anchor, item.interval, subscription.period_start)
    return max(start, subscription.start_date), min(end, subscription.cancel_at or end)


def charge_line(
    world: World, subscription: Subscription, item: SubscriptionItem, start: int, end: int
) -> Line:
    line = _line(world, subscription, item, item.quantity, start, end)
    if subscription.status == "trialing":
        line.amount, line.description = 0, f"Free trial for {line.description}"
    elif (cycle := cycle_containing(subscription.anchor, item.interval, start)) != (start, end):
        line.amount = nearest(Decimal(line.amount * (end - start)) / (cycle[1] - cycle[0]))
        _make_proration(line, f"Remaining time on {line.description}")
    item.billed = line
    return line


def credit_line(world: World, item: SubscriptionItem, start: int) -> Line | None:
    """Return the unused part of what was really billed for an item."""
    billed = item.billed
    if billed is None or not billed.amount or start >= billed.end:
        return None
    start = max(start, billed.start)
    unused = nearest(Decimal(billed.amount * (billed.end - start)) / (billed.end - billed.start))
    item.billed = replace(billed, amount=billed.amount - unused, end=start)
    credited = {"invoice": billed.invoice_id, "invoice_line_items": [billed.id]}
    line = replace(billed, id=world.new_id("il"), amount=-unused, start=start, item_id=None)
    line.credited = credited if billed.invoice_id else None
    name = _product_name(world, item)
    _make_proration(line, f"Unused time on {line.quantity} × {name}")
    return line


def metered_lines(world: World, subscription: Subscription, end: int) -> list[Line]:
    """Bill metered items, in arrears, for the period that is ending."""
    usage = 0 if subscription.status == "trialing" else subscription.metered_usage
    subscription.metered_usage = 0
    metered = [item for item in subscription.items if item.metered]
    start = subscription.period_start
    return [_line(world, subscription, item, usage, start, end) for item in metered]


def _line(
    world: World,
    subscription: Subscription,
    item: SubscriptionItem,
    quantity: int,
    start: int,
    end: int,
) -> Line:
    price, currency = item.price, subscription.currency
    return Line(
        id=world.new_id("il"),
        amount=line_amount(world.quirks, pricing.cost(price, currency, quantity)),
        start=start,
        end=end,
        description=f"{quantity} × {_product_name(world, item)}",
        metadata=subscription["metadata"] or {},
        price=price,
        unit_amount=pricing.unit_amount(price, currency),
        quantity=Decimal(quantity),
        tax_rates=item.tax_rates,
        tax_behavior=pricing.option_of(price, currency)["tax_behavior"],
        tax_code=world.records[price["product"]]["tax_code"],
        discounts=discounts.running(item.discounts, start),
        subscription_id=subscription.id,
        subscription_item_id=item.id,
    )


def _product_name(world: World, item: SubscriptionItem) -> str:
    return str(world.records[item.price["product"]]["name"])


def _make_proration(line: Line, description: str) -> None:
    line.proration, line.discountable, line.unit_amount, line.metadata = True, False, None, {}
    line.description = f"{description} after {datetime.fromtimestamp(line.start, UTC):%d %b %Y}"
