"""The words and figures on the page. The Typst template only arranges them."""

from datetime import date
from decimal import Decimal
from io import BytesIO

from babel import Locale
from babel.dates import format_date
from segno import QRCode
from stdnum import iban, iso11649

from onerater.catalog.seller import TaxCategory
from onerater.documents.fonts import printable
from onerater.documents.model import Document, DocumentLine, EarlierInvoice, Party
from onerater.documents.payment_code import payment_code
from onerater.documents.presentation import (
    as_presented,
    decimal_text,
    money_text,
    service_period,
    settlement,
    shortened,
    tax_note,
)
from onerater.rating.money import EXACT, round_money

Rows = list[tuple[str, str]]

_ENGLISH = Locale("en")
_POSTCODE_AFTER_CITY = {"AU", "CA", "GB", "IE", "IN", "NZ", "SG", "US", "ZA"}
_MORE_PLACES_MAX = 9
_UNTAXED = {
    "reverse_charge": "reverse charge",
    "exempt": "exempt",
    "out_of_scope": "not applicable",
}


def title(document: Document) -> str:
    return "Invoice" if document.kind == "invoice" else "Credit note"


def page_content(document: Document) -> dict[str, object]:
    """Makes the template's input, with every piece of users' text made printable."""
    shown = as_presented(document)
    code = payment_code(shown)
    reasons = "\n".join(filter(None, dict.fromkeys(map(tax_note, shown.taxes))))
    notes = [("VAT", reasons), ("Note", shown.note)]
    return {
        "title": title(shown),
        "number": printable(shown.number),
        "issued": shown.issue_date.timetuple()[:3],
        "currency": shown.currency,
        "headline": _headline(shown),
        "facts": _facts(shown),
        "references": _references(shown),
        "seller": _party(shown.seller),
        "buyer": _party(shown.buyer),
        "buyer_label": "Bill to" if shown.kind == "invoice" else "Credit to",
        "lines": [_line(line, shown) for line in shown.lines],
        "totals": _totals(shown),
        "payment": _payment(shown),
        "payment_code": _svg(code) if code else None,
        "notes": _filled(notes),
    }


def _headline(document: Document) -> dict[str, str]:
    amount = _money(document.amount_due, document.currency)
    if document.kind == "credit_note":
        return {
            "label": "Total credited",
            "amount": amount,
            "detail": printable(settlement(document)),
        }
    if document.amount_due <= 0:
        detail = "Settled from your credit" if document.credit_applied else "Nothing to pay"
    elif document.due_date and document.due_date > document.issue_date:
        days = (document.due_date - document.issue_date).days
        detail = f"Due {_day(document.due_date)} ({days} {'day' if days == 1 else 'days'} net)"
    else:
        detail = "Due on receipt"
    return {"label": "Amount due", "amount": amount, "detail": detail}


def _facts(document: Document) -> Rows:
    period = service_period(document)
    return _filled(
        [
            ("Issue date", _day(document.issue_date)),
            ("Service period", _days(*period))
            if period
            else ("Service date", _day(document.issue_date)),
            ("Purchase order", document.po_number),
            ("Customer", document.buyer.id),
        ]
    )


def _references(document: Document) -> Rows:
    replaced = f"{_named(document.replaces)}, which is cancelled" if document.replaces else None
    verb = "Credits" if document.kind == "credit_note" else "Corrects"
    return _filled([(verb, ", ".join(map(_named, document.corrects))), ("Replaces", replaced)])


def _named(earlier: EarlierInvoice) -> str:
    return f"{earlier.number} of {_day(earlier.issue_date)}"


def _party(party: Party) -> dict[str, object]:
    place = [party.postcode, party.city]
    if party.country in _POSTCODE_AFTER_CITY:
        place.reverse()
    country = party.country and _ENGLISH.territories.get(party.country, party.country)
    address = [party.street, " ".join(filter(None, place)), country]
    contact = [party.vat_id and f"VAT ID {party.vat_id}", party.email]
    return {
        "name": printable(party.name),
        "address": [printable(row) for row in address if row],
        "contact": [printable(row) for row in contact if row],
    }


