"""Which period's e-invoices to hand over, asked for like any report."""

from pydantic import Field

from onerater.catalog.identifiers import EinvoiceFormatText
from onerater.core.engine import Engine
from onerater.core.inputs import Id
from onerater.invoices.einvoice_archive import Selection
from onerater.reports.report import Between
from onerater.subscriptions.customers import get_customer


class EinvoiceQuery(Between):
    format: EinvoiceFormatText | None = Field(
        default=None, description="Only the documents whose buyers get this one."
    )
    customer: Id | None = None

    def selection(self, engine: Engine) -> Selection:
        customer = self.customer and get_customer(engine, self.customer).id
        return Selection(*self.days(engine), self.format, customer)
