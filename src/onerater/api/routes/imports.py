"""Imports. The body is the file; rows that are refused are listed, and the rest are stored."""

from onerater.api.frame import (
    Acting,
    Performing,
    Upload,
    accepts,
    commits,
    file_body,
    new_router,
    rewound,
)
from onerater.core.transactions import Kind
from onerater.imports import invoices, subscriptions, usage
from onerater.imports.reports import RowsReport
from onerater.imports.subscriptions import SubscriptionsReport
from onerater.imports.usage import UsageReport
from onerater.spreadsheets import DateOrder, DecimalMark

FILE_BYTES_MAX = 100_000_000

router = new_router("imports")


@router.post("/imports/subscriptions", openapi_extra=file_body("text/csv"))
@accepts(FILE_BYTES_MAX)
@commits(Kind.REPEATABLE)
def import_subscriptions(
    run: Performing,
    file: Upload,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
) -> SubscriptionsReport:
    return run(
        lambda engine: subscriptions.import_subscriptions(
            engine, rewound(file), date_order=date_order, decimal_mark=decimal_mark
        )
    )


@router.post("/imports/usage", openapi_extra=file_body("text/csv"))
@accepts(FILE_BYTES_MAX)
@commits(Kind.REPEATABLE)
def import_usage(
    engine: Acting,
    file: Upload,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
) -> UsageReport:
    """Imports events from CSV or JSON Lines."""
    return usage.import_usage(
        engine, rewound(file), date_order=date_order, decimal_mark=decimal_mark
    )


@router.post("/imports/invoices", openapi_extra=file_body("text/csv"))
@accepts(FILE_BYTES_MAX)
@commits(Kind.REPEATABLE)
def import_invoices(
    run: Performing,
    file: Upload,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
) -> RowsReport:
    return run(
        lambda engine: invoices.import_invoices(
            engine, rewound(file), date_order=date_order, decimal_mark=decimal_mark
        )
    )
