"""Coupons, tax rates and the account's tax settings."""

from ..errors import Refusal, missing_parameter
from ..records import Json, Plain
from ..routing import (
    PAGING,
    Call,
    Page,
    deletable,
    listable,
    page_of_lines,
    pick,
    retrievable,
    route,
    updatable,
)
from ..world import ACCOUNT_COUNTRY

retrievable("/v1/coupons", "coupon")
listable("/v1/coupons", "coupon", others="created")
updatable("/v1/coupons", "coupon", "metadata name")
deletable("/v1/coupons", "coupon")


@route(
    "POST /v1/coupons",
    """id amount_off applies_to{products[]} currency duration duration_in_months metadata name
    percent_off""",
)
def create_coupon(call: Call) -> Plain:
    params = pick(call.params, call.params)
    percent, amount = params.get("percent_off", 0), params.get("amount_off", 0)
    if not ((0 < percent <= 100 and not amount) or (amount > 0 and not percent)):
        raise Refusal("Pass either a positive amount_off, or a percent_off up to 100.")
    if amount and "currency" not in params:
        raise missing_parameter("currency")
    if params.get("duration") == "repeating" and "duration_in_months" not in params:
        raise missing_parameter("duration_in_months")
    unset = dict.fromkeys(("amount_off", "currency", "duration_in_months", "name", "percent_off"))
    defaults: Json = {**unset, "duration": "once", "metadata": {}, "valid": True}
    on_request = {"applies_to": params.pop("applies_to", None)}
    coupon = call.world.add_plain("coupon", "coupon", defaults | params)
    coupon.on_request = on_request
    return coupon


retrievable("/v1/tax_rates", "tax_rate")
listable("/v1/tax_rates", "tax_rate", others="active created inclusive")
updatable("/v1/tax_rates", "tax_rate", "active description display_name metadata")


@route(
    "POST /v1/tax_rates",
    """display_name! inclusive! percentage! active country description jurisdiction metadata
    state tax_type""",
)
def create_tax_rate(call: Call) -> Plain:
    params = pick(call.params, call.params)
    if not 0 <= params["percentage"] <= 100:
        raise Refusal("Invalid percentage: must be between 0 and 100.", param="percentage")
    unset = dict.fromkeys(("country", "description", "jurisdiction", "state", "tax_type"))
    defaults: Json = {"active": True, "effective_percentage": params["percentage"], "metadata": {}}
    return call.world.add_plain("tax_rate", "txr", unset | defaults | params)


@route("GET /v1/tax/settings")
def retrieve_tax_settings(call: Call) -> Json:
    world = call.world
    details = (
        {"active": {}} if world.head_office else {"pending": {"missing_fields": ["head_office"]}}
    )
    return {
        "object": "tax.settings",
        "defaults": {"provider": "stripe", **world.tax_defaults},
        "head_office": world.head_office,
        "livemode": False,
        "status": "active" if world.head_office else "pending",
        "status_details": details,
    }


@route("GET /v1/tax/registrations", f"{PAGING} status")
def list_tax_registrations(call: Call) -> Page:
    registration = {
        "id": "taxreg_simulated",
        "object": "tax.registration",
        "active_from": 0,
        "country": ACCOUNT_COUNTRY,
        "country_options": {ACCOUNT_COUNTRY.lower(): {"type": "oss_union"}},
        "created": 0,
        "expires_at": None,
        "livemode": False,
        "status": "active",
    }
    listed = call.world.head_office and call.params.get("status") in (None, "active", "all")
    return page_of_lines(call, [registration] if listed else [])


@route(
    "POST /v1/tax/settings",
    """defaults{tax_behavior tax_code}
    head_office{address!{city country line1 line2 postal_code state}}""",
)
def update_tax_settings(call: Call) -> Json:
    world, defaults = call.world, call.params.get("defaults") or {}
    world.tax_defaults = world.tax_defaults | pick(defaults, defaults)
    world.head_office = call.params.get("head_office") or world.head_office
    return retrieve_tax_settings(call)
