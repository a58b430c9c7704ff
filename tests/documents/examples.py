"""Documents for the tests, naming only the fields that matter."""

from dataclasses import replace
from datetime import date
from decimal import ROUND_HALF_UP, Decimal

from onerater.documents.model import Document, DocumentLine, Party

SELLER = Party(
    name="Example Software GmbH",
    street="Beispielstraße 12",
    postcode="10115",
    city="Berlin",
    country="DE",
    vat_id="DE136695976",
    email="billing@seller.example",
)
BUYER = Party(
    id="acme",
    name="Acme Logistique SAS",
    street="8 rue de l'Exemple",
    postcode="69002",
    city="Lyon",
    country="FR",
    vat_id="FR40303265045",
    email="payables@buyer.example",
)


def line(amount, quantity="1", unit_price=None, description="API calls", **fields):
    return DocumentLine(
        description=description,
        quantity=Decimal(quantity),
        unit_price=None if unit_price is None else Decimal(unit_price),
        amount=Decimal(amount),
        **{"first_day": date(2026, 2, 1), "last_day": date(2026, 2, 28)} | fields,
    )


MARCH = {"first_day": date(2026, 3, 1), "last_day": date(2026, 3, 31)}
LINES = (
    line("1176.00", "24", "49.00", "Team plan, seats", **MARCH),
    line("412.37", "1284113"),
    line("18.52", "12345", "0.0015", "Messages"),
)


def invoice(*lines, percent="19", credit="0", step="0.01", **fields):
    lines = lines or LINES
    subtotal = sum(each.amount for each in lines)
    tax = (subtotal * Decimal(percent) / 100).quantize(Decimal(step), ROUND_HALF_UP)
    document = Document(
        kind="invoice",
        number="INV-2026-00042",
        issue_date=date(2026, 3, 1),
        due_date=date(2026, 3, 31),
        currency="EUR",
        seller=SELLER,
        buyer=BUYER,
        iban="DE89370400440532013000",
        bic="COBADEFFXXX",
        tax_category="standard",
        tax_percent=Decimal(percent),
        reference="RF18539007547034",
        lines=lines,
        subtotal=subtotal,
        tax=tax,
        total=subtotal + tax,
        credit_applied=Decimal(credit),
        amount_due=subtotal + tax - Decimal(credit),
    )
    return replace(document, **fields)


def credit_note(*lines, **fields):
    defaults = {
        "kind": "credit_note",
        "number": "CN-2026-00007",
        "due_date": None,
        "amount_due": Decimal(0),
        "credited_invoice_number": "INV-2026-00041",
        "credited_invoice_date": date(2026, 2, 1),
    }
    return invoice(*(lines or [line("-98.00", "2", "49.00", "Seats")]), **defaults | fields)


def untaxed(category, **fields):
    return invoice(percent="0", tax_category=category, **fields)


def billed_to(**fields):
    return invoice(buyer=replace(BUYER, **fields))


NAMES_IN_OTHER_SCRIPTS = [
    "株式会社サンプル商事",
    "北京示例科技有限公司",
    "주식회사 예시",
    "شركة المثال للتجارة",
    "חברת דוגמה",
    "ООО «Пример»",
    "Παράδειγμα Α.Ε.",
    "उदाहरण प्राइवेट लिमिटेड",
    "บริษัท ตัวอย่าง จำกัด",
    "Công ty Ví dụ Łódź",
    "Rocket 🚀 👩🏽‍💻 🇩🇪 ❤️",
]
