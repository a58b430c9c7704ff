"""Explaining the lines of any invoice, of either issuer."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple, assert_never

from onerater.audit.checks.history import read_histories
from onerater.catalog.pricebook import load_price_book
from onerater.core.db.planner import use_indexes
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.explain.events import line_of
from onerater.explain.fee_discounts import explain_fee_discount
from onerater.explain.measured import find_measured
from onerater.explain.prepaid import explain_draw
from onerater.explain.rates import RateCounts
from onerater.explain.seats import (
    explain_one_off,
    explain_our_seats,
    explain_reissued,
    explain_stripes_line,
)
from onerater.explain.stages import explain_stage
from onerater.explain.standing import Standings
from onerater.explain.usage import explain_usage
from onerater.explain.views import InvoiceExplanation, LineExplanation, Moment, Standing
from onerater.explain.working import Setting, Working
from onerater.invoices.line_types import LineType
from onerater.invoices.line_views import LineView
from onerater.invoices.store.invoice_lines import StoredLine, find_line, load_lines
from onerater.invoices.store.invoices import find_invoice
from onerater.invoices.views import view_invoices
from onerater.journal.store.journal import rows_about
from onerater.journal.views import view_row
from onerater.rating.money import format_money
from onerater.subscriptions.store.customers import customer_zone

# Stripe's credit notes, and the unused time that was set against remaining time, only adjust it.
_GIVEN_BACK = """
    SELECT own.number, own.issued_at, c.amount, l.type FROM (
        SELECT invoice, position, amount FROM line_corrections
        WHERE (corrected_invoice, corrected_position) = (%(invoice)s, %(position)s) AND amount <> 0
        UNION ALL
        SELECT invoice, position, -amount FROM invoice_lines
        WHERE (adjusts_invoice, adjusts_position) = (%(invoice)s, %(position)s)
          AND rater = 'stripe') c
    JOIN invoice_lines l USING (invoice, position) JOIN invoices own ON own.id = c.invoice
    WHERE own.issuer = 'onerater' OR own.status <> 'void' ORDER BY own.issued_at, own.id
"""
_HOW_GIVEN = {
    "credit": "credited",
    "unused_time": "given back as unused time",
    "usage_discount": "taken off as a discount",
    "fee_discount": "taken off as a discount",
    "shortfall": "set against the shortfall",
    "prepaid_draw": "paid from prepaid credit",
}
_PIECES = """
    SELECT i.number, l.position, l.amount FROM invoice_lines l JOIN invoices i ON i.id = l.invoice
    WHERE (l.invoice, l.position) = (%(invoice)s, %(position)s)
       OR (l.rest_of_invoice, l.rest_of_position) = (%(invoice)s, %(position)s)
    ORDER BY l.invoice, l.position
