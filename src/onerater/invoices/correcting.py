"""Ties corrections to the lines that they correct, and sorts a bill's lines into documents.

A correction takes the tax of what it corrects. It rides on the next invoice, unless the invoice
that it corrects is unpaid: then it becomes a credit note of its own, which reduces that invoice.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from itertools import groupby

from onerater.invoices import pools
from onerater.invoices.drafts import Draft, place, rate_of, total_up
from onerater.invoices.left_to_give_back import Billed, Charged, MeterPeriod
from onerater.invoices.lines import (
    ZERO,
    Address,
    Correction,
    DocumentKey,
    FeePeriod,
    Line,
    LineKey,
    net_of,
)
from onerater.subscriptions.customer_details import Customer, as_on_invoice, has_moved_since
from onerater.subscriptions.model import Subscription
from onerater.taxes.rules import Tax
from onerater.usage.store.events.quantities import QUANTITY_PLACES


class Corrector:
    """Ties the corrections of one run. It is given all the run's `lines`, then bill after bill."""

    def __init__(self, billed: Billed, lines: Iterable[Line]) -> None:
        self._billed = billed
        correcting = [x for x in lines if _may_follow_others(x)]
        seats = {line.adjusts for line in correcting if line.adjusts and not line.fee_pool}
        fees = {
            line.fee_pool
            for line in correcting
            if line.fee_pool and line.adjusts and line.adjusts.document
        }
        usage = [line.measurement for line in correcting if line.measurement]
        # For each thing that is corrected, the lines that charged for it, the newest first.
        self._charged: dict[Hashable, list[Charged]] = defaultdict(list)
        self._charged.update(billed.seat_lines(key for key in seats if key.document).items())
        self._charged.update(billed.fee_lines(fees).items())
        self._charged.update(billed.usage_lines(usage).items())
        self._corrected = {self._thing_billed(line) for line in correcting} - {None}
        self._tax_of: dict[LineKey, Tax] = {}

    def documents(
        self, customer: Customer, subscription: Subscription, due_at: datetime, lines: list[Line]
    ) -> list[Draft]:
        """Drafts the documents of one bill, credit notes first. Lines come with today's tax."""
        groups: dict[tuple[DocumentKey | None, Address, bool], list[Line]] = defaultdict(list)
        lines = self.tie(lines)
        apart = {}
        if any(each.of.document for line in lines for each in line.corrects):
            apart = _credited_apart(customer, self._by_thing(lines).values())
        for line in lines:
            assert line.tax is not None
            # EN 16931 lets no other tax share a document with supplies that are out of scope.
            is_out_of_scope = line.tax.category == "out_of_scope"
            groups[apart.get(line), line.former_address, is_out_of_scope].append(line)
        drafts = []
        in_order = sorted(groups.items(), key=lambda item: (net_of(item[1]) >= 0, not item[0][1]))
        for (invoice, address, _), group in in_order:
            if not _only_says_nothing_is_left(group):
                # The tax that is given back depends on the buyer as they were.
                as_then = invoice.buyer if invoice else dict(address)
                buyer = as_on_invoice(customer, as_then) if as_then else customer
                drafts.append(self._draft(buyer, subscription, due_at, group))
                if invoice:
                    drafts[-1].po_number = invoice.po_number
        return drafts

    def tie(self, lines: list[Line], *, is_inferred: bool = False) -> list[Line]:
        """Ties each correction to what it corrects, with a line for each tax that it gives back.

        With `is_inferred` the lines are issued already, and keep their amounts and taxes.
        """
        if not self._corrected:
            return lines
        pieces: dict[Line, list[Line]] = {}
        for thing, own in self._by_thing(lines).items():
            if thing not in self._corrected:
                continue
            earlier, is_pool = self._charged[thing], _is_pool(thing)
            if not is_inferred:
                if isinstance(thing, FeePeriod):
                    pools.limit_to_what_is_left(own, earlier)
                else:
                    _limit_unused_time(own, earlier)
                if is_pool:
                    pools.share_one_tax(own, earlier)
            fresh = [Charged(x.key, x.tax, x.amount) for x in own if x.amount > 0 and x.tax]
            self._charged[thing] = [*reversed(fresh), *earlier]
            self._tax_of.update((each.key, each.tax) for each in self._charged[thing])
            spread = pools.spread_discounts(own, fresh) if is_pool else {}
            sources = [] if is_pool else _in_order_of_taking(fresh, earlier)
            for line in own:
                if line.amount < 0 or (line.amount == 0 and line.traits.follows_earlier_lines):
                    if is_pool:
                        sources = pools.sources_for(line, fresh, earlier)
                    taken = _take(-line.amount, sources, is_inferred, spread.get(line, ()))
                    line.corrects = tuple(taken)
                    pieces[line] = [line] if is_inferred else self._by_tax(line)
        return [piece for line in lines for piece in pieces.get(line, [line])]

    def _by_thing(self, lines: list[Line]) -> dict[Hashable, list[Line]]:
        """Groups the lines by what they bill, leaving out charges."""
        things: dict[Hashable, list[Line]] = defaultdict(list)
        for line in lines:
            if thing := self._thing_billed(line):
                things[thing].append(line)
        return things

    def _thing_billed(self, line: Line) -> Hashable:
        """Names what the line bills: usage, a period of fees, or None for a charge."""
        if measurement := line.measurement:
            return self._billed.pool_of(measurement)
        if line.traits.stands_alone:
            return None
        return line.fee_pool or line.adjusts or line.seat_period or line.key

    def _draft(
        self, customer: Customer, subscription: Subscription, due_at: datetime, lines: list[Line]
    ) -> Draft:
        s = subscription
        self.work_out_tax(lines)
        draft = total_up(customer, s.id, s.currency, due_at, lines, po_number=s.po_number)
        if self._corrected:
            self._billed.add(draft)
            draft.credits = _sole_invoice_credited(draft)
        return draft

    def work_out_tax(self, lines: list[Line]) -> None:
        """Gives the corrections of one document the tax that goes back with them."""
        own = place(lines)
        for line in lines:
            if line.corrects:
                line.corrects = tuple([self._with_tax(each, own) for each in line.corrects])

    def _with_tax(self, correction: Correction, own: DocumentKey) -> Correction:
        line = correction.of
        if line.document is own or not correction.amount:
            return correction
        account = self._billed.account(line, self._tax_of[line])
        return correction._replace(tax=account.give_back(correction.amount))

    def _by_tax(self, line: Line) -> list[Line]:
        def rate(correction: Correction) -> Hashable:
            return rate_of(self._tax_of[correction.of])

        groups = [tuple(group) for _, group in groupby(line.corrects, rate)]
        if not groups:
            return [line]
        whole_quantity, whole_amount, pieces = Decimal(line.quantity), line.amount, [line]
        line.corrects, line.tax = groups[0], self._tax_of[groups[0][0].of]
        for group in groups[1:]:
            amount = -sum((each.amount for each in group), ZERO)
            rest = replace(line, amount=amount, corrects=group, tax=self._tax_of[group[0].of])
            rest.key, rest.rest_of, rest.measurement = LineKey(), line.key, None
            line.amount -= amount
            if line.kind == "usage":
                rest.quantity = round(whole_quantity * amount / whole_amount, QUANTITY_PLACES)
                line.quantity -= rest.quantity
            pieces.append(rest)
        return pieces


