"""The tax on each line of a batch of our invoices. docs/tax.md states the rule."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime

from onerater.catalog.days import Days, seller_days
from onerater.catalog.pricebook import PriceBook
from onerater.catalog.seller import Seller
from onerater.core.db.pool import Connection
from onerater.subscriptions.calendar import INSTANT
from onerater.subscriptions.customer_details import Customer
from onerater.taxes.history import SellerHistory, default_tax
from onerater.taxes.rules import Buyer, Tax, TaxSettings, TaxUnknownError, decide_tax
from onerater.taxes.store.earlier_tax_settings import replaced_settings


class Taxes:
    """Loads what the tax of `customers` depends on, in one query. Use it within the transaction.

    Its methods raise `TaxUnknownError` where the tax cannot be told.
    """

    def __init__(self, connection: Connection, book: PriceBook, customers: Iterable[str]) -> None:
        self._seller, self._days = book.seller, seller_days(book)
        self._history = SellerHistory(connection, book)
        self._replaced = replaced_settings(connection, customers)

    def at_issue(self, customer: Customer, issued_at: datetime) -> Tax:
        """Returns the tax of a line without a period."""
        return self._as_set_now(customer, self._days.day_of(issued_at))

    def for_period(
        self,
        customer: Customer,
        start: datetime,
        end: datetime,
        zone: str,
        issued_at: datetime,
        *,
        is_reissue: bool = False,
    ) -> Tax:
        """Returns the tax as it stood when the period's last day began.

        For a period that is still running, that is the tax at issue. `zone` is the subscription's.
        A reissue is made to mend the customer's details, so it takes their present settings.
        """
        if end > issued_at:
            day = max(self._days.day_of(issued_at), Days(zone).day_of(start))
            return self._as_set_now(customer, day)
        last_day = Days(zone).day_of(max(start, end - INSTANT))
        default = self._history.as_day_began(last_day)
        for replaced_on, settings in () if is_reissue else self._replaced.get(customer.id, ()):
            if replaced_on >= last_day:
                # Settings that leave the tax open were mended by the next.
                with suppress(TaxUnknownError):
                    return decide_tax(self._seller, default, _buyer(customer), settings)
        with suppress(TaxUnknownError):
            return decide_tax(self._seller, default, _buyer(customer), _own(customer))
        return self._as_set_now(customer, last_day)

    def _as_set_now(self, customer: Customer, day: date) -> Tax:
        return tax_for(self._seller, customer, day)


def tax_for(seller: Seller, customer: Customer, day: date) -> Tax:
    """Returns the tax on `day`, by the settings as they are now."""
    return decide_tax(seller, default_tax([seller], day), _buyer(customer), _own(customer))


def _buyer(customer: Customer) -> Buyer:
    return Buyer(customer.id, customer.country, customer.vat_id)


def _own(customer: Customer) -> TaxSettings:
    return TaxSettings(customer.tax_category, customer.tax_percent, customer.tax_exemption_reason)
