import re
from decimal import Decimal

import pytest

from onerater.audit.run import audit
from onerater.errors import InvalidInputError, NotFoundError, RefusedError
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from onerater.subscriptions.contract_file import read_contract, write_contract
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.views import get_subscription
from tests.books import at, plan
from tests.contracts.shorthand import SSO, change, first, phase, totals_until, view

PER_PHASE = 'minimum = { amount = "300.00", per = "phase" }'


@pytest.fixture(autouse=True)
def catalog(books):
    yearly = plan("yearly", "100.00", "year")
    books.catalog(plan(envelopes="0.01", more="trial_days = 14"), plan("pro", "20.00"), yearly, SSO)
    books.move_to("2026-04-01")


def phases(books):
    with books.engine.db.connection() as connection:
        return load_subscription(connection, "acme-team").phases


def spans(books):
    found = [p.minimum for p in phases(books) if p.minimum]
    return list(dict.fromkeys(f"{m.amount} {m.start:%F} {m.end:%F}" for m in found))


def test_a_phase_inherits_what_it_neither_names_nor_clears(books):
    books.contract(
        first('discounts = [{ percent = "20", on = "usage" }]', 'minimum = { amount = "100" }')
        + 'usage.envelopes = { price = "0.005" }'
        + phase("2026-04-16", 'clear = ["minimum"]', "usage.envelopes = { included = 10 }")
    )
    one, two = phases(books)
    assert (one.end, one.minimum.amount) == (at("2026-04-16"), 100)
    assert (two.plan, two.seats, two.minimum, two.discounts) == ("team", 10, None, one.discounts)
    assert two.usage["envelopes"].named() == {"price": Decimal("0.005"), "included": 10}


def test_a_ramp_bills_each_phase_and_prorates_one_that_starts_in_mid_period(books):
    books.contract(
        first('seat_price = "7.00"')
        + phase("2026-04-16", "seats = 20")
        + phase("2026-06-01", "addons = { sso = 1 }", 'addon_prices = { sso = "100.00" }')
        + phase("2026-06-15", "addon_prices = {}")
        + phase("2026-07-01", 'plan = "pro"', 'clear = ["seat_price", "addons"]')
    )
    assert get_subscription(books.engine, "acme-team").scheduled.starts_at == at("2026-04-16")
    assert totals_until(books, "2026-07-01") == ["70.00", "175.00", "240.00", "400.00"]


def test_a_phase_moves_to_a_longer_interval_and_back(books):
    text = first() + phase("2026-05-01", 'plan = "yearly"') + phase("2027-05-01", 'plan = "team"')
    with pytest.raises(InvalidInputError, match=r"phases\[3\].plan: A shorter interval"):
        books.contract(text.replace("2027-05-01", "2027-02-01"))
    books.contract(text)
    assert totals_until(books, "2027-06-01") == ["100.00", "1000.00", "100.00", "100.00"]


def test_a_phase_during_the_trial_costs_nothing_until_it_ends(books):
    books.contract("trial_days = 30" + first() + phase("2026-04-10", "seats = 20"))
    assert totals_until(books, "2026-05-01") == ["200.00"]


def test_dates_are_the_customers(books):
    books.customer(timezone="Europe/Berlin")
    books.contract(first() + phase("2026-11-01", "seats = 20"))
    assert [p.start for p in phases(books)] == [at("2026-03-31T22:00Z"), at("2026-10-31T23:00Z")]


def test_phases_that_were_billed_elsewhere_are_not_prorated_again(books):
    books.move_to("2026-05-20")
    books.contract(
        "billed_through = 2026-06-01"
        + first()
        + phase("2026-05-10", "seats = 20", 'discounts = [{ percent = "10", on = "fees" }]')
        + phase("2026-05-22", "seats = 51")
    )
    # 31 more seats for 10 of May's 31 days, and 51 for June, each less 10%.
    assert totals_until(books, "2026-06-01") == ["549.00"]


def test_a_pause_stops_fees_and_the_minimum_but_not_usage(books):
    pause = "pauses = [{ start = 2026-04-16, end = 2026-06-01 }]"
    books.contract(pause + first('minimum = { amount = "30.00" }'))
    books.use(700, "2026-05-10")
    # April: half the seats come back, and half the minimum is owed.
    assert totals_until(books, "2026-06-01") == ["100.00", "-50.00", "15.00", "107.00"]


