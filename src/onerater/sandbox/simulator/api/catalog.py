"""Products, prices, coupons and tax rates."""

from decimal import Decimal

from ..errors import Refusal, missing_parameter
from ..records import Json, Plain
from ..routing import Call, deletable, listable, pick, retrievable, route, updatable
from ..world import World

INTERVAL_COUNTS = range(1, 157)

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
updatable("/v1/prices", "price", "active lookup_key metadata nickname tax_behavior")


@route(
    "POST /v1/prices",
    """currency! active lookup_key metadata nickname product product_data{name! metadata}
    recurring{interval! interval_count meter usage_type} tax_behavior unit_amount
    unit_amount_decimal""",
)
def create_price(call: Call) -> Plain:
    world, params = call.world, call.params
    amounts = pick(params, ("unit_amount", "unit_amount_decimal"))
    if len(amounts) != 1 or min(amounts.values()) < 0:
        raise Refusal("Pass one of unit_amount and unit_amount_decimal, not below zero.")
    amount = Decimal(*amounts.values())
    recurring = params.get("recurring")
    if recurring:
        defaults: Json = {"interval_count": 1, "meter": None, "usage_type": "licensed"}
        recurring = defaults | {"trial_period_days": None} | pick(recurring, recurring)
        if recurring["interval_count"] not in INTERVAL_COUNTS:
            raise Refusal("Invalid interval_count.", param="recurring[interval_count]")
    if params.get("product"):
        product = world.plain("product", params["product"])
    elif params.get("product_data"):
        product = _add_product(world, params["product_data"])
    else:
        raise missing_parameter("product")
    fields = {
        **dict.fromkeys(("custom_unit_amount", "lookup_key", "nickname", "tiers_mode")),
        "active": True,
        "billing_scheme": "per_unit",
        "metadata": {},
        "product": product.id,
        "recurring": recurring,
        "tax_behavior": "unspecified",
        "transform_quantity": None,
        "type": "recurring" if recurring else "one_time",
        "unit_amount": int(amount) if amount % 1 == 0 else None,
        "unit_amount_decimal": f"{amount:f}",
        **pick(params, ("id", "active", "currency", "lookup_key", "metadata", "nickname")),
        **pick(params, ("tax_behavior",)),
    }
    return world.add_plain("price", "price", fields, product.id)


retrievable("/v1/coupons", "coupon")
listable("/v1/coupons", "coupon", others="created")
deletable("/v1/coupons", "coupon")


@route(
    "POST /v1/coupons",
    "id amount_off currency duration duration_in_months metadata name percent_off",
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
    return call.world.add_plain("coupon", "coupon", defaults | params)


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
