"""The tax ids of customers, and the account's own."""

import re

from .. import tax
from ..errors import Refusal
from ..records import Customer, Json, Plain
from ..routing import PAGING, Call, Page, page, retrievable, route
from ..shapes import deleted_shape
from ..world import World

# Stripe checks the form at once and the registry later; this is looser than its patterns.
FORMS = {
    "eu_vat": rf"({'|'.join(sorted(tax.EU - {'GR'}))}|EL|XI)[0-9A-Z]{{2,12}}",
    "gb_vat": r"GB[0-9A-Z]{5,12}",
    "ch_vat": r"CHE[-0-9.]{9,12}(MWST|TVA|IVA)",
    "no_vat": r"[0-9]{9}MVA",
}

retrievable("/v1/tax_ids", "tax_id")


def check_tax_id(params: Json) -> None:
    form = FORMS.get(params["type"], ".+")
    if not re.fullmatch(form, params["value"].replace(" ", "").upper()):
        raise Refusal(f"Invalid value for {params['type']}.", code="tax_id_invalid", param="value")


def add_tax_id(world: World, customer: Customer | None, params: Json) -> Plain:
    check_tax_id(params)
    owner = {"type": "customer", "customer": customer.id} if customer else {"type": "self"}
    verification = {"status": "pending", "verified_address": None, "verified_name": None}
    fields = {"customer": owner.get("customer"), "owner": owner, "verification": verification}
    tax_id = world.add_plain("tax_id", "txi", fields | params, owner.get("customer", "self"))
    if customer:
        customer.tax_ids += (tax_id,)
        tax.update_drafts(world, customer)
        world.emit("customer.tax_id.created", tax_id)
    return tax_id


@route("POST /v1/tax_ids", "type! value!")
def create_own_tax_id(call: Call) -> Plain:
    return add_tax_id(call.world, None, call.params)


@route("GET /v1/tax_ids", PAGING)
def list_own_tax_ids(call: Call) -> Page:
    return page(call, call.world.filed("tax_id", "self"), lambda tax_id: True)


@route("POST /v1/customers/{id}/tax_ids", "type! value!")
def create_tax_id(call: Call) -> Plain:
    return add_tax_id(call.world, call.world.get(Customer, call.id), call.params)


@route("GET /v1/customers/{id}/tax_ids", PAGING)
def list_tax_ids(call: Call) -> Page:
    return page(call, call.world.get(Customer, call.id).tax_ids, lambda tax_id: True)


@route("DELETE /v1/customers/{id}/tax_ids/{line}")
def delete_tax_id(call: Call) -> Json:
    world = call.world
    customer, tax_id = world.get(Customer, call.id), world.plain("tax_id", call.line_id)
    if tax_id not in customer.tax_ids:
        raise Refusal(f"No such tax_id: '{tax_id.id}'", status=404, code="resource_missing")
    customer.tax_ids = tuple(other for other in customer.tax_ids if other is not tax_id)
    tax.update_drafts(world, customer)
    world.emit("customer.tax_id.deleted", tax_id)
    tax_id.deleted = True
    return deleted_shape(tax_id)
