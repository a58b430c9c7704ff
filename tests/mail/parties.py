"""A seller and a customer with all that an invoice needs before it is mailed."""

from onerater.catalog.reader import read_catalog
from onerater.repricing.catalog.versions import apply_catalog
from tests.books import METERS, plan

ADDRESS = {"name": "Acme Ltd", "street": "2 High Street", "city": "Köln", "country": "DE"}
SELLER = {
    "name": "Example Mail GmbH",
    "street": "1 Example Street",
    "city": "Berlin",
    "country": "DE",
    "vat_id": "DE811569869",
    "iban": "DE02120300000000202051",
    "tax_percent": "0",
}


def apply_seller(books, *plans, more="", meters=METERS, **changes):
    """A change to None leaves that key out. `more` is TOML."""
    keys = "".join(f'{key} = "{value}"\n' for key, value in (SELLER | changes).items() if value)
    text = f"[seller]\n{keys}{more}\n{meters}" + "".join(plans or [plan(envelopes="1.00")])
    return apply_catalog(books.engine, read_catalog(text.encode()))
