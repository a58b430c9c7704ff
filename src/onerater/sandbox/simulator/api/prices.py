"""Products and prices, with those that Stripe makes from inline `price_data`."""

import re
from decimal import Decimal

from ..errors import Refusal, missing_parameter
from ..records import Json, Plain
from ..routing import Call, listable, pick, retrievable, route, set_fields, updatable
from ..world import World

INTERVAL_COUNTS = range(1, 157)
_AMOUNTS = "tax_behavior tiers[up_to! flat_amount unit_amount] unit_amount unit_amount_decimal"

retrievable("/v1/products", "product")
listable("/v1/products", "product", others="active created")
updatable("/v1/products", "product", "active description metadata name tax_code")


@route("POST /v1/products", "name! id active description metadata tax_code unit_label")
def create_product(call: Call) -> Plain:
    return _add_product(call.world, call.params)


@route("DELETE /v1/products/{id}")
def delete_product(call: Call) -> Json:
    product = call.world.plain("product", call.id)
    if call.world.filed("price", product.id):
        raise Refusal("This product cannot be deleted because it has one or more prices.")
    product.deleted = True
    return {"id": product.id, "object": "product", "deleted": True}


def _add_product(world: World, params: Json) -> Plain:
    defaults: Json = {"active": True, "description": None, "metadata": {}, "tax_code": None}
    return world.add_plain("product", "prod", defaults | pick(params, params))


retrievable("/v1/prices", "price")
listable("/v1/prices", "price", indexed="product", others="active created currency type")


@route(
    "POST /v1/prices",
    f"""currency! {_AMOUNTS} active billing_scheme currency_options{{{_AMOUNTS}}} lookup_key
    metadata nickname product product_data{{name! metadata tax_code}} tiers_mode
    recurring{{interval! interval_count meter usage_type}}
    transform_quantity{{divide_by! round!}}""",
)
def create_price(call: Call) -> Plain:
    return add_price(call.world, call.params)


@route("POST /v1/plans", "currency! interval! amount! product! id interval_count nickname")
def create_plan(call: Call) -> Json:
    """Add a recurring price in its older form, which alone can be given an id."""
    params = call.params
    if params.get("id") and not re.fullmatch(r"[\w-]+", params["id"], re.ASCII):
        raise Refusal("An id may have only letters, digits, _ and -.", param="id")
    terms = {
        "unit_amount": params["amount"],
        "recurring": pick(params, ("interval", "interval_count")),
    }
    price = add_price(call.world, terms | pick(params, ("id", "currency", "nickname", "product")))
    shown = {name: price[name] for name in ("active", "currency", "nickname", "product")}
    return {
        "id": price.id,
        "object": "plan",
        "amount": price["unit_amount"],
        **shown,
        **price["recurring"],
    }


def add_price(world: World, params: Json) -> Plain:
    tiered = params.get("billing_scheme") == "tiered"
    if tiered != bool(params.get("tiers_mode")) or (tiered and not params.get("recurring")):
        raise Refusal("Tiers need billing_scheme=tiered, a tiers_mode and a recurring price.")
    if (packs := params.get("transform_quantity")) and (tiered or packs["divide_by"] < 1):
        raise Refusal("transform_quantity needs a positive divide_by, and no tiers.")
    given = (params.get("currency_options") or {}) | {params["currency"]: params}
    options = {currency: _option(amounts, tiered) for currency, amounts in given.items()}
    own = options[params["currency"]]
    recurring = _recurring(params["recurring"]) if params.get("recurring") else None
    fields = {
        "active": True,
        "billing_scheme": "tiered" if tiered else "per_unit",
        "metadata": {},
        "product": _product_for(world, params).id,
        "recurring": recurring,
        "type": "recurring" if recurring else "one_time",
        **{name: value for name, value in own.items() if name != "tiers"},
        **{
            name: params.get(name)
            for name in ("currency", "lookup_key", "nickname", "tiers_mode", "transform_quantity")
        },
        **pick(params, ("id", "active", "metadata")),
    }
    price = world.add_plain("price", "price", fields, fields["product"])
    price.on_request = {"currency_options": options, **pick(own, ["tiers"])}
    return price


def inline_price(world: World, price_data: Json) -> Plain:
    """Add the price that `price_data` describes.

    Stripe archives such a price at once, so nothing else can be sold at it.
    """
    return add_price(world, price_data | {"active": False})


def _product_for(world: World, params: Json) -> Plain:
    if params.get("product"):
        return world.plain("product", params["product"])
    if params.get("product_data"):
        return _add_product(world, params["product_data"])
    raise missing_parameter("product")


def _recurring(params: Json) -> Json:
    defaults: Json = {"interval_count": 1, "meter": None, "usage_type": "licensed"}
    recurring = defaults | {"trial_period_days": None} | pick(params, params)
    if recurring["interval_count"] not in INTERVAL_COUNTS:
        raise Refusal("Invalid interval_count.", param="recurring[interval_count]")
    return recurring


def _option(params: Json, tiered: bool) -> Json:
    """Return a price's amounts in one currency."""
    option = {
        **dict.fromkeys(("custom_unit_amount", "unit_amount", "unit_amount_decimal")),
        "tax_behavior": params.get("tax_behavior") or "unspecified",
    }
    if tiered:
        return option | {"tiers": _tiers(params.get("tiers") or [])}
    amounts = pick(params, ("unit_amount", "unit_amount_decimal"))
    if len(amounts) != 1 or min(amounts.values()) < 0:
        raise Refusal("Pass one of unit_amount and unit_amount_decimal, not below zero.")
    amount = Decimal(*amounts.values())
    whole = int(amount) if amount % 1 == 0 else None
    return option | {"unit_amount": whole, "unit_amount_decimal": f"{amount:f}"}


def _tiers(tiers: list[Json]) -> list[Json]:
    limits = [tier["up_to"] for tier in tiers]
    if limits[-1:] != ["inf"] or "inf" in limits[:-1] or limits[:-1] != sorted(set(limits[:-1])):
        raise Refusal("Tiers must rise, and the last must be up to inf.", param="tiers")
    return [
        {
            **{name: tier.get(name) for name in ("flat_amount", "unit_amount")},
            **{
                f"{name}_decimal": None if tier.get(name) is None else str(tier[name])
                for name in ("flat_amount", "unit_amount")
            },
            "up_to": None if tier["up_to"] == "inf" else tier["up_to"],
        }
        for tier in tiers
    ]


@route(
    "POST /v1/prices/{id}",
    f"active currency_options{{{_AMOUNTS}}} lookup_key metadata nickname tax_behavior",
)
def update_price(call: Call) -> Plain:
    price, params = call.world.plain("price", call.id), call.params
    behavior = params.get("tax_behavior") or price["tax_behavior"]
    if price["tax_behavior"] not in ("unspecified", behavior):
        raise Refusal("tax_behavior cannot be changed once it is chosen.")
    hidden, tiered = price.on_request or {}, price["billing_scheme"] == "tiered"
    options = hidden["currency_options"]
    added = {code: _option(o, tiered) for code, o in (params.get("currency_options") or {}).items()}
    own = {price["currency"]: options[price["currency"]] | {"tax_behavior": behavior}}
    price.on_request = hidden | {"currency_options": options | added | own}
    set_fields(price, params, ("active", "lookup_key", "metadata", "nickname"))
    price.update(tax_behavior=behavior)
    return price
