"""Usage that was billed early is the price of the events up to then.

Once its period is rated, `usage.py` and `stages.py` check the sum of all the parts instead.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from math import prod

from onerater.audit.checks.rates import RateRecounts
from onerater.audit.checks.recount import Apart, recount_apart, recount_until
from onerater.audit.checks.remedies import settle_difference
from onerater.audit.checks.rows import ClosedPeriod, Part
from onerater.audit.checks.usage import UsageAudit, agrees
from onerater.audit.checks.usage_prices import owed_for, quantity_in, recorded_legs
from onerater.core.db.rows import find_value
from onerater.findings.store.findings import Finding
from onerater.findings.wording import span
from onerater.rating.money import format_quantity, round_money
from onerater.rating.rates import usage_name

_ZERO = Decimal(0)
_CONTRACT = "SELECT contract FROM subscriptions WHERE id = %s"


def check_early_usage(usage: UsageAudit, parts: list[Part]) -> Iterator[Finding]:
    if not any(part.is_early for part in parts):
        return
    s, starts = usage.history.subscription, {period.period_start for period in usage.periods}
    rated = {period.period_start for period in usage.periods if period.is_rated}
    strands: dict[tuple[datetime, str, str, str], list[Part]] = defaultdict(list)
    for part in parts:
        if part.is_early and not part.is_reoffer and part.period_start not in rated:
            strands[part.period_start, part.stage, part.meter, part.rate].append(part)
    latest: dict[str, Part] = {}
    for (start, stage, meter, _), own in strands.items():
        last = own[-1]
        if start not in starts and start != s.usage_closed_through:
            yield _finding(usage, own, "but no period of its usage begins then", _ZERO)
        elif stage == "shortfall":
            yield _finding(usage, own, "but no shortfall is due before a period ends", _ZERO)
        # What a measurement adopted after a restore saw is no longer known.
        elif meter and last.watermark is not None:
            yield from _check_price(usage, own, last.watermark)
            if start not in starts:
                latest[meter] = max(last, latest.get(meter, last), key=lambda p: p.period_end)
    for start in {key[0] for key in strands}:
        own = [part for key, found in strands.items() if key[0] == start for part in found]
        yield from _check_discount(usage, own)
    for last in latest.values():
        _count_as_billed(usage, last)


def _check_price(usage: UsageAudit, parts: list[Part], watermark: int) -> Iterator[Finding]:
    connection, book, history, last = usage.connection, usage.book, usage.history, parts[-1]
    period, meter, currency = _so_far(last), last.meter, history.subscription.currency
    legs = recorded_legs(book, history, meter, period.period_start, last.shares or [last._asdict()])
    whole = recount_until(connection, book, period, meter, period.period_end, watermark)
    rates = RateRecounts(connection, book, [period], is_running=True)
    running = replace(usage, periods=[period], _rates=rates)
    counted = running.by_rate(meter, 0, legs, whole, watermark).get(last.rate)
    quantity, owed = (quantity_in(*counted), owed_for(*counted)) if counted else (_ZERO, _ZERO)
    measured, amount = sum(p.quantity for p in parts), sum((p.amount for p in parts), _ZERO)
    is_priced_rightly = agrees(amount, owed, currency, on_stripe=history.was_ever_stripes)
    if measured != quantity or not is_priced_rightly:
        right = round_money(owed, currency)
        fault = f"but the events come to {format_quantity(quantity)}, which costs {right:f}"
        yield _finding(usage, parts, fault, right)


def _check_discount(usage: UsageAudit, parts: list[Part]) -> Iterator[Finding]:
    """Checks a period's percentages. Amounts and changes of phase can be judged only at its end."""
    history, last = usage.history, max(parts, key=lambda part: part.period_end)
    if last.full_seconds is None or any(part.watermark is None for part in parts):
        return
    start, s = last.period_start, history.subscription
    end = start + timedelta(seconds=float(last.full_seconds))
    agreed = [d for d in history.phase_at(start).get("discounts", ()) if d["on"] != "fees"]
    if any("amount" in d for d in agreed) or any(start < p.start < end for p in history.phases):
        return
    discounts = [part for part in parts if part.stage == "discount"]
    if not (agreed or discounts):
        return
    in_force = find_value(usage.connection, int, _CONTRACT, [s.id])
    if any(part.meter and part.contract != in_force for part in parts):
        return
    cost = Fraction(sum((part.amount for part in parts if part.meter), _ZERO))
    kept = prod(1 - Fraction(each["percent"]) / 100 for each in agreed)
    right = round_money(cost * kept - cost, s.currency)
    billed = sum((part.amount for part in discounts), _ZERO)
    if not agrees(billed, right, s.currency, on_stripe=history.was_ever_stripes):
        none = last._replace(stage="discount", meter="", amount=_ZERO)
        yield _finding(usage, discounts or [none], f"but by its contract it is {right:f}", right)


def _count_as_billed(usage: UsageAudit, last: Part) -> None:
    """Moves the events that the running period's last early part saw from waiting to billed."""
    name, whole = last.subscription, Apart("NULL::text", {})
    rows = recount_apart(
        usage.connection, usage.book, name, last.meter, whole, last.watermark or 0, _so_far(last)
    )
    billed = sum(row.live - row.late for row in rows if row.slot == 1)
    usage.events["billed"] += billed
    usage.events["waiting"] -= billed


def _so_far(part: Part) -> ClosedPeriod:
    seconds = part.full_seconds or Decimal(1)
    return ClosedPeriod(part.subscription, part.period_start, part.period_end, seconds, False, True)


def _finding(usage: UsageAudit, parts: list[Part], fault: str, right: Decimal) -> Finding:
    s, last = usage.history.subscription, parts[-1]
    name = usage_name(last.meter, last.rate) if last.meter else last.stage
    amount = round_money(sum((part.amount for part in parts), _ZERO), s.currency)
    cause = (
        f"{s.id} was billed {amount:f} {s.currency} early for {name} "
        f"{span(last.period_start, last.period_end)}, {fault}."
    )
    remedy = settle_difference(s.id, amount - right, last.number)
    if last.meter and last.period_start == s.usage_closed_through:
        remedy = "Check the invoice at the period's end, which should bill only the difference."
    detail = f"early {name} {last.period_start}"
    return usage.history.finding("usage_price", detail, cause, remedy, abs(amount - right))
