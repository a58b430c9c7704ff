"""Customers: finding, showing and editing them, and the link to their own page."""

from starlette.responses import Response

from onerater.access.links import LinkRequest, create_link, revoke_links
from onerater.catalog.identifiers import FORMAT_NAMES
from onerater.console import formats, queries
from onerater.console.fields import Field, Typed, heading
from onerater.console.forms import Done, Form, form
from onerater.console.frame import PAGE_SIZE, Visit, page
from onerater.console.rendering import address
from onerater.console.search import search_customers, search_invoices, search_subscriptions
from onerater.core.paging import Page
from onerater.invoices.store.invoices import InvoiceFilter
from onerater.invoices.views import list_invoices
from onerater.languages.names import NAMES
from onerater.prepaid.views import list_grants
from onerater.receivables.views import LedgerFilter, customer_balances, list_payments
from onerater.reports.statement import CustomerBetween, customer_statement
from onerater.repricing.agreements.deciding import list_negotiated_prices
from onerater.subscriptions.customer_details import Customer, CustomerDetails, editable_details
from onerater.subscriptions.customers import (
    create_customer,
    get_customer,
    list_customers,
    update_customer,
)
from onerater.subscriptions.views import list_subscriptions, view_subscriptions

_RECENT = 10
_FOUND_MAX = 20
_LANGUAGES = {"": "The seller's"} | {code: name for code, (name, _) in NAMES.items()}
_TAX_CATEGORIES = {
    "": "By country and VAT id",
    "standard": "Standard",
    "reverse_charge": "Reverse charge",
    "exempt": "Exempt",
    "out_of_scope": "Out of scope",
}


@page("/customers", "customers")
def customers(visit: Visit) -> Response:
    engine, after = visit.engine, visit.request.query_params.get("after")
    if text := visit.option("search"):
        items = search_customers(engine, text, after, PAGE_SIZE + 1)
        following = items[PAGE_SIZE - 1].id if len(items) > PAGE_SIZE else None
        found = Page[Customer](items=items[:PAGE_SIZE], next=following)
    else:
        found = list_customers(engine, after=after, limit=PAGE_SIZE)
    standing = queries.customer_standing(engine, (each.id for each in found.items))
    return visit.show("customers", found=found, standing=standing)


@page("/search", "")
def search(visit: Visit) -> Response:
    engine, text = visit.engine, visit.option("search") or ""
    found = search_customers(engine, text, None, _FOUND_MAX)
    ids = search_subscriptions(engine, text, (each.id for each in found), _FOUND_MAX)
    with engine.db.connection() as connection:
        subscriptions = view_subscriptions(connection, ids, engine.now())
    return visit.show(
        "search",
        text=text,
        found_max=_FOUND_MAX,
        customers=found,
        standing=queries.customer_standing(engine, (each.id for each in found)),
        subscriptions=subscriptions,
        names=queries.customer_names(engine, (each.customer for each in subscriptions)),
        invoices=search_invoices(engine, text, _FOUND_MAX),
    )


@page("/customer", "customers")
def customer(visit: Visit) -> Response:
    engine, name = visit.engine, visit.argument()
    return visit.show(
        "customer",
        customer=get_customer(engine, name),
        balances=customer_balances(engine, name),
        subscriptions=list_subscriptions(engine, customer=name, limit=_RECENT),
        invoices=list_invoices(
            engine, InvoiceFilter(customer=name, newest_first=True), limit=_RECENT
        ),
        payments=list_payments(engine, LedgerFilter(customer=name), limit=_RECENT),
        prices=list_negotiated_prices(engine, name),
        grants=list_grants(engine, name),
        statement=customer_statement(
            engine, CustomerBetween(customer=name).with_twelve_months(engine)
        ),
    )


