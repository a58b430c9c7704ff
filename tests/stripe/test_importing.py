"""Moving in with an account that Stripe has billed for months."""

import pytest

from onerater.audit.run import audit
from tests.frames import run_command


@pytest.fixture
def account(stripe_books):
    """We hear nothing of it until the import."""
    stripe_books.is_deaf = True
    stripe_books.catalog()
    return stripe_books


def stripe_import(books, *options, code=0):
    return run_command(books.engine.settings, books.sim, "stripe", "import", *options, code=code)


def test_only_usage_from_the_running_period_is_billed_however_often_it_is_run(account):
    account.subscribe_in_stripe(seats=3)
    account.cancel_in_stripe(account.subscribe_in_stripe("gone-team", "gone"))
    account.move_to("2026-06-15")
    account.use(900, "2026-05-20")
    account.use(700, "2026-06-02")

    assert stripe_import(account, "--json").json["new"] == 1
    account.is_deaf = False
    again = stripe_import(account, "--json").json
    assert (again["new"], again["known"], again["invoices"]) == (0, 1, 0)
    assert not [call for call in account.sim.calls if not call.startswith("GET")]
    assert account.sweep("2026-07-02").invoices == 0
    assert account.usage_in_stripe() == ["7.00"]
    assert audit(account.engine).passed


def test_the_dry_run_names_what_needs_a_decision_and_stores_nothing(account):
    sim = account.sim
    account.customer("hazel", name="Hazel Logistics AG", email="ap@hazel.example")
    account.customer("oak", vat_id="DE136695976")
    for name in ("hazel", "oak", "pine", "elm"):
        account.subscribe(f"{name}-ours", name)
    hazel = sim.create_customer(name="HAZEL Logistics A.G.", email="AP@hazel.example")
    sim.subscribe(hazel, sim.create_price(500, id="price_old"))
    oak = sim.create_customer(tax_id_data=[{"type": "eu_vat", "value": "DE 136 695 976"}])
    sim.subscribe(oak, "price_team")
    metered = [{"price": sim.create_price(1, metered=True, id="price_calls")}]
    account.change_in_stripe(account.subscribe_in_stripe("pine-card", "pine"), items=metered)

    report = stripe_import(account, "--dry-run", "--json", code=1).json
    assert (report["new"], report["left_alone"]) == (2, 1)
    assert [price["price"] for price in report["unmapped_prices"]] == ["price_old"]
    assert [price["price"] for price in report["metered_prices"]] == ["price_calls"]
    assert {pair["customer"]: pair["same"] for pair in report["in_both_sources"]} == {
        "hazel": ["email", "name"],
        "oak": ["VAT id"],
        "pine": ["id"],
    }
    assert "price_calls is metered" in stripe_import(account, "--dry-run", code=1).out
    assert account.sql("SELECT id FROM subscriptions WHERE stripe_sub_id IS NOT NULL") == []
    assert account.sql("SELECT connected_at FROM stripe_progress")[0].connected_at is None


def test_it_reads_lists_and_not_each_object(account):
    for number in range(120):
        account.sim.subscribe(account.sim.create_customer(name=f"Company {number}"), "price_team")
    account.move_to("2026-05-15")

    assert stripe_import(account, "--json").json["new"] == 120
    assert sum(account.sim.calls.values()) < 20
    assert len(account.sql("SELECT id FROM customers WHERE name LIKE 'Company %'")) == 120
