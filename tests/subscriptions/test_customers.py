import pytest

from onerater.core.inputs import parse_input
from onerater.errors import InvalidInputError, RefusedError
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.customers import create_customer, list_customers, update_customer


@pytest.mark.parametrize(
    ("details", "cause"),
    [
        ({"timezone": "Berlin"}, "timezone: 'Berlin' is not a time zone"),
        ({"country": "Germany"}, "two-letter"),
        ({"vat_id": "DE136695977"}, "not a valid VAT id"),
        ({"tax_category": "reverse charge"}, "needs the customer's vat_id"),
        ({"tax_category": "exempt", "tax_percent": "19"}, "must be empty or 0"),
        ({"email": "a@example.com\nBcc: b@example.com"}, "one address"),
        ({"nmae": "Acme"}, "nmae"),
    ],
)
def test_bad_details_are_refused_by_name(details, cause):
    with pytest.raises(InvalidInputError, match=cause):
        parse_input(Customer, {"id": "acme", **details})


def test_a_customer_is_created_once_and_updated_field_by_field(engine):
    create_customer(engine, Customer(id="acme", city="Bonn", vat_id="de 136 695 976"))
    with pytest.raises(RefusedError, match="exists already"):
        create_customer(engine, Customer(id="acme"))
    updated = update_customer(engine, "acme", {"name": "Acme AG", "city": None})
    assert (updated.name, updated.city, updated.vat_id) == ("Acme AG", None, "DE136695976")


def test_search_takes_wildcards_literally_and_pages(engine):
    for name in ("100% Mail", "1000 Mail", "Ökopost 100% Mail"):
        create_customer(engine, Customer(id=name, name=name))
    first = list_customers(engine, search="100% mail", limit=1)
    second = list_customers(engine, search="100% mail", limit=1, after=first.next)
    assert [c.id for c in first.items + second.items] == ["100% Mail", "Ökopost 100% Mail"]
    assert second.next is None
