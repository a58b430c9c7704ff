"""Each event takes one rate, and each rate has its own quantity, tiers, allowance and line."""

import csv
import random
import tomllib
from decimal import Decimal

import pytest

from onerater.audit.run import audit
from onerater.errors import InvalidInputError
from onerater.explain.events import events_csv
from onerater.explain.lines import explain_invoice
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from onerater.usage.corrections import replace_event, void_events
from onerater.usage.so_far import usage_so_far
from onerater.usage.tallying import tally_subscription
from tests.books import plan
from tests.console.visitor import Visitor
from tests.corrections.shorthand import reissue
from tests.dimensions.shorthand import billed, change, rates, sell, unit, use, use_the_worked_case

DE, FR, PREMIUM = "country=DE", "country=FR", "country=DE,route=premium"
WORKED = [(DE, "1000", "70.00"), (PREMIUM, "50", "6.00"), ("", "400", "22.50")]
TIERS = 'model = "graduated", tiers = [{ up_to = 100, price = "1" }, { price = "0.5" }]'
MAY, JUNE = "2026-05-01 02:00", "2026-06-01 02:00"


@pytest.fixture
def worked(books):
    sell(books, tax="19")
    books.subscribe(seats=5)
    use_the_worked_case(books)
    return books


def test_the_worked_case(worked):
    tally_subscription(worked.engine, "acme-team")
    so_far = usage_so_far(worked.engine, "acme-team")
    assert [(line.rate or "", line.quantity, line.amount) for line in so_far.lines] == WORKED
    worked.sweep(MAY)
    assert billed(worked) == WORKED
    assert [(line.description, line.unit_price) for line in worked.lines()] == [
        ("envelopes (country: DE)", "0.07"),
        ("envelopes (country: DE, route: premium)", "0.12"),
        ("envelopes", None),
    ]


def test_explain_shows_each_rates_own_events_and_allowance(worked):
    use(worked, 7, "2026-04-02", "DE other")
    worked.sweep(MAY)
    [invoice] = worked.invoices()
    german, _, rest = explain_invoice(worked.engine, invoice.number).lines
    assert (german.usage.events, german.usage.daily[1].quantity) == (2, "1007")
    assert "100, and 10 for each seat. The most in the period was 5" in " ".join(rest.summary)
    rows = csv.DictReader("".join(events_csv(worked.engine, invoice.number)).splitlines())
    assert [(r["line"], r["id"], r["properties.country"], r["properties.route"]) for r in rows] == [
        ("1", "e0001", "DE", ""),
        ("1", "e0004", "DE", "other"),
        ("2", "e0002", "DE", "premium"),
        ("3", "e0003", "FR", ""),
    ]


def test_late_and_corrected_usage_touch_only_their_own_rates(worked):
    worked.sweep(MAY)
    use(worked, 10, "2026-04-20", "DE")
    replace_event(worked.engine, "acme", "e0002", {"properties": {"country": "US"}}, "not German")
    worked.sweep(JUNE)
    assert sorted(billed(worked)[3:]) == [
        ("", "50", "4.50"),
        (DE, "10", "0.70"),
        (PREMIUM, "-50", "-6.00"),
    ]
    [correction] = [line for line in worked.lines() if line.rate == PREMIUM][1:]
    assert [(each.position, each.amount) for each in correction.corrects] == [(2, "6.00")]


@pytest.mark.parametrize(
    ("meter", "april", "may"),
    [
        ("envelopes", ("70", "14"), None),
        ("calls", ("3", "3"), None),
        ("senders", ("2", "2"), None),
        ("mailboxes", ("30", "8"), ("10", "8")),
        ("domains", ("10", "8"), ("10", "8")),
        # (30 x 15 + 10 x 15) / 30 days, and (3 x 20 + 8 x 5) / 30.
        ("gigabytes", ("20", "3.333333333333"), ("10", "8")),
    ],
)
def test_every_aggregation_counts_each_rate_apart(books, meter, april, may):
    sell(books, plan(seat_price=None, **{meter: unit(3, rates(DE=unit(2)))}))
    books.subscribe()
    for value, day, where in [
        *((30, 1, "DE"), (30, 10, "DE cheap"), (10, 16, "DE")),
        *((3, 6, "FR"), (3, 16, ""), (8, 26, "US")),
    ]:
        use(books, value, f"2026-04-{day:02}", where, meter)
    books.sweep(MAY)
    books.sweep(JUNE)
    assert billed(books) == [
        (rate, quantity, f"{Decimal(quantity) * price:.2f}")
        for month in filter(None, (april, may))
        for rate, quantity, price in zip((DE, ""), month, (2, 3), strict=True)
    ]


def test_each_rate_carries_in_its_own_reading_from_before_the_meter_had_a_price(books):
    sell(books, plan(envelopes="1"))
    books.subscribe()
    for value, day, where in [(9, 2, "DE"), (5, 3, "DE"), (7, 4, "FR")]:
        use(books, value, f"2026-04-0{day}", where, "domains")
    books.sweep("2026-05-10")
    sell(books, plan(envelopes="1", domains=unit(1, rates(DE=unit(2)))))
    books.sweep(JUNE)
    assert billed(books) == [(DE, "5", "10.00"), ("", "7", "7.00")]


