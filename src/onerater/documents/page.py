"""The words and figures on the page. The Typst template only arranges them."""

from decimal import Decimal
from io import BytesIO

from segno import QRCode
from stdnum import iban, iso11649

from onerater.catalog.seller import TaxCategory
from onerater.documents.figures import Figures
from onerater.documents.fonts import printable
from onerater.documents.letterhead import letterhead
from onerater.documents.model import Document, DocumentLine, EarlierInvoice
from onerater.documents.payment_code import payment_code
from onerater.documents.presentation import as_presented, service_period, settlement, tax_note
from onerater.languages.phrases import wording_in

Rows = list[tuple[str, str]]


def title(document: Document) -> str:
    key = "page.invoice" if document.kind == "invoice" else "page.credit_note"
    return wording_in(document.language).say(key)


def page_content(document: Document) -> dict[str, object]:
    """Makes the template's input, with every piece of users' text made printable."""
    return _Page(as_presented(document)).content()


class _Page:
    def __init__(self, shown: Document) -> None:
        words = wording_in(shown.language)
        self._shown, self._words, self._say = shown, words, words.say
        self._figures = Figures(words, shown.currency)

    def content(self) -> dict[str, object]:
        shown, code = self._shown, payment_code(self._shown)
        return {
            **letterhead(shown),
            "labels": self._labels(),
            "title": title(shown),
            "number": printable(shown.number),
            "headline": self._headline(),
            "facts": self._facts(),
            "references": self._references(),
            "lines": [self._line(line) for line in shown.lines],
            "totals": self._totals(),
            "payment": self._payment(),
            "payment_code": _svg(code) if code else None,
            "notes": self._notes(),
        }

    def _labels(self) -> dict[str, object]:
        say, shown = self._say, self._shown
        columns = ("page.description", "page.quantity", "page.unit_price", "page.net")
        return {
            "seller": say("page.from"),
            "buyer": say("page.bill_to" if shown.kind == "invoice" else "page.credit_to"),
            "columns": [say(key, currency=shown.currency) for key in columns],
            # Only the template knows the pages.
            "page_of": say("page.page_of", page="{page}", pages="{pages}"),
            "payment": say("payment.heading"),
            "quote_reference": say("payment.quote_reference"),
            "scan": say("payment.scan"),
        }

    def _headline(self) -> dict[str, str]:
        shown, say = self._shown, self._say
        label = "page.amount_due"
        if shown.kind == "credit_note":
            label, detail = "page.total_credited", printable(settlement(shown))
        elif shown.amount_due <= 0:
            is_settled = bool(shown.credit_applied)
            detail = say("page.settled_from_credit" if is_settled else "page.nothing_to_pay")
        elif shown.due_date and shown.due_date > shown.issue_date:
            days = (shown.due_date - shown.issue_date).days
            key = "page.due_in_a_day" if days == 1 else "page.due_in_days"
            detail = say(key, day=self._words.day(shown.due_date), days=days)
        else:
            detail = say("page.due_on_receipt")
        amount = self._figures.money(shown.amount_due)
        return {"label": say(label), "amount": amount, "detail": detail}

    def _facts(self) -> Rows:
        shown, period = self._shown, service_period(self._shown)
        issued = self._words.day(shown.issue_date)
        return self._filled(
            ("page.issue_date", issued),
            ("page.service_period", self._figures.days(*period))
            if period
            else ("page.service_date", issued),
            ("page.purchase_order", shown.po_number),
            ("page.customer", shown.buyer.id),
        )

    def _references(self) -> Rows:
        shown, old = self._shown, self._shown.replaces
        verb = "page.credits" if shown.kind == "credit_note" else "page.corrects"
        return self._filled(
            ("page.buyer_reference", shown.buyer_reference),
            (verb, ", ".join(map(self._named, shown.corrects))),
            (
                "page.replaces",
                self._say("page.cancelled", invoice=self._named(old)) if old else None,
            ),
        )

    def _named(self, earlier: EarlierInvoice) -> str:
        day = self._words.day(earlier.issue_date)
        return self._say("page.dated", number=earlier.number, day=day)

    def _line(self, line: DocumentLine) -> dict[str, str]:
        shown, figures = self._shown, self._figures
        details = [figures.days(line.first_day, line.last_day)]
        if len(shown.taxes) > 1:
            details.append(self._tax_label(line.tax_category, line.tax_percent))
        if line.corrects and (shown.kind == "invoice" or len(shown.corrects) > 1):
            details.append(printable(f"{self._say('page.corrects')} {', '.join(line.corrects)}"))
        return {
            "description": printable(line.description),
            "details": " · ".join(filter(None, details)),
            "quantity": figures.quantity(line),
            "unit_price": figures.unit_price(line),
            "amount": figures.amount(line.amount),
        }

    def _tax_label(self, category: TaxCategory, percent: Decimal) -> str:
        return self._say(f"vat.{category}", percent=self._figures.number(percent))

    def _totals(self) -> Rows:
        """Makes the rows of totals. The last is the one set in bold."""
        shown, say = self._shown, self._say
        rows = [(say("page.subtotal"), shown.subtotal)]
        for each in shown.taxes:
            label = self._tax_label(each.category, each.percent)
            if len(shown.taxes) > 1:
                label = say("vat.on", rate=label, net=self._figures.amount(each.net))
            rows.append((label, each.tax))
        if shown.kind == "credit_note":
            rows.append((say("page.total_credited"), shown.total))
        else:
            rows.append((say("page.total"), shown.total))
            if shown.credit_applied:
                rows.append((say("page.credit_applied"), -shown.credit_applied))
            rows.append((say("page.amount_due"), shown.amount_due))
        return [(label, self._figures.money(amount)) for label, amount in rows]

    def _notes(self) -> Rows:
        shown = self._shown
        reasons = dict.fromkeys(tax_note(each, shown.language) for each in shown.taxes)
        return self._filled(
            ("page.vat", "\n".join(filter(None, [*reasons, self._converted_tax()]))),
            ("page.note", shown.note),
            ("page.legal_notes", "\n".join(note.text for note in shown.legal_notes)),
        )

    def _converted_tax(self) -> str | None:
        if not (converted := self._shown.accounting_tax) or not converted.tax:
            return None
        tax = -converted.tax if self._shown.kind == "credit_note" else converted.tax
        return self._say(
            "vat.converted",
            currency=converted.currency,
            amount=Figures(self._words, converted.currency).money(tax),
            base=converted.rate.base,
            rate=self._figures.number(converted.rate.rate),
            quote=converted.rate.quote,
            day=self._words.day(converted.rate.day),
        )

    def _payment(self) -> Rows:
        shown, reference = self._shown, self._shown.reference
        if shown.kind != "invoice" or shown.amount_due <= 0:
            return []
        return self._filled(
            ("payment.holder", shown.seller.name),
            ("payment.bank", shown.bank),
            ("payment.iban", shown.iban and iban.format(shown.iban)),
            ("payment.account_number", shown.account_number),
            ("payment.bank_code", shown.bank_code),
            ("payment.bic", shown.bic),
            ("payment.amount", self._figures.money(shown.amount_due)),
            ("payment.reference", iso11649.format(reference) if reference else shown.number),
        )

    def _filled(self, *rows: tuple[str, str | None]) -> Rows:
        """Labels each value that there is with the phrase of its key."""
        return [(self._say(key), printable(text)) for key, text in rows if text and text.strip()]


def _svg(code: QRCode) -> str:
    image = BytesIO()
    code.save(image, kind="svg", light="#fff")
    return image.getvalue().decode()
