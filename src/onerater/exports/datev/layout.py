"""The header, columns and text of a Buchungsstapel, as DATEV's format description gives them."""

import re
import unicodedata
from datetime import date
from decimal import Decimal

from onerater.exports.charts import Chart
from onerater.exports.datev.bookings import Booking
from onerater.exports.entries import Entry
from onerater.rating.money import format_money

ENCODING = "cp1252"
# The lowest that DATEV accepts.
ADVISER_UNSET, CLIENT_UNSET = 1001, 1
_TEXT_LENGTH_MAX, _NUMBER_LENGTH_MAX, _VAT_ID_LENGTH_MAX = 60, 36, 15

# A column of text has quotes around it, even when it is empty.
_T, _N = '""', ""
_COLUMNS = {
    **{"Umsatz (ohne Soll/Haben-Kz)": "{amount}", "Soll/Haben-Kennzeichen": '"{side}"'},
    **{"WKZ Umsatz": '"{currency}"', "Kurs": _N, "Basis-Umsatz": _N, "WKZ Basis-Umsatz": _T},
    **{"Konto": "{account}", "Gegenkonto (ohne BU-Schlüssel)": "{contra}"},
    **{"BU-Schlüssel": '"{key}"', "Belegdatum": "{day}", "Belegfeld 1": '"{number}"'},
    **{"Belegfeld 2": _T, "Skonto": _N, "Buchungstext": '"{text}"', "Postensperre": _N},
    **{"Diverse Adressnummer": _T, "Geschäftspartnerbank": _N, "Sachverhalt": _N},
    **{"Zinssperre": _N, "Beleglink": _T},
    **{"Beleginfo - Art 1": '"Journal"', "Beleginfo - Inhalt 1": '"{entry}"'},
    **{"Beleginfo - Art 2": '"{foreign_label}"', "Beleginfo - Inhalt 2": '"{foreign}"'},
    **{f"Beleginfo - {part} {n}": _T for n in range(3, 9) for part in ("Art", "Inhalt")},
    **{"KOST1 - Kostenstelle": _T, "KOST2 - Kostenstelle": _T, "Kost-Menge": _N},
    **{"EU-Land u. UStID (Bestimmung)": '"{destination}"'},
    **{"EU-Steuersatz (Bestimmung)": "{destination_percent}", "Abw. Versteuerungsart": _T},
    **{"Sachverhalt L+L": _N, "Funktionsergänzung L+L": _N, "BU 49 Hauptfunktionstyp": _N},
    **{"BU 49 Hauptfunktionsnummer": _N, "BU 49 Funktionsergänzung": _N},
    **{f"Zusatzinformation{part} {n}": _T for n in range(1, 21) for part in (" - Art", "- Inhalt")},
    **{"Stück": _N, "Gewicht": _N, "Zahlweise": _N, "Forderungsart": _T, "Veranlagungsjahr": _N},
    **{"Zugeordnete Fälligkeit": _N, "Skontotyp": _N, "Auftragsnummer": _T, "Buchungstyp": _T},
    **{"USt-Schlüssel (Anzahlungen)": _N, "EU-Land (Anzahlungen)": _T},
    **{"Sachverhalt L+L (Anzahlungen)": _N, "EU-Steuersatz (Anzahlungen)": _N},
    **{"Erlöskonto (Anzahlungen)": _N, "Herkunft-Kz": _T, "Buchungs GUID": _T, "KOST-Datum": _N},
    **{"SEPA-Mandatsreferenz": _T, "Skontosperre": _N, "Gesellschaftername": _T},
    **{"Beteiligtennummer": _N, "Identifikationsnummer": _T, "Zeichnernummer": _T},
    **{"Postensperre bis": _N, "Bezeichnung SoBil-Sachverhalt": _T},
    **{"Kennzeichen SoBil-Buchung": _N, "Festschreibung": "{lock}", "Leistungsdatum": _N},
    **{"Datum Zuord. Steuerperiode": _N, "Fälligkeit": "{due}", "Generalumkehr (GU)": _T},
    **{"Steuersatz": _N, "Land": _T, "Abrechnungsreferenz": _T, "BVV-Position": _N},
    **{"EU-Land u. UStID (Ursprung)": _T, "EU-Steuersatz (Ursprung)": _N, "Abw. Skontokonto": _N},
}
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
    "accrual": "Nicht abgerechnet",
    "accrual_reversed": "Auflösung nicht abgerechnet",
    "accrual_cancelled": "Storno nicht abgerechnet",
}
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
    head, foreign = entry[0], ""
    if head.currency != currency:
        foreign = _foreign_amount(entry)
    words = (KIND_TEXTS[head.kind], head.document, head.name or head.customer)
    text = _as_text(" ".join(filter(None, words)))
    # DATEV clears open items by this number, so a credit note has its invoice's.
    number = _as_number(head.credited or head.document or "") or f"J{head.entry}"
    day = f"{head.date.day:02}{head.date.month:02}"
    due = head.due_date if head.kind in ("invoice", "opening_balance") else None
    return "".join(
        _LINE.format(
            amount=_decimal(abs(each.amount)),
            side="S" if each.amount > 0 else "H",
            currency=currency,
            account=each.account,
            contra=each.contra,
            key=each.key,
            day=day,
            number=number,
            text=text,
            entry=head.entry,
            foreign_label=foreign and "Fremdwährung",
            foreign=foreign,
            destination=each.destination and _as_number(each.destination)[:_VAT_ID_LENGTH_MAX],
            destination_percent=each.destination_percent
            and _decimal(Decimal(each.destination_percent)),
            lock=int(is_locked),
            due=f"{due.day:02}{due.month:02}{due.year}" if due else "",
        )
        for each in bookings
    )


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
    return re.sub(r"[^A-Za-z0-9$&%*+/-]", "-", text)[-_NUMBER_LENGTH_MAX:].lstrip("+-")


def _as_text(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        text = "".join(map(_encodable, unicodedata.normalize("NFC", text)))
    return text[:_TEXT_LENGTH_MAX].replace('"', '""')


def _encodable(character: str) -> str:
    """Returns it, or else its plain letter, or else a question mark."""
    if not character.isprintable():
        return " "
    if character.encode(ENCODING, "ignore"):
        return character
    plain = unicodedata.normalize("NFD", character.translate(_WITHOUT_STROKES))[0]
    return plain if plain.isascii() else "?"
