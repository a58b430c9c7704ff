"""A base fee, seats and add-ons on one subscription, each prorated on its own."""

import pytest

from onerater.billing.preview import preview_next_invoice
from onerater.errors import InvalidInputError, NotFoundError, RefusedError
from onerater.receivables.credit_notes import LineCredit, NewCreditNote, issue_credit_note
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from tests.books import plan
from tests.corrections.shorthand import assert_sound, cancel, reissue
from tests.fees.shorthand import ADDONS, TEAM, agree, amounts_of, change, lines_of, subscribed

FAX = """
[addons.fax]
currency = "EUR"
interval = "month"
usage.calls = { model = "unit", price = "2.00" }
"""


def test_each_item_has_its_own_line_on_one_invoice(books):
    subscribed(books, addons={"sso": 1, "packs": 3}, tax="19")

    [invoice] = books.invoices()
    assert [(x.type, x.description, x.quantity, x.unit_price, x.amount) for x in invoice.lines] == [
        ("base_fee", "team base fee", "1", "60.00", "60.00"),
        ("seats", "team seats", "10", "10.00", "100.00"),
        ("addon", "packs", "3", None, "72.00"),
        ("addon", "Single sign-on", "1", "150.00", "150.00"),
    ]
    assert invoice.total == "454.58"
    assert_sound(books)


def test_a_change_to_one_item_leaves_the_others_without_lines(books):
    subscribed(books, addons={"sso": 1, "packs": 3})
    change(books, "2026-04-11", seats=13, invoice_now=True)
    assert lines_of(books) == [
        ("unused_time", "seats", "-66.67"),
        ("remaining_time", "seats", "86.67"),
    ]
    change(books, "2026-04-16", addons={"packs": 5}, invoice_now=True)
    assert lines_of(books) == [
        ("unused_time", "addon:packs", "-36.00"),
        ("remaining_time", "addon:packs", "48.00"),
    ]
    change(books, "2026-04-21", addons={"sso": 0})
    previewed = preview_next_invoice(books.engine, "acme-team")
    books.sweep("2026-05-01")

    note, invoice = books.invoices()[-2:]
    assert (note.credits, note.total) == ("INV-000001", "-50.00")
    assert amounts_of(books) == ["60.00", "130.00", "96.00"]
    assert (previewed.total, previewed.issued_with[0].total) == (invoice.total, note.total)
    assert_sound(books)


def test_an_addon_taken_in_mid_period_is_given_back_from_its_own_line(books):
    subscribed(books)
    change(books, "2026-04-11", addons={"sso": 1}, invoice_now=True)
    change(books, "2026-04-21", addons={"sso": 0}, invoice_now=True)

    assert [(x.total, x.credits) for x in books.invoices()[1:]] == [
        ("100.00", None),
        ("-50.00", "INV-000002"),
    ]
    assert_sound(books)


def test_a_change_of_plan_prorates_the_base_fee_and_seats_but_not_the_addons(books):
    subscribed(books, TEAM, plan("pro", "20.00"), addons={"sso": 1})
    change(books, "2026-04-16", plan="pro")
    books.sweep("2026-05-01")

    assert amounts_of(books, -2) == ["-30.00"]
    assert amounts_of(books) == ["200.00", "150.00", "-50.00", "100.00"]
    assert_sound(books)


def test_tiered_seats_are_prorated_by_what_each_number_costs(books):
    tiers = 'seat_price = { model = "volume", tiers = [{up_to = 10, price = "10"}, {price = "8"}] }'
    subscribed(books, plan(seat_price=None, more=tiers))
    change(books, "2026-04-16", seats=20)
    books.sweep("2026-05-01")

    assert books.amounts() == ["100.00", "160.00", "-50.00", "80.00"]
    assert_sound(books)


def test_a_credit_note_for_one_item_limits_only_that_item(books):
    subscribed(books, addons={"sso": 1})
    issue_credit_note(books.engine, "INV-000001", NewCreditNote(lines=[LineCredit(position=3)]))
    cancel(books, "2026-04-16")

    assert books.billed() == 80
    assert_sound(books)


def test_items_are_given_back_from_the_invoice_that_replaced_theirs(books):
    subscribed(books, addons={"sso": 1}, tax="19")
    reissue(books, "INV-000001")
    cancel(books, "2026-04-16")

    assert (books.invoices()[-1].credits, books.totals()[-1]) == ("INV-000002", "-184.45")
    assert_sound(books)


def test_a_scheduled_change_follows_a_change_to_another_item(books):
    subscribed(books, addons={"sso": 1})
    change(books, "2026-04-05", addons={"sso": 0}, when="period_end")
    change(books, "2026-04-16", addons={"packs": 1}, seats=12)
    books.sweep("2026-05-01")

    assert lines_of(books)[:4] == [
        ("base_fee", "base", "60.00"),
        ("seats", "seats", "120.00"),
        ("addon", "addon:packs", "30.00"),
        ("unused_time", "seats", "-50.00"),
    ]
    assert_sound(books)


def test_a_base_fee_added_to_the_catalog_begins_with_the_next_period(books):
    subscribed(books, plan())
    books.move_to("2026-04-10")
    books.catalog(TEAM, ADDONS)
    change(books, "2026-04-16", seats=12)
    books.sweep("2026-05-01")

    assert books.amounts() == ["100.00", "60.00", "120.00", "-50.00", "60.00"]
    assert_sound(books)


