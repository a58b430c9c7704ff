from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.core.clock import ManualClock
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.usage.corrections import void_events
from onerater.usage.ingest import record_events
from onerater.usage.so_far import usage_so_far
from onerater.usage.tallying import tally_subscription, update_tallies
from tests.books import Books, at, plan

METERS = ["envelopes", "calls", "senders", "mailboxes", "domains", "gigabytes"]


def start(books):
    books.catalog(plan(seat_price=None, **dict.fromkeys(METERS, "1")))
    books.subscribe()
    books.move_to("2026-04-25")


def use_every_meter(books, name, day, value):
    common = {"customer": "acme", "time": at("2026-04-01") + timedelta(days=day), "value": value}
    events = [{"id": f"{name}-{meter}", "meter": meter, **common} for meter in METERS]
    assert not record_events(books.engine, events).rejected


def send_many(books):
    books.sql(
        """
        INSERT INTO events (customer, id, subscription, meter, time, received_at, value)
        SELECT 'acme', n, 'acme-team', 'envelopes', '2026-04-02', '2026-04-02', 2
        FROM generate_series(1, 50000) n
        """
    )


def shown(books):
    return {line.meter: line.quantity for line in usage_so_far(books.engine, "acme-team").lines}


def tally(books, readings_left_out=0):
    tally_subscription(books.engine, "acme-team", readings_left_out)


def recounted(books):
    def file_under(name):
        for table in ("usage_tallies", "usage_tally_arrivals"):
            books.sql(f"UPDATE {table} SET subscription = %s", [name])

    file_under("hidden")
    usage = usage_so_far(books.engine, "acme-team")
    file_under("acme-team")
    return usage


# Few days and values, so that ties, repeats and period boundaries are common.
USE = st.tuples(
    st.just("use"),
    st.sampled_from([0, 1, 5, 10, 20, 24, 29, 30, 31, 40]),
    st.sampled_from(["0", "1", "2.5", "7", "0.000000000000000001", "900"]),
)
TALLY = st.tuples(st.just("tally"), st.integers(0, 2))
OTHER = st.tuples(st.sampled_from(["void", "sweep", "sweep", "cancel"]), st.integers(0, 5))


@settings(max_examples=40)
@given(st.lists(USE, min_size=2, max_size=5), st.lists(USE | TALLY | OTHER, min_size=3, max_size=9))
def test_a_tally_and_a_recount_agree(create_database, first, then):
    with create_database() as url:
        books = Books(Engine.open(Settings(database_url=url), ManualClock(at("2026-04-01"))))
        start(books)
        sent, is_cancelled = [], False
        for index, (step, number, *value) in enumerate([*first, ("tally", 0), *then]):
            if step == "use":
                sent.append(f"e{index * 7 % 16:02}")
                use_every_meter(books, sent[-1], number, *value)
            elif step == "tally":
                tally(books, number)
            elif step == "void":
                ids = [f"{sent[number % len(sent)]}-{meter}" for meter in METERS]
                void_events(books.engine, "acme", ids, "a mistake")
            elif step == "sweep":
                books.sweep("2026-05-06")
            elif not is_cancelled:
                cancel_subscription(books.engine, "acme-team", Cancellation(when="now"))
                is_cancelled = True
            if index >= len(first):
                assert usage_so_far(books.engine, "acme-team") == recounted(books)
        books.engine.close()


def test_tallies_are_shown_and_carried_forward_but_never_billed(books):
    start(books)
    use_every_meter(books, "a", 0, 3)
    use_every_meter(books, "b", 10, 6)
    tally(books)
    books.sql("UPDATE usage_tallies SET total = total + 2592000")
    use_every_meter(books, "c", 20, 3)
    tally(books)
    use_every_meter(books, "d", 25, 3)
    assert shown(books) == {
        "envelopes": "2592015",
        "calls": "2592004",
        "senders": "2592002",
        "mailboxes": "2592003",
        "domains": "3",
        "gigabytes": "5",
    }
    books.sweep("2026-05-01")
    assert [line.quantity for line in books.lines()] == ["4", "3", "15", "4", "6", "2"]


def test_late_usage_is_shown_from_the_closed_periods_tally(books):
    start(books)
    use_every_meter(books, "a", 0, 3)
    books.sweep("2026-05-01")
    books.use(4, "2026-04-10")
    tally(books)
    assert shown(books)["envelopes"] == "4"
    books.sql("UPDATE usage_tallies SET total = total + 100 WHERE period_start = '2026-04-01'")
    assert shown(books)["envelopes"] == "104"


def test_a_busy_subscription_is_billed_after_the_others(books):
    start(books)
    books.subscribe("quiet-team", "quiet")
    books.use(1, "2026-04-02", customer="quiet")
    send_many(books)
    books.sweep("2026-05-01")
    assert [invoice.customer for invoice in books.invoices()] == ["quiet", "acme"]


def test_only_busy_subscriptions_are_tallied_and_old_tallies_are_dropped(books):
    start(books)
    books.subscribe("quiet-team", "quiet")
    books.use(1, "2026-04-02", customer="quiet")
    send_many(books)
    update_tallies(books.engine)
    tallies = "SELECT subscription, total FROM usage_tallies WHERE meter = 'envelopes'"
    assert books.sql(tallies) == [("acme-team", 100_000)]
    books.sweep("2026-06-05")
    update_tallies(books.engine)
    assert books.sql(tallies) == []
