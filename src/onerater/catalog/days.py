"""The seller's calendar: the days that documents, payments, reports and pages go by.

Billing periods are not counted here. They follow each subscription's own time zone.
"""

from calendar import monthrange
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.catalog.seller import Seller
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.findings.store.findings import Finding
from onerater.findings.wording import command
from onerater.rating.countries import zones_of


class Days(NamedTuple):
    """Converts between instants and the days of one time zone."""

    zone: str

    def day_of(self, instant: datetime) -> date:
        return instant.astimezone(ZoneInfo(self.zone)).date()

    def start_of(self, day: date) -> datetime:
        return datetime.combine(day, time(), ZoneInfo(self.zone)).astimezone(UTC)

    def end_of(self, day: date) -> datetime:
        """Returns the first instant that is no longer in `day`."""
        return self.start_of(day + timedelta(days=1))


def last_of_month(day: date) -> date:
    return day.replace(day=monthrange(day.year, day.month)[1])


def zone_of(seller: Seller) -> str:
    """Returns the seller's time zone, or its country's only one, or else UTC."""
    zones = zones_of(seller.country)
    return seller.timezone or (zones[0] if len(zones) == 1 else "UTC")


def seller_days(book: PriceBook) -> Days:
    return Days(zone_of(book.seller) if book.versions else "UTC")


def load_days(connection: Connection) -> Days:
    return seller_days(load_price_book(connection))


def today(engine: Engine) -> date:
    """Returns the seller's date now. Whoever has a connection uses `load_days` instead."""
    with engine.db.connection() as connection:
        return load_days(connection).day_of(engine.now())


def zone_findings(connection: Connection, kind: str) -> list[Finding]:
    """Reports a stored catalog that lacks the time zone that applying it now asks for."""
    book = load_price_book(connection)
    if not book.versions or not (problem := book.seller.zone_to_choose):
        return []
    cause = "Invoices and reports are dated in UTC, as the catalog gives no seller.timezone."
    remedy = f"{problem}. Then: {command('catalog apply', 'FILE')}"
    return [Finding(kind, "seller", cause, remedy)]