@form("/customer/new", "customers")
def new_customer(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        created = create_customer(visit.engine, typed.read(Customer))
        return Done(f"Created {created.name}.", address("/customer", id=created.id))

    hint = "What your application calls them when it sends usage. It cannot change."
    identity = Field("id", "Customer id", value=visit.option("id"), hint=hint, is_required=True)
    fields = [identity, *_details(CustomerDetails())]
    return Form("New customer", "Create customer", address("/customers"), act, fields)


@form("/customer/edit", "customers")
def edit_customer(visit: Visit) -> Form:
    before = get_customer(visit.engine, visit.argument())

    def act(typed: Typed) -> Done:
        update_customer(visit.engine, before.id, dict(typed.read(CustomerDetails)))
        return Done("Saved.")

    about = "Issued invoices keep the old details, and running subscriptions their time zone."
    back = address("/customer", id=before.id)
    edits = {f"customer:{before.id}": editable_details(before)}
    fields = _details(before)
    return Form(f"Edit {before.name}", "Save", back, act, fields, about=about, edits=edits)


@form("/customer/link", "customers")
def share_page(visit: Visit) -> Form:
    shown = get_customer(visit.engine, visit.argument())

    def act(typed: Typed) -> Done:
        link = create_link(visit.engine, shown.id, typed.read(LinkRequest))
        return Done(f"The link works until {formats.moment(link.expires_at)}.", secret=link.url)

    return Form(
        f"Billing page for {shown.name}",
        "Create link",
        address("/customer", id=shown.id),
        act,
        [Field("days", "Days that it works", "number", LinkRequest().days, width=2)],
        about="Whoever has the link sees this customer's invoices and usage, without a login.",
    )


@form("/customer/revoke-links", "customers")
def end_links(visit: Visit) -> Form:
    shown = get_customer(visit.engine, visit.argument())

    def act(typed: Typed) -> Done:
        revoke_links(visit.engine, shown.id)
        return Done("Every earlier link has stopped working.")

    back, title = address("/customer", id=shown.id), f"Revoke the links of {shown.name}"
    about = "Every link to their billing page that was made so far stops working."
    return Form(title, "Revoke links", back, act, about=about, is_destructive=True)


def _details(now: CustomerDetails) -> list[Field]:
    as_seller, by_place = "The seller's, if empty.", "If empty, by country and VAT id."
    several = "Further addresses, separated by commas."
    return [
        Field("name", "Name", value=now.name, width=3),
        Field("email", "Email for invoices", "email", now.email, width=3),
        Field("cc", "Copies to", value=", ".join(now.cc or ()), hint=several, width=4),
        Field("language", "Language", "select", now.language, choices=_LANGUAGES, width=2),
        heading("Address"),
        Field("street", "Street", value=now.street),
        Field("postcode", "Postcode", value=now.postcode, width=2),
        Field("city", "City", value=now.city, width=4),
        Field("country", "Country", value=now.country, hint="Two letters, as in DE.", width=2),
        Field("timezone", "Time zone", value=now.timezone, hint="As in Europe/Berlin.", width=4),
        heading("Tax and terms"),
        Field("vat_id", "VAT id", value=now.vat_id, width=2),
        Field("tax_category", "Tax", "select", now.tax_category, choices=_TAX_CATEGORIES, width=2),
        Field("tax_percent", "Tax rate, %", "number", now.tax_percent, by_place, width=2),
        Field("tax_exemption_reason", "Reason for exemption", value=now.tax_exemption_reason),
        Field(
            "payment_terms_days",
            "Days to pay",
            "number",
            now.payment_terms_days,
            as_seller,
            width=2,
        ),
        Field("po_number", "PO number", value=now.po_number, width=4),
        heading("E-invoices"),
        Field(
            "einvoice_format",
            "Format",
            "select",
            now.einvoice_format,
            choices={"": "By country"} | {str(key): name for key, name in FORMAT_NAMES.items()},
            width=3,
        ),
        Field(
            "buyer_reference",
            "Buyer reference",
            value=now.buyer_reference,
            hint="Such as a Leitweg-ID.",
            width=3,
        ),
        Field(
            "electronic_address",
            "Electronic address",
            value=now.electronic_address,
            hint="Their Peppol id, as in 0208:0123456749.",
            width=3,
        ),
        Field(
            "legal_id",
            "Company number",
            value=now.legal_id,
            hint="SIREN or SIRET, KvK or enterprise number.",
            width=3,
        ),
        Field(
            "debtor_number",
            "Debtor number",
            value=now.debtor_number,
            hint="Their account in the books. By default the next free one.",
            width=3,
        ),
    ]
