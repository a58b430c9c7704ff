"""The lines and taxes of a document, stored or drafted, as users see them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Field

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.invoices.drafts import Draft
from onerater.invoices.line_types import LineKind, LineType
from onerater.invoices.lines import Line, LineKey
from onerater.rating.money import format_money, format_quantity
from onerater.rating.raters import Rater

_NUMBER = "(SELECT number FROM invoices WHERE id = {id} AND id <> invoice)"
_LINES = f"""
    SELECT *, {_NUMBER.format(id="adjusts_invoice")} AS adjusts_number,
           {_NUMBER.format(id="rest_of_invoice")} AS rest_of_number
    FROM invoice_lines WHERE invoice = ANY(%s::bigint[]) ORDER BY invoice, position
"""
_CORRECTS = f"""
    SELECT *, {_NUMBER.format(id="corrected_invoice")} AS number FROM line_corrections
    WHERE invoice = ANY(%s::bigint[]) ORDER BY corrected_invoice DESC, corrected_position DESC
"""
_GIVEN_BACK = """
    SELECT c.*, (SELECT number FROM invoices WHERE id = c.invoice) AS number,
           (SELECT type FROM invoice_lines WHERE (invoice, position) = (c.invoice, c.position))
    FROM corrections_in_force c
    WHERE corrected_invoice = ANY(%s::bigint[]) AND corrected_invoice <> invoice AND amount <> 0
    ORDER BY invoice, position
"""
_TAXES = "SELECT * FROM invoice_taxes WHERE invoice = ANY(%s::bigint[]) ORDER BY invoice, position"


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
    description: str
    quantity: str
    unit_price: str | None
    amount: str
    period_start: datetime | None
    period_end: datetime | None
    plan: str | None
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
        def by(query: str, *columns: str) -> dict[tuple[int, ...], list[Any]]:
            rows = defaultdict(list)
            for row in connection.execute(query, wanted).fetchall():
                rows[tuple(getattr(row, column) for column in columns)].append(row)
            return rows

        wanted = [text_array(map(str, ids))]
        self._lines, self._taxes = by(_LINES, "invoice"), by(_TAXES, "invoice")
        self._corrects = by(_CORRECTS, "invoice", "position")
        self._given_back = by(_GIVEN_BACK, "corrected_invoice")

    def views(self, invoice: Any) -> list[LineView]:
        return [self._view(row, invoice.currency) for row in self._lines[invoice.id,]]

    def taxes(self, invoice: Any) -> list[TaxView]:
        return [
            _tax_view((t.category, t.percent, t.exemption_reason), t, invoice.currency)
            for t in self._taxes[invoice.id,]
        ]

    def given_back(self, invoice: Any) -> list[GivenBack]:
        return [
            GivenBack(
                line=row.corrected_position,
                document=row.number,
                type=row.type,
                **_amounts(row, invoice.currency),
            )
            for row in self._given_back[invoice.id,]
        ]

    def _view(self, row: Any, currency: str) -> LineView:
        return _line_view(
            row,
            (row.tax_category, row.tax_percent, row.tax_exemption_reason),
            currency,
            position=row.position,
            rater=row.rater,
            corrects=[
                CorrectedLine(
                    invoice=c.number, position=c.corrected_position, **_amounts(c, currency)
                )
                for c in self._corrects.get((row.invoice, row.position), ())
            ],
            adjusts=row.adjusts_position
            and NamedLine(invoice=row.adjusts_number, position=row.adjusts_position),
            rest_of=row.rest_of_position
            and NamedLine(invoice=row.rest_of_number, position=row.rest_of_position),
        )


def line_view(line: Line, position: int, rater: Rater, currency: str) -> LineView:
    """A line of a draft."""

    def named(key: LineKey) -> dict[str, Any]:
        is_other = key.document and key.document is not line.key.document
        number = key.document.number if key.document and is_other else None
        return {"invoice": number, "position": key.position}

    assert line.tax is not None
    return _line_view(
        line,
        line.tax,
        currency,
        position=position,
        rater=rater,
        corrects=[CorrectedLine(**named(c.of), **_amounts(c, currency)) for c in line.corrects],
        adjusts=line.adjusts and named(line.adjusts),
        rest_of=line.rest_of and named(line.rest_of),
    )


def tax_views(draft: Draft) -> list[TaxView]:
    return [_tax_view(each.rule, each, draft.currency) for each in draft.taxes]


def _line_view(line: Any, tax: Sequence[Any], currency: str, **more: Any) -> LineView:
    category, percent, reason = tax
    return LineView(
        kind=line.kind,
        type=line.type,
        meter=line.meter,
        description=line.description,
        quantity=format_quantity(Decimal(line.quantity)),
        unit_price=None if line.unit_price is None else f"{line.unit_price:f}",
        amount=format_money(line.amount, currency),
        period_start=line.period_start,
        period_end=line.period_end,
        plan=line.plan,
        seats=line.seats,
        seat_price=None if line.seat_price is None else f"{line.seat_price:f}",
        tax_category=category,
        tax_percent=None if percent is None else format_quantity(percent),
        tax_exemption_reason=reason,
        **more,
    )


def _tax_view(rule: Sequence[Any], total: Any, currency: str) -> TaxView:
    category, percent, reason = rule
    return TaxView(
        category=category,
        percent=None if percent is None else format_quantity(percent),
        exemption_reason=reason,
        net=format_money(total.net, currency),
        tax=format_money(total.tax, currency),
    )


def _amounts(correction: Any, currency: str) -> dict[str, Any]:
    return {name: format_money(getattr(correction, name), currency) for name in ("amount", "tax")}
