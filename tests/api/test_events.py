import asyncio
import json

from onerater.api import intake
from onerater.api.metrics import Metrics
from onerater.usage.ingest import record_batches_on
from onerater.web.admission import Admission


def event(id, **more):
    return {"id": id, "customer": "acme", "meter": "envelopes", "time": "2026-04-01", **more}


def test_each_event_is_counted_under_one_heading(api, books):
    books.catalog()
    books.subscribe()
    first = api.post("/v1/events", json=event("e1", value=12))
    assert first.status_code == 200
    assert first.json() == {"accepted": 1, "duplicate": 0, "parked": 0, "rejected": []}
    batch = [event("e1", value=12), event("e2", value=1, customer="new"), event("e1", value=13)]
    reply = api.post("/v1/events", json=[*batch, event("e3", value="0.5")])
    assert reply.status_code == 422
    [rejected] = reply.json()["rejected"]
    assert reply.json() == {"accepted": 1, "duplicate": 1, "parked": 1, "rejected": [rejected]}
    assert (rejected["index"], rejected["id"]) == (2, "e1")


def test_an_impossible_value_rejects_only_its_event(api, books):
    books.catalog()
    books.subscribe()
    values = ["NaN", "-Infinity", "1e99999999999999999999", "9" * 5000, r'"\ud800"', r'"\u0000"']
    values.append("0.12345678901234567890123")
    events = (json.dumps(event(n, value="?")).replace('"?"', v) for n, v in enumerate(values))
    receipt = api.post("/v1/events", content=f"[{','.join(events)}]").json()
    assert [rejected["index"] for rejected in receipt["rejected"]] == [0, 1, 2, 3, 4, 5]
    assert books.sql("SELECT value::text FROM events") == [(values[-1],)]


def test_a_batch_past_the_limit_is_refused_whole(api, books):
    assert api.post("/v1/events", json=[event(n) for n in range(10_001)]).status_code == 413
    assert books.sql("SELECT count(*) FROM events") == [(0,)]


def test_senders_share_commits_and_one_failure_is_its_senders_alone(engine, books):
    books.sql("ALTER TABLE events ADD CHECK (id <> 'poison')")

    async def send_together(ids):
        path = intake.Intake(engine, Metrics(engine), Admission())
        answers = [path.answer(json.dumps(event(id)).encode()) for id in ids]
        return await asyncio.gather(*answers, return_exceptions=True)

    assert {status for status, _ in asyncio.run(send_together(range(50)))} == {200}
    assert books.sql("SELECT count(*), count(DISTINCT xmin::text) AS commits FROM events") == [
        (50, 1)
    ]
    before, poisoned, after = asyncio.run(send_together(["a", "poison", "b"]))
    assert (before[0], type(poisoned).__name__, after[0]) == (200, "CheckViolation", 200)


def test_single_events_do_not_queue_behind_large_batches(engine, books):
    books.catalog()
    books.subscribe()
    door = intake.Intake(engine, Metrics(engine), Admission())
    large = json.dumps([event(f"large-{n}", value=1) for n in range(200)]).encode()

    async def send_both(blocker):
        stuck = []
        for _ in range(4):
            stuck.append(asyncio.create_task(door.answer(large)))
            await asyncio.sleep(0.01)
        try:
            small = door.answer(json.dumps(event("small", value=1)).encode())
            status, _ = await asyncio.wait_for(small, 20)
            assert status == 200
            assert not any(task.done() for task in stuck)
        finally:
            blocker.rollback()
        await asyncio.gather(*stuck)

    with engine.db.connect_apart() as blocker:
        # Uncommitted, this id delays every writer of the large batches.
        blocker.execute("BEGIN")
        record_batches_on(blocker, [[event("large-0", value=1)]], engine.now())
        asyncio.run(send_both(blocker))
    door.close()
    assert books.sql("SELECT count(*) FROM events") == [(201,)]
