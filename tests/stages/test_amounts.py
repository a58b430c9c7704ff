"""Usage prices, discounts and minimums come to the amounts that are worked out by hand."""

import pytest

from tests.books import plan
from tests.corrections.shorthand import assert_sound, cancel, correct
from tests.stages.shorthand import FIFTH_OFF, MINIMUM, billed_at, for_period, phase, sign, void

VOLUME = 'model = "volume", tiers = [{ up_to = 100, price = "1" }, { price = "0.5" }]'


def test_late_usage_under_a_minimum_costs_only_what_exceeds_it(books):
    sign(books, MINIMUM)
    books.use(800, "2026-04-03")
    books.use(700, "2026-04-03", "texts")
    first = [("usage", "800.00"), ("usage", "700.00"), ("shortfall", "500.00")]
    assert billed_at(books, "2026-05-01") == first
    books.use(300, "2026-04-04")
    may = ("shortfall", "2000.00")
    late = [("late_usage", "300.00"), ("shortfall", "-300.00")]
    assert billed_at(books, "2026-06-01") == [*late, may]
    books.use(400, "2026-04-05")
    late = [("late_usage", "400.00"), ("shortfall", "-200.00")]
    assert billed_at(books, "2026-07-01") == [*late, may]
    assert for_period(books) == {"usage": "2200.00"}
    assert_sound(books)


def test_the_shortfall_is_measured_after_the_discount(books):
    sign(books, MINIMUM + FIFTH_OFF, tax="19")
    books.use(2400, "2026-04-03")
    lines = [("usage", "2400.00"), ("usage_discount", "-480.00"), ("shortfall", "80.00")]
    assert billed_at(books, "2026-05-01") == lines
    assert books.totals() == ["2380.00"]
    assert_sound(books)


def test_a_minimum_is_billed_for_a_plan_that_prices_no_usage(books):
    sign(books, MINIMUM, plans=[plan()])
    assert billed_at(books, "2026-05-01") == [("seats", "10.00"), ("shortfall", "2000.00")]
    assert_sound(books)


def test_a_trial_has_no_minimum(books):
    sign(books, MINIMUM, top="trial_days = 14")
    assert billed_at(books, "2026-05-14") == []
    assert billed_at(books, "2026-05-15") == [("shortfall", "2000.00")]
    assert_sound(books)


def test_a_period_cut_short_prorates_its_minimum_and_its_amount_off(books):
    sign(books, MINIMUM + 'discounts = [{ amount = "30.00", on = "usage" }]')
    books.sweep("2026-06-01")
    books.use(100, "2026-06-01")
    cancel(books, "2026-06-11")
    owed = {"usage": "100.00", "discount": "-10.00", "shortfall": "576.67"}
    assert for_period(books, "2026-06-01") == owed
    assert_sound(books)


@pytest.mark.parametrize(
    ("discounts", "used", "off"),
    [
        ('{ amount = "100.00", on = "usage" }', 70, "-70.00"),
        ('{ percent = "100", on = "all" }', 70, "-70.00"),
        ('{ percent = "50", on = "usage" }, { amount = "10", on = "usage" }', 100, "-60.00"),
        ('{ amount = "10", on = "usage" }, { percent = "50", on = "usage" }', 100, "-55.00"),
        ('{ percent = "20", on = "fees" }', 100, None),
    ],
)
def test_discounts_apply_in_order_and_never_exceed_the_usage(books, discounts, used, off):
    sign(books, f"discounts = [{discounts}]")
    books.use(used, "2026-04-03")
    books.sweep("2026-05-01")
    assert for_period(books).get("discount") == off
    assert_sound(books)


def test_a_discount_is_rounded_once_for_the_period(books):
    sign(books, 'discounts = [{ percent = "10", on = "usage" }]', envelopes="0.01", texts="0.01")
    books.use(5, "2026-04-03")
    books.use(5, "2026-04-03", "texts")
    books.sweep("2026-05-01")
    books.use(4, "2026-04-04")
    books.sweep("2026-06-01")
    assert for_period(books) == {"usage": "0.14", "discount": "-0.01"}
    assert_sound(books)


def test_a_phases_price_changes_only_the_keys_that_it_names(books):
    listed = 'model = "unit", price = "1", included = 100'
    sign(books, 'usage.envelopes = { price = "0.5" }', envelopes=listed)
    books.use(300, "2026-04-03")
    assert billed_at(books, "2026-05-01") == [("usage", "100.00")]
    assert_sound(books)


