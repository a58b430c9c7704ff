"""Reading Stripe's form encoding, and refusing what an endpoint does not accept.

An endpoint lists its parameters as text: `customer! lines[amount period{start! end!}] types[]`.
`!` marks a required one, braces an object, brackets a list. A name decides a value's type.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl

from .errors import Refusal, missing_parameter
from .records import Json


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


INTEGERS = _names(
    """amount amount_off automatically_finalizes_at backdate_start_date balance
    billing_cycle_anchor cancel_at credit_amount days_until_due due_date duration_in_months end
    expires_at frozen_time gt gte interval_count limit lt lte out_of_band_amount proration_date
    quantity refund_amount resumes_at seconds start to trial_end trial_period_days unit_amount
    amount_gte day_of_month divide_by end_date flat_amount hour minute month second start_date
    timestamp up_to"""
)
DECIMALS = _names(
    """amount_percent application_fee_percent percent_off percentage quantity_decimal
    unit_amount_decimal"""
)
BOOLEANS = _names(
    """active auto_advance cancel_at_period_end deleted delivery_success disabled discountable
    enabled inclusive invoice_now off_session paid_out_of_band pending prorate confirm
    preserve_cancel_date"""
)
# Filters given either as one time or as bounds.
RANGES = _names("created current_period_end current_period_start")
WORDS_FOR_NUMBERS = {
    **dict.fromkeys(("end_date", "start_date", "trial_end"), ("now",)),
    "cancel_at": ("min_period_end", "max_period_end"),
    "up_to": ("inf",),
}
CHOICES = {
    "behavior": _names("keep_as_draft mark_uncollectible void delete unassign"),
    "collection_method": _names("charge_automatically send_invoice"),
    "duration": _names("forever once repeating"),
    "end_behavior": _names("cancel release"),
    "invoicing_behavior": _names("invoice pending_invoice_item"),
    "interval": _names("day week month year"),
    "missing_payment_method": _names("cancel create_invoice pause"),
    "mode": _names("setup subscription"),
    "payment_behavior": _names(
        """allow_incomplete default_incomplete error_if_incomplete pending_if_incomplete
        resume_on_payment_attempt resume_on_payment_success"""
    ),
    "pending_invoice_items_behavior": _names("exclude include"),
    "preview_mode": _names("next recurring"),
    "round": _names("down up"),
    "proration_behavior": _names("always_invoice create_prorations none"),
    "tax_behavior": _names("exclusive inclusive inferred_by_currency unspecified"),
    "tax_exempt": _names("exempt none reverse"),
    "tiers_mode": _names("graduated volume"),
    "usage_type": _names("licensed metered"),
}
METADATA_KEYS_MAX = 50
METADATA_KEY_LENGTH_MAX = 40
METADATA_VALUE_LENGTH_MAX = 500


@dataclass(frozen=True)
class Parameter:
    required: bool
    is_list: bool
    children: "Schema"


Schema = dict[str, Parameter]


def parse_schema(text: str) -> Schema:
    return _parse_group(iter(re.findall(r"\w+!?[\[{]?|[\]}]", text)))


def _parse_group(tokens: Iterator[str]) -> Schema:
    schema = {}
    for token in tokens:
        if token in "]}":
            break
        children = _parse_group(tokens) if token[-1] in "[{" else {}
        schema[token.rstrip("![{")] = Parameter("!" in token, token[-1] == "[", children)
    return schema


def decode_form(text: str) -> Json:
    """Turn `a[b][0]=x` into nested dicts; `check` later tells lists from objects."""
    root: Json = {}
    for key, value in parse_qsl(text, keep_blank_values=True):
        *parents, last = key.replace("]", "").split("[")
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
            if not isinstance(node, dict):
                raise Refusal(f"Invalid parameter: {key} has two forms.", param=key)
        node[last or str(len(node))] = value
    return root


def check(schema: Schema, given: object, path: str = "") -> Json:
    """Return the parameters with their types.

    An empty value, which unsets a field, becomes None.
    """
    if not isinstance(given, dict):
        raise Refusal("Invalid object", param=path)
    checked = {}
    for name, value in given.items():
        place = f"{path}[{name}]" if path else name
        if name not in schema:
            message = f"Received unknown parameter: {place}"
            raise Refusal(message, code="parameter_unknown", param=place)
        unset = value is None or value == ""
        checked[name] = None if unset else _check_value(schema[name], name, value, place)
    for name, parameter in schema.items():
        if parameter.required and checked.get(name) is None:
            raise missing_parameter(f"{path}[{name}]" if path else name)
    return checked


def _check_value(parameter: Parameter, name: str, value: Any, place: str) -> Any:
    if name in ("metadata", "invoice_metadata"):
        return _check_metadata(value, place)
    if name == "currency_options" and isinstance(value, dict):
        return {code: check(parameter.children, value[code], f"{place}[{code}]") for code in value}
    if name in RANGES:
        return check(_BOUNDS, value if isinstance(value, dict) else {"gte": value, "lte": value})
    if not parameter.is_list:
        children = parameter.children
        return check(children, value, place) if children else _check_scalar(name, value, place)
    if isinstance(value, dict) and all(key.isdigit() for key in value):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        raise Refusal("Invalid array", param=place)
    element = Parameter(False, False, parameter.children)
    return [_check_value(element, "", entry, f"{place}[{n}]") for n, entry in enumerate(value)]


def _check_scalar(name: str, value: object, place: str) -> object:
    if isinstance(value, dict | list):
        raise Refusal(f"Invalid value for {place}: expected a single value.", param=place)
    text = str(int(value.timestamp()) if isinstance(value, datetime) else value)
    if name in INTEGERS and text not in WORDS_FOR_NUMBERS.get(name, ()):
        if not re.fullmatch(r"-?[0-9]{1,11}", text):
            raise Refusal(f"Invalid integer: {text}", code="parameter_invalid_integer", param=place)
        return int(text)
    if name in DECIMALS:
        if not re.fullmatch(r"-?[0-9]{1,12}(\.[0-9]{1,12})?", text):
            raise Refusal(f"Invalid decimal: {text}; at most 12 places.", param=place)
        return Decimal(text)
    if name in BOOLEANS:
        if text.lower() not in ("true", "false"):
            raise Refusal(f"Invalid boolean: {text}", param=place)
        return text.lower() == "true"
    if name in CHOICES and text not in CHOICES[name]:
        choices = ", ".join(sorted(CHOICES[name]))
        raise Refusal(f"Invalid {place}: must be one of {choices}", param=place)
    return text.lower() if name == "currency" else text


def _check_metadata(metadata: object, place: str) -> dict[str, str]:
    if not isinstance(metadata, dict) or len(metadata) > METADATA_KEYS_MAX:
        raise Refusal(f"Metadata is an object of at most {METADATA_KEYS_MAX} keys.", param=place)
    for key, value in metadata.items():
        too_long = len(key) > METADATA_KEY_LENGTH_MAX or len(str(value)) > METADATA_VALUE_LENGTH_MAX
        if too_long or isinstance(value, dict):
            raise Refusal(
                f"Metadata keys have up to {METADATA_KEY_LENGTH_MAX} characters, and values are "
                f"strings of up to {METADATA_VALUE_LENGTH_MAX}.",
                param=f"{place}[{key}]",
            )
    return {key: str(value) for key, value in metadata.items()}


_BOUNDS = parse_schema("gt gte lt lte")
