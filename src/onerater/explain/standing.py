"""How a line stands today: what has been given back of it, and what its usage comes to now."""

from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.rows import fetch_one, fetch_value
from onerater.explain.counting import count_again
from onerater.explain.measured import find_measured
from onerater.explain.views import Standing, UsageNow
from onerater.explain.working import Setting
from onerater.invoices.left_to_give_back import Billed
from onerater.invoices.store.invoice_lines import StoredLine
from onerater.rating.money import format_money
from onerater.receivables.creditable import Creditable
from onerater.subscriptions.loading import load_subscription
from onerater.usage.measurements import Measurement
from onerater.usage.measuring import measure
from onerater.usage.watermark import latest_seq

_ZERO = Decimal(0)

_RATED = """
    SELECT sum(amount) AS now, sum(amount) FILTER (WHERE part <= %(original_part)s) AS then
    FROM measurements
    WHERE (subscription, period_start, meter) = (%(subscription)s, %(period_start)s, %(meter)s)
      AND rate = %(rate)s AND replaces IS NULL
"""
_TAKEN_OFF = """
    SELECT coalesce(sum(c.amount), 0) FROM line_corrections c
    JOIN invoice_lines l USING (invoice, position)
    WHERE (c.corrected_invoice, c.corrected_position) = (%(invoice)s, %(position)s)
      AND c.invoice = c.corrected_invoice
      AND l.type IN ('usage_discount', 'fee_discount', 'shortfall', 'prepaid_draw', 'reissued',
                     'usage_correction')
"""
_IS_POOLED = "SELECT is_pooled(%(subscription)s, %(period_start)s)"


class _Rated(NamedTuple):
    now: Decimal
    then: Decimal


class Standings:
    """The standings of one invoice's lines, which share the work of rating again."""

    def __init__(self, setting: Setting, now: datetime) -> None:
        self._setting, self._now = setting, now
        connection, invoice = setting.connection, setting.invoice
        self._charged = Billed(connection).lines_of(invoice.id)
        is_ours = (invoice.issuer, invoice.kind) == ("onerater", "invoice")
        self._creditable = Creditable(connection, invoice) if is_ours else None
        self._unrated: list[Measurement] | None = None

    def of(self, line: StoredLine, first_billed: StoredLine) -> Standing | None:
        """Returns how the line stands, or None if it did not charge."""
        if (charged := self._charged.get(line.position)) is None:
            return None
        currency = self._setting.invoice.currency
        left = self._creditable.left_on(line.position) if self._creditable else charged.left
        taken_off = fetch_value(self._setting.connection, Decimal, _TAKEN_OFF, line._asdict())
        given = line.amount - charged.left - taken_off
        usage, to_come = (
            self._usage_now(first_billed) if first_billed.measurement else (None, _ZERO)
        )
        has_fallen = usage is not None and Decimal(usage.difference) > 0
        sentences = [usage.text] if usage else []
        if taken_off:
            sentences.append(
                f"{self._money(taken_off)} of this line is covered by discounts and credits on "
                "the same invoice."
            )
        if given:
            sentences.append(f"{self._money(given)} of this line has been given back.")
        if to_come:
            sentences.append(
                f"A correction of {self._money(to_come)} is still to come, unless a credit note "
                "gives it first."
            )
        return Standing(
            given_back=format_money(given, currency),
            left_to_give_back=format_money(left, currency),
            correction_to_come=format_money(to_come, currency),
            to_offer=format_money(min(left, to_come) if has_fallen else left, currency),
            usage=usage,
            text=" ".join(sentences),
        )

    def _usage_now(self, line: StoredLine) -> tuple[UsageNow | None, Decimal]:
        """Returns the usage if it has changed, and what an unrated correction will give back."""
        setting, connection = self._setting, self._setting.connection
        measurement = find_measured(connection, line.measurement)
        if measurement is None or measurement.watermark is None or not measurement.meter:
            return None, _ZERO
        rated, then = fetch_one(connection, _Rated, _RATED, measurement._asdict())
        unrated = [
            each
            for each in self._rate_again(measurement.subscription)
            if (each.period_start, each.meter) == (measurement.period_start, measurement.meter)
            and each.rate == measurement.rate
        ]
        amount = rated + sum(each.amount for each in unrated)
        # After an early invoice, usage is expected to go on.
        if amount == then or (measurement.timing == "early" and amount > then):
            return None, _ZERO
        counted = count_again(setting, measurement._replace(watermark=latest_seq(connection))).usage
        currency = setting.invoice.currency
        usage = UsageNow(
            amount=format_money(amount, currency),
            difference=format_money(then - amount, currency),
            quantity=counted.quantity,
            daily=counted.daily,
            text=(
                f"The period's usage has changed since: now {self._money(amount)}, "
                f"difference {self._money(abs(then - amount))}."
            ),
        )
        in_period = [
            each
            for each in self._rate_again(measurement.subscription)
            if each.period_start == measurement.period_start
        ]
        is_pooled = fetch_value(connection, bool, _IS_POOLED, measurement._asdict())
        # Less usage also changes the discount and the shortfall, and only the net comes back.
        if is_pooled or any(each.stage != "usage" for each in in_period):
            unrated = in_period
        return usage, max(-sum((each.line_amount for each in unrated), _ZERO), _ZERO)

    def _rate_again(self, name: str) -> list[Measurement]:
        if self._unrated is None:
            connection, book = self._setting.connection, self._setting.book
            subscription, seen = load_subscription(connection, name), latest_seq(connection)
            rating = measure(connection, book, [subscription], [], seen, self._now)
            self._unrated = list(rating.measurements)
        return self._unrated

    def _money(self, amount: Decimal) -> str:
        currency = self._setting.invoice.currency
        return f"{format_money(amount, currency)} {currency}"
