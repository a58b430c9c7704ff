"""Subscriptions stay on their prices when the catalog changes, until they are brought along."""

import pytest

from onerater.catalog.reader import read_catalog
from onerater.changes.terms import TermsChange, change_terms
from onerater.client import Client
from onerater.errors import InvalidInputError, RefusedError
from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.to_stripe import move_to_stripe
from onerater.repricing.catalog.changing import change_catalog
from onerater.repricing.current_prices import Repricing, bring_onto_current_prices
from tests.books import plan
from tests.console.visitor import Visitor, serving
from tests.guards.shorthand import catalog_text, command, dry_run, violations
from tests.stripe.test_move_differences import by_transfer, run_to


def priced(times, **usage):
    """Everything at a multiple of its first price."""
    team = plan(
        seat_price=10 * times, more=f"base_price = {5 * times}", envelopes=f"0.0{times}", **usage
    )
    return team + f'[addons.sso]\ncurrency = "EUR"\ninterval = "month"\nprice = {100 * times}\n'


def keep(books, *plans):
    catalog = read_catalog(catalog_text(*plans).encode())
    return change_catalog(books.engine, catalog, keep_prices=True)


def reprice(books, **request):
    return bring_onto_current_prices(books.engine, Repricing(**request))


def bill_month(books, month):
    """Returns the next month's fees with this month's 100 envelopes."""
    books.move_to(f"2026-{month:02}-28")
    books.use(100, f"2026-{month:02}-20")
    books.sweep(f"2026-{month + 1:02}-01T01:00")
    return books.totals(subscription="acme-team")[-1]


@pytest.fixture
def acme(books):
    books.catalog(priced(1))
    books.subscribe(addons={"sso": 1})
    books.sweep("2026-04-10")
    assert dry_run(books, priced(2), keep_prices=True).kept == 1
    assert keep(books, priced(2)).kept == 1
    return books


def test_it_keeps_fees_addons_and_usage_through_later_catalogs_but_a_newcomer_does_not(acme):
    acme.subscribe("new", customer="new", start="2026-04-10")
    assert bill_month(acme, 4) == "116.00"
    acme.catalog(priced(3))
    assert [bill_month(acme, 5), bill_month(acme, 6)] == ["116.00", "116.00"]
    assert acme.totals(subscription="new") == ["30.00", "45.00", "45.00"]
    assert violations(acme) == []
    assert (
        "version 1. The subscription was kept on it."
        in command(acme, f"explain {acme.invoices(subscription='acme-team')[-1].number}").out
    )
    assert "team as in catalog version 1" in command(acme, "subscriptions show acme-team").out


def test_a_change_of_seats_is_prorated_at_the_kept_price_and_another_plan_is_current(acme):
    acme.catalog(priced(2), plan("big", "50.00"))
    acme.sweep("2026-06-16")
    change_terms(acme.engine, "acme-team", TermsChange(seats=3, invoice_now=True))
    assert acme.totals()[-1] == "10.00"
    keep(acme, priced(2), plan("big", "60.00"))
    change_terms(acme.engine, "acme-team", TermsChange(plan="big", when="period_end"))
    acme.sweep("2026-07-01")
    assert (acme.totals()[-1], violations(acme)) == ("280.00", [])


def test_a_later_meter_stays_at_its_first_price(acme):
    keep(acme, priced(2, calls="1.00"))
    keep(acme, priced(2, calls="9.00"))
    acme.move_to("2026-05-20")
    acme.use(1, "2026-05-19", meter="calls")
    assert (bill_month(acme, 5), violations(acme)) == ("117.00", [])


def test_it_is_brought_along_from_a_coming_period_and_late_usage_keeps_its_price(acme):
    bill_month(acme, 4)
    shown = command(acme, "subscriptions reprice acme-team --preview --json").json
    assert (shown["first_start"][:10], shown["replay"]["differences"][0]["after"]) == (
        "2026-06-01",
        "232.00",
    )
    command(acme, f"subscriptions reprice acme-team --confirm {shown['confirmation']}")
    assert bill_month(acme, 5) == "231.00"
    acme.use(100, "2026-05-21")
    assert (bill_month(acme, 6), violations(acme)) == ("233.00", [])
    with pytest.raises(RefusedError, match="keeps no earlier prices"):
        reprice(acme, subscription="acme-team")