def test_after_a_plan_change_a_unit_has_its_place_in_the_new_rates_running_total(books):
    first = plan("first", None, envelopes=unit(2, rates(FR=unit(3))))
    sell(books, first, plan("second", None, envelopes=unit(1, "included = 50, " + rates(DE=TIERS))))
    books.subscribe(plan="first")
    use(books, 80, "2026-04-02", "DE")
    use(books, 40, "2026-04-02", "FR")
    change(books, "2026-04-15", plan="second")
    use(books, 60, "2026-04-20", "DE")
    use(books, 30, "2026-04-20", "FR")
    books.sweep(MAY)
    # DE: 20 x 1 + 40 x 0.5. No rate: 80 x 2 before, and then 30 less the 10 still included.
    assert billed(books) == [(DE, "60", "40.00"), (FR, "40", "120.00"), ("", "110", "180.00")]
    # Without the early 80, the later 60 are all in the first tier.
    void_events(books.engine, "acme", ["e0001"], "a test")
    books.sweep(JUNE)
    assert sorted(billed(books)[3:]) == [("", "-80", "-160.00"), (DE, "0", "20.00")]


@pytest.mark.parametrize("meter", ["senders", "mailboxes", "domains", "gigabytes"])
def test_the_audit_and_explain_agree_on_any_history(books, meter):
    prices = [unit(2, rates(FR=TIERS, FR_a=unit(5))), unit(1, rates(DE=TIERS, FR=unit(3)))]
    sell(books, *(plan(f"p{n}", None, **{meter: price}) for n, price in enumerate(prices)))
    books.subscribe(plan="p0")
    change(books, "2026-04-15", plan="p1")
    dice = random.Random(meter)
    for sweep_at in (MAY, JUNE):
        for _ in range(12):
            where = dice.choice(["", "DE", "DE a", "FR", "FR a", "US"])
            use(books, dice.randrange(200), f"2026-04-{dice.randrange(1, 30, 7):02}", where, meter)
        books.sweep(sweep_at)
        void_events(books.engine, "acme", ["e0002", "e0007"], "a test")
    assert len({rate for rate, *_ in billed(books)}) >= 3


def test_a_billed_period_keeps_the_rates_of_its_catalog_version(worked):
    worked.move_to("2026-04-20")
    sell(worked, plan(seat_price=None, envelopes=unit(1, rates(FR=unit(2)))), tax="19")
    worked.sweep(MAY)
    for day in ("2026-04-25", "2026-05-25"):
        use(worked, 100, day, "DE")
        use(worked, 100, day, "FR")
    worked.sweep(JUNE)
    assert billed(worked) == [
        *WORKED,
        *((DE, "100", "7.00"), ("", "100", "9.00")),
        *((FR, "100", "200.00"), ("", "100", "100.00")),
    ]


@pytest.mark.parametrize(
    ("keys", "lines"),
    [
        ({"price": "0.02"}, [*WORKED[:2], ("", "400", "5.00")]),
        ({"model": "package", "size": 100, "price": 1}, [*WORKED[:2], ("", "400", "3.00")]),
        ({"included_per_seat": 0}, [*WORKED[:2], ("", "400", "27.00")]),
        ({"rates": []}, [("", "1450", "117.00")]),
        (
            {"rates": [{"where": {"country": "FR"}, "model": "unit", "price": 1}]},
            [(FR, "400", "400.00"), ("", "1050", "81.00")],
        ),
    ],
)
def test_an_agreement_changes_only_the_keys_that_it_names(worked, keys, lines):
    agreement = PriceAgreement(plan="team", meter="envelopes", usage_price=keys)
    negotiate_price(worked.engine, "acme", agreement)
    worked.sweep(MAY)
    assert billed(worked) == lines


def test_an_agreed_rate_must_name_a_dimension(worked):
    keys = {"rates": [{"where": {"land": "FR"}, "model": "unit", "price": 1}]}
    agreement = PriceAgreement(plan="team", meter="envelopes", usage_price=keys)
    with pytest.raises(InvalidInputError, match=r"rates\[1\].where.land: the meter has no such"):
        negotiate_price(worked.engine, "acme", agreement)


def test_the_allowance_is_for_the_most_seats_in_the_period(books):
    german = unit(2, "included_per_seat = 1")
    sell(books, plan(envelopes=unit(1, "included_per_seat = 10, " + rates(DE=german))))
    books.subscribe(seats=2)
    change(books, "2026-04-10", seats=8)
    change(books, "2026-04-20", seats=3)
    for day in ("2026-04-02", "2026-05-02"):
        use(books, 100, day)
        use(books, 100, day, "DE")
    books.sweep(MAY)
    books.sweep(JUNE)
    assert [amount for *_, amount in billed(books)] == ["184.00", "20.00", "194.00", "70.00"]


