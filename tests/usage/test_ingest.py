from concurrent.futures import ThreadPoolExecutor, wait
from decimal import Decimal

import pytest

from onerater.errors import TooLargeError
from onerater.usage.ingest import BATCH_SIZE_MAX, record_batches, record_batches_on, record_events
from tests.books import METERS, at, plan

EVENT = {
    "id": "e1",
    "customer": "acme",
    "meter": "envelopes",
    "time": "2026-04-03T10:00:00Z",
    "value": 7,
}


@pytest.fixture
def acme(books):
    books.catalog(plan(seat_price=None, envelopes="1", senders="1", calls="1"))
    books.subscribe()
    return books


def counts(receipt):
    return receipt.accepted, receipt.duplicate, receipt.parked, len(receipt.rejected)


def test_an_event_counts_once_however_it_is_spelt_and_however_often_it_comes(acme):
    respelt = {**EVENT, "time": "2026-04-03T12:00:00+02:00", "value": "7.0"}
    in_seconds = {**EVENT, "time": int(at(EVENT["time"]).timestamp())}
    assert counts(record_events(acme.engine, [EVENT, respelt])) == (1, 1, 0, 0)
    assert counts(record_events(acme.engine, [in_seconds, {**EVENT, "id": "e2"}])) == (1, 1, 0, 0)
    acme.sweep("2026-05-01")
    assert acme.totals() == ["14.00"]


def test_the_same_id_with_other_content_is_rejected(acme):
    record_events(acme.engine, [EVENT])
    receipt = record_events(acme.engine, [{**EVENT, "id": "e2"}, {**EVENT, "value": 8}])
    assert counts(receipt) == (1, 0, 0, 1)
    assert (receipt.rejected[0].index, receipt.rejected[0].id) == (1, "e1")


def test_senders_racing_with_the_same_events_store_each_once(acme):
    events = [{**EVENT, "id": f"e{number}"} for number in range(200)]
    batches = [events, events[::-1], events[50:], events[:150]]
    with ThreadPoolExecutor(4) as pool:
        receipts = list(pool.map(lambda batch: record_events(acme.engine, batch), batches))
    assert sum(receipt.accepted for receipt in receipts) == 200
    assert sum(receipt.duplicate for receipt in receipts) == 500


def test_batches_under_one_commit_get_their_own_receipts(acme):
    receipts = record_batches(acme.engine, [[EVENT], [EVENT, 5], [{**EVENT, "customer": "new"}]])
    assert list(map(counts, receipts)) == [(1, 0, 0, 0), (0, 1, 0, 1), (0, 0, 1, 0)]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"time": 1775210400000}, "milliseconds for seconds"),
        ({"time": "2099-01-01T00:00:00Z"}, "in the future"),
        ({"time": 0}, "before 2000"),
        ({"time": "03/04/2026"}, "not a date"),
        ({"time": Decimal("NaN")}, "time"),
        ({"time": None}, "time is missing"),
        ({"value": float("nan")}, "not a finite number"),
        ({"value": "Infinity"}, "not a finite number"),
        ({"value": "1e30"}, "absurdly large"),
        ({"value": "1e-999999"}, "decimal places"),
        ({"value": -1}, "negative"),
        ({"value": True}, "must be a number"),
        ({"value": "12,5"}, "not a number"),
        ({"value": None}, "value is missing"),
        ({"meter": "senders", "value": "a\0"}, "characters of text"),
        ({"id": ""}, "id is missing"),
        ({"id": "\ud800"}, "id must be text"),
        ({"customer": "x" * 201}, "at most 200"),
        ({"valeu": 1}, "unknown field 'valeu'"),
    ],
)
def test_a_bad_event_is_rejected_with_its_reason_and_the_rest_are_stored(acme, fault, reason):
    receipt = record_events(acme.engine, [{**EVENT, "id": "good"}, {**EVENT, **fault}])
    assert counts(receipt) == (1, 0, 0, 1)
    assert reason in receipt.rejected[0].reason


def test_an_oversized_batch_is_refused_whole(acme):
    with pytest.raises(TooLargeError):
        record_events(acme.engine, [EVENT] * (BATCH_SIZE_MAX + 1))