def _may_follow_others(line: Line) -> bool:
    return line.traits.follows_earlier_lines or line.amount < 0 or _is_stage(line)


def _is_stage(line: Line) -> bool:
    return line.measurement is not None and line.measurement.stage != "usage"


def _is_pool(thing: Hashable) -> bool:
    return isinstance(thing, FeePeriod) or (isinstance(thing, MeterPeriod) and not thing.meter)


def _limit_unused_time(lines: list[Line], earlier: list[Charged]) -> None:
    """Limits unused time to what has not been credited. Rating does the same for usage."""
    left = sum((each.left for each in earlier), ZERO)
    for line in lines:
        if line.type == "unused_time" and line.adjusts:
            line.amount = max(line.amount, 0 - left)
        left += line.amount


def _in_order_of_taking(fresh: list[Charged], earlier: list[Charged]) -> list[Charged]:
    """Puts what the same bill charges first, unless the tax has changed since the last bill."""
    last = next((rate_of(each.tax) for each in earlier if each.left), None)
    beside = [each for each in fresh if last in (None, rate_of(each.tax))]
    return [*beside, *earlier, *(each for each in fresh if each not in beside)]


def _take(
    amount: Decimal, sources: list[Charged], is_inferred: bool, begun: Sequence[Correction]
) -> list[Correction]:
    """Takes what is still wanted, after the corrections `begun`, from the sources in turn."""
    taken = list(begun)
    amount -= sum((each.amount for each in taken), ZERO)
    for source in sources if amount else ():
        if share := min(amount, source.left):
            taken.append(source.take(share))
            amount -= share
    # It names an issued line even where it takes nothing from one.
    issued = [source for source in sources if source.key.document]
    if issued and not any(each.of.document for each in taken):
        rates = {rate_of(s.tax) for s in sources if any(each.of is s.key for each in taken)}
        taken += [s.take(ZERO) for s in issued if rates <= {rate_of(s.tax)}][:1]
    return [each._replace(is_inferred=True) for each in taken] if is_inferred else taken


def _credited_apart(customer: Customer, things: Iterable[list[Line]]) -> dict[Line, DocumentKey]:
    """Returns the lines that need a credit note of their own, each with the invoice it is for."""
    apart: dict[Line, DocumentKey] = {}
    for lines in things:
        own = [line for line in lines if line.kind != "subscription" or line.fee_pool]
        for line in own if net_of(own) < 0 else ():
            assert line.tax is not None
            lacks_vat_id = line.tax.category == "reverse_charge" and not customer.vat_id
            for each in line.corrects:
                if not (each.amount and (invoice := each.of.document)):
                    continue
                # Tax is reported by the buyer's country, so it goes back where it was reported.
                has_moved = invoice.is_our_invoice and has_moved_since(
                    customer, invoice.buyer or {}
                )
                if invoice.unpaid or lacks_vat_id or has_moved:
                    apart |= {other: apart.get(other, invoice) for other in own}
    return apart


def _only_says_nothing_is_left(lines: list[Line]) -> bool:
    return all(
        not line.amount and (line.traits.only_gives_back or _is_stage(line)) for line in lines
    )


def _sole_invoice_credited(draft: Draft) -> DocumentKey | None:
    """Finds the invoice of ours from which a credit note takes all that it gives."""
    given = [each for line in draft.lines for each in line.corrections_of_others() if each.amount]
    invoices = {each.of.document for each in given}
    is_covered = sum(each.amount for each in given) >= -draft.subtotal
    if draft.total < 0 and is_covered and len(invoices) == 1:
        [invoice] = invoices
        return invoice if invoice and invoice.is_our_invoice else None
    return None
