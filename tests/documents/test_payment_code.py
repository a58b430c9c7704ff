from dataclasses import replace

import pytest
import segno

from onerater.documents.payment_code import payment_code
from tests.documents.examples import SELLER, credit_note, invoice, line


def code_for(name, amount="1912.2", remittance="RF18539007547034"):
    fields = ["BCD", "002", "1", "SCT", "COBADEFFXXX", name, "DE89370400440532013000"]
    payload = "\n".join([*fields, f"EUR{amount}", "", remittance])
    return segno.make_qr(payload.encode(), error="m", boost_error=False)


def test_the_code_asks_for_what_is_due_after_credit():
    assert payment_code(invoice(credit="100")) == code_for(SELLER.name, amount="1812.2")


def test_the_number_stands_in_for_a_missing_reference():
    expected = code_for(SELLER.name, remittance="\nINV-2026-00042")
    assert payment_code(invoice(reference=None)) == expected


@pytest.mark.parametrize(
    ("name", "encoded"),
    [("Two\nlines", "Two lines"), ("x" * 200, "x" * 70), ("株" * 200, "株" * 46)],
    ids=["line break", "long", "long in bytes"],
)
def test_any_name_fits_its_field(name, encoded):
    assert payment_code(invoice(seller=replace(SELLER, name=name))) == code_for(encoded)


@pytest.mark.parametrize(
    "document",
    [
        invoice(currency="USD"),
        invoice(credit="1912.20"),
        invoice(iban=None),
        invoice(line("1000000000")),
        credit_note(),
    ],
)
def test_there_is_no_code_without_euros_a_transfer_can_carry(document):
    assert payment_code(document) is None