def test_the_audit_catches_usage_that_was_billed_at_another_rate(worked):
    worked.sweep(MAY)
    worked.sql("ALTER TABLE events DISABLE TRIGGER events_are_final")
    worked.sql("UPDATE events SET properties = properties - 'route'")
    assert [(each.kind, each.amount) for each in audit(worked.engine).violations] == [
        ("audit_usage_price", "3.50"),
        ("audit_usage_price", "6.00"),
    ]


def test_the_audit_catches_an_allowance_for_the_wrong_seats(worked):
    worked.sweep(MAY)
    worked.sql("ALTER TABLE terms DISABLE TRIGGER USER")
    worked.sql("UPDATE terms SET seats = 6")
    assert [(v.kind, v.amount) for v in audit(worked.engine).violations] == [
        ("audit_usage_price", "0.90")
    ]


def test_a_phase_brings_its_own_rates_from_its_start(books):
    sell(books, plan(envelopes=unit(1, rates(DE=TIERS, FR=unit(3)))))
    books.contract(f"""
        [[phases]]
        start = 2026-04-01
        plan = "team"
        seats = 2
        usage.envelopes = {{ included_per_seat = 5 }}
        [[phases]]
        start = 2026-04-16
        usage.envelopes = {{ {rates(DE=unit("0.25"))} }}
    """)
    for day in ("2026-04-02", "2026-04-20"):
        for country in ("DE", "FR"):
            use(books, 120, day, country)
    books.sweep(MAY)
    # DE: 110, then 120 x 0.25. FR: 120 x 3, and then it has no rate, and has used the allowance up.
    assert billed(books) == [(DE, "240", "140.00"), (FR, "120", "360.00"), ("", "120", "120.00")]


def test_a_phase_that_changes_one_price_does_not_cut_the_others(books):
    volume = TIERS.replace("graduated", "volume")
    sell(books, plan(envelopes=unit(1, rates(DE=volume))))
    books.contract("""
        [[phases]]
        start = 2026-04-01
        plan = "team"
        [[phases]]
        start = 2026-04-16
        usage.envelopes = { price = "2" }
    """)
    use(books, 100, "2026-04-02", "DE")
    use(books, 10, "2026-04-20", "DE")
    books.sweep(MAY)
    assert billed(books) == [(DE, "110", "55.00")]


def test_a_discount_from_mid_period_follows_each_rates_cost(worked):
    worked.contract("""
        [[phases]]
        start = 2026-04-01
        plan = "team"
        seats = 5
        [[phases]]
        start = 2026-04-03
        discounts = [{ percent = "10", on = "usage" }]
    """)
    worked.sweep(MAY)
    assert billed(worked) == [*WORKED, ("", "-1", "-2.85")]


def test_a_credit_note_counts_against_its_own_rates_correction_only(worked):
    worked.sweep(MAY)
    credit = NewCreditNote(lines=[{"position": 2, "amount": "4.00"}])
    assert issue_credit_note(worked.engine, "INV-000001", credit).lines[0].rate == PREMIUM
    reissue(worked, "INV-000001", po_number="PO-1")
    void_events(worked.engine, "acme", ["e0001", "e0002"], "a test")
    worked.sweep(JUNE)
    assert billed(worked)[-2:] == [(DE, "-1000", "-70.00"), (PREMIUM, "-50", "-2.00")]


def test_rates_are_agreed_in_the_console(worked):
    console = Visitor(worked.engine).join()
    form = console.open("/customer/usage-price", id="acme")
    for rates_typed, fault in [("DE 0.05", "as in country=DE"), ("country=DE: x", "plain number")]:
        assert fault in console.press(form, "Preview", rates=rates_typed).text
    typed = {"rates": "country=DE: 0.05\r\n", "included_per_seat": "0"}
    assert "country=DE: €0.05 each" in console.confirm(form, "Agree price", **typed).text
    worked.sweep(MAY)
    assert billed(worked) == [(DE, "1050", "52.50"), ("", "400", "27.00")]


def test_a_phases_rate_must_name_a_dimension(books):
    sell(books)
    with pytest.raises(InvalidInputError, match=r"usage.envelopes.rates\[1\].where.land"):
        books.contract("""
            [[phases]]
            start = 2026-04-01
            plan = "team"
            usage.envelopes.rates = [{ where = { land = "DE" }, model = "unit", price = "1" }]
        """)


def test_a_contract_with_rates_is_printed_back_and_uplifted(books, cli):
    sell(books)
    books.contract(f"""
        committed_until = 2026-05-01
        renewal = {{ months = 1, uplift_percent = "10" }}
        [[phases]]
        start = 2026-04-01
        plan = "team"
        usage.envelopes = {{ included_per_seat = 1, {rates(DE=TIERS, DE_premium=unit(2))} }}
    """)
    printed = tomllib.loads(cli("contracts", "show", "acme-team").out)
    assert [rate["where"] for rate in printed["phases"][0]["usage"]["envelopes"]["rates"]] == [
        {"country": "DE"},
        {"country": "DE", "route": "premium"},
    ]
    for day, sweep_at in (("2026-04-02", MAY), ("2026-05-02", JUNE)):
        use(books, 10, day, "DE premium")
        books.sweep(sweep_at)
    assert billed(books) == [(PREMIUM, "10", "20.00"), (PREMIUM, "10", "22.00")]
