"""The lines and taxes of a document, stored or drafted, as users see them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from pydantic import BaseModel, Field

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_pairs
from onerater.invoices.drafts import Draft, TaxTotal
from onerater.invoices.line_types import LineKind, LineType
from onerater.invoices.lines import Correction, Line, LineKey
from onerater.invoices.store.invoice_lines import LINE, StoredLine
from onerater.invoices.store.invoice_taxes import StoredTax, load_taxes
from onerater.invoices.store.invoices import Invoice
from onerater.invoices.store.line_corrections import CORRECTION, StoredCorrection
from onerater.languages.phrases import Wording
from onerater.rating.money import format_money, format_quantity
from onerater.rating.raters import Rater

# A category, a percent and the reason for an exemption.
_Rate = tuple[str | None, Decimal | None, str | None]

_NUMBER = "(SELECT number FROM invoices WHERE id = {id} AND id <> invoice)"
_LINES = f"""
    SELECT {LINE}, {_NUMBER.format(id="adjusts_invoice")} AS adjusts_number,
           {_NUMBER.format(id="rest_of_invoice")} AS rest_of_number,
           (SELECT already_credited FROM measurements m
            WHERE l.amount <= 0 AND m.id = l.measurement) AS already_credited
    FROM invoice_lines l WHERE invoice = ANY(%s::bigint[]) ORDER BY invoice, position
"""
_CORRECTS = f"""
    SELECT {CORRECTION}, {_NUMBER.format(id="corrected_invoice")} AS number FROM line_corrections
    WHERE invoice = ANY(%s::bigint[]) ORDER BY corrected_invoice DESC, corrected_position DESC
"""
_GIVEN_BACK = f"""
    SELECT {CORRECTION}, (SELECT number FROM invoices WHERE id = c.invoice) AS number,
           (SELECT type FROM invoice_lines WHERE (invoice, position) = (c.invoice, c.position))
    FROM corrections_in_force c
    WHERE corrected_invoice = ANY(%s::bigint[]) AND corrected_invoice <> invoice AND amount <> 0
    ORDER BY invoice, position
"""


class _Beside(NamedTuple):
    adjusts_number: str | None
    rest_of_number: str | None
    already_credited: Decimal | None


class _Corrected(NamedTuple):
    number: str | None


class _Giver(NamedTuple):
    number: str
    type: LineType


class NamedLine(BaseModel):
    invoice: str | None = Field(description="Null for this document, or one not yet issued.")
    position: int


class CorrectedLine(NamedLine):
    amount: str = Field(description="What is given back of it, net of tax.")
    tax: str


class LineView(BaseModel):
    position: int
    kind: LineKind
    type: LineType
    rater: Rater
    meter: str | None
    rate: str | None = Field(
        description="Of the meter's rates, as in `country=DE,route=premium`; or the grant drawn on."
    )
    description: str
    quantity: str
    unit_price: str | None
    amount: str
    already_credited: str | None = Field(
        description="What a correction leaves out of its amount, as a credit note gave it back."
    )
    period_start: datetime | None
    period_end: datetime | None
    plan: str | None
    item: str | None = Field(description="Of our fees: base, seats, addon:<id> or discount.")
    seats: int | None
    seat_price: str | None = Field(description="Of one seat for a whole period.")
    tax_category: str | None
    tax_percent: str | None
    tax_exemption_reason: str | None
    corrects: list[CorrectedLine]
    adjusts: NamedLine | None = Field(
        description="The line, as first billed, that it prorates, credits or reissues."
    )
    rest_of: NamedLine | None = Field(
        description="The line that it continues, where a correction spans several taxes."
    )


class TaxView(BaseModel):
    category: str | None
    percent: str | None
    exemption_reason: str | None
    net: str
    tax: str


class GivenBack(BaseModel):
    """What a later document gave back of one of this one's lines."""

    line: int
    document: str
    type: LineType
    amount: str = Field(description="Net of tax. Negative where a correction was undone.")
    tax: str