def test_a_start_can_be_moved_and_a_later_catalog_is_kept_from_there(acme):
    reprice(acme, plan="team")
    reprice(acme, plan="team", start="2026-05-15")
    keep(acme, priced(3))
    with pytest.raises(InvalidInputError, match="future"):
        reprice(acme, plan="team", start="2026-04-01")
    assert [bill_month(acme, month) for month in (4, 5, 6)] == ["116.00", "131.00", "132.00"]
    assert violations(acme) == []


def test_the_audit_notices_when_prices_were_not_as_kept(acme):
    bill_month(acme, 4), bill_month(acme, 5)
    acme.sql("DELETE FROM kept_prices")
    found = violations(acme)
    assert [any(word in cause for cause in found) for word in ("envelopes", "200.00")] == [True] * 2


def test_on_stripe_it_keeps_its_usage_prices(stripe_books):
    books = stripe_books
    books.catalog()
    books.subscribe_in_stripe()
    books.move_to("2026-04-10")
    keep(books, plan(envelopes="0.02"))
    for month in 5, 6:
        books.work(f"2026-0{month}-20")
        books.use(100, f"2026-0{month}-19")
        if month == 5:
            reprice(books, subscription="acme-team")
    books.work("2026-07-02")
    assert books.amounts("usage") == ["1.00", "2.00"]
    books.assert_sound()


def test_by_the_api_and_in_the_console(books, api):
    books.catalog(priced(1))
    books.subscribe()
    books.sweep("2026-05-02")
    assert api.put("/v1/catalog?keep_prices=true", content=catalog_text(priced(2))).json()["kept"]
    assert api.get("/v1/subscriptions/acme-team").json()["kept_prices"][0]["catalog_version"] == 1
    assert api.post("/v1/catalog/reprice", json={}).status_code == 422
    console = Visitor(books.engine).join()
    form = console.follow(console.open("/subscription", id="acme-team").link("Use current prices"))
    assert "€15.00€30.00€15.00" in console.press(form, "Preview").text
    assert "version 1, until 1 Jun 2026" in console.confirm(form, "Use current prices").text


def test_by_the_client(acme, api_key):
    bill_month(acme, 4)
    with serving(acme.engine) as url, Client(url, api_key) as client:
        shown = client.reprice(plan="addon:sso", preview=True)
        assert shown.replay.differences[0].difference == 100
        assert client.reprice(plan="addon:sso", confirm=shown.confirmation).applied
        kept = client.get_subscription("acme-team").kept_prices
        assert {each.plan for each in kept if each.ends_at} == {"addon:sso"}


def test_a_move_to_stripe_carries_a_kept_price(stripe_books):
    books = stripe_books
    books.catalog()
    by_transfer(books)
    books.move_to("2026-04-10")
    books.sim.create_price(2000, id="price_dearer")
    keep(books, plan(seat_price="20.00", envelopes="0.01").replace("price_team", "price_dearer"))
    move = move_to_stripe(books.engine, "acme-team")
    assert (move.before.total, move.after.total) == ("100.00", "100.00")
    run_to(books, "2026-05-02")
    assert books.totals()[-1] == "100.00"


def test_one_that_stripe_has_ended_for_a_move_to_us_keeps_its_prices(stripe_books):
    books = stripe_books
    books.catalog()
    books.subscribe_in_stripe(seats=10)
    move_from_stripe(books.engine, "acme-team")
    books.use(500, "2026-04-01")
    books.move_to("2026-05-01T00:00:01Z")
    assert books.sql("SELECT status FROM subscriptions") == [("canceled",)]
    keep(books, plan(seat_price="20.00", envelopes="0.01"))
    run_to(books, "2026-06-02")
    assert books.amounts("subscription")[-2:] == ["100.00", "100.00"]


def test_the_audit_expects_no_credit_that_only_a_later_catalog_grants(books):
    books.catalog(plan(envelopes="0.01"))
    books.subscribe()
    books.sweep("2026-04-10")
    keep(books, plan(envelopes="0.01", more='prepaid = { amount = "5.00" }'))
    books.sweep("2026-06-02")
    assert (books.sql("SELECT id FROM prepaid_grants"), violations(books)) == ([], [])
