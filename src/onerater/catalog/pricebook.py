"""Every version of the catalog, and which of them applies when."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from copy import copy
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import UUID

import msgspec

from onerater.catalog.items import BASE, SEATS, addon_item, addon_of
from onerater.catalog.model import Catalog, Meter
from onerater.catalog.plans import Addon, Plan
from onerater.catalog.seller import Seller
from onerater.catalog.store.catalogs import CatalogRow, latest_version, stream_versions
from onerater.catalog.stored import (
    Parts,
    StoredCatalog,
    StoredPlans,
    cut_up,
    parse_addon,
    parse_plan,
)
from onerater.core.db.pool import Connection
from onerater.errors import NotFoundError, RefusedError
from onerater.languages.phrases import Phrase
from onerater.rating.prices import UsagePrice

# Why an event is parked that backdating a first price would bill.
BEFORE_FIRST_PRICE = "the plan had no price for the meter yet"

# Earlier than any period.
ALWAYS = datetime(1900, 1, 1, tzinfo=UTC)


class FirstPrice(NamedTuple):
    """A meter's new price on a plan also covers the periods without one that end after `since`."""

    plan: str
    meter: str
    since: datetime


class CatalogVersion(NamedTuple):
    number: int
    effective_from: datetime
    catalog: StoredCatalog
    first_prices: Sequence[FirstPrice] = ()


class PlanVersion(NamedTuple):
    # The catalog version in which the plan took this form.
    number: int
    effective_from: datetime
    source: StoredPlans
    name: str
    currency: str
    # What is asked of every version at once, and so must not need the plan itself.
    meters: frozenset[str]
    stripe_prices: tuple[str, ...]

    @property
    def plan(self) -> Plan:
        return self.source.priced(self.name, self.currency)


