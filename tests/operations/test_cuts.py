"""The connection is cut after each statement of an operation, which is then sent again."""

from itertools import count

import psycopg
import pytest
from argon2 import PasswordHasher
from psycopg.pq import TransactionStatus

from onerater.access import users
from onerater.audit.run import audit
from tests.console.visitor import Shown, Visitor
from tests.outbox.listener import Listener

ONE_OFF = {
    "customer": "acme",
    "currency": "EUR",
    "lines": [{"description": "Training", "unit_price": "100"}],
}
CHANGED, ENDED = "subscription.changed acme-team", "subscription.ended acme-team"
_STATE = """
    SELECT ROW(
           (SELECT count(*) FROM invoices), (SELECT count(*) FROM ledger_entries),
           (SELECT count(*) FROM payments), (SELECT count(*) FROM terms),
           (SELECT count(*) FROM events), (SELECT max(ends_at) FROM subscriptions),
           (SELECT sum(next) FROM number_series), (SELECT count(*) FROM activity),
           (SELECT count(*) FROM outbox), (SELECT count(*) FROM idempotency_keys),
           (SELECT count(*) FROM previews WHERE is_confirmed))::text
"""


@pytest.fixture
def books(books):
    """April is billed with 100.00, and half over. The second event is dated 12 April."""
    books.catalog()
    books.subscribe(seats=10)
    books.sweep()
    books.move_to("2026-04-16")
    books.use(500, "2026-04-05")
    books.use(700, "2026-04-12")
    return books


class Knife:
    """Cuts a connection once the server has run a statement, so that its answer is lost."""

    def __init__(self, monitor, monkeypatch):
        self.monitor, self.statements_left, self.before = monitor, None, self.state(monitor)
        wait = psycopg.Connection.wait

        def wait_and_cut(connection, *arguments, **options):
            was_in_transaction = connection.pgconn.transaction_status != TransactionStatus.IDLE
            result = wait(connection, *arguments, **options)
            if self.statements_left is not None and was_in_transaction:
                self.after_statement(connection)
            return result

        monkeypatch.setattr(psycopg.Connection, "wait", wait_and_cut)

    @staticmethod
    def state(monitor):
        return monitor.execute(_STATE).fetchone()

    @property
    def has_committed(self):
        return self.state(self.monitor) != self.before

    def after_statement(self, connection):
        self.statements_left -= 1
        is_idle = connection.pgconn.transaction_status == TransactionStatus.IDLE
        if not self.statements_left or (is_idle and self.has_committed):
            self.statements_left, pid = None, connection.info.backend_pid
            connection.pgconn.finish()
            while self.monitor.execute("SELECT FROM pg_locks WHERE pid = %s", [pid]).rowcount:
                pass
            raise psycopg.OperationalError("the connection was cut")

    def cut_ever_later(self, send):
        """Sends until an attempt commits; those before it must leave nothing. Each one fails."""
        for statements in count(1):
            self.statements_left = statements
            send()
            assert self.statements_left is None, "it was never cut"
            if self.has_committed:
                assert statements > 8
                return self.state(self.monitor)


@pytest.fixture
def cutting(books, monkeypatch):
    """Cuts `send` at every statement, and gives the activity and the messages that came of it."""

    def cut(send):
        listener, [(last,)] = Listener(books.engine), books.sql("SELECT max(id) FROM activity")
        with books.engine.db.connect_apart() as monitor, monkeypatch.context() as patches:
            Knife(monitor, patches).cut_ever_later(send)
        actions = books.sql("SELECT action FROM activity WHERE id > %s", [last])
        return [action for (action,) in actions], sorted(listener.heard())

    return cut


@pytest.mark.parametrize(
    ("path", "body", "said", "action", "messages", "due"),
    [
        (
            "/invoices",
            ONE_OFF,
            {"number": "INV-000002"},
            "one-off invoice issued",
            ["invoice.issued INV-000002"],
            ["100.00", "100.00"],
        ),
        (
            "/payments",
            {"amount": "100", "invoices": ["INV-000001"]},
            {"amount": "100.00"},
            "payment recorded",
            ["invoice.paid INV-000001"],
            ["0.00"],
        ),
        (
            "/subscriptions/acme-team/cancel",
            {"when": "2026-04-10"},
            {"issued": ["INV-000002"]},
            "canceled",
            ["invoice.issued INV-000002", CHANGED, ENDED],
            ["100.00", "5.00"],
        ),
    ],
)
def test_a_request(books, api, cutting, path, body, said, action, messages, due):
    def send():
        return api.post(f"/v1{path}", json=body, headers={"Idempotency-Key": "k"})

    def fail():
        assert send().status_code == 503

    assert cutting(fail) == ([action], messages)
    committed, retry = books.sql(_STATE), send()
    assert retry.headers["idempotent-replayed"] == "true"
    assert retry.is_success and said.items() <= retry.json().items()
    assert books.sql(_STATE) == committed
    assert [invoice.amount_due for invoice in books.invoices()] == due
    assert audit(books.engine).violations == []


@pytest.mark.parametrize(
    ("path", "typed", "button", "said", "action", "message"),
    [
        ("pay", None, "Record payment", "Recorded", "payment recorded", "paid INV-000001"),
        (
            "credit",
            {"line1.amount": "5"},
            "Issue credit note",
            "CN-000001",
            "credit note issued",
            "credited CN-000001",
        ),
    ],
)
def test_a_form(books, cutting, monkeypatch, path, typed, button, said, action, message):
    monkeypatch.setattr(users, "_hasher", PasswordHasher(1, memory_cost=8, parallelism=1))
    operator = Visitor(books.engine).join()
    shown = operator.open(f"/invoice/{path}", id="INV-000001")
    address, values = (operator.press(shown, "Preview", **typed) if typed else shown).form(button)

    def fail():
        assert operator.http.post(address, data=values).status_code == 503

    assert cutting(fail) == ([action], [f"invoice.{message}"])
    committed, retry = books.sql(_STATE), Shown(operator.http.post(address, data=values))
    assert said in retry.text and "changed nothing more" in retry.text
    assert books.sql(_STATE) == committed


def test_a_command_with_no_key(books, cli, cutting, monkeypatch):
    # Opening the books anew for each cut would take most of the time.
    monkeypatch.setattr("onerater.cli.previews.open_engine", lambda: books.engine)
    change = ("subscriptions", "change", "acme-team", "--seats", 20, "--invoice-now")
    heard = ["invoice.issued INV-000002", CHANGED]
    assert cutting(lambda: cli(*change, code=2)) == (["terms changed"], heard)
    assert books.totals() == ["100.00", "50.00"]
