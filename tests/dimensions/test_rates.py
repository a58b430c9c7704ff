"""Each event takes one rate, and each rate has its own quantity, tiers, allowance and line."""

from tests.dimensions.shorthand import sell, use_the_worked_case


def test_the_worked_case(books):
    sell(books)
    books.subscribe(seats=5)
    use_the_worked_case(books)
    books.sweep("2026-05-01 02:00")
    assert [(line.description, line.unit_price, line.amount) for line in books.lines()] == [
        ("envelopes (country: DE)", "0.07", "70.00"),
        ("envelopes (country: DE, route: premium)", "0.12", "6.00"),
        ("envelopes", None, "22.50"),
    ]
