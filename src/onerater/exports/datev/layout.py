"""The header, columns and text of a Buchungsstapel, as DATEV's format description gives them."""

import re
import unicodedata
from datetime import date
from decimal import Decimal
from functools import lru_cache

from onerater.exports.charts import Chart
from onerater.exports.datev.bookings import Booking
from onerater.exports.entries import Entry
from onerater.rating.money import format_money

ENCODING = "cp1252"
# The lowest that DATEV accepts.
ADVISER_UNSET, CLIENT_UNSET = 1001, 1
_TEXT_LENGTH_MAX, _NUMBER_LENGTH_MAX, _VAT_ID_LENGTH_MAX = 60, 36, 15

# A column of text has quotes around it, even when it is empty. `%s` is filled in, in this order.
_T, _N = '""', ""
_FILLED_T, _FILLED_N = '"%s"', "%s"
_COLUMNS = {
    "Umsatz (ohne Soll/Haben-Kz)": _FILLED_N, "Soll/Haben-Kennzeichen": _FILLED_T,
    "WKZ Umsatz": _FILLED_T, "Kurs": _N, "Basis-Umsatz": _N, "WKZ Basis-Umsatz": _T,
    "Konto": _FILLED_N, "Gegenkonto (ohne BU-Schlüssel)": _FILLED_N, "BU-Schlüssel": _FILLED_T,
    "Belegdatum": _FILLED_N, "Belegfeld 1": _FILLED_T, "Belegfeld 2": _T, "Skonto": _N,
    "Buchungstext": _FILLED_T, "Postensperre": _N, "Diverse Adressnummer": _T,
    "Geschäftspartnerbank": _N, "Sachverhalt": _N, "Zinssperre": _N, "Beleglink": _T,
    "Beleginfo - Art 1": '"Journal"', "Beleginfo - Inhalt 1": _FILLED_T,
    "Beleginfo - Art 2": _FILLED_T, "Beleginfo - Inhalt 2": _FILLED_T,
    **{f"Beleginfo - {part} {n}": _T for n in range(3, 9) for part in ("Art", "Inhalt")},
    "KOST1 - Kostenstelle": _T, "KOST2 - Kostenstelle": _T, "Kost-Menge": _N,
    "EU-Land u. UStID (Bestimmung)": _FILLED_T, "EU-Steuersatz (Bestimmung)": _FILLED_N,
    "Abw. Versteuerungsart": _T, "Sachverhalt L+L": _N, "Funktionsergänzung L+L": _N,
    "BU 49 Hauptfunktionstyp": _N, "BU 49 Hauptfunktionsnummer": _N, "BU 49 Funktionsergänzung": _N,
    **{f"Zusatzinformation{part} {n}": _T for n in range(1, 21) for part in (" - Art", "- Inhalt")},
    "Stück": _N, "Gewicht": _N, "Zahlweise": _N, "Forderungsart": _T, "Veranlagungsjahr": _N,
    "Zugeordnete Fälligkeit": _N, "Skontotyp": _N, "Auftragsnummer": _T, "Buchungstyp": _T,
    "USt-Schlüssel (Anzahlungen)": _N, "EU-Land (Anzahlungen)": _T,
    "Sachverhalt L+L (Anzahlungen)": _N, "EU-Steuersatz (Anzahlungen)": _N,
    "Erlöskonto (Anzahlungen)": _N, "Herkunft-Kz": _T, "Buchungs GUID": _T, "KOST-Datum": _N,
    "SEPA-Mandatsreferenz": _T, "Skontosperre": _N, "Gesellschaftername": _T,
    "Beteiligtennummer": _N, "Identifikationsnummer": _T, "Zeichnernummer": _T,
    "Postensperre bis": _N, "Bezeichnung SoBil-Sachverhalt": _T, "Kennzeichen SoBil-Buchung": _N,
    "Festschreibung": _FILLED_N, "Leistungsdatum": _N, "Datum Zuord. Steuerperiode": _N,
    "Fälligkeit": _FILLED_N, "Generalumkehr (GU)": _T, "Steuersatz": _N, "Land": _T,
    "Abrechnungsreferenz": _T, "BVV-Position": _N, "EU-Land u. UStID (Ursprung)": _T,
    "EU-Steuersatz (Ursprung)": _N, "Abw. Skontokonto": _N,
}  # fmt: skip
_LINE = ";".join(_COLUMNS.values()) + "\r\n"

