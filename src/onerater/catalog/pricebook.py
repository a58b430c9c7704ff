"""Every version of the catalog, and which of them applies when."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from onerater.catalog.model import Catalog, Meter, Plan, Seller
from onerater.db.pool import Connection
from onerater.errors import NotFoundError, RefusedError


class CatalogVersion(NamedTuple):
    number: int
    effective_from: datetime
    catalog: Catalog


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
        plan_versions: dict[str, list[PlanVersion]] = defaultdict(list)
        for number, effective_from, catalog in versions:
            self.meters.update(catalog.meters)
            for name, meter in catalog.meters.items():
                self.meter_of_stripe_price.update(dict.fromkeys(meter.stripe_prices, name))
            for name, plan in catalog.plans.items():
                self.plan_of_stripe_price.update(dict.fromkeys(plan.stripe_prices, name))
                if not plan_versions[name] or plan_versions[name][-1].plan != plan:
                    plan_versions[name].append(PlanVersion(number, effective_from, plan))
        self.plan_versions = dict(plan_versions)
        self.meters_ever_priced = {
            name: frozenset[str]().union(*(version.plan.usage for version in history))
            for name, history in plan_versions.items()
        }
        self.meters_always_priced = {
            name: self.meters_ever_priced[name].intersection(*(v.plan.usage for v in history))
            for name, history in plan_versions.items()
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

    def plan_at(self, name: str, period_start: datetime) -> PlanVersion:
        """A change applies to periods that start after it; the first version has no start."""
        history = self.plan_versions[name]
        for version in reversed(history):
            if version.effective_from <= period_start:
                return version
        return history[0]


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
        book = PriceBook(
            [
                CatalogVersion(r.version, r.effective_from, Catalog.model_validate(r.content))
                for r in rows
            ]
        )
        _latest.clear()
        _latest[row.cache_key] = book
    return book
