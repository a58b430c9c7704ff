"""A usage line: its events counted again, priced tier by tier, less what was billed before."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from onerater.audit.checks.usage import agrees
from onerater.audit.checks.usage_prices import Leg, owed_for, spans_of
from onerater.catalog.aggregations import AGGREGATIONS
from onerater.core.db.rows import fetch_all
from onerater.explain.counting import count_again
from onerater.explain.measured import Measured, find_measured
from onerater.explain.rates import legs_of, turns_of
from onerater.explain.views import Moment, Step, Usage
from onerater.explain.working import Setting, Working, grouped
from onerater.findings.wording import counted
from onerater.invoices.store.invoice_lines import StoredLine
from onerater.rating.money import EXACT, round_for_stripe, round_money
from onerater.rating.rates import usage_name

_ZERO = Decimal(0)

# The parts that came before, each on the invoice that carries it now.
_EARLIER = """
    SELECT m.quantity, m.amount, coalesce(again.number, i.number) AS number
    FROM measurements m LEFT JOIN invoices i ON i.id = m.invoiced_on
    LEFT JOIN measurements r ON r.replaces = m.id
    LEFT JOIN invoices again ON again.id = r.invoiced_on
    WHERE m.subscription = %(subscription)s AND m.period_start = %(period_start)s
      AND m.meter = %(meter)s AND m.rate = %(rate)s
      AND m.part < %(original_part)s AND m.replaces IS NULL
    ORDER BY m.part
"""
_HAND_OVERS = """
    SELECT h.sent_at, h.closed_at, l.outcome = 'freed' AS is_freed
    FROM hand_over_lines l JOIN hand_overs h ON h.id = l.hand_over
    WHERE l.measurement = %s ORDER BY h.created_at, l.outcome <> 'freed'
