"""The corrections of a forgotten document, tied again to the lines that they correct."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

from onerater.core.db.pool import Connection
from onerater.errors import NotFoundError, RefusedError
from onerater.invoices.drafts import Draft
from onerater.invoices.left_to_give_back import Billed, Charged, MeterPeriod
from onerater.invoices.lines import ZERO, Correction, Line, LineKey
from onerater.invoices.store.invoice_lines import credited_of_line
from onerater.invoices.store.invoices import find_invoice
from onerater.rating.money import percent_of, places
from onerater.restore.forgotten.invoice_list import Issued, IssuedLine, NamedLine


@dataclass
class Ties:
    connection: Connection
    billed: Billed
    issued: Issued

    def as_stated(self, lines: list[Line]) -> None:
        """Ties lines to what the list says they correct. The schema limits them to what is left."""
        for line, stated in zip(lines, self.issued.lines, strict=True):
            line.adjusts = line.adjusts or self._key(stated.adjusts, lines)
            # Each piece of a usage correction is adopted as a measurement of its own.
            line.rest_of = None if line.measurement else self._key(stated.rest_of, lines)
            line.corrects = tuple(
                Correction(key, each.amount, each.tax, is_inferred=True)
                for each in stated.corrects
                if (key := self._key(each, lines))
            )

    def credit_by_description(self, lines: list[Line], number: str) -> None:
        """Ties the credits of an earlier list, which only repeat their lines' text and period."""
        charged = self.billed.lines_of(find_invoice(self.connection, number).id).values()
        for line, stated in zip(lines, self.issued.lines, strict=True):
            wanted, named = -line.amount, [x for x in charged if _is_named(x, stated)]
            for match in sorted(named, key=lambda each: each.left < wanted):
                credited = credited_of_line(self.connection, *match.key.stored)
                if wanted <= match.stored.amount - credited:
                    # Corrections did not limit a credit then, so it may reach beyond its own line,
                    # and even beyond all that was left.
                    sources = [match, *(x for x in self._for_the_same(match) if x is not match)]
                    line.adjusts, line.corrects = match.key, self._take(wanted, sources)
                    break
            else:
                raise RefusedError(
                    f"{number} has no line {line.description!r} with {wanted} to credit."
                )

    def _for_the_same(self, line: Charged) -> list[Charged]:
        row = line.stored
        if row.measurement:
            assert row.subscription and row.period_start
            period = MeterPeriod(
                row.subscription, row.period_start, row.meter or "", row.rate or ""
            )
            return self.billed.usage_lines([period])[self.billed.pool_of(period)]
        seats = self.billed.key(*row.adjusts) if row.adjusts else line.key
        return self.billed.seat_lines([seats]).get(seats, [])

    def _take(self, wanted: Decimal, sources: list[Charged]) -> tuple[Correction, ...]:
        taken = []
        for source in sources:
            if (share := min(wanted, source.left)) or source is sources[0]:
                tax = self.billed.account(source.key, source.tax).give_back(share)
                taken.append(source.take(share)._replace(tax=tax, is_inferred=True))
                wanted -= share
        return tuple(taken)

    def _key(self, named: NamedLine | None, lines: list[Line]) -> LineKey | None:
        if named and named.invoice is None:
            if named.position > len(lines):
                raise RefusedError(f"It names its own line {named.position}, which it lacks.")
            return lines[named.position - 1].key
        # Stripe's invoices since the backup are not recorded yet. Ours are: numbers have no gaps.
        with suppress(NotFoundError):
            if named and named.invoice:
                invoice = find_invoice(self.connection, named.invoice).id
                self.billed.load([invoice])
                return self.billed.key(invoice, named.position)
        return None


def keep_stated_tax(draft: Draft, total: Decimal) -> None:
    """Gives the draft the tax that was issued, if an earlier version rounded it otherwise."""
    giving = [line for line in draft.lines if line.corrections_of_others()]
    if len(draft.taxes) > 1 or not giving or draft.total == total:
        return
    [rate], stated = draft.taxes, total - draft.subtotal
    percent, unit = rate.rule.percent, Decimal(1).scaleb(-places(draft.currency))
    slack = unit if draft.credits else ZERO
    if abs(stated - percent_of(rate.net, percent, draft.currency)) > slack:
        return
    given = -stated if draft.credits else percent_of(rate.net_given_back, percent, draft.currency)
    if draft.credits:
        first, *others = giving[0].corrects
        giving[0].corrects = (first._replace(tax=first.tax + draft.tax - stated), *others)
    draft.tax, draft.taxes = stated, [rate._replace(tax=stated, tax_given_back=given)]


def _is_named(line: Charged, credit: IssuedLine) -> bool:
    fields = ("description", "period_start", "meter", "rate")
    return all(getattr(line.stored, name) == getattr(credit, name) for name in fields)
