"""Links to a customer's own page."""

from onerater.access import links
from onerater.access.links import CustomerLink, LinkRequest
from onerater.api.frame import Acting, new_router

router = new_router("customers")


@router.post("/customers/{id}/links", status_code=201)
def create_link(engine: Acting, id: str, request: LinkRequest | None = None) -> CustomerLink:
    """Makes a signed link to the customer's invoices and usage, for use without a login."""
    return links.create_link(engine, id, request or LinkRequest())


@router.delete("/customers/{id}/links", status_code=204)
def revoke_links(engine: Acting, id: str) -> None:
    """Ends every link made so far for the customer."""
    links.revoke_links(engine, id)