"""


class _GivenBack(NamedTuple):
    number: str
    issued_at: datetime
    amount: Decimal
    type: LineType


class _Piece(NamedTuple):
    number: str
    position: int
    amount: Decimal


def explain_invoice(engine: Engine, number: str) -> InvoiceExplanation:
    with _setting(engine, number) as setting:
        connection, invoice = setting.connection, setting.invoice
        [view], standings = (
            view_invoices(connection, [invoice.id]),
            Standings(setting, engine.now()),
        )
        pairs = zip(_lines(setting), view.lines, strict=True)
        lines = [_explain(setting, standings, line, shown) for line, shown in pairs]
        return InvoiceExplanation(
            invoice=view,
            lines=lines,
            journal=[view_row(row) for row in rows_about(connection, invoice.id)],
            agrees=all(line.agrees is not False for line in lines),
        )


def explain_line(engine: Engine, number: str, position: int) -> LineExplanation:
    with _setting(engine, number) as setting:
        line = line_of(setting.connection, setting.invoice, position)
        [view] = view_invoices(setting.connection, [setting.invoice.id])
        [shown] = [each for each in view.lines if each.position == position]
        return _explain(setting, Standings(setting, engine.now()), line, shown)


def line_standings(engine: Engine, number: str) -> dict[int, Standing]:
    """Returns how each line that charged stands today, by its position."""
    with _setting(engine, number) as setting:
        standings = Standings(setting, engine.now())
        return {
            line.position: standing
            for line in _lines(setting)
            if (standing := standings.of(line, _first_billed(setting, line)))
        }


@contextmanager
def _setting(engine: Engine, number: str) -> Iterator[Setting]:
    with engine.db.transaction() as connection:
        use_indexes(connection)
        invoice, history = find_invoice(connection, number), None
        if invoice.subscription is not None:
            # Read to the end, which closes its cursors.
            history = next(iter(list(read_histories(connection, invoice.subscription))), None)
        # The subscription's zone is the one in which its periods begin at midnight.
        zone = (
            history.subscription.timezone
            if history
            else customer_zone(connection, invoice.customer)
        )
        assert zone, "an invoice has a customer"
        yield Setting(
            connection, load_price_book(connection), invoice, history, zone, RateCounts(connection)
        )


def _explain(
    setting: Setting, standings: Standings, line: StoredLine, shown: LineView
) -> LineExplanation:
    invoice, working = setting.invoice, _work_out(setting, line)
    currency, recomputed = invoice.currency, working.recomputed
    issuer = "Stripe" if invoice.issuer == "stripe" else "us"
    timeline = [
        *working.timeline,
        Moment(at=invoice.issued_at, text=f"Invoiced by {issuer} on {invoice.number}"),
    ]
    for note in fetch_all(setting.connection, _GivenBack, _GIVEN_BACK, line._asdict()):
        how = _HOW_GIVEN.get(note.type, "corrected") if note.amount > 0 else "restored"
        text = f"{format_money(abs(note.amount), currency)} {currency} {how} on {note.number}"
        timeline.append(Moment(at=note.issued_at, text=text))
    standing = standings.of(line, _first_billed(setting, line))
    agrees, verdict = None, working.basis
    if recomputed is not None:
        agrees = recomputed == line.amount and working.fault is None
        then = " as they stood then" if working.usage and standing and standing.usage else ""
        verdict = (
            f"Worked out again from {working.basis}{then}, it comes to "
            f"{format_money(recomputed, currency)} {currency}"
        )
        if recomputed != line.amount:
            verdict += f", NOT the {format_money(line.amount, currency)} on the invoice."
        else:
            verdict += ", as on the invoice."
        verdict += f" {working.fault}" if working.fault else ""
    return LineExplanation(
        number=invoice.number,
        customer=invoice.customer,
        subscription=invoice.subscription,
        currency=currency,
        line=shown,
        rated_by=working.rated_by,
        price=working.price,
        summary=working.summary + _corrected(shown, currency),
        steps=working.steps,
        usage=working.usage,
        timeline=timeline,
        standing=standing,
        recomputed_amount=None if recomputed is None else format_money(recomputed, currency),
        agrees=agrees,
        verdict=verdict,
    )


def _work_out(setting: Setting, line: StoredLine) -> Working:
    """Works the line out again. A correction at several taxes is taken whole, less the rest."""
    first = _line_at(setting, line.rest_of) or line
    pieces = fetch_all(setting.connection, _Piece, _PIECES, first._asdict())
    whole = first._replace(amount=sum((piece.amount for piece in pieces), Decimal(0)))
    working = _work_out_whole(setting, whole)
    _add_set_off(setting, whole, working)
    for piece in pieces:
        is_other = (piece.number, piece.position) != (setting.invoice.number, line.position)
        if is_other and working.recomputed is not None:
            label = f"Given back on line {piece.position} of {piece.number}"
            working.steps.append(setting.step(label, -piece.amount))
            working.recomputed -= piece.amount
    return working


def _add_set_off(setting: Setting, line: StoredLine, working: Working) -> None:
    measured = find_measured(setting.connection, line.measurement) if line.measurement else None
    if measured and measured.set_off and working.recomputed is not None:
        label = "Its share of the period's discounts and credits"
        if measured.set_off > 0:
            label = "Taken off the period's charges instead"
        working.steps.append(setting.step(label, measured.set_off))
        working.recomputed += measured.set_off


def _work_out_whole(setting: Setting, line: StoredLine) -> Working:
    if line.measurement is not None and line.type in ("usage_discount", "shortfall"):
        return explain_stage(setting, line)
    if line.measurement is not None and line.type == "prepaid_draw":
        return explain_draw(setting, line)
    if line.measurement is not None:
        return explain_usage(setting, line)
    if setting.invoice.issuer == "stripe":
        return explain_stripes_line(setting, line)
    match line.type:
        case "seats" | "base_fee" | "addon" | "unused_time" | "remaining_time":
            return (explain_our_seats if setting.history else explain_one_off)(setting, line)
        case "reissued":
            return explain_reissued(setting, line)
        case "charge" | "credit" | "imported" | "proration" | "other":
            return explain_one_off(setting, line)
        case "fee_discount":
            return (explain_fee_discount if setting.history else explain_one_off)(setting, line)
        case "prepaid_purchase":
            return explain_one_off(setting, line)
        # With no measurement of its own.
        case (
            "usage"
            | "early_usage"
            | "late_usage"
            | "usage_correction"
            | "usage_discount"
            | "shortfall"
            | "prepaid_draw"
        ):
            return explain_one_off(setting, line)
        case _:
            assert_never(line.type)


def _corrected(line: LineView, currency: str) -> list[str]:
    return [
        f"It gives back {each.amount} {currency} of line {each.position} of {each.invoice}, "
        "at that line's tax."
        for each in line.corrects
        if each.invoice and Decimal(each.amount) > 0
    ]


def _first_billed(setting: Setting, line: StoredLine) -> StoredLine:
    return (_line_at(setting, line.adjusts) if line.type == "reissued" else None) or line


def _lines(setting: Setting) -> list[StoredLine]:
    return load_lines(setting.connection, setting.invoice.id)


def _line_at(setting: Setting, place: tuple[int, int] | None) -> StoredLine | None:
    return find_line(setting.connection, *place) if place else None