# Each text begins with one of these, so none is a spreadsheet's formula.
KIND_TEXTS = {
    "invoice": "Rechnung",
    "credit_note": "Rechnungskorrektur",
    "opening_balance": "Saldovortrag",
    "revenue": "Abgrenzung",
    "payment": "Zahlung",
    "refund": "Erstattung",
    "write_off": "Ausbuchung",
    "bank_fee": "Bankgebühr",
    "void": "Storno",
    "revenue_voided": "Storno Abgrenzung",
    "prepaid_draw": "Guthaben verbraucht",
    "prepaid_expiry": "Guthaben verfallen",
    "prepaid_withdrawal": "Guthaben entzogen",
    "stripe_transaction": "Stripe",
    "stripe_conversion": "Stripe Umrechnung",
    "stripe_claim": "Stripe Zuordnung",
    "payout_match": "Stripe Auszahlung",
    "payout_conversion": "Umrechnung Stripe Auszahlung",
    "accrual": "Nicht abgerechnet",
    "accrual_reversed": "Auflösung nicht abgerechnet",
    "accrual_cancelled": "Storno nicht abgerechnet",
}
_NOT_IN_A_NUMBER = re.compile(r"[^A-Za-z0-9$&%*+/-]")
# Latin-1's printable characters need no closer look.
_UNUSUAL = re.compile(r"[^ -~¡-¬®-ÿ]")
_WITHOUT_STROKES = str.maketrans("ŁłĐđıĦħ", "LlDdiHh")


def head_lines(
    chart: Chart, currency: str, year_start: date, first: date, last: date, is_locked: bool
) -> str:
    """Returns the header and the column names. It is made "on" its last day, not today."""
    datev, preset = chart.datev, chart.preset or ""
    fields = [
        *('"EXTF"', 700, 21, '"Buchungsstapel"', 13, f"{last:%Y%m%d}000000000", _N, '"RE"'),
        *('"onerater"', _T, datev.adviser or ADVISER_UNSET, datev.client or CLIENT_UNSET),
        *(f"{year_start:%Y%m%d}", datev.account_length, f"{first:%Y%m%d}", f"{last:%Y%m%d}"),
        *(f'"Faktura {first:%d.%m.}-{last:%d.%m.%Y}"', _T, 1, 0, int(is_locked), f'"{currency}"'),
        *(_N, _T, _N, _N, f'"{preset[3:] if preset.startswith("skr") else ""}"', _N, _N, _T, _T),
    ]
    return ";".join(map(str, fields)) + "\r\n" + ";".join(_COLUMNS) + "\r\n"


def booking_lines(entry: Entry, bookings: list[Booking], currency: str, is_locked: bool) -> str:
    head = entry[0]
    foreign = _foreign_amount(entry) if head.currency != currency else ""
    words = (KIND_TEXTS[head.kind], head.document, head.name or head.customer)
    text = _as_text(" ".join(filter(None, words)))
    # DATEV clears open items by this number, so a credit note has its invoice's.
    number = _as_number(head.credited or head.document or "") or f"J{head.entry}"
    about = (_day(head.date)[:4], number, text, head.entry, foreign and "Fremdwährung", foreign)
    due = head.due_date if head.kind in ("invoice", "opening_balance") else None
    end, lines = (int(is_locked), _day(due) if due else ""), ""
    for amount, account, contra, key, buyer, percent in bookings:
        booked = (_decimal(abs(amount)), "S" if amount > 0 else "H", currency, account, contra, key)
        buyer = buyer and _as_number(buyer)[:_VAT_ID_LENGTH_MAX]
        lines += _LINE % (*booked, *about, buyer, percent and _decimal(Decimal(percent)), *end)
    return lines


@lru_cache(maxsize=1_000)
def _day(day: date) -> str:
    return f"{day:%d%m%Y}"


def _foreign_amount(entry: Entry) -> str:
    """Returns what the entry moves on the customer's account, or else all that it moves."""
    owed = sum((row.amount for row in entry if row.debit == "receivables"), Decimal(0))
    owed -= sum(row.amount for row in entry if row.credit == "receivables")
    amount = abs(owed) or sum((row.amount for row in entry), Decimal(0))
    currency = entry[0].currency
    return f"{currency} {format_money(amount, currency).replace('.', ',')}" if amount else ""


def _decimal(amount: Decimal) -> str:
    return f"{amount:.2f}".replace(".", ",")


def _as_number(text: str) -> str:
    return _NOT_IN_A_NUMBER.sub("-", text)[-_NUMBER_LENGTH_MAX:].lstrip("+-")


def _as_text(text: str) -> str:
    text = _UNUSUAL.sub(lambda found: _encodable(found[0]), unicodedata.normalize("NFC", text))
    return text[:_TEXT_LENGTH_MAX].replace('"', '""')


def _encodable(character: str) -> str:
    """Returns it, or else its plain letter, or else a question mark."""
    if not character.isprintable():
        return " "
    if character.encode(ENCODING, "ignore"):
        return character
    plain = unicodedata.normalize("NFD", character.translate(_WITHOUT_STROKES))[0]
    return plain if plain.isascii() else "?"
