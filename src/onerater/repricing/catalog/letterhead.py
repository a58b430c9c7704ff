"""Changing the letterhead alone, as a new version of the catalog."""

from collections.abc import Mapping

from onerater.catalog.letterhead import letterhead_of, set_in_console
from onerater.catalog.logo import Logo
from onerater.core.activity import record_change
from onerater.core.engine import Engine
from onerater.core.unchanged import refuse_if_changed
from onerater.repricing.catalog.versions import lock_catalog, settings_of, store_version

SUBJECT = "letterhead"


def edit_letterhead(
    engine: Engine, changes: Mapping[str, object], logo: Logo | None = None
) -> None:
    """Sets these details, and a new logo, for the documents that are issued from now on."""
    with engine.db.transaction() as connection:
        book = lock_catalog(connection)
        refuse_if_changed(engine, SUBJECT, letterhead_of(book.seller))
        seller = set_in_console(book.seller, {**changes, "logo": logo.digest} if logo else changes)
        if seller == book.seller:
            return
        catalog = book.catalog.model_copy(update={"seller": seller}).with_logo(logo)
        version = book.version + 1
        store_version(connection, version, engine.now(), catalog, first_prices=[])
        before, after = dict(settings_of(book.catalog)), dict(settings_of(catalog))
        record_change(connection, engine, "letterhead changed", f"catalog:{version}", before, after)