def test_ids_are_only_ever_text(books):
    name = 'o\'brien\\ "and", {sons} %s 株式会社'
    books.catalog()
    books.subscribe(name, name)
    assert books.use(100, "2026-04-02", customer=name, id="a\tb\n\\N").accepted == 1
    assert books.use(100, "2026-04-02", customer=name, id="a\tb\n\\N").duplicate == 1
    books.sweep("2026-05-01")
    assert books.totals(subscription=name) == ["10.00", "11.00"]


def test_a_bare_date_is_midnight_in_the_customer_s_zone(books):
    books.catalog()
    books.customer(timezone="Asia/Tokyo")
    books.subscribe()
    books.use(1, "2026-04-02")
    assert books.sql("SELECT time FROM events") == [(at("2026-04-01T15:00:00Z"),)]


def test_a_parked_event_is_billed_once_a_subscription_can_take_it(books):
    books.catalog(plan(seat_price=None, envelopes="1"))
    assert books.use(7, "2026-04-02", id="e1").parked == 1
    books.subscribe()
    assert books.use(7, "2026-04-02", id="e1").duplicate == 1
    books.sweep("2026-06-01")
    assert (books.totals(), books.sql("SELECT * FROM parked_events")) == (["7.00"], [])


def test_an_event_waits_for_its_meter_to_enter_the_catalog(books):
    books.move_to("2026-03-01")
    books.catalog(plan(seat_price=None, envelopes="1"))
    books.subscribe()
    assert books.use("2.5", "2026-04-02", "faxes", id="e1").parked == 1
    books.use("many", "2026-04-02", "faxes")
    meters = METERS + 'faxes = { aggregation = "sum" }\n'
    books.catalog(plan(seat_price=None, envelopes="1", faxes="2"), meters=meters)
    assert books.use(Decimal("2.50"), "2026-04-02", "faxes", id="e1").duplicate == 1
    books.sweep("2026-05-01")
    assert books.totals() == ["5.00"]
    assert books.sql("SELECT reason FROM parked_events") == [("value 'many' is not a number",)]


def test_usage_of_a_meter_that_the_plan_dropped_is_parked_not_lost(books):
    books.catalog(plan(envelopes="1", calls="1"))
    books.subscribe()
    assert books.use(5, "2026-05-02").accepted == 1
    books.move_to("2026-04-10")
    books.catalog(plan(calls="1"))
    assert [books.use(1, day).parked for day in ("2026-04-20", "2026-05-20")] == [0, 1]
    books.sweep("2026-06-01")
    books.sweep()
    assert books.amounts("usage") == ["1.00"]
    assert len(books.sql("SELECT * FROM parked_events")) == 2


def test_with_two_subscriptions_the_event_must_name_one(acme):
    acme.subscribe("second")
    assert acme.use(1, "2026-04-02").parked == 1
    assert acme.use(2, "2026-04-02", subscription="second").accepted == 1
    acme.sweep("2026-05-01")
    assert [(i.subscription, i.total) for i in acme.invoices()] == [("second", "2.00")]


def test_an_event_in_flight_during_a_sweep_is_not_passed_over(acme):
    acme.move_to("2026-05-01")
    with ThreadPoolExecutor(1) as pool:
        with acme.engine.db.transaction() as slow_sender:
            record_batches_on(slow_sender, [[EVENT]], acme.engine.now())
            acme.use(100, "2026-04-04")
            sweeping = pool.submit(acme.sweep)
            waiting = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
            while not sweeping.done() and not slow_sender.execute(waiting).rowcount:
                wait([sweeping], timeout=0.01)
        sweeping.result()
    acme.sweep("2026-06-01")
    assert acme.billed() == 107


def test_a_sender_who_keeps_repeating_events_wastes_only_one_write(acme):
    with acme.engine.db.connect_apart() as connection:
        for number in range(20):
            batch = [{**EVENT, "id": f"a{number}"}, EVENT]
            record_batches_on(connection, [batch], acme.engine.now())
    # A row that is rolled back has drawn a seq all the same.
    assert acme.sql("SELECT count(*), max(seq) FROM events") == [(21, 23)]


@pytest.mark.parametrize("value", ["1E+3", "999999999999999.5", "0." + "0" * 39 + "1", "0.0001"])
def test_a_value_is_stored_exactly(acme, value):
    record_events(acme.engine, [{**EVENT, "value": value}])
    assert acme.sql("SELECT value FROM events") == [(Decimal(value),)]
