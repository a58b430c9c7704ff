"""The pieces that many of Stripe's objects share."""

from .records import Json, Plain, Record

EMBEDDED_LINES_MAX = 10
PAYMENT_SETTINGS: Json = dict.fromkeys(
    ("default_mandate", "payment_method_options", "payment_method_types")
)
SUBSCRIPTION_SETTINGS: Json = {
    "invoice_settings": {
        **dict.fromkeys(("account_tax_ids", "custom_fields", "description", "footer")),
        "issuer": {"type": "self"},
    },
    "payment_settings": {
        "payment_method_options": None,
        "payment_method_types": None,
        "save_default_payment_method": "off",
    },
}


def envelope(record: Record) -> Json:
    return {"id": record.id, "object": record.kind, "created": record.created, "livemode": False}


def listing(data: list[Json], url: str, has_more: bool = False) -> Json:
    return {"object": "list", "data": data, "has_more": has_more, "url": url}


def plain_shape(record: Record) -> Json:
    shape = envelope(record) | record.fields
    if (lines := shape.get("lines")) is not None:
        url = f"/v1/{record.kind}s/{record.id}/lines"
        shape["lines"] = listing(lines[:EMBEDDED_LINES_MAX], url, len(lines) > EMBEDDED_LINES_MAX)
    return shape


def plan_shape(price: Plain) -> Json | None:
    """Return the older name for a recurring price, which Stripe still sends beside it."""
    if price["recurring"] is None:
        return None
    shared = ("active", "billing_scheme", "currency", "metadata", "nickname", "product")
    return {
        **envelope(price),
        **{name: price[name] for name in shared},
        **price["recurring"],
        "object": "plan",
        "amount": price["unit_amount"],
        "amount_decimal": price["unit_amount_decimal"],
        "tiers_mode": price["tiers_mode"],
        "transform_usage": price["transform_quantity"],
    }