class StoredLines:
    """Loads what the views of a page of documents need, in a fixed number of queries."""

    def __init__(self, connection: Connection, ids: Sequence[int]) -> None:
        wanted = [text_array(map(str, ids))]
        self._lines = defaultdict(list)
        for line, named in fetch_pairs(connection, StoredLine, _Beside, _LINES, wanted):
            self._lines[line.invoice].append((line, named))
        self._taxes = defaultdict(list)
        for tax in load_taxes(connection, ids):
            self._taxes[tax.invoice].append(tax)
        self._corrects = defaultdict(list)
        for c, of in fetch_pairs(connection, StoredCorrection, _Corrected, _CORRECTS, wanted):
            self._corrects[c.invoice, c.position].append((c, of.number))
        self._given_back = defaultdict(list)
        for c, giver in fetch_pairs(connection, StoredCorrection, _Giver, _GIVEN_BACK, wanted):
            self._given_back[c.corrected_invoice].append((c, giver))

    def views(self, invoice: Invoice) -> list[LineView]:
        return [self._view(*each, invoice.currency) for each in self._lines[invoice.id]]

    def taxes(self, invoice: Invoice) -> list[TaxView]:
        return [
            _tax_view((t.category, t.percent, t.exemption_reason), t, invoice.currency)
            for t in self._taxes[invoice.id]
        ]

    def given_back(self, invoice: Invoice) -> list[GivenBack]:
        return [
            GivenBack(
                line=c.corrected_position,
                document=giver.number,
                type=giver.type,
                **_amounts(c, invoice.currency),
            )
            for c, giver in self._given_back[invoice.id]
        ]

    def _view(self, line: StoredLine, named: _Beside, currency: str) -> LineView:
        return _line_view(
            line,
            (line.tax_category, line.tax_percent, line.tax_exemption_reason),
            currency,
            line.position,
            line.rater,
            [
                CorrectedLine(invoice=of, position=c.corrected_position, **_amounts(c, currency))
                for c, of in self._corrects.get((line.invoice, line.position), ())
            ],
            adjusts=_named(named.adjusts_number, line.adjusts_position),
            rest_of=_named(named.rest_of_number, line.rest_of_position),
            credited=named.already_credited,
        )


def line_view(line: Line, position: int, rater: Rater, currency: str, words: Wording) -> LineView:
    """Shows a line of a draft."""

    def number(key: LineKey) -> str | None:
        is_other = key.document is not line.key.document
        return key.document.number if key.document and is_other else None

    def named(key: LineKey | None) -> NamedLine | None:
        return NamedLine(invoice=number(key), position=key.position) if key else None

    assert line.tax is not None
    corrects = [
        CorrectedLine(invoice=number(c.of), position=c.of.position, **_amounts(c, currency))
        for c in line.corrects
    ]
    adjusts, rest_of = named(line.adjusts), named(line.rest_of)
    credited = line.measurement.already_credited if line.measurement else None
    worded = replace(line, wording=words.text_of(line.wording))
    return _line_view(
        worded, line.tax, currency, position, rater, corrects, adjusts, rest_of, credited
    )


def tax_views(draft: Draft) -> list[TaxView]:
    return [_tax_view(each.rule, each, draft.currency) for each in draft.taxes]


def _named(number: str | None, position: int | None) -> NamedLine | None:
    return NamedLine(invoice=number, position=position) if position else None


def _line_view(
    line: Line | StoredLine,
    tax: _Rate,
    currency: str,
    position: int,
    rater: Rater,
    corrects: list[CorrectedLine],
    adjusts: NamedLine | None,
    rest_of: NamedLine | None,
    credited: Decimal | None,
) -> LineView:
    category, percent, reason = tax
    return LineView(
        position=position,
        rater=rater,
        kind=line.kind,
        type=line.type,
        meter=line.meter,
        rate=line.rate,
        description=line.description,
        quantity=format_quantity(Decimal(line.quantity)),
        unit_price=None if line.unit_price is None else f"{line.unit_price:f}",
        amount=format_money(line.amount, currency),
        already_credited=format_money(credited, currency) if credited else None,
        period_start=line.period_start,
        period_end=line.period_end,
        plan=line.plan,
        item=line.item,
        seats=line.seats,
        seat_price=None if line.seat_price is None else f"{line.seat_price:f}",
        tax_category=category,
        tax_percent=None if percent is None else format_quantity(percent),
        tax_exemption_reason=reason,
        corrects=corrects,
        adjusts=adjusts,
        rest_of=rest_of,
    )


def _tax_view(rule: _Rate, total: TaxTotal | StoredTax, currency: str) -> TaxView:
    category, percent, reason = rule
    return TaxView(
        category=category,
        percent=None if percent is None else format_quantity(percent),
        exemption_reason=reason,
        net=format_money(total.net, currency),
        tax=format_money(total.tax, currency),
    )


def _amounts(correction: Correction | StoredCorrection, currency: str) -> dict[str, str]:
    amount, tax = format_money(correction.amount, currency), format_money(correction.tax, currency)
    return {"amount": amount, "tax": tax}
