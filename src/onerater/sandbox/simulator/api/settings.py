"""The payment, tax and discount parameters that subscriptions and invoices share."""

from .. import discounts, tax
from ..errors import Refusal
from ..records import Collectable, Customer, Invoice, Json, Plain
from ..world import World

CUSTOM_FIELDS = "custom_fields[name! value!]"
CUSTOM_FIELDS_MAX = 4
# Those that both take; each also has a few of its own.
PAYMENT_METHOD_OPTIONS = """bancontact{preferred_language} us_bank_account{verification_method}
    customer_balance{funding_type bank_transfer{type eu_bank_transfer{country!}}}"""
PARAMETERS = f"""automatic_tax{{enabled! liability{{type! account}}}} collection_method
    days_until_due default_payment_method default_tax_rates[] description {discounts.PARAMETER}
    metadata on_behalf_of"""


def apply_settings(world: World, record: Collectable, params: Json) -> None:
    """Change `record`, which is not yet stored or is a copy, since this may refuse half way."""
    if "default_payment_method" in params:
        method_id = params["default_payment_method"]
        record.default_payment_method = attached_method(world, record.customer, method_id)
    if "default_tax_rates" in params:
        wanted = params["default_tax_rates"]
        record.default_tax_rates = tax_rates(world, wanted, record.default_tax_rates)
    if params.get("automatic_tax"):
        record.automatic_tax, record.tax_disabled_reason = params["automatic_tax"]["enabled"], None
        if record.automatic_tax:
            tax.require_possible(world, record.customer)
    tax.refuse_own_rates(record, record.default_tax_rates)
    record.collection_method = params.get("collection_method") or record.collection_method
    record.days_until_due = params.get("days_until_due", record.days_until_due)
    if record.charges_card:
        if params.get("days_until_due") is not None or params.get("due_date"):
            raise Refusal("A due date needs collection_method=send_invoice.")
        record.days_until_due = None
    elif record.days_until_due is None and not (isinstance(record, Invoice) and record.due_date):
        raise Refusal("If collection_method is send_invoice, you must specify days_until_due.")
    if "discounts" in params:
        record.discounts = discounts.redeem(
            world, record.customer, record.currency, params["discounts"], **{record.kind: record.id}
        )
    if "on_behalf_of" in params:
        record.update(on_behalf_of=params["on_behalf_of"])
    types = (params.get("payment_settings") or {}).get("payment_method_types") or ()
    if "customer_balance" in types and record.charges_card:
        raise Refusal("Bank transfers need collection_method=send_invoice.")


def merge_settings(record: Collectable, params: Json, defaults: Json) -> None:
    """Apply each parameter that is an object of settings, keeping those that it leaves out."""
    for name, default in defaults.items():
        if params.get(name):
            record.update(**{name: (record[name] or default) | params[name]})


def check_display(world: World, params: Json) -> None:
    """Refuse custom fields or the seller's tax ids that an invoice cannot show."""
    if len(params.get("custom_fields") or ()) > CUSTOM_FIELDS_MAX:
        raise Refusal(f"There can be at most {CUSTOM_FIELDS_MAX} custom fields.")
    for identifier in params.get("account_tax_ids") or ():
        if world.plain("tax_id", identifier)["customer"]:
            raise Refusal(f"{identifier} is a customer's tax id.", param="account_tax_ids")


def tax_rates(
    world: World, identifiers: list[str] | None, applied: tuple[Plain, ...] = ()
) -> tuple[Plain, ...]:
    """Look up tax rates. An archived rate may stay where it is `applied`, but goes nowhere new."""
    rates = tuple(world.plain("tax_rate", identifier) for identifier in identifiers or ())
    for rate in rates:
        if not (rate["active"] or rate in applied or world.quirks.archived_rates_stay_usable):
            raise Refusal(f"The tax rate {rate.id} is inactive.", param="tax_rates")
    return rates


def attached_method(world: World, customer: Customer, method_id: str | None) -> str | None:
    if method_id and world.plain("payment_method", method_id)["customer"] != customer.id:
        raise Refusal(f"The customer does not have a payment method with the ID {method_id}.")
    return method_id
