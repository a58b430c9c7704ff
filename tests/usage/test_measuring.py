from datetime import timedelta
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.core.clock import ManualClock
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.errors import InvalidInputError, NotFoundError
from onerater.usage.corrections import replace_event, void_events
from onerater.usage.ingest import record_events
from onerater.usage.so_far import usage_so_far
from tests.books import Books, at, plan


def start(books, **usage):
    books.catalog(plan(seat_price=None, **usage))
    books.subscribe()


def quantities(books):
    return [line.quantity for line in books.lines("usage")]


@pytest.mark.parametrize(
    ("meter", "april", "may"),
    [
        ("envelopes", "700", None),
        ("calls", "3", None),
        ("senders", "3", None),
        ("mailboxes", "400", "200"),
        ("domains", "200", "200"),
        ("gigabytes", "233.333333333333", "200"),
    ],
)
def test_counters_restart_and_levels_carry_over(books, meter, april, may):
    start(books, **{meter: "1"})
    for value, day in [(200, "21"), (100, "01"), (400, "11")]:
        books.use(value, f"2026-04-{day}", meter)
    books.sweep("2026-06-01")
    assert quantities(books) == [quantity for quantity in (april, may) if quantity]


def test_an_average_is_weighted_by_time(books):
    start(books, gigabytes="1")
    books.use(100, "2026-04-01", "gigabytes")
    books.use(400, "2026-04-11", "gigabytes")
    books.sweep("2026-06-01")
    assert quantities(books) == ["300", "400"]


def test_an_average_in_a_shortened_period_divides_by_the_full_period(books):
    start(books, gigabytes="1", mailboxes="1")
    books.use(300, "2026-04-01", "gigabytes")
    books.use(9, "2026-04-01", "mailboxes")
    books.move_to("2026-04-11")
    cancel_subscription(books.engine, "acme-team", Cancellation(when="now"))
    assert quantities(books) == ["100", "9"]


@pytest.mark.parametrize("meter", ["domains", "mailboxes", "gigabytes"])
def test_at_equal_times_the_greater_event_id_wins(books, meter):
    start(books, **{meter: "1"})
    books.use(3, "2026-04-01", meter, id="b")
    books.use(5, "2026-04-01", meter, id="a")
    books.sweep("2026-05-01")
    assert quantities(books) == ["3"]


def test_a_late_reading_re_rates_every_period_it_carries_into(books):
    start(books, mailboxes="1")
    books.use(2, "2026-04-02", "mailboxes")
    books.sweep("2026-06-01")
    books.use(5, "2026-04-20", "mailboxes")
    books.sweep("2026-07-01")
    assert [(x.period_start.month, x.amount) for x in books.invoices()[-1].lines] == [
        (4, "3.00"),
        (5, "3.00"),
        (6, "5.00"),
    ]


def test_a_correction_is_credited_once_and_the_first_invoice_stays(books):
    start(books, envelopes="0.01")
    books.use(5000, "2026-04-02", id="e1")
    books.sweep("2026-05-01")
    assert replace_event(books.engine, "acme", "e1", {"value": 500}, "a zero too many")
    assert not replace_event(books.engine, "acme", "e1", {"value": 500}, "a zero too many")
    assert books.use(5000, "2026-04-02", id="e1").duplicate == 1
    books.sweep("2026-08-01")
    assert books.totals() == ["50.00", "-45.00"]
    assert books.sql("SELECT value FROM events ORDER BY revision") == [(5000,), (500,)]


def test_a_line_has_a_unit_price_only_if_that_explains_its_amount(books):
    start(books, envelopes="1.75", mailboxes='model = "unit", price = "2", included = 1')
    books.use(4, "2026-04-02", id="e1")
    books.use(4, "2026-04-02", "mailboxes")
    books.sweep("2026-05-01")
    void_events(books.engine, "acme", ["e1"], "test traffic")
    books.sweep("2026-06-01")
    assert {(line.amount, line.unit_price) for line in books.lines("usage")} == {
        ("7.00", "1.75"),
        ("6.00", None),
        ("-7.00", "1.75"),
    }


def test_a_void_needs_a_reason_and_events_that_exist(books):
    start(books, envelopes="1")
    books.use(5, "2026-04-02", id="e1")
    books.use(3, "2026-04-02", id="e2")
    with pytest.raises(InvalidInputError, match="reason"):
        void_events(books.engine, "acme", ["e1"], " ")
    with pytest.raises(NotFoundError, match="'e9'"):
        void_events(books.engine, "acme", ["e2", "e9"], "test traffic")
    assert [void_events(books.engine, "acme", ["e1"], "test traffic") for _ in "12"] == [1, 0]
    books.sweep("2026-05-01")
    assert books.totals() == ["3.00"]


