from onerater.audit.run import audit
from onerater.catalog.reader import read_catalog
from onerater.previews.confirming import preview
from onerater.repricing.catalog.changing import change_catalog
from tests.books import METERS, SELLER
from tests.frames import run_command


def catalog_text(*plans):
    return SELLER.format(tax="0") + METERS + "".join(plans)


def dry_run(books, *plans, **options):
    catalog = read_catalog(catalog_text(*plans).encode())
    return preview(books.engine, lambda engine: change_catalog(engine, catalog, **options)).result


def command(books, line, **options):
    return run_command(books.engine.settings, books.engine.clock, *line.split(), **options)


def violations(books):
    return [finding.cause for finding in audit(books.engine).violations]