def test_renewals_raise_the_contracts_own_prices_and_minimum(books):
    books.contract(
        'committed_until = 2026-05-01\nrenewal = { months = 1, uplift_percent = "5" }'
        + first('seat_price = "7.00"', 'minimum = { amount = "10.00" }')
        + 'usage.envelopes = { price = "0.05" }'
        + phase("2026-07-01", 'seat_price = "6.00"')
    )
    books.use(1000, "2026-05-10")
    assert totals_until(books, "2026-08-01") == [
        "70.00",
        "83.50",  # 10 x 7.35 + 10.00
        "129.70",  # 10 x 7.72 + 1000 x 0.0525
        "71.03",  # 10 x 6.00 + 11.03
        "74.58",  # 10 x 6.30 + 11.58
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("committed_until = 2026-07-01" + first(PER_PHASE), ["300.00 2026-04-01 2026-07-01"]),
        (
            "committed_until = 2026-07-01\npauses = [{ start = 2026-05-01 }]" + first(PER_PHASE),
            ["300.00 2026-04-01 2026-07-01"],
        ),
        (
            first(PER_PHASE) + phase("2026-07-01"),
            ["300.00 2026-04-01 2026-07-01", "300.00 2026-07-01 2026-10-01"],
        ),
        (
            'committed_until = 2026-07-01\nrenewal = { months = 3, uplift_percent = "10" }'
            + first(PER_PHASE),
            ["300.00 2026-04-01 2026-07-01", "330.00 2026-07-01 2026-10-01"],
        ),
    ],
)
def test_a_minimum_per_phase_covers_a_definite_time(books, text, expected):
    books.contract(text)
    assert spans(books)[:2] == expected


def test_an_inherited_minimum_per_phase_is_pointed_out(books):
    [note] = books.contract(first(PER_PHASE) + phase("2026-07-01")).contract.notes
    assert note.startswith("Phase 2 inherits a minimum per phase")


CONTRADICTIONS = [
    (first() + phase("2026-04-01"), "phases[2].start"),
    (first() + phase("1926-04-01"), "phases[2].start"),
    (phase('"soon"'), "phases[1].start"),
    (phase("2026-04-01"), "phases[1].plan"),
    (first() + phase("2027-04-01", 'plan = "gold"'), "phases[2].plan"),
    ('currency = "USD"' + first(), "phases[1].plan"),
    (first("seat = 3"), "did you mean seats?"),
    (first("addons = { support = 1 }"), "phases[1]"),
    (first("addons = { sso = 1 }") + phase("2027-04-01", 'plan = "yearly"'), "[2].addons.sso"),
    (first('addon_prices = { support = "1" }'), "phases[1].addon_prices"),
    (first('usage.calls = { price = "1" }'), "phases[1].usage.calls"),
    (first("usage.envelopes = { size = 5 }"), "phases[1].usage.envelopes"),
    (
        first("usage.envelopes.included = 5") + phase("2027-04-01", 'plan = "pro"'),
        "phases[2].usage.envelopes",
    ),
    (first('discounts = [{ percent = "120", on = "all" }]'), "discounts[1].percent"),
    (first('discounts = [{ percent = "1", amount = "1", on = "all" }]'), "discounts[1]"),
    (first('minimum = { amount = "0.001" }'), "phases[1].minimum.amount"),
    (first(PER_PHASE), "phases[1].minimum"),
    (first(PER_PHASE) + phase("2026-04-03"), "phases[2].minimum"),
    ("committed_until = 2029-04-01\nrenewal = {}" + first(PER_PHASE), "phases[1].minimum"),
    (first('clear = ["minimum"]'), "phases[1].clear"),
    (first() + phase("2027-04-01", 'clear = ["plan"]'), "phases[2].clear"),
    ("committed_until = 2026-04-01" + first(), "committed_until"),
    ("renewal = { months = 12 }" + first(), "renewal"),
    ("committed_until = 2027-04-01\nrenewal.uplift_percent = 5" + first(), "uplift_percent"),
    ("committed_until = 2027-04-01\nrenewal.notice_days = 400" + first(), "notice_days"),
    ("pauses = [{ start = 2026-05-01, end = 2026-05-01 }]" + first(), "pauses[1].end"),
    ("pauses = [{ start = 2026-05-01 }, { start = 2026-06-01 }]" + first(), "pauses[2].start"),
]


def test_a_contradiction_is_refused_by_its_key_and_stores_nothing(books):
    for text, key in CONTRADICTIONS:
        with pytest.raises(InvalidInputError, match=re.escape(key)):
            books.contract(text)
    assert books.sql("SELECT id FROM subscriptions") == []
    with pytest.raises(NotFoundError):
        view(books)


