"""The seller's logo, small print and accounts, as of the catalog version at issue."""

import base64
from dataclasses import replace
from io import BytesIO

import pytest
from PIL import Image

from onerater.catalog.logo import LOGO_BYTES_MAX, read_logo
from onerater.catalog.reader import read_catalog
from onerater.documents.einvoice import invoice_xml
from onerater.documents.payment_code import payment_code
from onerater.errors import InvalidInputError, OneraterError
from onerater.repricing.catalog.versions import current_catalog
from tests.books import SELLER, plan
from tests.documents.examples import invoice, line
from tests.documents.test_render import rendered, text_of
from tests.languages.test_documents import document

EURO_IBAN = "DE02120300000000202051"


def image(mode="RGB", size=(40, 20), colour="navy", format="PNG"):
    Image.new(mode, size, colour).save(saved := BytesIO(), format)
    return saved.getvalue()


def as_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def test_a_document_keeps_the_logo_of_its_catalog_version(books):
    first = f'logo = "{as_url(image())}"\n'
    books.catalog(seller=first)
    books.subscribe()
    books.sweep()
    digest = current_catalog(books.engine).seller.logo
    assert not books.catalog(seller=first).applied
    assert not books.catalog(seller=f'logo = "{digest}"\n').applied
    [change] = books.catalog(seller=f'logo = "{as_url(image(colour="red"))}"\n').differences
    assert (change.key, change.before) == ("seller.logo", digest)
    assert Image.open(BytesIO(document(books).logo)).getpixel((0, 0)) == (0, 0, 128, 255)
    with pytest.raises(InvalidInputError, match="no such logo"):
        books.catalog(seller=f'logo = "sha256:{"0" * 64}"\n')


def test_a_file_is_read_only_beside_a_catalog_that_is_a_file(tmp_path):
    (tmp_path / "logo.png").write_bytes(image())
    text = (SELLER.format(tax=0) + f'logo = "{tmp_path / "logo.png"}"').encode()
    with pytest.raises(InvalidInputError, match="no file is read here"):
        read_catalog(text)
    beside = (SELLER.format(tax=0) + 'logo = "logo.png"').encode()
    assert read_catalog(beside, tmp_path).logo_to_store == read_logo(as_url(image()), None)


@pytest.mark.parametrize(
    ("source", "why"),
    [
        (lambda: "missing.png", "cannot be read"),
        (lambda: "data:image/png;base64,a", "cannot be read"),
        (lambda: as_url(b"<svg/>"), "not a whole PNG or JPEG"),
        (lambda: as_url(image()[:-30]), "not a whole PNG or JPEG"),
        (lambda: as_url(bytes(LOGO_BYTES_MAX + 1)), "over the limit"),
        (lambda: as_url(image("1", (4000, 3000), 0)), "pixels"),
    ],
)
def test_a_bad_logo_is_refused_with_its_cause(tmp_path, source, why):
    with pytest.raises(OneraterError, match=rf"seller\.logo: .*{why}"):
        read_logo(source(), tmp_path)


@pytest.mark.parametrize(
    ("mode", "colour", "format"),
    [("CMYK", (0, 0, 0, 127), "JPEG"), ("I;16", 0x8000, "PNG"), ("LA", (128, 200), "PNG")],
)
def test_any_logo_becomes_rgb_in_a_pdf_a(mode, colour, format):
    logo = read_logo(as_url(image(mode, (1600, 200), colour, format)), None).png
    pdf = rendered(replace(invoice(), logo=logo))
    [shown] = pdf.pages[0].images
    assert shown.image.size == (800, 100)
    assert shown.image.convert("RGB").getpixel((5, 5)) == pytest.approx((128,) * 3, abs=2)
    assert pdf.xmp_metadata.pdfaid_part == "3"


def test_the_small_print_is_on_every_page_as_written():
    plain = invoice(*[line("1")] * 25)
    seller = replace(plain.seller, register_details="HRB 1\n#panic()")
    pages = rendered(replace(plain, seller=seller, footer="*Thanks* {page}")).pages
    assert len(pages) > 1
    assert all("HRB 1 #panic() *Thanks* {page}" in text_of(page) for page in pages)


def test_an_invoice_names_the_account_of_its_currency_or_else_the_usual_one(books):
    plans = plan(), plan("dollars", currency="USD"), plan("pounds", currency="GBP")
    accounts = f"""
        register_details = "HRB 1"
        accounts.EUR = {{ iban = "{EURO_IBAN}" }}
        accounts.USD = {{ number = "000123456789", bank_code = "110000000", bank = "First Bank" }}
    """
    books.catalog(*plans, seller=accounts, tax="19")
    books.customer(country="DE")
    for name in ("team", "dollars", "pounds"):
        books.subscribe(name, plan=name)
    books.sweep()
    books.catalog(*plans, tax="19")
    dollars, pounds, euros = (document(books, each.number) for each in books.invoices())
    assert EURO_IBAN.encode() in invoice_xml(euros)
    assert payment_code(euros) == payment_code(replace(euros, iban=EURO_IBAN))
    assert payment_code(euros) != payment_code(replace(euros, iban=pounds.iban))
    text = text_of(*rendered(dollars).pages)
    assert "First Bank Account number 000123456789 Bank code 110000000" in text
    assert "IBAN" not in text and "HRB 1" in text
    assert pounds.iban == "DE89370400440532013000"


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ('accounts.USD = { bic = "BYLADEM1001" }', "either iban or number"),
        ('accounts.USD = { number = "1" }', "which bank"),
        ('accounts.USD = { iban = "DE00120300000000202051" }', "accounts.USD.iban"),
        ('footer = "1\\n2\\n3\\n4\\n5"', "within 4 lines"),
    ],
)
def test_a_bad_account_or_footer_is_refused(keys, why):
    with pytest.raises(InvalidInputError, match=why):
        read_catalog((SELLER.format(tax=0) + keys).encode())
