"""Amounts in major units: rounded half up, once, and converted for Stripe only here."""

import re
from datetime import timedelta
from decimal import MAX_PREC, Context, Decimal
from fractions import Fraction
from functools import lru_cache

from onerater.errors import InvalidInputError, RefusedError

# Decimal's default context rounds to 28 digits. This one never rounds; do not divide in it.
EXACT = Context(prec=MAX_PREC)

_AMOUNT = re.compile(r"[+-]?([0-9]{1,18}(\.[0-9]{0,18})?|\.[0-9]{1,18})")

# Stripe has its own table, which differs from ISO 4217 for ISK, UGX and MGA among others.
_STRIPE_PLACES = {
    **dict.fromkeys(("BIF", "CLP", "DJF", "GNF", "JPY", "KMF", "KRW", "MGA"), 0),
    **dict.fromkeys(("PYG", "RWF", "VND", "VUV", "XAF", "XOF", "XPF"), 0),
    **dict.fromkeys(("BHD", "JOD", "KWD", "OMR", "TND"), 3),
}
_STRIPE_PLACES_USUAL = 2


@lru_cache(maxsize=512)
def places(currency: str) -> int:
    """Returns the currency's decimal places under ISO 4217."""
    from iso4217 import Currency  # Parses its XML table on import.

    try:
        exponent: int | None = Currency(currency.upper()).exponent
    except ValueError:
        exponent = None
    if exponent is None:
        raise InvalidInputError(
            f"{currency!r} is not a currency: use an ISO 4217 code such as EUR."
        )
    return exponent


def round_money(amount: Decimal | Fraction, currency: str) -> Decimal:
    """Halves go away from zero, so a credit mirrors its charge."""
    return _round(amount, places(currency))


def prorate(amount: Decimal | Fraction, part: timedelta, whole: timedelta) -> Fraction:
    """Returns the part's share of the amount exactly, so that the caller rounds once."""
    return Fraction(amount) * Fraction(part // part.resolution, whole // whole.resolution)


def percent_of(amount: Decimal, percent: Decimal, currency: str) -> Decimal:
    return round_money(EXACT.multiply(amount, percent).scaleb(-2, EXACT), currency)


def format_money(amount: Decimal | Fraction, currency: str) -> str:
    return f"{round_money(amount, currency):f}"


def format_quantity(quantity: Decimal, separator: str = "") -> str:
    return f"{EXACT.normalize(quantity):{separator}f}" if quantity else "0"


def parse_money(text: str, currency: str) -> Decimal:
    if not _AMOUNT.fullmatch(text.strip()):
        raise InvalidInputError(
            f"{text[:40]!r} is not an amount: write up to 18 digits, with a point for decimals "
            "and no thousands separator, as in 1234.50."
        )
    amount = Decimal(text)
    rounded = round_money(amount, currency)
    if rounded != amount:
        raise InvalidInputError(
            f"{text.strip()} has too many decimal places: {currency} has {places(currency)}."
        )
    return rounded


def round_for_stripe(amount: Decimal | Fraction, currency: str) -> Decimal:
    """Rounds to the smallest step that Stripe can charge: 0.010 KWD, 1 MGA, 1 ISK."""
    return round_money(_round(amount, _stripe_step_places(currency)), currency)


@lru_cache(maxsize=512)
def smallest_step(currency: str, *, in_stripe: bool) -> Decimal:
    """Returns the least amount that an invoice can carry."""
    step_places = _stripe_step_places(currency) if in_stripe else places(currency)
    return round_money(Decimal(1).scaleb(-step_places), currency)


def to_stripe(amount: Decimal, currency: str) -> int:
    """Converts to Stripe's minor units.

    Never rounds: Stripe must charge exactly what our books say.
    """
    if round_for_stripe(amount, currency) != amount:
        raise RefusedError(f"Stripe cannot charge {amount:f} {currency}: its step is coarser.")
    return int(EXACT.scaleb(amount, _stripe_places(currency)))


def from_stripe(minor_units: int, currency: str) -> Decimal:
    """Converts from Stripe's minor units. Never rounds: what Stripe charged is a fact."""
    amount = EXACT.scaleb(minor_units, -_stripe_places(currency))
    padded = round_money(amount, currency)
    return padded if padded == amount else amount


def _stripe_step_places(currency: str) -> int:
    return min(places(currency), _stripe_places(currency), _STRIPE_PLACES_USUAL)


def _stripe_places(currency: str) -> int:
    return _STRIPE_PLACES.get(currency.upper(), _STRIPE_PLACES_USUAL)


def _round(amount: Decimal | Fraction, decimal_places: int) -> Decimal:
    numerator, denominator = amount.as_integer_ratio()
    units = (2 * abs(numerator) * 10**decimal_places + denominator) // (2 * denominator)
    return EXACT.scaleb(-units if numerator < 0 else units, -decimal_places)
