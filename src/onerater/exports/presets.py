"""Ready-made charts of accounts. A closed month's export rests on them, so no number may change."""

from typing import Any, NamedTuple

from onerater.catalog.accounts import Account
from onerater.catalog.books import Preset, Rule


class _Codes(NamedTuple):
    skr03: str
    skr04: str
    # Xero's own where it has one that takes manual journals. The user adds those with OR.
    xero: str


_GENERAL: dict[Account, _Codes] = {
    "receivables": _Codes("1400", "1200", "OR100"),
    "bank": _Codes("1200", "1800", "OR110"),
    "stripe_clearing": _Codes("1792", "3630", "OR120"),
    "stripe_balance": _Codes("1210", "1810", "OR130"),
    "money_in_transit": _Codes("1360", "1460", "OR140"),
    "accrued_revenue": _Codes("1410", "1210", "OR150"),
    "currency_exchange": _Codes("1792", "3630", "OR160"),
    "suspense": _Codes("1590", "1370", "OR170"),
    "deferred_revenue": _Codes("0990", "3900", "OR200"),
    "prepaid_credit": _Codes("1710", "3250", "OR210"),
    "stripe_other_receipts": _Codes("1590", "1370", "OR220"),
    "tax": _Codes("1770", "3800", "820"),
    "opening_balance": _Codes("9008", "9008", "OR300"),
    "revenue": _Codes("8200", "4200", "200"),
    "exchange_gains": _Codes("2660", "4840", "OR400"),
    "exchange_losses": _Codes("2150", "6880", "OR500"),
    "bad_debts": _Codes("2400", "6930", "OR510"),
    "balance_adjustments": _Codes("4900", "6300", "OR520"),
    "bank_fees": _Codes("4970", "6855", "404"),
    "stripe_fees": _Codes("4970", "6855", "404"),
}

# In SKR03 and SKR04. Key 44 is for electronic services under the One Stop Shop.
_BY_TAX: dict[Account, list[tuple[str, str, dict[str, Any]]]] = {
    "revenue": [
        ("8400", "4400", {"tax_percent": 19}),
        ("8300", "4300", {"tax_percent": 7}),
        ("8331", "4331", {"tax_category": "standard", "place": "eu", "tax_key": "44"}),
        ("8337", "4337", {"tax_category": "reverse_charge", "place": "home"}),
        ("8338", "4338", {"tax_percent": 0, "place": "outside_eu"}),
        ("8336", "4336", {"tax_category": "reverse_charge"}),
        ("8339", "4339", {"tax_category": "out_of_scope", "place": "eu"}),
    ],
    "tax": [
        ("1776", "3806", {"tax_percent": 19}),
        ("1771", "3801", {"tax_percent": 7}),
        ("1728", "3798", {"place": "eu"}),
    ],
}

# The usual Automatikkonten for sales, advances and bad debts, by the percentage that they compute.
_AUTOMATIC: dict[Preset, dict[int, list[int]]] = {
    "skr03": {
        19: [*range(8400, 8420), 8449, 8519, 8720, 8790, 1718, 2406],
        7: [*range(8300, 8310), 8710, 8780, 1711, 2401],
        0: [8100, 8120, 8125, 8150, 8192, 8336, 8337, 8338, 8339],
    },
    "skr04": {
        19: [*range(4400, 4420), 4449, 4569, 4720, 4790, 3272, 6936],
        7: [*range(4300, 4310), 4710, 4780, 3260, 6931],
        0: [4100, 4120, 4125, 4150, 4184, 4336, 4337, 4338, 4339],
    },
}


def preset_rules(preset: Preset, name: Account, account_length: int) -> list[Rule]:
    """Returns the preset's rules for an account. The last one takes every row."""
    general: str = getattr(_GENERAL[name], preset)
    if preset == "xero":
        return [Rule(account=general)]
    return [
        Rule(account=(skr03 if preset == "skr03" else skr04).ljust(account_length, "0"), **more)
        for skr03, skr04, more in [*_BY_TAX.get(name, ()), (general, general, {})]
    ]


def automatic_percent(preset: Preset | None, number: int) -> int | None:
    """Returns the VAT that DATEV computes on a four-digit account: in either chart, by default."""
    for chart, by_percent in _AUTOMATIC.items():
        for percent, numbers in by_percent.items():
            if preset in (chart, None) and number in numbers:
                return percent
    return None
