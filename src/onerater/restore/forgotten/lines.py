"""The lines of a forgotten invoice, tied again to the seats, usage and charges that they billed."""

from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal

from onerater.billing.drafting import Run
from onerater.catalog.items import addon_of
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.errors import RefusedError
from onerater.invoices.left_to_give_back import Billed
from onerater.invoices.lines import Line
from onerater.languages.names import NAMES
from onerater.languages.phrases import from_stored, wording_in
from onerater.rating.periods import Period
from onerater.restore.forgotten.invoice_list import IssuedLine
from onerater.restore.grants import recover_grant
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.charges import uninvoiced_charges
from onerater.usage.measurements import Measurement, new_measurement_id
from onerater.usage.store.measurements import last_part
from onerater.usage.store.usage_periods import rate_period_again

_PLAIN_FIELDS = {
    *("type", "quantity", "unit_price", "amount", "period_start", "period_end"),
    *("meter", "rate", "plan", "item", "seats", "seat_price"),
}


def plain_line(issued: IssuedLine) -> Line:
    return Line(wording=issued.description, **issued.model_dump(include=_PLAIN_FIELDS))


def adopted_measurement(line: IssuedLine, s: Subscription, part: int, at: datetime) -> Measurement:
    assert line.period_start and line.period_end
    credited = line.already_credited or Decimal(0)
    return Measurement(
        id=new_measurement_id(at),
        subscription=s.id,
        meter=line.strand.meter,
        period_start=line.period_start,
        period_end=line.period_end,
        part=part,
        quantity=line.quantity if line.meter else Decimal(0),
        amount=line.amount - credited,
        already_credited=credited,
        currency=s.currency,
        plan=None,
        catalog_version=None,
        negotiated_price=None,
        watermark=None,
        rated_at=at,
        stage=line.strand.stage,
        rate=line.strand.rate,
    )