def _line(line: DocumentLine, document: Document) -> dict[str, str]:
    details = [_days(line.first_day, line.last_day)]
    if len(document.taxes) > 1:
        details.append(_tax_label(line.tax_category, line.tax_percent))
    if line.corrects and (document.kind == "invoice" or len(document.corrects) > 1):
        details.append(printable(f"Corrects {', '.join(line.corrects)}"))
    quantity = _readable_quantity(line, document.currency)
    return {
        "description": printable(line.description),
        "details": " · ".join(filter(None, details)),
        "quantity": _with_minus_sign(decimal_text(quantity, separator=",")),
        "unit_price": _unit_price(line, document.currency),
        "amount": _figure(line.amount, document.currency),
    }


def _readable_quantity(line: DocumentLine, currency: str) -> Decimal:
    """Rounds the quantity, but never so far that the unit price would give another amount."""
    for more_places in range(_MORE_PLACES_MAX):
        quantity = shortened(line.quantity, more_places)
        if line.unit_price is None:
            return quantity
        if round_money(EXACT.multiply(quantity, line.unit_price), currency) == line.amount:
            return quantity
    return line.quantity


def _unit_price(line: DocumentLine, currency: str) -> str:
    """Formats the price of one unit.

    Tiers, allowances and prorations have no one price, so they get their average.
    """
    if line.unit_price is not None or not line.amount:
        return _figure(line.unit_price or Decimal(0), currency)
    if line.quantity * line.amount <= 0:
        return "–"
    if abs(line.quantity) == 1:
        return _figure(abs(line.amount), currency)
    return f"avg.\N{NO-BREAK SPACE}{_figure(shortened(line.amount / line.quantity, 1), currency)}"


def _tax_label(category: TaxCategory, percent: Decimal) -> str:
    if category == "standard":
        return f"VAT {decimal_text(percent)}%"
    return f"VAT ({_UNTAXED[category]})"


def _totals(document: Document) -> Rows:
    """Makes the rows of totals. The last is the one set in bold."""
    rows = [("Subtotal", document.subtotal)]
    for each in document.taxes:
        label = _tax_label(each.category, each.percent)
        if len(document.taxes) > 1:
            label += f" on {_figure(each.net, document.currency)}"
        rows.append((label, each.tax))
    if document.kind == "credit_note":
        rows.append(("Total credited", document.total))
    else:
        rows.append(("Total", document.total))
        if document.credit_applied:
            rows.append(("Credit applied", -document.credit_applied))
        rows.append(("Amount due", document.amount_due))
    return [(label, _money(amount, document.currency)) for label, amount in rows]


def _payment(document: Document) -> Rows:
    if document.kind != "invoice" or document.amount_due <= 0:
        return []
    reference = document.reference
    return _filled(
        [
            ("Account holder", document.seller.name),
            ("IBAN", document.iban and iban.format(document.iban)),
            ("BIC", document.bic),
            ("Amount", _money(document.amount_due, document.currency)),
            ("Reference", iso11649.format(reference) if reference else document.number),
        ]
    )


def _filled(rows: list[tuple[str, str | None]]) -> Rows:
    return [(label, printable(value)) for label, value in rows if value and value.strip()]


def _money(amount: Decimal, currency: str) -> str:
    # The code, not the symbol: many currencies share "$" or "kr".
    return f"{_figure(amount, currency)}\N{NO-BREAK SPACE}{currency}"


def _figure(amount: Decimal, currency: str) -> str:
    return _with_minus_sign(money_text(amount, currency, separator=","))


def _with_minus_sign(figure: str) -> str:
    return figure.replace("-", "\N{MINUS SIGN}")


def _days(first_day: date | None, last_day: date | None) -> str:
    return " – ".join(_day(day) for day in dict.fromkeys((first_day, last_day)) if day)


def _day(day: date) -> str:
    return format_date(day, "d MMM y", locale=_ENGLISH)


def _svg(code: QRCode) -> str:
    image = BytesIO()
    code.save(image, kind="svg", light="#fff")
    return image.getvalue().decode()
