"""The seller's tax settings that applied on a given day.

Replacing settings under which nothing was invoiced mends them: they count as never in force.
"""

from datetime import date
from functools import cache
from itertools import groupby

from onerater.catalog.days import seller_days
from onerater.catalog.pricebook import CatalogVersion, PriceBook
from onerater.catalog.seller import Seller
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value
from onerater.taxes.rules import Tax, TaxSettings


def default_tax(sellers: list[Seller], day: date) -> Tax:
    """Returns what the first of `sellers` charged at home on `day`; later ones may date a rate."""
    first, percent = sellers[0], sellers[0].tax_percent
    for seller in sellers:
        if begun := [start for start in seller.tax_percent_from if start <= day]:
            percent = seller.tax_percent_from[max(begun)]
    return Tax(first.tax_category, percent, first.tax_exemption_reason)


class SellerHistory:
    """The seller's tax through the catalog's versions. It asks about each change at most once."""

    def __init__(self, connection: Connection, book: PriceBook) -> None:
        self._connection, self._days = connection, seller_days(book)
        self._seller = book.seller
        # The first version of each run of versions that agree on tax.
        self._changes = [next(run) for _, run in groupby(book.versions.values(), _tax_keys)]
        self.as_day_began = cache(self._as_day_began)
        self._was_invoiced = cache(self._find_invoice)

    def _as_day_began(self, day: date) -> Tax:
        since = [
            self._changes[index].catalog.seller
            for index, following in enumerate(self._changes[1:])
            if self._days.day_of(following.effective_from) >= day and self._was_invoiced(index)
        ]
        return default_tax([*since, self._seller], day)

    def _find_invoice(self, index: int) -> bool:
        first, following = self._changes[index : index + 2]
        # The times only lead to the index. The margin is for clocks that disagree.
        query = """
            SELECT true FROM invoices WHERE issued_at >= %s - interval '1 day'
              AND issued_at <= %s + interval '1 day'
              AND catalog_version >= %s AND catalog_version < %s LIMIT 1
        """
        between = [first.effective_from, following.effective_from, first.number, following.number]
        return bool(find_value(self._connection, bool, query, between, prepare=False))


def _tax_keys(version: CatalogVersion) -> tuple[object, ...]:
    seller = version.catalog.seller
    return (*(getattr(seller, name) for name in TaxSettings._fields), seller.tax_percent_from)
