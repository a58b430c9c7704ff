"""A customer's statement of account: on the page, as CSV and as a PDF."""

from starlette.responses import Response

from onerater.console.fields import Typed
from onerater.console.frame import Visit, attachment, page
from onerater.reports.statement import CustomerBetween, customer_statement, statement_pdf
from onerater.subscriptions.customers import get_customer
from onerater.web.downloads import download


@page("/customer/statement", "customers")
def statement(visit: Visit) -> Response:
    asked = _asked(visit)
    return visit.show(
        "customer_statement",
        customer=get_customer(visit.engine, asked.customer),
        report=customer_statement(visit.engine, asked),
    )


@page("/customer/statement/export", "customers")
def export(visit: Visit) -> Response:
    report = customer_statement(visit.engine, _asked(visit)).streamed()
    name = f"statement-{report.last_day}.csv"
    return download(report.write_csv, "text/csv", attachment(name), "utf-8-sig")


@page("/customer/statement/pdf", "customers")
def pdf(visit: Visit) -> Response:
    asked = _asked(visit)
    headers = attachment(f"statement-{asked.days(visit.engine)[1]}.pdf", "inline")
    return Response(statement_pdf(visit.engine, asked), 200, headers, "application/pdf")


def _asked(visit: Visit) -> CustomerBetween:
    asked = Typed({**visit.options, "customer": visit.argument()}).read(CustomerBetween)
    return asked.with_twelve_months(visit.engine)