def test_the_printed_file_is_the_same_contract(books):
    name = 'a \\"b\\" \\\\ é\\u202e'
    tiers = '[{ up_to = 5, price = "1.50" }, { flat = 2 }]'
    books.contract(
        f'po_number = "{name}"\ncommitted_until = 2027-04-01T10:00:00Z\nrenewal = {{}}'
        + first("seat_price = 7.5", "addons = {}", "discounts = []")
        + f'usage.envelopes = {{ model = "graduated", tiers = {tiers} }}'
        + phase('"2026-05-01"', 'clear = ["usage.envelopes"]')
    )
    printed = write_contract(view(books).file)
    assert "start = 2026-05-01\n" in printed
    assert read_contract(printed.encode()) == view(books).file
    assert books.contract(printed).effect == "unchanged"
    assert books.sql("SELECT count(*) FROM contracts") == [(1,)]


def test_a_change_by_hand_lasts_until_a_phase_names_its_key(books):
    text = first() + phase("2026-06-01", 'seat_price = "5.00"') + phase("2026-07-01", "seats = 10")
    books.contract(text)
    change(books, seats=12, when="period_end")
    change(books, addons={"sso": 1}, when="period_end")
    assert "seats 12, where it says 10, from 2026-05-01" in view(books).notes[0]
    assert books.contract(text).effect == "unchanged"
    books.contract(text + phase("2026-08-01", 'seat_price = "6.00"'))
    assert totals_until(books, "2026-08-01") == ["100.00", "270.00", "210.00", "200.00", "210.00"]


def test_a_change_by_hand_displaces_neither_a_phase_nor_its_prices(books):
    books.contract(first() + phase("2026-05-01", "seats = 20", 'seat_price = "7.00"'))
    books.sweep("2026-04-10")
    with pytest.raises(RefusedError, match="sets seats from 2026-05-01"):
        change(books, seats=15, when="period_end")
    with pytest.raises(RefusedError, match="has its own prices"):
        change(books, plan="pro")


def test_a_customers_agreed_seat_price_gives_way_to_the_contracts(books):
    agreement = PriceAgreement(plan="team", seat_price="9.00")
    books.contract(first('seat_price = "7.00"'))
    with pytest.raises(RefusedError, match="sets its seat price"):
        negotiate_price(books.engine, "acme", agreement)
    books.contract(first('seat_price = "7.00"') + phase("2026-05-01", 'clear = ["seat_price"]'))
    negotiate_price(books.engine, "acme", agreement)
    assert totals_until(books, "2026-05-01") == ["70.00", "90.00"]


def test_monthly_renewals_are_of_one_length_across_summer_time(books):
    books.customer(timezone="America/Los_Angeles")
    renewal = "committed_until = 2026-08-20\nrenewal = { months = 1 }"
    books.contract(renewal + phase("2026-07-20", 'plan = "team"', PER_PHASE))
    assert "300.00 2027-02-20 2027-03-20" in spans(books)


def test_the_audit_finds_a_phase_that_its_fees_do_not_follow(books):
    books.contract(first('seat_price = "7.00"') + phase("2026-05-01", "seats = 20"))
    books.sql("DELETE FROM terms WHERE seats = 20")
    books.sql("""UPDATE terms SET agreed = '{"seat_price": "8.00"}'""")
    books.sweep("2026-05-01")
    assert sorted(each.cause for each in audit(books.engine).violations) == [
        "From 2026-04-01T00:00:00Z, acme-team is not billed as its contract says: seat_price.",
        "From 2026-05-01T00:00:00Z, acme-team is not billed as its contract says: "
        "seat_price, seats.",
    ]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("seat_price", '"7.00"'),
        ("discounts", '[{ amount = "5.00", on = "fees" }]'),
        ("minimum", '{ amount = "50.00" }'),
    ],
)
def test_a_monthly_amount_is_not_inherited_by_a_yearly_plan(books, key, value):
    text = first(f"{key} = {value}") + phase("2026-05-01", 'plan = "yearly"')
    with pytest.raises(InvalidInputError, match=rf"phases\[2\].{key}: it is inherited"):
        books.contract(text)
    assert books.contract(f'{text}clear = ["{key}"]').applied


def test_a_base_fee_of_nothing_has_no_line(books):
    books.catalog()
    free, paid = 'base_price = "0"', 'base_price = "30.00"'
    books.contract(first(free) + phase("2026-04-16", paid) + phase("2026-06-21", free))
    assert totals_until(books, "2026-07-01") == ["100.00", "145.00", "130.00", "-10.00", "100.00"]
    assert [x for x in books.amounts() if x != "100.00"] == ["30.00", "15.00", "30.00", "-10.00"]
