"""Customers and their negotiated prices. An id in a path is percent-encoded."""

from fastapi import Response

from onerater.api.editing import edits, set_etag
from onerater.api.frame import Acting, After, Limit, Performing, new_router
from onerater.core.paging import Page
from onerater.repricing.agreements import deciding
from onerater.repricing.agreements.deciding import PriceAgreement, PriceDecision
from onerater.repricing.agreements.listing import NegotiatedPriceView
from onerater.subscriptions import customers
from onerater.subscriptions.customer_details import Customer, CustomerDetails, editable_details

router = new_router("customers")


@router.post("/customers", status_code=201)
def create_customer(engine: Acting, customer: Customer) -> Customer:
    return customers.create_customer(engine, customer)


@router.get("/customers")
def list_customers(
    engine: Acting, search: str | None = None, after: After = None, limit: Limit = 100
) -> Page[Customer]:
    """Lists customers. `search` looks in the id, name and email."""
    return customers.list_customers(engine, search=search, after=after, limit=limit)


@router.get("/customers/{id}")
def get_customer(engine: Acting, id: str, response: Response) -> Customer:
    customer = customers.get_customer(engine, id)
    set_etag(response, editable_details(customer))
    return customer


@router.patch("/customers/{id}", dependencies=edits("customer:{id}"))
def update_customer(engine: Acting, id: str, changes: CustomerDetails) -> Customer:
    """Changes the fields that are sent; null clears one. Issued invoices keep the old details."""
    return customers.update_customer(engine, id, changes.model_dump(exclude_unset=True))


@router.get("/customers/{id}/prices")
def list_negotiated_prices(engine: Acting, id: str) -> list[NegotiatedPriceView]:
    return deciding.list_negotiated_prices(engine, id)


@router.post("/customers/{id}/prices", status_code=201)
def negotiate_price(
    run: Performing, id: str, agreement: PriceAgreement
) -> list[NegotiatedPriceView] | PriceDecision:
    """Lists the customer's prices, with `bills` on the new one. A preview is an object."""
    decision = run(lambda engine: deciding.negotiate_price(engine, id, agreement))
    return decision if run.preview else decision.as_list()


@router.post("/customers/{id}/prices/{price}/withdraw")
def withdraw_price(run: Performing, id: str, price: int) -> PriceDecision:
    """Withdraws an agreed price.

    Periods that are not billed yet are priced as if it had never been agreed.
    """
    return run(lambda engine: deciding.withdraw_price(engine, id, price))
