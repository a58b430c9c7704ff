"""Making a catalog the current one."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

import msgspec
from pydantic import BaseModel, Field

from onerater.catalog.items import addon_item
from onerater.catalog.letterhead import keeping_what_the_console_set
from onerater.catalog.model import Catalog
from onerater.catalog.pricebook import FirstPrice, PriceBook, load_price_book
from onerater.catalog.store.catalogs import insert_version, lock_catalogs
from onerater.catalog.store.logos import find_logo, store_logo
from onerater.core.activity import record_change
from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection, is_rehearsal
from onerater.core.engine import Engine
from onerater.errors import InvalidInputError, RefusedError
from onerater.journal.store.closings import closed_through
from onerater.rating.rates import rate_key
from onerater.subscriptions.store import kept_prices
from onerater.usage.store.routing_changes import note_routing_change_where_parked
from onerater.usage.store.usage_periods import rate_again_for_first_prices

_PRICED_KEYS = ("base_price", "seat_price", "usage", "prepaid", "currencies")


class Difference(BaseModel):
    key: str
    before: str | None
    after: str | None


class CatalogChange(BaseModel):
    version: int
    applied: bool
    effective_from: datetime
    differences: list[Difference]
    kept: int = Field(default=0, description="Subscriptions that this keeps on their old prices.")


def apply_catalog(
    engine: Engine, catalog: Catalog, *, dry_run: bool = False, keep_prices: bool = False
) -> CatalogChange:
    """Stores the catalog as a new version, if it differs, for periods that start from now on."""
    _refuse_without_zone(catalog)
    with engine.db.transaction() as connection:
        book, now = lock_catalog(connection), engine.now()
        catalog = keeping_what_the_console_set(catalog, book.seller if book.versions else None)
        _refuse_redefinitions(book, catalog)
        _refuse_another_currency(connection, book, catalog)
        _refuse_unknown_logo(connection, catalog)
        _refuse_unknown_products(book, catalog)
        before = dict(settings_of(book.catalog)) if book.versions else {}
        after = dict(settings_of(catalog))
        differences = _differences(before, after)
        applied = bool(differences) and not dry_run
        version, kept = book.version + applied, 0
        if keep_prices and (plans := repriced_plans(book, catalog)):
            with connection.transaction(force_rollback=dry_run):
                kept = kept_prices.keep_prices(connection, plans, book.version, now)
        if applied:
            store_version(connection, version, now, catalog, _first_prices(book, catalog, now))
            subject = f"catalog:{version}"
            detail = {"kept_on_old_prices": kept} if kept else {}
            record_change(connection, engine, "catalog applied", subject, before, after, **detail)
    return CatalogChange(
        version=version, applied=applied, effective_from=now, differences=differences, kept=kept
    )


def repriced_plans(book: PriceBook, catalog: Catalog) -> list[str]:
    """Returns the plans and add-ons of which the catalog changes a price."""
    return [
        name
        for name, plan in catalog.as_plans().items()
        if name in book.plan_versions
        and any(getattr(book.plan(name), key) != getattr(plan, key) for key in _PRICED_KEYS)
    ]


def preview_first_catalog(catalog: Catalog, now: datetime) -> CatalogChange:
    """Returns what a dry run of `apply_catalog` gives on empty books, without needing any."""
    _refuse_without_zone(catalog)
    _refuse_unknown_products(PriceBook(()), catalog)
    differences = _differences({}, dict(settings_of(catalog)))
    return CatalogChange(version=0, applied=False, effective_from=now, differences=differences)


def _refuse_without_zone(catalog: Catalog) -> None:
    if problem := catalog.seller.zone_to_choose:
        raise InvalidInputError(f"seller.timezone: {problem}.")


def _refuse_another_currency(connection: Connection, book: PriceBook, catalog: Catalog) -> None:
    closed = closed_through(connection) if book.versions else None
    if closed and (kept := book.seller.books_currency) != catalog.seller.books_currency:
        raise RefusedError(
            f"seller.accounting_currency: the books are closed through {closed} in {kept}. "
            f'Set it to "{kept}", or reopen all of the books first.'
        )


def _refuse_unknown_logo(connection: Connection, catalog: Catalog) -> None:
    digest = catalog.seller.logo
    if digest and not catalog.logo_to_store and not find_logo(connection, digest):
        raise InvalidInputError("seller.logo: these books have no such logo; give its image.")


def _refuse_unknown_products(book: PriceBook, catalog: Catalog) -> None:
    """Refuses an account for what was never sold. What has left the catalog may still earn."""
    if catalog.books:
        plans = {*book.plan_versions, *catalog.as_plans()}
        catalog.books.refuse_unknown_products(plans, {*book.meters, *catalog.meters})


def _differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[Difference]:
    return [
        Difference(key=key, before=before.get(key), after=after.get(key))
        for key in {**after, **before}
        if before.get(key) != after.get(key)
    ]


def lock_catalog(connection: Connection) -> PriceBook:
    """Makes other changes to the catalog wait until commit, and returns the price book."""
    if not is_rehearsal(connection):
        lock_catalogs(connection)
    return load_price_book(connection)


def store_version(
    connection: Connection,
    version: int,
    now: datetime,
    catalog: Catalog,
    first_prices: Sequence[FirstPrice],
) -> None:
    """Stores a version, and marks the usage that it may price. Call `lock_catalog` first."""
    reaching_back = as_json(first._asdict() for first in first_prices)
    if logo := catalog.logo_to_store:
        store_logo(connection, logo)
    insert_version(connection, version, now, catalog.model_dump_json(), reaching_back)
    note_routing_change_where_parked(connection)
    if first_prices:
        rate_again_for_first_prices(connection, first_prices)


def _first_prices(book: PriceBook, catalog: Catalog, now: datetime) -> list[FirstPrice]:
    return [
        FirstPrice(name, meter, now)
        for name, plan in catalog.as_plans().items()
        for meter in plan.usage
        if name in book.plan_versions and meter not in book.plan(name).usage
    ]


def current_catalog(engine: Engine) -> Catalog:
    with engine.db.connection() as connection:
        return load_price_book(connection).catalog


def _refuse_redefinitions(book: PriceBook, catalog: Catalog) -> None:
    """Refuses what would change the meaning of periods and events that are already stored."""
    for name, meter in catalog.meters.items():
        if (old := book.meters.get(name)) and old.aggregation != meter.aggregation:
            raise RefusedError(
                f"meters.{name}: the aggregation cannot change from {old.aggregation} to "
                f"{meter.aggregation}; add a meter with another name."
            )
    for name, addon in catalog.addons.items():
        if addon_item(name) in book.plan_versions:
            was = book.plan(addon_item(name))
            if (was.currency, was.interval) != (addon.currency, addon.interval):
                raise RefusedError(
                    f"addons.{name}: currency and interval cannot change; "
                    "add an add-on with another name and move subscriptions to it."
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
            elif key == "rates" and isinstance(value, list):
                # By name, so that a change to one of 200 is one difference.
                for rate in value:
                    yield from flatten(f"{prefix}rates[{rate_key(rate.pop('where'))}].", rate)
            elif value != []:
                text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
                yield prefix + key, text

    return flatten("", catalog.model_dump(mode="json", exclude_none=True))