class PriceBook:
    """All versions' plans and meters. One left out of a later catalog stays for those on it.

    An add-on is priced as a plan, whose name is its `addon_item`.
    """

    def __init__(self, rows: Iterable[CatalogRow]) -> None:
        """Builds it from the stored versions, oldest first."""
        self.versions: dict[int, CatalogVersion] = {}
        self.meters: dict[str, Meter] = {}
        self.plan_versions: dict[str, list[PlanVersion]] = {}
        self.plan_of_stripe_price: dict[str, str] = {}
        self.plans_with_base_fee: set[str] = set()
        self.addon_of_stripe_price: dict[str, str] = {}
        self.meter_of_stripe_price: dict[str, str] = {}
        # By plan and currency, with the prices in that currency.
        self.priced_versions: dict[tuple[str, str], list[PlanVersion]] = {}
        # By plan, each with the instant at which it was decided.
        self.first_prices: dict[str, list[tuple[datetime, FirstPrice]]] = {}
        # Those that grant credit each period, or ever did.
        self.plans_with_prepaid: set[str] = set()
        # By plan, then by currency.
        self._last_forms: dict[str, dict[str, Plan]] = {}
        self._meter_sets: dict[frozenset[str], frozenset[str]] = {}
        self._catalog: Catalog | None = None
        self._always: PriceBook | None = None
        parts, plans, addons = Parts(msgspec.Raw()), dict[str, Plan](), dict[str, Addon]()
        for row in rows:
            content = row.content.encode()
            previous, parts = parts, cut_up(content)
            version = _version(row, StoredCatalog(content, parts))
            self._add_version(version)
            # Most of a version repeats the one before it, and is not parsed again.
            for name, text in parts.meters.items():
                if text != previous.meters.get(name):
                    self._add_meter(name, Meter.model_validate(msgspec.json.decode(text)))
            for name, text in parts.plans.items():
                if text != previous.plans.get(name):
                    plans[name] = parse_plan(text)
                    self._add_plan(version, name, plans[name])
            for name, text in parts.addons.items():
                if text != previous.addons.get(name):
                    addons[name] = parse_addon(text)
                    self._add_plan(version, addon_item(name), addons[name].as_plan())
        self.version = max(self.versions, default=0)
        if self.versions:
            self._catalog = Catalog(
                seller=self.versions[self.version].catalog.seller,
                meters={name: self.meters[name] for name in parts.meters},
                plans={name: plans[name] for name in parts.plans},
                addons={name: addons[name] for name in parts.addons},
                books=self.versions[self.version].catalog.read_books(),
            )
        self.meters_ever_priced = {
            name: frozenset[str]().union(*{version.meters for version in history})
            for name, history in self.plan_versions.items()
        }
        self.meters_always_priced = {
            name: self.meters_ever_priced[name].intersection(*{v.meters for v in history})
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
        if self._catalog is None:
            raise RefusedError("There is no catalog yet: run onerater catalog apply FILE.")
        return self._catalog

    @property
    def seller(self) -> Seller:
        return self.catalog.seller

    def plan_on_sale(self, name: str) -> Plan:
        if name not in self.catalog.plans:
            known = ", ".join(self.catalog.plans) or "none"
            raise NotFoundError(f"The catalog has no plan {name!r}; its plans are: {known}.")
        return self.catalog.plans[name]

    def addon_on_sale(self, name: str) -> Addon:
        if name not in self.catalog.addons:
            known = ", ".join(self.catalog.addons) or "none"
            raise NotFoundError(f"The catalog has no add-on {name!r}; its add-ons are: {known}.")
        return self.catalog.addons[name]

    def plan(self, name: str) -> Plan:
        """Returns a plan's latest form. Its currency and intervals never change."""
        return self._last_forms[name][self.plan_versions[name][-1].currency]

    def describe_item(self, item: str, plan: str) -> str | Phrase:
        """Returns what an invoice calls an item. An add-on is its own plan."""
        name = self.plan(plan).name or addon_of(plan) or plan
        if item in (SEATS, BASE):
            return Phrase("line.seats" if item == SEATS else "line.base_fee", {"plan": name})
        return name

    def is_sold_in(self, name: str, currency: str) -> bool:
        """Says whether any version has priced the plan in the currency."""
        return (name, currency) in self.priced_versions

    def plan_at(
        self, name: str, period_start: datetime, currency: str = "", kept: int | None = None
    ) -> PlanVersion:
        """Returns the version in force as the period starts, or else the first.

        Catalogs after the one that is `kept` do not count.
        """
        history = self._history(name, currency)
        for version in reversed(history):
            if version.effective_from <= period_start and (kept is None or version.number <= kept):
                return version
        return history[0]

    def usage_prices(
        self, name: str, currency: str, start: datetime, end: datetime, kept: int | None = None
    ) -> dict[str, tuple[int, UsagePrice]]:
        """Returns each meter's price in a period, with the catalog version that states it.

        Keeping a catalog keeps prices, not which meters have one: a later meter keeps its first.
        """
        version = self.plan_at(name, start, currency)
        number, plan = version.number, version.plan
        prices = {meter: (number, price) for meter, price in plan.usage.items()}
        for decided_at, (_, meter, since) in self.first_prices.get(name, ()):
            if start < decided_at and since < end:
                for later in self._history(name, currency):
                    if later.number > number and meter in later.meters and meter not in prices:
                        prices[meter] = (later.number, later.plan.usage[meter])
        if kept is not None:
            oldest = self.plan_at(name, start, currency, kept).number
            for later in reversed(self._history(name, currency)):
                for meter in later.meters.intersection(prices) if later.number >= oldest else ():
                    prices[meter] = (later.number, later.plan.usage[meter])
        return prices

    def as_if_always(self) -> "PriceBook":
        """Returns a copy in which the latest prices apply to every period, for a replay."""
        if self._always is None:
            book = copy(self)
            book.priced_versions = {
                key: [version._replace(effective_from=ALWAYS) for version in history]
                for key, history in self.priced_versions.items()
            }
            book.plan_versions = {
                name: book.priced_versions[name, history[-1].currency]
                for name, history in self.plan_versions.items()
            }
            self._always = book
        return self._always

    def _add_version(self, version: CatalogVersion) -> None:
        self.versions[version.number] = version
        for first in version.first_prices:
            self.first_prices.setdefault(first.plan, []).append((version.effective_from, first))

    def _add_meter(self, name: str, meter: Meter) -> None:
        self.meters[name] = meter
        self.meter_of_stripe_price.update(dict.fromkeys(meter.stripe_prices, name))

    def _add_plan(self, version: CatalogVersion, name: str, plan: Plan) -> None:
        if (addon := addon_of(name)) is None:
            self.plan_of_stripe_price.update(dict.fromkeys(plan.stripe_prices, name))
        else:
            self.addon_of_stripe_price.update(dict.fromkeys(plan.stripe_prices, addon))
        if plan.prepaid:
            self.plans_with_prepaid.add(name)
        if plan.base_price is not None:
            self.plans_with_base_fee.add(name)
        meters = frozenset(plan.usage)
        meters = self._meter_sets.setdefault(meters, meters)
        last_forms = self._last_forms.setdefault(name, {})
        for currency in (plan.currency, *plan.currencies):
            priced = plan.in_currency(currency)
            if priced and priced != last_forms.get(currency):
                last_forms[currency] = priced
                self.priced_versions.setdefault((name, currency), []).append(
                    PlanVersion(
                        version.number,
                        version.effective_from,
                        version.catalog.plans,
                        sys.intern(name),
                        sys.intern(currency),
                        meters,
                        plan.stripe_prices,
                    )
                )
        self.plan_versions[name] = self.priced_versions[name, plan.currency]

    def _is_priced_ever_since(self, name: str, meter: str, instant: datetime) -> bool:
        return all(
            meter in version.meters
            for history in (self.priced_versions[name, each] for each in self._last_forms[name])
            for version in history
            if version.effective_from >= instant or version is history[-1]
        )

    def _history(self, name: str, currency: str) -> list[PlanVersion]:
        """Returns the plan's versions in this currency if it is sold in it, or else in its own."""
        return self.priced_versions.get((name, currency)) or self.plan_versions[name]


_latest: dict[UUID, PriceBook] = {}


def load_price_book(connection: Connection) -> PriceBook:
    """Returns the price book, which is parsed only when there is a new version."""
    row = latest_version(connection)
    if row is None:
        return PriceBook([])
    if (book := _latest.get(row.cache_key)) is None:
        with closing(stream_versions(connection, row.version)) as rows:
            book = PriceBook(rows)
        _latest.clear()
        _latest[row.cache_key] = book
    return book


def _version(row: CatalogRow, catalog: StoredCatalog) -> CatalogVersion:
    first_prices = [
        FirstPrice(first["plan"], first["meter"], datetime.fromisoformat(first["since"]))
        for first in row.first_prices
    ]
    return CatalogVersion(row.version, row.effective_from, catalog, first_prices)
