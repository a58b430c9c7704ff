"""Imports. The body is the file; rows that are refused are listed, and the rest are stored."""

from typing import BinaryIO, cast

from onerater.api.frame import Acting, Preview, Upload, accepts, file_body, new_router
from onerater.imports import invoices, subscriptions, usage
from onerater.imports.reports import RowsReport
from onerater.imports.subscriptions import SubscriptionsReport
from onerater.imports.usage import UsageReport
from onerater.tables import DateOrder, DecimalMark

FILE_BYTES_MAX = 100_000_000

router = new_router("imports")


@router.post("/imports/subscriptions", openapi_extra=file_body("text/csv"))
@accepts(FILE_BYTES_MAX, is_repeatable=True)
def import_subscriptions(
    engine: Acting,
    file: Upload,
    preview: Preview = False,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
) -> SubscriptionsReport:
    return subscriptions.import_subscriptions(
        engine,
        cast(BinaryIO, file),
        dry_run=preview,
        date_order=date_order,
        decimal_mark=decimal_mark,
    )


@router.post("/imports/usage", openapi_extra=file_body("text/csv"))
@accepts(FILE_BYTES_MAX, is_repeatable=True)
def import_usage(
    engine: Acting,
    file: Upload,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
) -> UsageReport:
    """CSV or JSON Lines."""
    return usage.import_usage(
        engine, cast(BinaryIO, file), date_order=date_order, decimal_mark=decimal_mark
    )


@router.post("/imports/invoices", openapi_extra=file_body("text/csv"))
@accepts(FILE_BYTES_MAX, is_repeatable=True)
def import_invoices(
    engine: Acting,
    file: Upload,
    preview: Preview = False,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
) -> RowsReport:
    return invoices.import_invoices(
        engine,
        cast(BinaryIO, file),
        dry_run=preview,
        date_order=date_order,
        decimal_mark=decimal_mark,
    )
