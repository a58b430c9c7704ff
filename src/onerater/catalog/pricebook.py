"""Every version of the catalog, and which of them applies when."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from onerater.catalog.model import Catalog, Meter, Plan, Seller
from onerater.db.pool import Connection
from onerater.errors import NotFoundError, RefusedError
from onerater.rating.prices import UsagePrice

# Why an event is parked that backdating a first price would bill.
BEFORE_FIRST_PRICE = "the plan had no price for the meter yet"


class FirstPrice(NamedTuple):
    """A meter's new price on a plan also covers the periods without one that end after `since`."""

    plan: str
    meter: str
    since: datetime


class CatalogVersion(NamedTuple):
    number: int
    effective_from: datetime
    catalog: Catalog
    first_prices: Sequence[FirstPrice] = ()


class PlanVersion(NamedTuple):
    # The catalog version in which the plan took this form.
    number: int
    effective_from: datetime
    plan: Plan


class PriceBook:
    """A plan or meter left out of a later catalog stays here for those who were billed on it."""

    def __init__(self, versions: Sequence[CatalogVersion]) -> None:
        self.versions = {version.number: version for version in versions}
        self.version = max(self.versions, default=0)
        self.meters: dict[str, Meter] = {}
        self.plan_versions: dict[str, list[PlanVersion]] = {}
        self.plan_of_stripe_price: dict[str, str] = {}
        self.meter_of_stripe_price: dict[str, str] = {}
        # By plan and currency, with the prices in that currency.
        self.priced_versions: dict[tuple[str, str], list[PlanVersion]] = {}
        # By plan, each with the instant at which it was decided.
        self.first_prices: dict[str, list[tuple[datetime, FirstPrice]]] = {}
        for number, effective_from, catalog, first_prices in versions:
            for first in first_prices:
                self.first_prices.setdefault(first.plan, []).append((effective_from, first))
            self.meters.update(catalog.meters)
            for name, meter in catalog.meters.items():
                self.meter_of_stripe_price.update(dict.fromkeys(meter.stripe_prices, name))
            for name, plan in catalog.plans.items():
                self.plan_of_stripe_price.update(dict.fromkeys(plan.stripe_prices, name))
                for currency in (plan.currency, *plan.currencies):
                    history = self.priced_versions.setdefault((name, currency), [])
                    priced = plan.in_currency(currency)
                    if priced and (not history or history[-1].plan != priced):
                        history.append(PlanVersion(number, effective_from, priced))
                self.plan_versions[name] = self.priced_versions[name, plan.currency]
        self.meters_ever_priced = {
            name: frozenset[str]().union(*(version.plan.usage for version in history))
            for name, history in self.plan_versions.items()
        }
        self.meters_always_priced = {
            name: self.meters_ever_priced[name].intersection(*(v.plan.usage for v in history))
            for name, history in self.plan_versions.items()
        }
        # By plan and meter: from this instant on, every period of the plan prices the meter.
        self.priced_from = {
            (plan, first.meter): decided_at
            for plan, firsts in self.first_prices.items()
            for decided_at, first in reversed(firsts)
            if self._is_priced_ever_since(plan, first.meter, decided_at)
        }

    @property
    def catalog(self) -> Catalog:
        if not self.versions:
            raise RefusedError("There is no catalog yet: run onerater catalog apply FILE.")
        return self.versions[self.version].catalog

    @property
    def seller(self) -> Seller:
        return self.catalog.seller

    def plan_on_sale(self, name: str) -> Plan:
        if name not in self.catalog.plans:
            known = ", ".join(self.catalog.plans) or "none"
            raise NotFoundError(f"The catalog has no plan {name!r}; its plans are: {known}.")
        return self.catalog.plans[name]

    def plan(self, name: str) -> Plan:
        """The latest form of a plan. Its currency and intervals are the same in every version."""
        return self.plan_versions[name][-1].plan

    def is_sold_in(self, name: str, currency: str) -> bool:
        """A currency left out of a later catalog stays, like a plan, for those who pay in it."""
        return (name, currency) in self.priced_versions

    def plan_at(self, name: str, period_start: datetime, currency: str = "") -> PlanVersion:
        """A change applies to periods that start after it; the first version has no start."""
        history = self._history(name, currency)
        for version in reversed(history):
            if version.effective_from <= period_start:
                return version
        return history[0]

    def usage_prices(
        self, name: str, currency: str, start: datetime, end: datetime
    ) -> dict[str, tuple[int, UsagePrice]]:
        """A plan's price for each meter in a period, and the catalog version that states it."""
        number, _, plan = self.plan_at(name, start, currency)
        prices = {meter: (number, price) for meter, price in plan.usage.items()}
        for decided_at, (_, meter, since) in self.first_prices.get(name, ()):
            if start < decided_at and since < end:
                for later in self._history(name, currency):
                    if later.number > number and meter in later.plan.usage:
                        prices.setdefault(meter, (later.number, later.plan.usage[meter]))
        return prices

    def _is_priced_ever_since(self, name: str, meter: str, instant: datetime) -> bool:
        return all(
            meter in version.plan.usage
            for (plan, _), history in self.priced_versions.items()
            if plan == name
            for version in history
            if version.effective_from >= instant or version is history[-1]
        )

    def _history(self, name: str, currency: str) -> list[PlanVersion]:
        """In the plan's own currency, unless it is also sold in this one."""
        return self.priced_versions.get((name, currency)) or self.plan_versions[name]


_latest: dict[UUID, PriceBook] = {}


def load_price_book(connection: Connection) -> PriceBook:
    row = connection.execute(
        "SELECT version, cache_key FROM catalogs ORDER BY version DESC LIMIT 1"
    ).fetchone()
    if row is None:
        return PriceBook([])
    if (book := _latest.get(row.cache_key)) is None:
        rows = connection.execute(
            "SELECT * FROM catalogs WHERE version <= %s ORDER BY version", [row.version]
        )
        book = PriceBook([_version(row) for row in rows])
        _latest.clear()
        _latest[row.cache_key] = book
    return book


def _version(row: Any) -> CatalogVersion:
    first_prices = [
        FirstPrice(first["plan"], first["meter"], datetime.fromisoformat(first["since"]))
        for first in row.first_prices
    ]
    catalog = Catalog.model_validate(row.content)
    return CatalogVersion(row.version, row.effective_from, catalog, first_prices)
