from decimal import Decimal

import pytest

from onerater.bank.mentions import Candidate, PayerText, Strength
from onerater.invoices.numbering import payment_reference

REFERENCE = payment_reference("INV-000042")


def named(text, *numbers):
    """As the database does it, only invoices whose digits the text offers are looked at."""
    payer = PayerText(text)
    invoices = [
        Candidate(n, number, "acme", "EUR", 1, 0, "onerater", payment_reference(number), Decimal(1))
        for n, number in enumerate(numbers)
        if "".join(filter(str.isdigit, number)).lstrip("0") in payer.digit_keys()
    ]
    return [m.invoice.number for m in payer.mentions(invoices) if m.strength == Strength.CERTAIN]


@pytest.mark.parametrize(
    ("number", "text"),
    [
        *(
            ("INV-000042", text)
            for text in [
                "inv 000042",
                "Inv.000042, thanks",
                "INV-000\n042",
                "I N V 0 0 0 0 4 2",
                "RechnungINV000042vom 1.5.2026",
                "/REMI/INV-000042/EREF/17",
                "INV-000042 2026-05-01",
                "ＩＮＶ－００００４２",
                REFERENCE.lower(),
                " ".join(REFERENCE[at : at + 4] for at in range(0, 13, 4)),
                f"{REFERENCE[:3]}\n{REFERENCE[3:]}",
                f"SVWZ+x{REFERENCE}EREF+1",
            ]
        ),
        ("2026/0042", "paid 2026-0042"),
        ("RE-2026-17", "re 2026 17"),
        ("1042", "Invoice no. 1042"),
        ("1042", "Rechnungsnummer:1042"),
        ("1042", payment_reference("1042")),
    ],
)
def test_a_number_or_reference_is_certain_however_mangled(number, text):
    assert named(text, number) == [number]


@pytest.mark.parametrize(
    ("number", "text"),
    [
        *(
            ("INV-000042", text)
            for text in [
                "INV-0000421",
                "INV-000042-2",
                "INV-000042A",
                "XINV-000042",
                "INV-42",
                "000042",
                f"{REFERENCE}7",
                payment_reference("INV-000041")[:-1] + "2",
            ]
        ),
        ("1042", "customer 1042"),
        ("1042", "invoice 71042"),
        ("1042", "invoice 1042.50"),
        ("20260501", "paid on 2026-05-01"),
        ("37040044", "DE89 3704 0044 0532 0130 00"),
        ("2026-0042", "17-2026-0042"),
    ],
)
def test_part_of_a_longer_number_a_short_one_or_a_mistyped_one_is_not(number, text):
    assert named(text, number) == []


def test_the_same_characters_never_name_two_invoices():
    assert named("INV-1001", "INV-100", "INV-1001") == ["INV-1001"]
    assert named("INV-100 1 May", "INV-100", "INV-1001") == []
    assert named("INV 100", "INV-100", "INV/100") == []
    assert named("INV-1001INV-100", "INV-100", "INV-1001") == ["INV-1001", "INV-100"]
