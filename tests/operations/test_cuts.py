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
# The time grows with the square of the statements, so only the slow tests cut these at every one.
_LONG = [17, pytest.param(1, marks=pytest.mark.slow)]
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

    def cut_ever_later(self, send, step):
        """Sends until an attempt commits; those before it must leave nothing. Each one fails."""
        for statements in count(1, step):
            self.statements_left = statements
            send()
            assert self.statements_left is None, "it was never cut"
            if self.has_committed:
                assert statements > 8
                return


@pytest.fixture
def cutting(books, monkeypatch):
    """Cuts `send` until it commits, and gives the activity and the messages that came of it."""

    def cut(send, step=1):
        listener, [(last,)] = Listener(books.engine), books.sql("SELECT max(id) FROM activity")
        with books.engine.db.connect_apart() as monitor, monkeypatch.context() as patches:
            Knife(monitor, patches).cut_ever_later(send, step)
        actions = books.sql("SELECT action FROM activity WHERE id > %s", [last])
        return [action for (action,) in actions], sorted(listener.heard())

    return cut


@pytest.fixture
def request_cut(books, api, cutting):
    """Gives the activity, the messages, and the reply to a retry after the last cut."""

    def cut(path, body, step=1):
        def send():
            return api.post(f"/v1{path}", json=body, headers={"Idempotency-Key": "k"})

        def fail():
            assert send().status_code == 503

        effects, committed, retry = cutting(fail, step), books.sql(_STATE), send()
        assert retry.is_success and retry.headers["idempotent-replayed"] == "true"
        assert books.sql(_STATE) == committed
        assert audit(books.engine).violations == []
        return *effects, retry.json()

    return cut


@pytest.fixture
def operator(books, monkeypatch):
    monkeypatch.setattr(users, "_hasher", PasswordHasher(1, memory_cost=8, parallelism=1))
    return Visitor(books.engine).join()


@pytest.fixture
def form_cut(books, operator, cutting):
    """Gives the activity, the messages, and the page for a retry after the last cut."""

    def cut(shown, button, step=1):
        address, values = shown.form(button)

        def fail():
            assert operator.http.post(address, data=values).status_code == 503

        effects, committed = cutting(fail, step), books.sql(_STATE)
        retry = Shown(operator.http.post(address, data=values))
        assert "changed nothing more" in retry.text and books.sql(_STATE) == committed
        return *effects, retry.text

    return cut


def test_a_one_off_invoice(books, request_cut):
    actions, heard, reply = request_cut("/invoices", ONE_OFF)
    assert (actions, heard) == (["one-off invoice issued"], ["invoice.issued INV-000002"])
    assert (reply["number"], books.totals()) == ("INV-000002", ["100.00", "100.00"])


def test_a_payment(books, request_cut):
    actions, heard, reply = request_cut("/payments", {"amount": "100", "invoices": ["INV-000001"]})
    assert (actions, heard) == (["payment recorded"], ["invoice.paid INV-000001"])
    assert books.sql("SELECT id, amount FROM payments") == [(reply["id"], 100)]


@pytest.mark.parametrize("step", _LONG)
def test_a_cancellation_that_parks_an_event_and_raises_a_final_invoice(books, request_cut, step):
    path = "/subscriptions/acme-team/cancel"
    actions, heard, reply = request_cut(path, {"when": "2026-04-10"}, step)
    assert (actions, heard) == (["canceled"], ["invoice.issued INV-000002", CHANGED, ENDED])
    assert (reply["issued"], reply["usage_parked"][0]["events"]) == (["INV-000002"], 1)
    assert books.totals() == ["100.00", "5.00"]


def test_a_payment_by_form(books, operator, form_cut):
    actions, heard, _ = form_cut(operator.open("/invoice/pay", id="INV-000001"), "Record payment")
    assert (actions, heard) == (["payment recorded"], ["invoice.paid INV-000001"])
    assert books.sql("SELECT amount FROM payments") == [(100,)]


@pytest.mark.parametrize("step", _LONG)
def test_confirming_a_credit_note_by_form(books, operator, form_cut, step):
    shown = operator.open("/invoice/credit", id="INV-000001")
    previewed = operator.press(shown, "Preview", **{"line1.amount": "5"})
    actions, heard, page = form_cut(previewed, "Issue credit note", step)
    assert (actions, heard) == (["invoice credited"], ["invoice.credited CN-000001"])
    assert "CN-000001" in page and books.totals() == ["100.00", "-5.00"]


@pytest.mark.parametrize("step", _LONG)
def test_a_change_and_its_invoice_by_command(books, cli, cutting, monkeypatch, step):
    # Opening the books anew for each cut would take most of the time.
    monkeypatch.setattr("onerater.cli.previews.open_engine", lambda: books.engine)
    change = ("subscriptions", "change", "acme-team", "--seats", 20, "--invoice-now")
    actions, heard = cutting(lambda: cli(*change, code=2), step)
    assert (actions, heard) == (["terms changed"], ["invoice.issued INV-000002", CHANGED])
    assert books.totals() == ["100.00", "50.00"]
