"""A discount on usage, or a shortfall: the period's whole amount, less what was billed before."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import msgspec

from onerater.audit.checks.usage import agrees
from onerater.core.db.rows import fetch_all, fetch_one
from onerater.explain.measured import Measured, find_measured
from onerater.explain.usage import timeline_of, why_ours
from onerater.explain.views import Step
from onerater.explain.working import Setting, Working, grouped
from onerater.invoices.store.invoice_lines import StoredLine
from onerater.rating.discounts import (
    Discount,
    Portion,
    amounts_off,
    as_one,
    costs_after_discounts,
    discounted_alike,
    share_spared,
    usage_discount,
)
from onerater.rating.minimums import Commitment
from onerater.rating.money import round_money
from onerater.subscriptions.store.contracts import phases_of
from onerater.usage.stages.discount import DiscountBasis

_ZERO = Decimal(0)

_BASIS = "SELECT stage, contract, basis::text FROM measurements WHERE id = %s"
# The parts that came before, each on the invoice that carries it now.
_EARLIER = """
    SELECT m.amount, coalesce(again.number, i.number) AS number
    FROM measurements m LEFT JOIN invoices i ON i.id = m.invoiced_on
    LEFT JOIN measurements r ON r.replaces = m.id
    LEFT JOIN invoices again ON again.id = r.invoiced_on
    WHERE (m.subscription, m.period_start, m.meter, m.stage) = (%s, %s, '', %s)
      AND m.part < %s AND m.replaces IS NULL
    ORDER BY m.part
"""


class _Basis(NamedTuple):
    stage: str
    contract: int | None
    basis: str | None


class _Earlier(NamedTuple):
    amount: Decimal
    number: str | None


def explain_stage(setting: Setting, line: StoredLine) -> Working:
    connection, measured = setting.connection, find_measured(setting.connection, line.measurement)
    assert measured is not None, "a line's measurement is never deleted"
    working = Working(why_ours(setting), None, "the contract and the period's usage lines")
    working.timeline = timeline_of(setting, measured)
    stage, contract, basis = fetch_one(connection, _Basis, _BASIS, [measured.id])
    if basis is None or contract is None:
        working.basis = (
            "This line was read back after a restore, so its working is no longer known."
        )
        return working
    if stage == "discount":
        owed = _discount(setting, measured, contract, basis, working)
    else:
        owed = _shortfall(setting, basis, working)
    key = [measured.subscription, measured.period_start, stage, measured.original_part]
    earlier = fetch_all(connection, _Earlier, _EARLIER, key)
    for part in earlier:
        label = f"Already billed on {part.number}" if part.number else "Billed separately"
        working.steps.append(setting.step(label, 0 - part.amount))
    if earlier:
        working.summary.append(
            "The period was billed before. It is worked out again on all that is now known, and "
            "this line is the difference."
        )
    before = sum((part.amount for part in earlier), _ZERO)
    # In a few currencies, the rounding depends on who billed the subscription at each rating.
    on_stripe = setting.history is not None and setting.history.was_ever_stripes
    billed = before + measured.amount
    if billed != owed and agrees(billed, owed, measured.currency, on_stripe=on_stripe):
        working.steps.append(setting.step("Rounding", billed - owed))
        owed = billed
    if credited := measured.already_credited:
        working.steps.append(setting.step("Already refunded by a credit note", credited))
    working.recomputed = owed - before + credited
    return working


def _discount(
    setting: Setting, measured: Measured, contract: int, stored: str, working: Working
) -> Decimal:
    basis, currency = msgspec.json.decode(stored, type=DiscountBasis), measured.currency
    phases = phases_of(setting.connection, [contract])[contract]
    portions, times, start = [], [], measured.period_start
    for end, share, cost in basis.portions:
        discounts = next((p.discounts for p in reversed(phases) if p.start <= start), ())
        portions.append(Portion(Fraction(share), Fraction(cost), discounts))
        times.append((start, end))
        start = end
    during = setting.during(measured.period_start, measured.period_end)
    working.summary.append(f"Usage {during} came to {setting.exact(basis.usage)} {currency}.")
    taken, spared = Fraction(basis.taken_by_fees), Fraction(1)
    if taken > 0:
        spared = share_spared(portions, taken)
        working.summary.append(
            f"An amount on all comes off the fees first, and they took {_money(setting, taken)}."
        )
    left = costs_after_discounts(portions, taken)
    for run in discounted_alike(portions):
        time = (times[0][0], times[len(run) - 1][1]) if len(run) < len(portions) else None
        working.steps += _steps_off(setting, as_one(run), spared, time)
        del times[: len(run)]
    owed = -round_money(usage_discount(Fraction(basis.usage), left), currency)
    if rest := owed - sum(Decimal(step.amount) for step in working.steps):
        label = "Limited to the usage" if sum(left) < 0 else "Rounding"
        working.steps.append(setting.step(label, rest))
    return owed


def _steps_off(
    setting: Setting, portion: Portion, spared: Fraction, time: tuple[datetime, datetime] | None
) -> Iterator[Step]:
    left, during = portion.cost, f" {setting.during(*time)}" if time else ""
    for discount, off in amounts_off(portion, spared):
        label, calculation = _wording(setting, discount, portion, left, spared)
        yield setting.step(label + during, -round_money(off, setting.invoice.currency), calculation)
        left -= off


def _wording(
    setting: Setting, discount: Discount, portion: Portion, left: Fraction, spared: Fraction
) -> tuple[str, str]:
    if discount.amount is None:
        percent = f"{grouped(discount.percent or _ZERO)}%"
        return f"{percent} off", f"{percent} × {_money(setting, max(left, Fraction(0)))}"
    amount = setting.exact(discount.amount)
    calculation = "" if portion.share == 1 else f"{amount} × {portion.share} of the period"
    is_shared = discount.is_shared_with_fees and spared < 1
    return f"What the fees left of {amount} off" if is_shared else f"{amount} off", calculation


def _shortfall(setting: Setting, stored: str, working: Working) -> Decimal:
    commitments = msgspec.json.decode(stored, type=list[Commitment])
    for each in commitments:
        during, currency = setting.during(each.start, each.end), setting.invoice.currency
        counted = "usage" if each.fees is None else "usage and fees"
        working.summary.append(
            f"The contract's minimum {during} is {setting.exact(each.owed)} {currency}. After "
            f"discounts, {counted} came to {setting.exact(each.counted)} {currency}."
        )
        working.steps.append(setting.step(f"Minimum {during}", each.minimum))
        if each.rest:
            working.steps.append(setting.step("Its rest, as the term is ended early", each.rest))
        working.steps.append(setting.step("Less usage, after discounts", 0 - each.usage))
        if each.fees is not None:
            working.steps.append(setting.step("Less fees, after discounts", 0 - each.fees))
        if each.counted > each.owed:
            working.steps.append(setting.step("The minimum is met", each.counted - each.owed))
    if not commitments:
        working.summary.append("The contract no longer has a minimum that ends in this period.")
    return sum((each.shortfall for each in commitments), _ZERO)


def _money(setting: Setting, amount: Fraction) -> str:
    return setting.exact(round_money(amount, setting.invoice.currency))
