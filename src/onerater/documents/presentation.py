"""What the page and the XML must agree on: signs, prices, periods and the wording of tax."""

from dataclasses import replace
from datetime import date
from decimal import Decimal

from onerater.documents.model import Document, DocumentLine, TaxTotal
from onerater.errors import InvalidInputError
from onerater.languages.names import Language
from onerater.languages.phrases import wording_in
from onerater.rating.money import EXACT, places, round_money
from onerater.taxes.rules import PHRASE_OF_REASON

_QUANTITY_PLACES = 3


def as_presented(document: Document) -> Document:
    """Returns the document as its reader sees it: a credit note's amounts are turned positive."""
    _refuse_unless_it_adds_up(document)
    lines = tuple(_presented_line(line, document) for line in document.lines)
    if document.kind == "invoice":
        return replace(document, lines=lines)
    # A credit note states its whole amount; how that is settled is a matter for the books.
    return replace(
        document,
        lines=lines,
        taxes=tuple(replace(each, net=-each.net, tax=-each.tax) for each in document.taxes),
        subtotal=-document.subtotal,
        tax=-document.tax,
        total=-document.total,
        credit_applied=Decimal(0),
        amount_due=-document.total,
    )


def _presented_line(line: DocumentLine, document: Document) -> DocumentLine:
    is_credit_note = document.kind == "credit_note"
    amount = -line.amount if is_credit_note else line.amount
    unit_price = _price_that_explains(line, document.currency)
    quantity = line.quantity
    if amount and (is_credit_note or unit_price is not None):
        # EN 16931 has no negative prices, so the quantity carries the sign.
        quantity = quantity.copy_sign(amount)
    return replace(line, quantity=quantity, unit_price=unit_price, amount=amount)


def _price_that_explains(line: DocumentLine, currency: str) -> Decimal | None:
    """Returns a unit price only if a reader who multiplies it by the quantity gets the amount."""
    if line.unit_price is None:
        return None
    product = round_money(EXACT.multiply(line.quantity, line.unit_price), currency)
    return line.unit_price.copy_abs() if abs(product) == abs(line.amount) else None


def _refuse_unless_it_adds_up(document: Document) -> None:
    sums = [
        ("subtotal", document.subtotal, sum(line.amount for line in document.lines)),
        ("total", document.total, document.subtotal + document.tax),
        ("tax", document.tax, sum(each.tax for each in document.taxes if is_taxed(each))),
        ("taxable amount", sum(each.net for each in document.taxes), document.subtotal),
    ]
    if document.kind == "invoice":
        sums.append(("amount due", document.amount_due, document.total - document.credit_applied))
    for name, stated, expected in sums:
        if stated != expected:
            raise InvalidInputError(
                f"{document.number} does not add up: its {name} is {stated}, not {expected}. "
                "Run `onerater audit` to check the books."
            )


def service_period(document: Document) -> tuple[date, date] | None:
    """Returns the first and last day that any line covers."""
    days = [day for line in document.lines for day in (line.first_day, line.last_day) if day]
    return (min(days), max(days)) if days else None


def is_taxed(total: TaxTotal) -> bool:
    return total.category == "standard" and bool(total.percent)


def tax_note(total: TaxTotal, language: Language) -> str | None:
    """Says why no tax is charged. A user's own reason stays as written."""
    if total.category == "standard":
        return None
    words, reason = wording_in(language), (total.exemption_reason or "").strip()
    if not reason or reason in PHRASE_OF_REASON:
        return words.say(PHRASE_OF_REASON.get(reason, f"tax.{total.category}"))
    required = words.say("tax.reverse_charge_words")
    if total.category == "reverse_charge" and required.lower() not in reason.lower():
        # The VAT Directive (Article 226) requires these very words.
        return words.say("page.labelled", label=required, value=reason)
    return reason


def settlement(credit_note: Document) -> str:
    """Says what a credit note left to pay on the invoices that it reduced."""
    words, currency = wording_in(credit_note.language), credit_note.currency
    sentences = [
        words.say(
            "page.still_due" if due else "page.nothing_left",
            number=each.number,
            amount=words.figure(money_text(due, currency, separator=",")),
            currency=currency,
        )
        for each in credit_note.corrects
        if (due := each.still_due) is not None
    ]
    return " ".join(sentences) or words.say("page.credited_to_account")


def shortened(quantity: Decimal, more_places: int = 0) -> Decimal:
    """Rounds to three places, or three digits if it is small. An average has twelve places."""
    places = _QUANTITY_PLACES - min(quantity.adjusted() + 1, 0) + more_places
    return Decimal(f"{quantity:.{places}f}")


def money_text(amount: Decimal, currency: str, *, separator: str = "") -> str:
    """Writes the currency's decimals, and more only for a price finer than its smallest coin."""
    return decimal_text(amount, places(currency), separator=separator)


def decimal_text(number: Decimal, decimals_min: int = 0, *, separator: str = "") -> str:
    """Writes every significant digit, with no exponent and no negative zero."""
    whole, _, fraction = format(number, f"z{separator}f").partition(".")
    return f"{whole}.{fraction.rstrip('0').ljust(decimals_min, '0')}".removesuffix(".")