"""


class _Earlier(NamedTuple):
    quantity: Decimal
    amount: Decimal
    number: str | None


class _HandOver(NamedTuple):
    sent_at: datetime | None
    closed_at: datetime | None
    is_freed: bool


def explain_usage(setting: Setting, line: StoredLine) -> Working:
    measurement = find_measured(setting.connection, line.measurement)
    if measurement is None or setting.history is None:
        fault = "No measurement stands behind this line."
        return Working("We priced this usage.", _ZERO, "the events", fault=fault)
    working = Working(why_ours(setting), None, "the events", setting.price_source(measurement))
    working.timeline = timeline_of(setting, measurement)
    if measurement.watermark is None:
        working.basis = (
            "This line was read back from Stripe after a restore, so the events that it counted "
            "are no longer known."
        )
        return working
    quantity, working.usage, legs, totals = count_again(setting, measurement)
    earlier = fetch_all(setting.connection, _Earlier, _EARLIER, measurement._asdict())
    working.summary = _summary(setting, measurement, working.usage, earlier, legs)
    if working.price and any("keys" in share for share in measurement.shares or ()):
        working.price.is_negotiated = True
        working.price.text = "The price in this subscription's contract."
    if len(legs) > 1:
        working.summary[1:1] = _changes_of_plan(setting, measurement, legs, totals)
        if working.price:
            working.price.text = "The prices of each plan in turn, as the period began."
    working.recomputed, working.steps = _price_again(setting, measurement, legs, totals, earlier)
    added = (quantity if legs else _ZERO) - sum(part.quantity for part in earlier)
    if added != measurement.quantity:
        working.fault = (
            f"The events add {grouped(added)}, but {grouped(measurement.quantity)} was measured."
        )
    return working


def why_ours(setting: Setting) -> str:
    if setting.invoice.issuer == "stripe":
        return (
            "We measured and priced this usage, and gave Stripe the finished amount to collect. "
            "Stripe does not receive these events and has no price for them."
        )
    return (
        "We measured and priced this usage, and it is on our own invoice. "
        "Stripe does not receive these events and was not given the amount."
    )


def timeline_of(setting: Setting, measurement: Measured) -> list[Moment]:
    timeline = [Moment(at=measurement.rated_at, text="Rated")]
    for hand_over in fetch_all(setting.connection, _HandOver, _HAND_OVERS, [measurement.id]):
        if hand_over.sent_at:
            timeline.append(Moment(at=hand_over.sent_at, text="Handed over to Stripe"))
        if hand_over.is_freed and hand_over.closed_at:
            text = "Not on that invoice of Stripe's, so kept for the next"
            timeline.append(Moment(at=hand_over.closed_at, text=text))
    return timeline


def _summary(
    setting: Setting, measurement: Measured, usage: Usage, earlier: list[_Earlier], legs: list[Leg]
) -> list[str]:
    meter = setting.book.meters[usage.meter]
    name = usage_name(meter.name or usage.meter, measurement.rate)
    how = AGGREGATIONS[meter.aggregation].wording.format(
        events=counted(usage.events, "event"), readings=counted(usage.events, "reading")
    )
    during = setting.during(measurement.period_start, measurement.period_end)
    sentences = [f"Usage of {name} {during} came to {grouped(usage.quantity)}: {how}."]
    sentences += _rate_and_allowance(setting, measurement)
    if usage.carried_in is not None:
        sentences.append(f"The level was {grouped(usage.carried_in)} as the period began.")
    if not legs:
        sentences.append("The plan does not charge for it in this period.")
    before = grouped(sum((part.quantity for part in earlier), _ZERO))
    if measurement.timing == "early":
        sentences.append(
            "It was invoiced early, while the period was running. The period's end bills only "
            "the rest."
        )
    if earlier and measurement.timing:
        sentences.append(
            f"The first {before} were invoiced early. All the period's usage is priced together, "
            "and this line is the difference."
        )
    elif earlier:
        sentences.append(
            f"The period was billed before, on {before}. Since then "
            f"{counted(usage.new_events, 'event')} arrived and {usage.withdrawn_events:,} "
            f"{'was' if usage.withdrawn_events == 1 else 'were'} withdrawn. The whole period is "
            "priced again, and this line is the difference."
        )
    if measurement.replaces:
        sentences.append("It takes the place of the same usage on an invoice that was voided.")
    return sentences


def _rate_and_allowance(setting: Setting, measurement: Measured) -> Iterator[str]:
    legs = legs_of(setting.book, setting.history, measurement)
    if measurement.rate:
        yield "Each event takes the one rate that matches the most of its properties."
    elif turns_of(measurement, legs):
        yield "This line is for the events that match none of the rates."
    for leg in legs:
        price = leg.price.by_rate().get(measurement.rate) if leg.price else None
        if price and price.included_per_seat:
            besides = f"{grouped(price.included)}, and " if price.included else ""
            yield (
                f"{_plan_name(setting, leg)} includes {besides}{grouped(price.included_per_seat)} "
                f"for each seat. The most in the period was {counted(leg.seats, 'seat')}."
            )


def _changes_of_plan(
    setting: Setting, measurement: Measured, legs: list[Leg], totals: list[Decimal]
) -> list[str]:
    what = "plan" if all(a.plan != b.plan for a, b in pairwise(legs)) else "price"
    sentences = [
        f"The {what} changed in this period. Each unit is priced by the {what} in force when it "
        "was used, at its place in the period's running total."
    ]
    ends = [*(leg.starts_at for leg in legs[1:]), measurement.period_end]
    for leg, end, total, share in zip(legs, ends, totals, measurement.shares or (), strict=True):
        terms = "at the agreed price" if share["negotiated_price"] else "at its list price"
        terms = "at the contract's price" if "keys" in share else terms
        who = (
            f"On {_plan_name(setting, leg)}, {terms},"
            if leg.price
            else "On a plan with no price for it,"
        )
        during = setting.during(leg.starts_at, end)
        sentences.append(f"{who} {during}, the total reached {grouped(total)}.")
    return sentences


def _plan_name(setting: Setting, leg: Leg) -> str:
    return setting.book.plan(str(leg.plan)).name or str(leg.plan)


def _steps_of_leg(
    setting: Setting, leg: Leg, passed: Decimal, reached: Decimal, prefix: str
) -> Iterator[Step]:
    """Yields the price of the running total at the leg's end, less that at its start."""
    if leg.price is None:
        return
    for step in leg.price.steps(reached):
        calculation = f"{grouped(step.quantity)} × {setting.exact(step.unit_price)}"
        calculation += f" + {setting.exact(step.flat)}" if step.flat else ""
        yield setting.step(prefix + step.label, step.amount, calculation)
    if passed:
        of_earlier = leg.price.amount(passed)
        label = f"{prefix}Less the first {grouped(passed)}, used before the change"
        yield setting.step(label, EXACT.minus(of_earlier))
        if (below_zero := EXACT.subtract(of_earlier, leg.price.amount(reached))) > 0:
            yield setting.step(f"{prefix}Raised to zero", below_zero)


def _price_again(
    setting: Setting,
    measurement: Measured,
    legs: list[Leg],
    totals: list[Decimal],
    earlier: list[_Earlier],
) -> tuple[Decimal, list[Step]]:
    assert setting.history is not None
    currency, steps = measurement.currency, list[Step]()
    for leg, passed, reached in spans_of(legs, totals):
        prefix = f"{_plan_name(setting, leg)}: " if len(legs) > 1 and leg.price else ""
        steps += _steps_of_leg(setting, leg, passed, reached, prefix)
    exact = owed_for(legs, totals)
    before = sum((part.amount for part in earlier), _ZERO)
    rounded = (round_for_stripe if setting.invoice.issuer == "stripe" else round_money)(
        exact, currency
    )
    # In a few currencies, the rounding depends on who billed the subscription at each rating.
    on_stripe = setting.history.was_ever_stripes
    if agrees(before + measurement.amount, exact, currency, on_stripe=on_stripe):
        rounded = before + measurement.amount
    if rounded != exact:
        steps.append(setting.step("Rounding", EXACT.subtract(rounded, exact)))
    for part in earlier:
        label = f"Already billed on {part.number}" if part.number else "Billed separately"
        steps.append(setting.step(label, 0 - part.amount))
    if measurement.already_credited:
        steps.append(
            setting.step("Already refunded by a credit note", measurement.already_credited)
        )
    return rounded - before + measurement.already_credited, steps
