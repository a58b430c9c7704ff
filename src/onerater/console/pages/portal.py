"""The customer's own page. The signed link alone says whose it is."""

from collections.abc import Callable
from urllib.parse import urlencode

from starlette.responses import Response

from onerater.access.links import LINK_ROOT, customer_of_link
from onerater.console import queries
from onerater.console.frame import PAGE_SIZE, Handler, Visit, redirect, route
from onerater.console.pages.documents import events_response, line_context, pdf_response
from onerater.errors import NotFoundError
from onerater.invoices.store.invoices import InvoiceFilter
from onerater.invoices.views import InvoiceView, get_invoice, list_invoices
from onerater.prepaid.views import list_grants
from onerater.receivables.views import customer_balances
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.customers import get_customer
from onerater.subscriptions.views import list_subscriptions
from onerater.usage.so_far import usage_so_far

_SUBSCRIPTIONS_SHOWN = 10

_OwnHandler = Callable[[Visit, Customer], Response]


def _own_page(path: str) -> Callable[[_OwnHandler], Handler]:
    def register(handler: _OwnHandler) -> Handler:
        def check_link(visit: Visit) -> Response:
            name = customer_of_link(visit.engine, visit.request.path_params["token"])
            return handler(visit, get_customer(visit.engine, name))

        return route(f"{LINK_ROOT}/{{token}}{path}", "portal", "anyone")(check_link)

    return register


@_own_page("")
def overview(visit: Visit, customer: Customer) -> Response:
    engine, after = visit.engine, visit.option("after")
    if after:
        _own_invoice(visit, customer, "after")
    which = InvoiceFilter(customer=customer.id, newest_first=True)
    subscriptions = list_subscriptions(
        engine, customer=customer.id, after=visit.option("more"), limit=_SUBSCRIPTIONS_SHOWN
    )
    return _show(
        visit,
        customer,
        "portal",
        balances=customer_balances(engine, customer.id),
        invoices=list_invoices(engine, which, after=after, limit=PAGE_SIZE),
        prepaid=list_grants(engine, customer.id).balances,
        subscriptions=subscriptions,
        usage={each.id: usage_so_far(engine, each.id) for each in subscriptions.items},
    )


@_own_page("/invoice")
def invoice(visit: Visit, customer: Customer) -> Response:
    shown = _own_invoice(visit, customer)
    setting = queries.invoice_setting(visit.engine, shown)
    return _show(visit, customer, "portal_invoice", invoice=shown, setting=setting)


@_own_page("/invoice/line")
def line(visit: Visit, customer: Customer) -> Response:
    return _show(visit, customer, "line", **line_context(visit, _own_invoice(visit, customer)))


@_own_page("/invoice/events")
def events(visit: Visit, customer: Customer) -> Response:
    return events_response(visit, _own_invoice(visit, customer))


@_own_page("/invoice/pdf")
def pdf(visit: Visit, customer: Customer) -> Response:
    return pdf_response(visit, _own_invoice(visit, customer))


# Last, so that a link with something stuck to its end still leads somewhere.
@_own_page("/{unknown:path}")
def to_overview(visit: Visit, customer: Customer) -> Response:
    return redirect(_root(visit))


def _own_invoice(visit: Visit, customer: Customer, argument: str = "id") -> InvoiceView:
    """Loads the customer's invoice. Another's gets the same answer as one that does not exist."""
    try:
        found = get_invoice(visit.engine, visit.argument(argument))
    except NotFoundError:
        found = None
    if found is None or found.customer != customer.id:
        raise NotFoundError("You have no such invoice.")
    return found


def _root(visit: Visit) -> str:
    return f"{LINK_ROOT}/{visit.request.path_params['token']}"


def _show(visit: Visit, customer: Customer, template: str, **context: object) -> Response:
    def own_address(path: str, /, **query: object) -> str:
        return f"{_root(visit)}{path}?{urlencode(query)}".removesuffix("?")

    seller = queries.seller_name(visit.engine)
    return visit.show(template, customer=customer, seller=seller, link=own_address, **context)