@dataclass
class LineMaker:
    """Edits `run`, a sweep up to this invoice, drafted with the usage blocked, to match it."""

    connection: Connection
    book: PriceBook
    billed: Billed
    run: Run
    issued_at: datetime
    notes: list[str]
    early: Period | None

    def lines_for(
        self, issued: list[IssuedLine], drafted: list[Line], beside: list[IssuedLine]
    ) -> list[Line]:
        """Makes the lines. `beside` are prorations issued with them, on another document."""
        self._is_split = bool(beside)
        self._seats = [line for line in drafted if line.kind != "usage" and line.period_start]
        self._uninvoiced, self.run.carried_over = self.run.carried_over, []
        self._subscription = self.run.subscriptions[0]
        self._charges = uninvoiced_charges(self.connection, [self._subscription.id])
        lines = [self._line(line) for line in issued]
        elsewhere = {_key(plain_line(line)) for line in beside}
        for line in self._seats:
            if _key(line) not in elsewhere and not self._has_nothing_left(line):
                raise RefusedError(
                    f"It lacks {_named(line)}, which the subscription as restored owes."
                )
        return lines

    def _has_nothing_left(self, line: Line) -> bool:
        """Tells whether it is unused time that was credited already, and so is on no document."""
        if line.type != "unused_time" or not (line.adjusts and line.adjusts.document):
            return False
        if line.fee_pool:
            return not line.amount
        return not any(each.left for each in self.billed.seat_lines([line.adjusts])[line.adjusts])

    def _line(self, issued: IssuedLine) -> Line:
        line = plain_line(issued)
        if issued.is_for_seats:
            return self._seat_line(line)
        if issued.kind == "usage":
            line.measurement = self._measurement(issued)
            if line.type == "usage":
                line.type = line.measurement.line_type
            return line
        for charge in self._charges:
            wording = from_stored(charge.wording, charge.description)
            texts = {wording_in(language).text_of(wording) for language in NAMES}
            terms = (charge.quantity, charge.unit_price)
            if line.description in texts and terms == (line.quantity, line.unit_price):
                self._charges.remove(charge)
                return replace(line, charge=charge.id)
        return line

    def _seat_line(self, line: Line) -> Line:
        drafted = next((seats for seats in self._seats if _key(seats) == _key(line)), None)
        if drafted is None and self._is_split and line.kind != "subscription":
            return replace(line, term=self._term_of(line))
        if drafted is None:
            raise RefusedError(
                f"It bills {_named(line)}, which the subscription as restored does not owe. "
                "Check that it was created with its original start, plan and trial."
            )
        self._seats.remove(drafted)
        # Less unused time is given back where a credit note came first.
        is_limited = line.type == "unused_time" and line.amount > drafted.amount
        if drafted.amount != line.amount and not is_limited:
            self.notes.append(
                f"{self._subscription.id}: {_named(line)} were billed at {line.amount}, but cost "
                f"{drafted.amount} by the restored prices. A price may have been lost."
            )
        return replace(
            drafted, wording=line.wording, amount=line.amount, unit_price=line.unit_price
        )

    def _term_of(self, line: Line) -> int | None:
        start = line.period_start
        begun = [t for t in self._subscription.terms if start and t.starts_at <= start]
        if line.type == "unused_time" and start != self._subscription.ends_at:
            # It is of the terms that the last change ended.
            begun = begun[:-1]
        for term in reversed(begun):
            if addon := addon_of(line.item or ""):
                has_it = term.addons.get(addon) == abs(line.quantity)
            else:
                has_it = line.plan in (None, term.plan) and line.seats in (None, term.seats)
            if has_it:
                return term.id
        return None

    def _measurement(self, line: IssuedLine) -> Measurement:
        assert line.period_start and line.period_end
        quantity = line.quantity if line.meter else Decimal(0)
        billed = (line.strand, line.period_start, quantity, line.amount)
        for m in self._uninvoiced:
            if (m.strand, m.period_start, m.quantity, m.line_amount) == billed:
                self._uninvoiced.remove(m)
                self.run.carried_over.append(m)
                return m
        s, adopted = self._subscription, self.run.rating.measurements
        if line.meter and line.meter not in self.book.meters:
            raise RefusedError(f"The catalog has no meter {line.meter!r}: apply the latest one.")
        if quantity < 0:
            self.notes.append(
                f"{s.id}: its {line.meter} from {line.period_start:%Y-%m-%d} were corrected. "
                "Void or replace those events again before the release, or they are billed again."
            )
        measurement = adopted_measurement(line, s, self._parts_before(line) + 1, self.issued_at)
        if self._is_early(line):
            measurement.timing = "early"
        elif line.type == "usage" and s.is_billed_early_after(line.period_start):
            measurement.timing = "rest"
        if measurement.stage == "prepaid":
            recover_grant(self.connection, s.customer, measurement, self.run.rating.new_grants)
        adopted.append(measurement)
        return measurement

    def _is_early(self, line: IssuedLine) -> bool:
        is_running = line.period_start == self._subscription.usage_closed_through
        return is_running and (line.period_start, line.period_end) == self.early

    def _parts_before(self, line: IssuedLine) -> int:
        """Counts the period's measurements, and has it rated again when its usage is released."""
        assert line.period_start
        name, period = self._subscription.id, (line.period_start, line.period_end)
        is_stored = rate_period_again(self.connection, name, *period)
        is_closing = period in [(p.start, p.end) for p in self.run.rating.closing]
        if not (is_stored or is_closing or self._is_early(line)):
            raise RefusedError(
                f"It bills {_named(plain_line(line))}, which is no usage period of {name} as "
                "restored. Check that it was created with its original start, plan and trial."
            )
        stored = last_part(self.connection, name, line.period_start, line.strand)
        adopted = [(m.strand, m.period_start) for m in self.run.rating.measurements]
        return stored + adopted.count((line.strand, line.period_start))


def _key(line: Line) -> tuple[object, ...]:
    return line.type, line.item, line.quantity, line.period_start, line.period_end


def _named(line: Line) -> str:
    period = f"from {line.period_start:%Y-%m-%d} to {line.period_end:%Y-%m-%d}"
    return f"{line.quantity} {line.description} {period}"
