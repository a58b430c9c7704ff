"""The settings that make a usage-only invoice like a renewal of its subscription."""

from decimal import ROUND_HALF_UP, Decimal

from onerater.stripe.client.gateway import Caller, Json
from onerater.stripe.handover.usage_lines import usable_tax_rates
from onerater.stripe.payloads.fields import dig, id_of, is_tax_automatic

# By payment method, the options that a subscription has and an invoice does not.
_NOT_ON_INVOICES = {
    "card": ("mandate_options", "network"),
    **dict.fromkeys(("blik", "payto", "pix"), ("mandate_options",)),
}


def settings_like_renewals(session: Caller, subscription: Json) -> Json:
    """Returns an invoice's parameters. Tax and discounts are stated, or they are inherited."""
    on_invoices = subscription.get("invoice_settings") or {}
    is_automatic = is_tax_automatic(subscription)
    rates = () if is_automatic else subscription.get("default_tax_rates") or ()
    settings = {
        "discounts": "",
        "automatic_tax": {
            "enabled": is_automatic,
            "liability": _account(dig(subscription, "automatic_tax", "liability")),
        },
        "default_tax_rates": usable_tax_rates(session, map(id_of, rates)),
        "payment_settings": _payment_settings(subscription.get("payment_settings") or {}),
        "account_tax_ids": list(map(id_of, on_invoices.get("account_tax_ids") or ())),
        "issuer": _account(on_invoices.get("issuer")),
        "transfer_data": {"destination": id_of(dig(subscription, "transfer_data", "destination"))},
        **{name: on_invoices.get(name) for name in ("custom_fields", "description", "footer")},
        **{name: subscription.get(name) for name in ("collection_method", "days_until_due")},
        **{
            name: id_of(subscription.get(name))
            for name in ("default_payment_method", "default_source", "on_behalf_of")
        },
    }
    return _stated(settings)


def shares_like_renewals(subscription: Json, amount_due: int) -> Json:
    """Returns a platform's fee and a part transfer as amounts, since an invoice has no shares."""

    def share(percent: float | None) -> int | None:
        if percent is None:
            return None
        return int((amount_due * Decimal(str(percent)) / 100).to_integral_value(ROUND_HALF_UP))

    shares: Json = {"application_fee_amount": share(subscription.get("application_fee_percent"))}
    if (part := share(dig(subscription, "transfer_data", "amount_percent"))) is not None:
        destination = id_of(subscription["transfer_data"]["destination"])
        shares["transfer_data"] = {"destination": destination, "amount": part}
    return _stated(shares)


def _account(reference: Json | None) -> Json | None:
    """Returns a reference to another account, or None for our own, which is the default."""
    account = id_of(dig(reference, "account"))
    return {"type": "account", "account": account} if account else None


def _payment_settings(settings: Json) -> Json:
    options = dict(settings.get("payment_method_options") or {})
    for method, names in _NOT_ON_INVOICES.items():
        given = options.get(method) or {}
        options[method] = {name: given[name] for name in given if name not in names}
    return {
        "payment_method_types": settings.get("payment_method_types"),
        "payment_method_options": options,
    }


def _stated(settings: Json) -> Json:
    """Drops what is unset, at any depth."""
    pruned = {name: _stated(v) if isinstance(v, dict) else v for name, v in settings.items()}
    return {name: value for name, value in pruned.items() if value not in (None, [], {})}
