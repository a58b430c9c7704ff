"""Documents for the tests, naming only the fields that matter."""

from collections import defaultdict
from dataclasses import replace
from datetime import date
from decimal import ROUND_HALF_UP, Decimal

from onerater.documents.model import Document, DocumentLine, EarlierInvoice, Party, TaxTotal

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


FEBRUARY = {"first_day": date(2026, 2, 1), "last_day": date(2026, 2, 28)}


def line(amount, quantity="1", unit_price=None, description="API calls", **fields):
    return DocumentLine(
        description=description,
        quantity=Decimal(quantity),
        unit_price=None if unit_price is None else Decimal(unit_price),
        amount=Decimal(amount),
        **{"tax_category": None, "tax_percent": None} | FEBRUARY | fields,
    )


MARCH = {"first_day": date(2026, 3, 1), "last_day": date(2026, 3, 31)}
LINES = (
    line("1176.00", "24", "49.00", "Team plan, seats", **MARCH),
    line("412.37", "1284113"),
    line("18.52", "12345", "0.0015", "Messages"),
)


def invoice(
    *lines,
    percent="19",
    credit="0",
    step="0.01",
    tax_category="standard",
    exemption_reason=None,
    **fields,
):
    """Lines that name no tax take the one given here."""
    default = {"tax_category": tax_category, "tax_percent": Decimal(percent)}
    lines = tuple(
        each if each.tax_category else replace(each, **default) for each in lines or LINES
    )
    nets = defaultdict(Decimal)
    for each in lines:
        nets[each.tax_category, each.tax_percent] += each.amount
    taxes = tuple(
        TaxTotal(
            category=category,
            percent=rate,
            exemption_reason=exemption_reason,
            net=net,
            tax=(net * rate / 100).quantize(Decimal(step), ROUND_HALF_UP),
        )
        for (category, rate), net in nets.items()
    )
    subtotal = sum(each.amount for each in lines)
    tax = sum(each.tax for each in taxes)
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
        taxes=taxes,
        reference="RF18539007547034",
        lines=lines,
        subtotal=subtotal,
        tax=tax,
        total=subtotal + tax,
        credit_applied=Decimal(credit),
        amount_due=subtotal + tax - Decimal(credit),
    )
    return replace(document, **fields)


def earlier(number="INV-2026-00041", **fields):
    return EarlierInvoice(number=number, issue_date=date(2026, 2, 1), **fields)


def with_several_rates(**fields):
    """A renewal at 20%, with older usage at 19%, a correction at 7% and an exempt line."""

    def at(percent, category="standard"):
        return {"tax_category": category, "tax_percent": Decimal(percent)}

    return invoice(
        line("100.00", "10", "10.00", "Team plan, seats", **MARCH | at(20)),
        line("23.18", "231.846774193548", "0.10", "Storage", **at(19)),
        line("-10.00", "-1000", "0.01", corrects=("INV-2026-00041",), **at(7)),
        line("5.00", "1500", description="Envelopes", **at(0, "exempt")),
        **{"corrects": (earlier(), earlier("INV-2026-00040"))} | fields,
    )


def credit_note(*lines, **fields):
    defaults = {
        "kind": "credit_note",
        "number": "CN-2026-00007",
        "due_date": None,
        "amount_due": Decimal(0),
        "corrects": (earlier(),),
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