def test_a_phase_in_mid_period_prices_and_discounts_its_own_stretch(books):
    second = 'usage.envelopes = { price = "0.5" }\nusage.domains = { price = "2" }\n'
    sign(books, phase("2026-04-16", second + FIFTH_OFF + MINIMUM), envelopes="1", domains="1")
    books.use(100, "2026-04-03")
    books.use(10, "2026-04-03", "domains")
    books.use(200, "2026-04-20")
    books.sweep("2026-05-01")
    assert for_period(books) == {"usage": "220.00", "discount": "-24.00", "shortfall": "804.00"}
    assert_sound(books)


@pytest.mark.parametrize("is_first", [True, False])
def test_a_percentage_is_not_inflated_or_reversed_when_a_volume_price_falls(books, is_first):
    before, after = (FIFTH_OFF, "discounts = []") if is_first else ("", FIFTH_OFF)
    sign(books, before + phase("2026-04-16", after), envelopes=VOLUME, texts="1")
    books.use(100, "2026-04-03")
    books.use(20, "2026-04-20")
    books.use(50, "2026-04-20", "texts")
    books.sweep("2026-05-01")
    # The envelopes cost 60.00 in the end, all from the first phase. The texts are the second's.
    assert for_period(books) == {"usage": "110.00", "discount": "-12.00" if is_first else "-10.00"}
    assert_sound(books)


def test_a_phase_that_leaves_a_price_alone_does_not_change_what_it_comes_to(books):
    sign(books, phase("2026-04-16", MINIMUM), envelopes=VOLUME)
    books.use(100, "2026-04-03")
    books.use(20, "2026-04-20")
    books.sweep("2026-05-01")
    assert for_period(books) == {"usage": "60.00", "shortfall": "940.00"}
    assert_sound(books)


def test_a_phases_minimum_is_settled_with_its_last_period(books):
    year = 'minimum = { amount = "12000.00", per = "phase" }\n'
    sign(books, year + phase("2027-04-01", 'clear = ["minimum"]'))
    for month in range(3, 15):
        books.sweep(day := f"{2026 + month // 12}-{month % 12 + 1:02}-28")
        books.use(900, day)
    assert set(books.totals()) == {"900.00"}
    assert billed_at(books, "2027-04-01") == [("usage", "900.00"), ("shortfall", "1200.00")]
    books.use(500, "2026-06-03")
    void(books, "e0001")
    books.sweep("2027-05-01")
    assert for_period(books, "2027-03-01") == {"usage": "900.00", "shortfall": "1600.00"}
    assert books.billed() == 12000
    assert_sound(books)


def test_phases_that_share_a_period_each_count_their_own_part_of_it(books):
    terms = 'minimum = { amount = "1000.00", per = "phase" }\n'
    terms += phase("2026-05-16", 'minimum = { amount = "3000.00", per = "phase" }\n' + FIFTH_OFF)
    sign(books, terms + phase("2026-08-01", 'clear = ["minimum"]'))
    for value, day in [(300, "04-03"), (200, "05-03"), (500, "05-20"), (1000, "06-03")]:
        books.sweep(f"2026-{day}T12:00" if day > "04-30" else None)
        books.use(value, f"2026-{day}")
    books.sweep("2026-07-01")
    books.sweep("2026-08-01")
    assert for_period(books, "2026-05-01")["shortfall"] == "500.00"
    assert for_period(books, "2026-07-01") == {"shortfall": "1800.00"}
    correct(books, "e0003", 1000)
    books.sweep("2026-09-01")
    assert for_period(books, "2026-05-01")["shortfall"] == "500.00"
    assert for_period(books, "2026-07-01") == {"shortfall": "1400.00"}
    assert_sound(books)


@pytest.mark.parametrize(("end", "owed"), [("2026-05-01", 300), ("2026-05-11", 400)])
def test_an_end_prorates_a_phases_minimum(books, end, owed):
    terms = 'minimum = { amount = "910.00", per = "phase" }\n'
    sign(books, terms + phase("2026-07-01", 'clear = ["minimum"]'))
    books.use(100, "2026-04-03")
    books.sweep("2026-05-01")
    cancel(books, end)
    assert books.billed() == owed
    assert_sound(books)


def test_a_phase_that_changes_other_terms_leaves_the_discount_as_it_was(books):
    both = 'discounts = [{ amount = "100", on = "usage" }, { percent = "10", on = "usage" }]\n'
    sign(books, both + phase("2026-04-16", "seats = 2"))
    books.use(1000, "2026-04-03")
    assert billed_at(books, "2026-05-01") == [("usage", "1000.00"), ("usage_discount", "-190.00")]
    assert_sound(books)