def test_agreed_prices_are_prorated_and_outlast_a_change_of_seats(books):
    subscribed(books, addons={"sso": 1})
    agree(books, "2026-04-16", base_price="60.00", addon_prices={"sso": "250"}, seat_price="12")
    change(books, "2026-04-21", seats=20)
    books.sweep("2026-05-01")

    assert amounts_of(books) == [
        *("60.00", "240.00", "250.00"),
        *("-50.00", "60.00", "-75.00", "125.00"),
        *("-40.00", "80.00"),
    ]
    assert_sound(books)


def test_no_fees_are_due_while_it_is_paused(books):
    subscribed(books, addons={"sso": 1})
    agree(books, "2026-04-16", is_paused=True)
    agree(books, "2026-06-21")
    books.use(500, "2026-04-01")
    books.sweep("2026-06-01")
    assert (books.billed() - books.billed("usage"), books.amounts("usage")) == (155, ["5.00"])

    books.sweep("2026-07-01")
    assert amounts_of(books) == ["60.00", "100.00", "150.00", "20.00", "33.33", "50.00"]
    assert_sound(books)


def test_an_addons_usage_is_billed_only_while_the_subscription_has_it(books):
    subscribed(books, TEAM, FAX)
    change(books, "2026-04-11", addons={"fax": 1})
    change(books, "2026-04-21", addons={"fax": 0})
    books.move_to("2026-04-30")
    for day in (5, 12, 15, 25):
        books.use(None, f"2026-04-{day:02}", "calls")
        books.use(100, f"2026-04-{day:02}")
    books.sweep("2026-05-01")

    assert {x.meter: x.amount for x in books.lines("usage")} == {
        "calls": "4.00",
        "envelopes": "4.00",
    }
    assert_sound(books)


def test_usage_is_blocked_once_the_plan_comes_to_price_an_addons_meter(books):
    subscribed(books, TEAM, FAX, addons={"fax": 1})
    books.move_to("2026-04-30")
    books.catalog(plan(calls="1.00"), ADDONS, FAX)
    books.move_to("2026-05-10")
    books.use(None, "2026-05-05", "calls")
    books.sweep("2026-06-01")

    assert books.amounts("usage") == []

    books.catalog(TEAM, ADDONS, FAX)
    books.sweep("2026-07-01")
    assert books.amounts("usage") == ["2.00"]
    assert_sound(books)


def test_a_customers_own_price_for_an_addon_begins_with_the_next_period(books):
    subscribed(books, addons={"sso": 2})
    books.move_to("2026-04-10")
    negotiate_price(books.engine, "acme", PriceAgreement(plan="addon:sso", seat_price="200"))
    change(books, "2026-04-16", addons={"sso": 3})
    books.sweep("2026-05-01")

    assert amounts_of(books)[2:] == ["600.00", "-150.00", "225.00"]
    assert_sound(books)


@pytest.mark.parametrize(
    ("team", "more", "error", "words"),
    [
        (TEAM, {"addons": {"soo": 1}}, NotFoundError, "no add-on 'soo'"),
        (plan(interval="year"), {"addons": {"sso": 1}}, RefusedError, "addons.sso: .* the month"),
        (plan(currency="USD"), {"addons": {"sso": 1}}, RefusedError, "not sold in USD"),
        (plan(calls="1"), {"addons": {"fax": 1}}, RefusedError, "addons.fax: it prices calls"),
    ],
)
def test_an_addon_that_does_not_fit_is_refused(books, team, more, error, words):
    books.catalog(team, ADDONS, FAX)
    with pytest.raises(error, match=words):
        books.subscribe(**more)
    books.subscribe()
    with pytest.raises(error, match=words):
        change(books, "2026-04-02", **more)

    assert len(books.sql("SELECT id FROM terms")) == 1


def test_the_catalog_refuses_addons_that_cannot_be_billed(books):
    books.catalog(TEAM, ADDONS)
    with pytest.raises(RefusedError, match=r"addons.sso: currency and interval cannot change"):
        books.catalog(TEAM, ADDONS.replace('"month"', '"year"'))
    with pytest.raises(InvalidInputError, match=r"addons.fax.usage.faxes: there is no such meter"):
        books.catalog(TEAM, FAX.replace("calls", "faxes"))
    with pytest.raises(InvalidInputError, match="in both EUR and currencies"):
        books.catalog(TEAM, ADDONS, "[addons.sso.currencies.USD]\n")
    with pytest.raises(InvalidInputError, match="price_team is already named"):
        books.catalog(TEAM, FAX, 'stripe_prices = ["price_team"]')


def test_items_are_priced_in_the_subscriptions_currency(books):
    team = plan(more='base_price = "60"\ncurrencies.JPY = { base_price = 900, seat_price = 150 }')
    books.catalog(team, ADDONS, '[addons.sso.currencies.JPY]\nprice = "2000"\n')
    books.subscribe(seats=2, addons={"sso": 1}, currency="JPY")
    books.sweep()

    assert books.amounts() == ["900", "300", "2000"]
    assert_sound(books)
