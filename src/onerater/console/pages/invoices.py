"""Invoices and credit notes: listed, shown and explained."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

from starlette.responses import Response

from onerater.catalog.identifiers import FORMAT_NAMES
from onerater.console import queries
from onerater.console.fields import Typed
from onerater.console.frame import PAGE_SIZE, Visit, page
from onerater.console.pages.documents import events_response, key_of, line_context, pdf_response
from onerater.console.rendering import address
from onerater.core.activity import list_activity
from onerater.invoices.einvoices import einvoice_status, possible_formats
from onerater.invoices.pdfs import document_shortcomings
from onerater.invoices.store.invoices import InvoiceFilter
from onerater.invoices.views import get_invoice, list_invoices
from onerater.mail.sending import mail_history
from onerater.receivables.bank_fees import may_be_bank_fees
from onerater.receivables.credit_notes import creditable_lines
from onerater.receivables.views import LedgerFilter, customer_balances, list_ledger
from onerater.reports.report import Between

_VIEWS: dict[str, dict[str, Any]] = {
    "All": {},
    "Open": {"status": "open"},
    "Overdue": {"overdue": True},
    "Disputed": {"disputed": True},
    "Paid": {"status": "paid"},
    "Written off": {"status": "uncollectible"},
    "Void": {"status": "void"},
    "Credit notes": {"kind": "credit_note"},
}


@page("/invoices", "invoices")
def invoices(visit: Visit) -> Response:
    asked = Typed(visit.options)
    days = asked.read(Between)
    which = asked.read(
        InvoiceFilter,
        search=None,
        newest_first=True,
        issued_from=days.first_day,
        issued_before=days.last_day and days.last_day + timedelta(days=1),
        **visit.choice("view", _VIEWS),
    )
    found = list_invoices(visit.engine, which, after=visit.option("after"), limit=PAGE_SIZE)
    return visit.show("invoices", found=found, views=_VIEWS)


@page("/invoice", "invoices")
def invoice(visit: Visit) -> Response:
    engine = visit.engine
    shown = get_invoice(engine, visit.argument())
    setting = queries.invoice_setting(engine, shown)
    formats = possible_formats(engine, shown.number) if setting.has_pdf else []
    return visit.show(
        "invoice",
        invoice=shown,
        setting=setting,
        credit_notes=[get_invoice(engine, number) for number in setting.credit_notes],
        ledger=list_ledger(engine, LedgerFilter(invoice=key_of(shown))).items,
        mails=mail_history(engine, shown.number) if setting.has_pdf else [],
        shortcomings=document_shortcomings(engine, shown.number) if setting.has_pdf else None,
        einvoice=einvoice_status(engine, shown.number) if setting.has_pdf else None,
        formats={each: FORMAT_NAMES[each] for each in formats},
        activity=list_activity(engine, subject=f"invoice:{shown.number}", limit=20).items,
        is_creditable=(shown.issuer, shown.kind) == ("onerater", "invoice")
        and any(Decimal(line.creditable) for line in creditable_lines(engine, key_of(shown))),
        is_paid_short=shown.status == "open" and may_be_bank_fees(engine, key_of(shown)),
        has_credit=any(
            (each.holder, each.currency) == ("onerater", shown.currency) and Decimal(each.credit)
            for each in customer_balances(engine, shown.customer)
        ),
    )


@page("/invoice/line", "invoices")
def line(visit: Visit) -> Response:
    shown = get_invoice(visit.engine, visit.argument())
    return visit.show("line", link=address, **line_context(visit, shown))


@page("/invoice/events", "invoices")
def events(visit: Visit) -> Response:
    return events_response(visit, get_invoice(visit.engine, visit.argument()))


@page("/invoice/pdf", "invoices")
def pdf(visit: Visit) -> Response:
    return pdf_response(visit, get_invoice(visit.engine, visit.argument()))
