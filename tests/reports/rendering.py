"""Every report of a period as text, to compare before and after."""

import io

from onerater.catalog.days import last_of_month
from onerater.reports.ageing import stream_ageing
from onerater.reports.deferred_revenue import deferred_revenue
from onerater.reports.eu_sales import EuSalesPeriods, eu_sales
from onerater.reports.mrr.movement import mrr_movement
from onerater.reports.report import AsOf, Between
from onerater.reports.revenue import revenue_report
from onerater.reports.roll_forward import roll_forward
from onerater.reports.statement import CustomerBetween, customer_statement
from onerater.reports.tax import tax_report
from onerater.reports.unbilled import stream_unbilled_usage


def render_all(engine, first, last):
    """JSON by name. It has MRR only if the period ends with a month, and no empty statement."""
    days = {"first_day": first, "last_day": last}
    between, as_of = Between(**days), AsOf(as_of=last)
    reports = {
        "ageing": stream_ageing(engine, as_of),
        "unbilled": stream_unbilled_usage(engine, as_of),
        "tax": tax_report(engine, between).streamed(),
        "roll-forward": roll_forward(engine, between).streamed(),
        "revenue": revenue_report(engine, between).streamed(),
        "deferred-revenue": deferred_revenue(engine, between).streamed(),
        "eu-sales": eu_sales(engine, EuSalesPeriods(**days)),
    }
    if between.last_day == last_of_month(between.last_day):
        reports["mrr"] = mrr_movement(engine, between).streamed()
    with engine.db.connection() as connection:
        customers = connection.execute("SELECT id FROM customers").fetchall()
    for (customer,) in customers:
        statement = customer_statement(engine, CustomerBetween(customer=customer, **days))
        if statement.rows:
            reports[f"statement of {customer}"] = statement.streamed()
    return {name: _as_json(report) for name, report in reports.items()}


def _as_json(report):
    report.write_json(text := io.StringIO())
    return text.getvalue()


def table(rows, fields):
    """Each row as the named fields' values, between spaces."""
    return [" ".join(str(getattr(row, name)) for name in fields.split()) for row in rows]
