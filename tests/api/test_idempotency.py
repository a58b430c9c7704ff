from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from onerater.api.routes import invoices
from onerater.changes.charges import issue_one_off_invoice
from onerater.errors import RefusedError
from onerater.idempotency.once import forget_old_replies
from tests.frames import client_for, eventually

KEY = {"Idempotency-Key": "k1"}
INVOICE = {
    "customer": "acme",
    "currency": "EUR",
    "lines": [{"description": "Training", "unit_price": "100"}],
}


@pytest.fixture(autouse=True)
def _customer(books):
    books.catalog()
    books.customer()


def issue(client):
    return client.post("/v1/invoices", json=INVOICE, headers=KEY)


def issuing_and_then_raising(error):
    def operation(*arguments):
        issue_one_off_invoice(*arguments)
        raise error

    return operation


def someone_waits(books):
    return books.sql(
        "SELECT 1 FROM pg_stat_activity"
        " WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )


def test_a_retry_gets_the_first_reply(api, books):
    first, second = issue(api), issue(api)
    assert (second.status_code, second.json()) == (201, first.json())
    assert second.headers["idempotent-replayed"] == "true"
    assert second.headers["content-type"] == "application/json"
    assert books.totals() == ["100.00"]


def test_a_key_is_refused_for_any_other_request(api, books):
    issue(api)
    for path, body in [("", INVOICE | {"note": "x"}), ("?preview=true", INVOICE)]:
        reply = api.post(f"/v1/invoices{path}", json=body, headers=KEY)
        assert (reply.status_code, reply.json()["code"]) == (422, "idempotency_key_reused")
    assert books.totals() == ["100.00"]


def test_a_duplicate_of_running_work_is_told_so_by_any_server(api, api_key, books, engine):
    with ThreadPoolExecutor() as threads, client_for(engine, api_key) as other:
        with engine.db.transaction() as connection:
            connection.execute("LOCK TABLE invoices")
            first = threads.submit(issue, api)
            eventually(lambda: someone_waits(books))
            assert [issue(client).json()["code"] for client in (api, other)] == ["in_progress"] * 2
        assert first.result().status_code == issue(other).status_code == 201
    assert books.totals() == ["100.00"]


def test_of_many_at_once_one_runs_and_the_rest_wait_or_get_its_reply(api, books):
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: issue(api), range(24)))
    waiting = [reply for reply in replies if reply.json().get("code") == "in_progress"]
    done = [reply for reply in replies if reply not in waiting]
    assert {reply.headers["retry-after"] for reply in waiting} <= {"1"}
    assert {(reply.status_code, reply.text) for reply in done} == {(201, issue(api).text)}
    assert sum("idempotent-replayed" not in reply.headers for reply in done) == 1
    assert books.totals() == ["100.00"]


@pytest.mark.parametrize("headers", [KEY, {}])
@pytest.mark.parametrize(
    ("error", "status"), [(psycopg.OperationalError("lost"), 503), (KeyError("bug"), 500)]
)
def test_a_failure_after_the_work_undoes_it(api, books, monkeypatch, headers, error, status):
    with monkeypatch.context() as patches:
        patches.setattr(invoices, "issue_one_off_invoice", issuing_and_then_raising(error))
        assert api.post("/v1/invoices", json=INVOICE, headers=headers).status_code == status
    assert books.totals() == []
    assert issue(api).json()["number"] == "INV-000001"


def test_a_refusal_undoes_the_work_and_is_replayed(api, books, monkeypatch):
    with monkeypatch.context() as patches:
        refusing = issuing_and_then_raising(RefusedError("Too late."))
        patches.setattr(invoices, "issue_one_off_invoice", refusing)
        assert issue(api).status_code == 409
    assert (issue(api).json()["detail"], books.totals()) == ("Too late.", [])


def test_a_request_that_cannot_be_read_uses_its_key(api):
    first, second = (api.post("/v1/invoices", json={}, headers=KEY) for _ in range(2))
    assert (first.status_code, second.text) == (422, first.text)
    assert second.headers["idempotent-replayed"] == "true"
    assert issue(api).json()["code"] == "idempotency_key_reused"


def test_a_server_killed_between_the_work_and_its_reply_leaves_nothing(
    api, api_key, books, engine, serve
):
    server = serve("--no-worker")
    with ThreadPoolExecutor() as threads, engine.db.transaction() as delaying_replies:
        delaying_replies.execute("LOCK TABLE idempotency_keys IN SHARE MODE")
        threads.submit(issue, server.client(api_key))
        eventually(lambda: someone_waits(books))
        server.kill()
    assert books.totals() == []
    reply = eventually(lambda: (sent := issue(api)).status_code != 409 and sent)
    assert (reply.json()["number"], books.totals()) == ("INV-000001", ["100.00"])
    assert "idempotent-replayed" not in reply.headers


def test_events_cut_short_may_be_sent_again(api, books):
    event = {"id": "e", "customer": "acme", "meter": "calls", "time": "2026-04-01"}
    for _ in range(2):
        assert api.post("/v1/events", json=event, headers=KEY).json()["parked"] == 1
    books.sql("UPDATE idempotency_keys SET status = NULL, body = NULL")
    assert api.post("/v1/events", json=event, headers=KEY).json()["duplicate"] == 1


def test_replies_are_kept_for_thirty_days(api, books, engine):
    issue(api)
    for time, kept in [("2026-05-01", 1), ("2026-05-01T00:00:01Z", 0)]:
        books.move_to(time)
        forget_old_replies(engine)
        assert books.sql("SELECT count(*) FROM idempotency_keys") == [(kept,)]