def test_usage_so_far_covers_the_running_period_and_late_usage(books):
    start(books, envelopes="0.10")
    books.use(10, "2026-04-02")
    books.sweep("2026-05-02")
    books.use(5, "2026-04-03")
    books.use(30, "2026-05-01")
    usage = usage_so_far(books.engine, "acme-team")
    assert usage.amount == "3.50"
    assert [(x.quantity, x.state) for x in usage.lines] == [("5", "waiting"), ("30", "running")]


BOUNDARIES = [at(f"2026-0{month}-01") for month in (4, 5, 6, 7)]
METERS = ("envelopes", "calls", "senders", "mailboxes", "domains", "gigabytes")
TIERS = 'tiers = [{up_to = 3, price = "0.333", flat = "1"}, {price = "0.0175", flat = "0.5"}]'
PRICES = {
    'model = "unit", price = "0.0125", included = 1': lambda q: max(q - 1, 0) * Fraction("0.0125"),
    'model = "package", size = 4, price = "2.5"': lambda q: -(-q // 4) * Fraction("2.5"),
    f'model = "volume", {TIERS}': lambda q: (
        q * Fraction("0.333") + (q > 0) if q <= 3 else q * Fraction("0.0175") + Fraction("0.5")
    ),
    f'model = "graduated", {TIERS}': lambda q: (
        min(q, 3) * Fraction("0.333")
        + (q > 0)
        + (q > 3) * ((q - 3) * Fraction("0.0175") + Fraction("0.5"))
    ),
}


def quantity_of_the_whole(meter, readings, start, end):
    """`readings` are (time, id, value), in order."""
    within = [value for time, _, value in readings if start <= time < end]
    if meter in METERS[:3]:
        return {"envelopes": sum(within), "calls": len(within), "senders": len(set(within))}[meter]
    levels = {start: 0} | {max(time, start): value for time, _, value in readings if time < end}
    if meter != "gigabytes":
        return max(levels.values()) if meter == "mailboxes" else levels[max(levels)]
    day = timedelta(days=1)
    weighted = sum(levels[a] * ((b - a) // day) for a, b in pairwise([*sorted(levels), end]))
    return round(Fraction(weighted, (end - start) // day), 12)


@settings(max_examples=30)
@given(
    prices=st.tuples(*[st.sampled_from(sorted(PRICES))] * len(METERS)),
    readings=st.lists(st.tuples(st.integers(0, 90), st.integers(0, 9)), min_size=3, max_size=10),
    data=st.data(),
)
def test_however_events_arrive_the_measurements_add_up_to_the_price_of_the_whole(
    create_database, prices, readings, data
):
    readings = sorted(
        (BOUNDARIES[0] + timedelta(days=day), f"e{number:02}", value)
        for number, (day, value) in enumerate(readings)
    )
    repeats = data.draw(st.lists(st.sampled_from(readings), max_size=5))
    shuffled = data.draw(st.permutations(readings + repeats))
    arrivals = [(data.draw(st.integers(0, 3)), reading) for reading in shuffled]
    with create_database() as url:
        books = Books(Engine.open(Settings(database_url=url), ManualClock(at("2026-04-02"))))
        start(books, **dict(zip(METERS, prices, strict=True)))
        for month in range(4):
            events = [
                {"id": f"{meter}-{name}", "customer": "acme", "meter": meter}
                | {"time": time, "value": value}
                for arrival, (time, name, value) in arrivals
                for meter in METERS
                if arrival == month
            ]
            assert record_events(books.engine, events).rejected == []
            books.sweep(f"2026-0{month + 5}-01")
        lines = books.lines("usage")
        books.engine.close()

    for meter, price in zip(METERS, prices, strict=True):
        for begin, end in pairwise(BOUNDARIES):
            owed = Fraction(PRICES[price](quantity_of_the_whole(meter, readings, begin, end)))
            cents = (Decimal(owed.numerator) / owed.denominator).quantize(
                Decimal("0.01"), ROUND_HALF_UP
            )
            parts = [x.amount for x in lines if (x.meter, x.period_start) == (meter, begin)]
            assert sum(map(Decimal, parts)) == cents, (meter, begin)
