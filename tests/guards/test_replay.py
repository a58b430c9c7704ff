"""A dry run rates the last periods' real events under the new prices."""

import pytest

from onerater.billing.replay import comparing
from tests.books import plan
from tests.guards.shorthand import catalog_text, command, dry_run

TIERS = 'model = "graduated", tiers = [{ up_to = 1000, price = "0.02" }, { price = "0.001" }]'


def figures(replay):
    return [(r.subscription, r.before, r.after, r.difference) for r in replay.differences]


@pytest.fixture
def acme(books):
    books.catalog()
    books.subscribe(seats=2)
    for month, quantity in ((4, 9000), (5, 500), (6, 1000), (7, 3000), (8, 7)):
        books.move_to(f"2026-0{month}-10")
        books.use(quantity, f"2026-0{month}-09")
    books.sweep()
    return books


def test_each_of_the_last_three_periods_is_priced_on_its_own_and_nothing_is_stored(acme):
    stored = "SELECT count(*) FROM measurements UNION ALL SELECT count(*) FROM catalogs"
    before = acme.sql(stored)
    replay = dry_run(acme, plan(seat_price="12.00", envelopes=TIERS)).replay
    # 60 + 45, and then 72 + 10 + 20 + 22.
    assert figures(replay) == [("acme-team", "105.00", "124.00", "19.00")]
    [row] = replay.differences
    assert (row.fees_difference, row.usage_difference, row.periods) == ("12.00", "7.00", 3)
    assert acme.sql(stored) == before


def test_usage_that_came_late_counts_once(acme):
    acme.use(100, "2026-07-20")
    replay = dry_run(acme, plan(envelopes="0.02")).replay
    assert figures(replay) == [("acme-team", "106.00", "152.00", "46.00")]


def test_a_change_of_no_price_replays_nothing(acme):
    assert dry_run(acme, plan(envelopes="0.01", more="trial_days = 3")).replay is None


def test_discounts_and_a_minimum_that_counts_fees_absorb_their_part(books):
    books.catalog()
    books.contract("""
        [[phases]]
        start = 2026-04-01
        plan = "team"
        seats = 2
        discounts = [{ percent = "50", on = "all" }]
        minimum = { amount = "30.00", counts = "all" }
    """)
    books.use(2000, "2026-04-01")
    books.sweep("2026-05-02")
    # Half of 20 + 20 is raised to 30; half of 24 + 60 is above it.
    replay = dry_run(books, plan(seat_price="12.00", envelopes="0.03")).replay
    assert figures(replay) == [("acme-team", "30.00", "42.00", "12.00")]


def test_a_yearly_fee_counts_for_the_months_replayed(books):
    def yearly(price):
        return plan(seat_price=price, interval="year", more='usage_interval = "month"')

    books.catalog(yearly("365.00"))
    books.subscribe()
    books.sweep("2026-05-02")
    replay = dry_run(books, yearly("730.00")).replay
    assert figures(replay) == [("acme-team", "30.00", "60.00", "30.00")]


def test_a_long_list_shows_the_largest_and_sums_all_or_says_what_it_left(books, monkeypatch):
    books.catalog()
    for name, quantity in (("a", 100), ("b", 300), ("c", 200)):
        books.subscribe(name, customer=name)
        books.use(quantity, "2026-04-01", customer=name)
    books.sweep("2026-05-02")
    monkeypatch.setattr(comparing, "LISTED_MAX", 2)
    monkeypatch.setattr(comparing, "_BATCH_SIZE", 1)
    replay = dry_run(books, plan(envelopes="0.02")).replay
    assert [row.subscription for row in replay.differences] == ["b", "c"]
    assert (replay.not_listed, replay.pay_more, replay.totals[0].difference) == (1, 3, "6.00")
    hurried = dry_run(books, plan(envelopes="0.02"), replay_seconds=0).replay
    assert ([row.subscription for row in hurried.differences], hurried.not_replayed) == (["b"], 2)


def test_by_command_and_its_preview_can_be_confirmed(acme, tmp_path):
    file = tmp_path / "new.toml"
    file.write_text(catalog_text(plan(envelopes="0.02")))
    assert "105.00  150.00" in command(acme, f"catalog apply {file} --dry-run").out
    shown = command(acme, f"catalog apply {file} --dry-run --json").json
    assert shown["replay"]["differences"][0]["difference"] == "45.00"
    done = command(acme, f"catalog apply {file} --json --confirm {shown['confirmation']}").json
    assert (done["applied"], done["replay"]) == (True, None)


def test_on_stripe_only_the_usage_is_replayed(stripe_books):
    stripe_books.catalog()
    stripe_books.subscribe_in_stripe()
    stripe_books.use(1000, "2026-04-01")
    stripe_books.work("2026-05-02")
    [row] = dry_run(stripe_books, plan(seat_price="99.00", envelopes="0.02")).replay.differences
    assert (row.issuer, row.before, row.after) == ("stripe", "10.00", "20.00")


def test_a_contracts_preview_replays_each_coming_phase(acme, tmp_path):
    file = tmp_path / "contract.toml"
    file.write_text("""
        subscription = "acme-team"
        customer = "acme"
        [[phases]]
        start = 2026-09-01
        usage.envelopes = { price = "0.005" }
        minimum = { amount = "10.00" }
        [[phases]]
        start = 2027-01-01
        seats = 4
    """)
    printed = command(acme, f"contracts apply {file} --preview").out
    assert "105.00  95.00" in printed.replace("   ", "  ")
    assert "Prepaid credit and minimums per phase are left out" in printed
    shown = command(acme, f"contracts apply {file} --preview --json").json
    # Usage of 2.50, 5 and 15 comes to 35 with the minimum.
    rows = [(r["terms_at"][:10], r["differences"][0]["after"]) for r in shown["replays"]]
    assert rows == [("2026-09-01", "95.00"), ("2027-01-01", "155.00")]
    acme.use(5000, "2026-05-20")
    command(acme, f"contracts apply {file} --confirm {shown['confirmation']}")
