"""Reads a Buchungsstapel as DATEV's description says that its import does.

The expressions follow developer.datev.de, DATEV-Format: "Header" and "Buchungsstapel".
"""

import re
from decimal import ROUND_HALF_UP, Decimal

from tests.exports.shorthand import sums

DAY = r"20\d{2}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
HEADER = [
    *('"EXTF"', "700", "21", '"Buchungsstapel"', "13", rf"{DAY}\d{{9}}", "", r'"\w{0,2}"'),
    *(r'"\w{0,25}"', r'"\w{0,25}"', r"\d{4,7}", r"\d{1,5}", DAY, "[4-8]", DAY, DAY),
    *(r'"[\w./ -]{0,30}"', '"([A-Z]{2}){0,2}"', "[12]", "0|30|40|50|64", "[01]", '"[A-Z]{3}"'),
    *("", '""', "", "", r'"(\d{2}){0,2}"', r"\d{0,4}", "", '""', '".{0,16}"'),
]
# By their numbers, which count from 1.
FIELDS = {
    1: ("Umsatz (ohne Soll/Haben-Kz)", r"(?!0+,00)\d{1,10},\d{2}"),
    2: ("Soll/Haben-Kennzeichen", '"[SH]"'),
    3: ("WKZ Umsatz", '"[A-Z]{3}"'),
    7: ("Konto", r"\d{1,9}"),
    8: ("Gegenkonto (ohne BU-Schlüssel)", r"\d{1,9}"),
    9: ("BU-Schlüssel", r'"\d{0,4}"'),
    10: ("Belegdatum", r"\d{4}"),
    11: ("Belegfeld 1", r'"[\w$&%*+/-]{0,36}"'),
    14: ("Buchungstext", '"([^"\x00-\x1f]|""){0,60}"'),
    21: ("Beleginfo - Art 1", '".{0,20}"'),
    22: ("Beleginfo - Inhalt 1", '".{0,210}"'),
    23: ("Beleginfo - Art 2", '".{0,20}"'),
    24: ("Beleginfo - Inhalt 2", '".{0,210}"'),
    40: ("EU-Land u. UStID (Bestimmung)", '".{0,15}"'),
    41: ("EU-Steuersatz (Bestimmung)", r"(\d{1,2},\d{2})?"),
    114: ("Festschreibung", "[01]"),
    117: ("Fälligkeit", r"(\d{8})?"),
    125: ("Abw. Skontokonto", ""),
}
# SKR03's automatic accounts and the tax keys: the percentage, and the account that gets it.
AUTOMATIC = {"8400": (19, "1776"), "8300": (7, "1771"), "1718": (19, "1776")}
AUTOMATIC |= dict.fromkeys(("8336", "8337", "8338", "8339"), (0, ""))
KEYS = {"3": (19, "1776"), "2": (7, "1771")}


def cells(line):
    return re.findall(r'("(?:[^"]|"")*"|[^;"]*);', f"{line};")


def read(content):
    """Returns the header's fields and each booking by its fields' numbers, all checked."""
    *lines, end = content.decode("cp1252").split("\r\n")
    header, names, *bookings = map(cells, lines)
    assert (end, len(names)) == ("", 125)
    assert all(sum(cell.startswith('"') for cell in each) == 84 for each in bookings)
    for expression, field in zip(HEADER, header, strict=True):
        assert re.fullmatch(expression, field, re.ASCII), field
    year_start, first, last = header[12], header[14], header[15]
    assert year_start <= first <= last < str(int(year_start) + 10_000)
    for booking in bookings:
        for number, (name, field) in enumerate(zip(names, booking, strict=True), 1):
            expected, expression = FIELDS.get(number, (name, '(""|)'))
            assert name == expected and re.fullmatch(expression, field, re.ASCII), (name, field)
        month_and_day = booking[9][2:] + booking[9][:2]
        assert any(first <= day[:4] + month_and_day <= last for day in (first, last))
    unquoted = [[re.sub('^"|"$', "", c).replace('""', '"') for c in each] for each in bookings]
    return header, [dict(enumerate(each, 1)) for each in unquoted]


def imported(bookings):
    """Returns the accounts' balances, and the net sales that reach a VAT return, by account."""
    postings, declared = [], []
    for each in bookings:
        gross = Decimal(each[1].replace(",", ".")) * (1 if each[2] == "S" else -1)
        account, contra, key = each[7], each[8], each[9]
        assert account not in AUTOMATIC
        assert key in ("", "40") if contra in AUTOMATIC else key != "40"
        vat = None if key == "40" else AUTOMATIC.get(contra) or KEYS.get(key)
        if key == "44":
            vat = (Decimal(each[41].replace(",", ".")), "1728")
        percent, tax_account = vat or (0, "")
        tax = (gross * percent / (100 + percent)).quantize(Decimal("0.01"), ROUND_HALF_UP)
        postings += [(account, gross), (contra, tax - gross), (tax_account, -tax)]
        declared += [(contra, gross - tax)] if vat else []
    return sums(postings), sums(declared)
