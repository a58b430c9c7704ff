"""How money, numbers and times read on a page."""

import re
from contextvars import ContextVar
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache
from zoneinfo import ZoneInfo

from babel.numbers import get_currency_symbol
from markupsafe import Markup

from onerater.catalog.days import Days
from onerater.documents.presentation import decimal_text, money_text, shortened
from onerater.invoices.line_views import LineView
from onerater.subscriptions.calendar import INSTANT

_MINUS = "\N{MINUS SIGN}"
_RFC_3339 = re.compile(r"\b\d{4}-\d\d-\d\dT[\d:.]+Z")
IN_STRIPE = re.compile(r"(https://dashboard\.stripe\.com/[\w/]+)")
# Set for each request, so that no page has to remember whose days it shows.
SELLER_ZONE = ContextVar("seller_zone", default="UTC")


def money(amount: Decimal | str, currency: str) -> str:
    """Writes an amount with its currency's places, or more if it is finer. It never rounds."""
    value = Decimal(amount)
    digits = money_text(value.copy_abs(), currency, separator=",")
    return f"{_MINUS if value < 0 else ''}{_symbol(currency)}{digits}"


def quantity(number: Decimal | str | int) -> str:
    return decimal_text(Decimal(number), separator=",").replace("-", _MINUS)


def brief_quantity(number: Decimal | str) -> str:
    """Shortens a quantity: only the line's own page has room for an average's twelve places."""
    exact = Decimal(number)
    near = shortened(exact)
    return quantity(exact) if near == exact else f"\N{ALMOST EQUAL TO}{quantity(near)}"


def has_quantity(line: LineView) -> bool:
    """Whether its quantity counts anything. That of a discount or a shortfall is only its sign."""
    return line.type not in ("fee_discount", "usage_discount", "shortfall", "prepaid_draw")


def days(zone: str | None = None) -> Days:
    """Returns the seller's calendar, unless a zone is named."""
    return Days(zone or SELLER_ZONE.get())


def day(when: date | datetime, zone: str | None = None) -> str:
    if isinstance(when, datetime):
        when = days(zone).day_of(when)
    return f"{when.day} {when:%b %Y}"


def last_day(end: datetime, zone: str | None = None) -> str:
    """Writes a period's last day, which is 30 April for one that ends as May begins."""
    return day(end - INSTANT, zone)


def moment(when: datetime, zone: str | None = None) -> str:
    return f"{day(when, zone)}, {when.astimezone(ZoneInfo(days(zone).zone)):%H:%M %Z}"


def period(start: datetime | None, end: datetime | None, zone: str | None = None) -> str:
    if start is None or end is None:
        return ""
    first, last = day(start, zone).split(), last_day(max(end, start + INSTANT), zone).split()
    if first == last:
        return " ".join(last)
    kept = 1 if first[1:] == last[1:] else 2 if first[2] == last[2] else 3
    return f"{' '.join(first[:kept])} – {' '.join(last)}"


def linked(message: str) -> Markup:
    """Turns addresses in Stripe into links.

    Refusals say where in Stripe to go instead. No other address becomes a link.
    """
    return Markup().join(
        Markup('<a href="{0}">{0}</a>').format(part) if index % 2 else part
        for index, part in enumerate(IN_STRIPE.split(message))
    )


def with_plain_times(text: str) -> str:
    """Rewrites the times in a text for the console.

    Findings are worded for a terminal, with times in RFC 3339.
    """

    def plain(found: re.Match[str]) -> str:
        try:
            when = datetime.fromisoformat(found[0])
        except ValueError:
            return found[0]
        # Periods begin at midnight, most often the seller's or that of UTC.
        for zone in (days().zone, "UTC"):
            if when.astimezone(ZoneInfo(zone)).time() == time.min:
                return day(when, zone)
        return moment(when)

    return _RFC_3339.sub(plain, text)


def detail(value: object) -> str:
    """Writes a value from the record of activity, without the brackets of JSON."""
    match value:
        case True:
            return "yes"
        case list():
            return ", ".join(map(detail, value))
        case dict():
            pairs = ((name, each) for name, each in value.items() if each is not None)
            return " ".join(f"{name.replace('_', ' ')} {detail(each)}" for name, each in pairs)
    return with_plain_times(str(value))


def words(name: str) -> str:
    """Turns a name into words: `past_due` reads "Past due"."""
    return capitalised(name.replace("_", " "))


def product(name: str) -> str:
    """Writes a product of the journal: `plan:team` reads "Plan team"."""
    kind, _, id = name.partition(":")
    return f"{'Add-on' if kind == 'addon' else words(kind)} {id}".rstrip()


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


@cache
def _symbol(currency: str) -> str:
    symbol = get_currency_symbol(currency, "en")
    return f"{symbol}\N{NO-BREAK SPACE}" if symbol[-1].isalpha() else symbol
