from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from onerater.api.routes import invoices
from onerater.web.idempotency import forget_old_replies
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


def test_a_failure_after_commit_never_runs_again(api, books, monkeypatch):
    really_issue = invoices.issue_one_off_invoice

    def lose_the_answer(*arguments):
        really_issue(*arguments)
        raise psycopg.OperationalError("the connection is lost")

    monkeypatch.setattr(invoices, "issue_one_off_invoice", lose_the_answer)
    assert issue(api).status_code == 503
    assert issue(api).json()["code"] == "outcome_unknown"
    assert books.totals() == ["100.00"]


def test_a_server_killed_between_the_work_and_its_reply_never_runs_it_again(
    api, api_key, books, engine, serve
):
    server = serve("--no-worker")
    with ThreadPoolExecutor() as threads, engine.db.transaction() as holding_replies:
        with engine.db.transaction() as holding_work:
            holding_work.execute("LOCK TABLE invoices")
            threads.submit(issue, server.client(api_key))
            eventually(lambda: someone_waits(books))
            holding_replies.execute("SELECT FROM idempotency_keys FOR UPDATE")
        eventually(lambda: books.totals() and someone_waits(books))
        server.kill()
        # Otherwise PostgreSQL would finish the statement that the server had already sent.
        books.sql(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )
    assert issue(api).json()["code"] == "outcome_unknown"
    assert books.totals() == ["100.00"]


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
