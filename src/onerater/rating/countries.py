"""What follows from a country: its time zones, and whose VAT rules it is under."""

from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

EU = frozenset({
    "AT", "BE", "BG", "CY", "CZ", "DE", "DK", "EE", "ES", "FI", "FR", "GR", "HR", "HU",
    "IE", "IT", "LT", "LU", "LV", "MT", "NL", "PL", "PT", "RO", "SE", "SI", "SK",
})  # fmt: skip

# Monaco is under French VAT, and the Isle of Man under British. EL is Greece's prefix. XI is
# Northern Ireland's, which is under the EU's rules for goods but not for services.
_COUNTS_AS = {"MC": "FR", "IM": "GB", "EL": "GR", "XI": "GB"}
# Given to businesses outside the EU that sell into it; it names no country.
_ONE_STOP_SHOP_PREFIX = "EU"
# A fixed year, so that a country's default zone does not depend on when we ask.
_DAYS_COMPARED = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=n) for n in range(365)]


def vat_country(country: str) -> str:
    """Returns the country whose VAT applies to services in `country`."""
    return _COUNTS_AS.get(country, country)


def places_under_vat_of(country: str) -> list[str]:
    """Returns the countries and prefixes of VAT ids for which `vat_country` gives `country`."""
    return [country, *(place for place, counts_as in _COUNTS_AS.items() if counts_as == country)]


def country_of_vat_id(vat_id: str | None) -> str | None:
    """Returns the country that issued a VAT id, if its prefix names one.

    Check digits pass on entry.
    """
    prefix = (vat_id or "")[:2].upper()
    return vat_country(prefix) if prefix.isalpha() and prefix != _ONE_STOP_SHOP_PREFIX else None


@cache
def zones_of(country: str) -> tuple[str, ...]:
    """Returns the country's time zones.

    Of those that keep the same time, only the first is listed.
    """
    table = files("tzdata").joinpath("zoneinfo/zone.tab").read_text(encoding="utf-8")
    by_offsets: dict[tuple[timedelta | None, ...], str] = {}
    for line in table.splitlines():
        if line.startswith(f"{country}\t"):
            name = line.split("\t")[2]
            zone = ZoneInfo(name)
            offsets = tuple(day.astimezone(zone).utcoffset() for day in _DAYS_COMPARED)
            by_offsets.setdefault(offsets, name)
    return tuple(by_offsets.values())


@cache
def currency_of(country: str) -> str:
    """Returns the country's currency, or the euro if it has none."""
    from babel.numbers import get_territory_currencies  # Slow to import.

    # Bulgaria took up the euro on that day, which older versions of Babel do not know.
    codes = [] if country == "BG" else get_territory_currencies(country, _DAYS_COMPARED[0].date())
    return str(codes[0]) if codes else "EUR"
