"""The catalog."""

from onerater.api.frame import Acting, Performing, Upload, accepts, file_body, new_router
from onerater.catalog.model import Catalog
from onerater.catalog.reader import CATALOG_BYTES_MAX, read_catalog
from onerater.repricing.catalog import changing as repricing
from onerater.repricing.catalog import versions
from onerater.repricing.catalog.backdating import Backdating
from onerater.repricing.catalog.changing import BackdatingOutcome, CatalogOutcome
from onerater.repricing.current_prices import Repriced, Repricing, bring_onto_current_prices

router = new_router("catalog")


@router.get("/catalog")
def get_catalog(engine: Acting) -> Catalog:
    return versions.current_catalog(engine)


@router.put("/catalog", openapi_extra=file_body())
@accepts(CATALOG_BYTES_MAX)
def apply_catalog(run: Performing, file: Upload, keep_prices: bool = False) -> CatalogOutcome:
    """Applies the TOML file in the body. A changed price is for periods that start from now on.

    With `keep_prices`, it is only for subscriptions that take the plan or add-on from now on.
    """
    catalog = read_catalog(file.read())
    return run(lambda engine: repricing.change_catalog(engine, catalog, keep_prices=keep_prices))


@router.post("/catalog/backdate")
def backdate_price(run: Performing, request: Backdating) -> BackdatingOutcome:
    """Bills a meter's usage from before the plan priced it, at its first price."""
    return run(lambda engine: repricing.backdate_price(engine, request))


@router.post("/catalog/reprice")
def reprice_subscriptions(run: Performing, request: Repricing) -> Repriced:
    """Brings subscriptions that keep earlier prices onto the current ones, from a coming period."""
    return run(lambda engine: bring_onto_current_prices(engine, request))
