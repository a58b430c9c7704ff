"""Explaining the lines of any invoice, of either issuer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from onerater.audit.history import read_histories
from onerater.catalog.pricebook import load_price_book
from onerater.db.bulk import use_indexes
from onerater.engine import Engine
from onerater.explain.events import find_line
from onerater.explain.seats import explain_one_off, explain_our_seats, explain_stripes_line
from onerater.explain.usage import explain_usage
from onerater.explain.views import InvoiceExplanation, LineExplanation, Moment
from onerater.explain.working import Setting, Working
from onerater.invoicing.views import find_invoice, line_view, view_invoices
from onerater.rating.money import format_money

_CREDITS = """
    SELECT note.number, note.issued_at, -c.amount AS amount
    FROM invoice_lines c JOIN invoices note ON note.id = c.invoice
    WHERE (c.adjusts_invoice, c.adjusts_position) = (%s, %s) AND note.status <> 'void'
      AND c.amount < 0
    ORDER BY note.issued_at, note.id
"""


def explain_invoice(engine: Engine, number: str) -> InvoiceExplanation:
    with _setting(engine, number) as setting:
        connection, invoice = setting.connection, setting.invoice
        rows = connection.execute(
            "SELECT * FROM invoice_lines WHERE invoice = %s ORDER BY position", [invoice.id]
        ).fetchall()
        lines = [_explain(setting, line) for line in rows]
        return InvoiceExplanation(
            invoice=view_invoices(connection, [invoice.id])[0],
            lines=lines,
            agrees=all(line.agrees is not False for line in lines),
        )


def explain_line(engine: Engine, number: str, position: int) -> LineExplanation:
    with _setting(engine, number) as setting:
        return _explain(setting, find_line(setting.connection, setting.invoice, position))


@contextmanager
def _setting(engine: Engine, number: str) -> Iterator[Setting]:
    with engine.db.transaction() as connection:
        use_indexes(connection)
        invoice, history = find_invoice(connection, number), None
        if invoice.subscription is not None:
            # Read to the end, which closes its cursors.
            history = next(iter(list(read_histories(connection, invoice.subscription))), None)
        [(zone,)] = connection.execute(
            "SELECT timezone FROM customers WHERE id = %s", [invoice.customer]
        )
        # The subscription's zone is the one in which its periods begin at midnight.
        zone = history.subscription.timezone if history else zone
        yield Setting(connection, load_price_book(connection), invoice, history, zone)


def _explain(setting: Setting, line: Any) -> LineExplanation:
    invoice, working = setting.invoice, _work_out(setting, line)
    currency, recomputed = invoice.currency, working.recomputed
    issuer = "Stripe" if invoice.issuer == "stripe" else "us"
    timeline = [
        *working.timeline,
        Moment(at=invoice.issued_at, text=f"Invoiced by {issuer} on {invoice.number}"),
    ]
    for note in setting.connection.execute(_CREDITS, [invoice.id, line.position]):
        text = f"{format_money(note.amount, currency)} {currency} credited on {note.number}"
        timeline.append(Moment(at=note.issued_at, text=text))
    agrees, verdict = None, working.basis
    if recomputed is not None:
        agrees = recomputed == line.amount and working.fault is None
        verdict = (
            f"Worked out again from {working.basis}, it comes to "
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
        line=line_view(line, line.position, line.rater, currency),
        rated_by=working.rated_by,
        price=working.price,
        summary=working.summary,
        steps=working.steps,
        usage=working.usage,
        timeline=timeline,
        recomputed_amount=None if recomputed is None else format_money(recomputed, currency),
        agrees=agrees,
        verdict=verdict,
    )


def _work_out(setting: Setting, line: Any) -> Working:
    if line.measurement is not None:
        return explain_usage(setting, line)
    if setting.invoice.issuer == "stripe":
        return explain_stripes_line(setting, line)
    if line.plan is not None and line.meter is None and setting.history:
        return explain_our_seats(setting, line)
    return explain_one_off(setting, line)
