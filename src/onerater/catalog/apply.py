"""Making a catalog the current one."""

from collections.abc import Iterator, Mapping
from datetime import datetime

import msgspec
from pydantic import BaseModel

from onerater.activity import record_activity
from onerater.catalog.model import Catalog
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.engine import Engine
from onerater.errors import InvalidInputError, RefusedError


class Difference(BaseModel):
    key: str
    before: str | None
    after: str | None


class CatalogChange(BaseModel):
    version: int
    applied: bool
    effective_from: datetime
    differences: list[Difference]


def apply_catalog(engine: Engine, catalog: Catalog, *, dry_run: bool = False) -> CatalogChange:
    """Prices apply to periods that start from now on. An unchanged catalog makes no version."""
    if problem := catalog.seller.zone_to_choose:
        raise InvalidInputError(f"seller.timezone: {problem}.")
    with engine.db.transaction() as connection:
        connection.execute("LOCK TABLE catalogs IN EXCLUSIVE MODE")
        book, now = load_price_book(connection), engine.now()
        _refuse_redefinitions(book, catalog)
        before = dict(settings_of(book.catalog)) if book.versions else {}
        after = dict(settings_of(catalog))
        differences = [
            Difference(key=key, before=before.get(key), after=after.get(key))
            for key in {**after, **before}
            if before.get(key) != after.get(key)
        ]
        applied = bool(differences) and not dry_run
        version = book.version + applied
        if applied:
            connection.execute(
                "INSERT INTO catalogs (version, effective_from, content) VALUES (%s, %s, %s)",
                [version, now, catalog.model_dump_json()],
            )
            connection.execute(
                "INSERT INTO routing_changes (subscription)"
                " SELECT id FROM subscriptions"
                " WHERE customer IN (SELECT customer FROM parked_events)"
            )
            record_activity(connection, engine, "catalog applied", f"catalog:{version}")
    return CatalogChange(
        version=version, applied=applied, effective_from=now, differences=differences
    )


def current_catalog(engine: Engine) -> Catalog:
    with engine.db.connection() as connection:
        return load_price_book(connection).catalog


def _refuse_redefinitions(book: PriceBook, catalog: Catalog) -> None:
    """These would change the meaning of periods and events that are already stored."""
    for name, meter in catalog.meters.items():
        if (old := book.meters.get(name)) and old.aggregation != meter.aggregation:
            raise RefusedError(
                f"meters.{name}: the aggregation cannot change from {old.aggregation} to "
                f"{meter.aggregation}; add a meter with another name."
            )
    for name in catalog.plans.keys() & book.plan_versions.keys():
        was, plan = book.plan(name), catalog.plans[name]
        if (was.currency, was.months, was.usage_months) != (
            plan.currency,
            plan.months,
            plan.usage_months,
        ):
            raise RefusedError(
                f"plans.{name}: currency, interval and usage_interval cannot change; "
                "add a plan with another name and move subscriptions to it."
            )


def settings_of(catalog: Catalog) -> Iterator[tuple[str, str]]:
    def flatten(prefix: str, table: Mapping[str, object]) -> Iterator[tuple[str, str]]:
        for key, value in table.items():
            if isinstance(value, Mapping):
                yield from flatten(f"{prefix}{key}.", value)
            elif value != []:
                text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
                yield prefix + key, text

    return flatten("", catalog.model_dump(mode="json", exclude_none=True))
