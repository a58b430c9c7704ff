"""The catalog."""

from onerater.api.frame import Acting, Preview, Upload, accepts, file_body, new_router
from onerater.catalog import apply
from onerater.catalog.apply import CatalogChange
from onerater.catalog.model import Catalog
from onerater.catalog.reader import CATALOG_BYTES_MAX, read_catalog

router = new_router("catalog")


@router.get("/catalog")
def get_catalog(engine: Acting) -> Catalog:
    return apply.current_catalog(engine)


@router.put("/catalog", openapi_extra=file_body())
@accepts(CATALOG_BYTES_MAX)
def apply_catalog(engine: Acting, file: Upload, preview: Preview = False) -> CatalogChange:
    """The body is the TOML file. Its prices apply to periods that start from now on."""
    return apply.apply_catalog(engine, read_catalog(file.read()), dry_run=preview)
