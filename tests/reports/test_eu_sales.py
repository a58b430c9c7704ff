"""The EU sales list of a German seller."""

from onerater.reports.eu_sales import EuSalesPeriods, eu_sales
from tests.currencies.shorthand import rate
from tests.receivables.desk import ONE, credit_note, invoice
from tests.reports.rendering import table

FRENCH, GREEK = "FR40303265045", "EL094259216"
FIELDS = "period country vat_id documents invoiced adjusted amount"


def listed(books, fields=FIELDS, **more):
    periods = EuSalesPeriods(first_day="2026-04-01", **more)
    report = eu_sales(books.engine, periods).collect()
    return table(report.rows + report.totals, fields)


def test_it_has_reverse_charges_to_other_member_states_and_adjusts_them_when_credited(books):
    books.catalog(tax="19")
    reverse = {"tax_category": "reverse_charge"}
    for id, details in {
        "acme": {"country": "FR", "vat_id": FRENCH},
        "branch": {"country": "FR", "vat_id": FRENCH},
        "greek": {"country": "GR", "vat_id": GREEK},
        "consumer": {"country": "FR", "tax_percent": "20"},
        "domestic": {"country": "DE", "vat_id": "DE136695976", **reverse},
        "british": {"country": "GB", "vat_id": "GB980780684", **reverse},
    }.items():
        books.customer(id, **details), invoice(books, "100", customer=id)
    books.move_to("2026-05-10")
    credit_note(books, ONE, amount="30"), invoice(books, "500", customer="greek", currency="USD")
    april = [
        f"2026-04 FR {FRENCH} 2 200.00 0.00 200.00",
        f"2026-04 GR {GREEK} 1 100.00 0.00 100.00",
        f"2026-05 FR {FRENCH} 1 0.00 -30.00 -30.00",
    ]
    assert listed(books)[:3] == april
    assert listed(books, "amount missing_rate")[3:] == ["None 2026-05-10 USD/EUR"] * 2
    rate(books, "1.25", "2026-05-10")
    assert listed(books, per="quarter") == [
        f"2026-Q2 FR {FRENCH} 3 200.00 -30.00 170.00",
        f"2026-Q2 GR {GREEK} 2 500.00 0.00 500.00",
        "None None None 5 700.00 -30.00 670.00",
    ]


def test_stripes_invoices_go_by_the_vat_id_that_they_state_and_a_voiding_adjusts(stripe_books):
    books = stripe_books
    books.catalog(tax="19")
    books.in_stripe("POST", "/v1/prices/price_team", tax_behavior="exclusive")
    french = books.sim.create_customer(address={"country": "FR"})
    books.in_stripe(
        "POST", f"/v1/customers/{french}/tax_ids", type="eu_vat", value="fr 40 303265045"
    )
    unpaid = {"collection_method": "send_invoice", "days_until_due": 90}
    books.subscribe_in_stripe(stripe_customer=french, automatic_tax={"enabled": True}, **unpaid)
    books.move_to("2026-05-10")
    books.in_stripe("POST", f"/v1/invoices/{books.sim.invoices()[0]['id']}/void")
    assert listed(books)[:2] == [
        f"2026-04 FR {FRENCH} 1 10.00 0.00 10.00",
        f"2026-05 FR {FRENCH} 2 10.00 -10.00 0.00",
    ]
