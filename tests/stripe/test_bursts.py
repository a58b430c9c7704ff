"""Work with Stripe reads only its own rows, however much other work there is."""

import pytest

from onerater.core.db.locks import LockFamily
from onerater.stripe.client.session import BusyError, open_session

_RENEWALS = 15
_ROWS_READ = """
    SELECT sum(pg_stat_get_tuples_returned(c.oid)) FROM pg_class c
    WHERE c.relnamespace = 'onerater'::regnamespace
      AND c.relname ~ '^(measurements|hand_over|stripe_tags)'
"""
_PLANNING = "SELECT current_setting('plan_cache_mode') AS mode, current_setting('enable_seqscan')"


@pytest.fixture
def rows_read(books, monkeypatch):
    """All the work shares one connection, since each reports its counts in its own time."""
    with open_session(books.engine) as session:
        monkeypatch.setattr(books, "engine", session.engine)

        def count():
            session.connection.execute("SELECT pg_stat_force_next_flush()")
            return session.connection.execute(_ROWS_READ).fetchone()[0]

        yield count


def test_a_renewal_reads_no_more_rows_for_coming_late_in_a_burst(books, rows_read):
    for number in range(_RENEWALS):
        books.subscribe_in_stripe(id=f"team-{number}", customer=f"customer-{number}")
        books.use(700, "2026-04-01", customer=f"customer-{number}")
    # The planner now believes that nothing is ever handed over.
    books.sql("VACUUM ANALYZE")
    books.sim.manual_webhooks = True
    for time, awaited in [("2026-05-01", "invoice.created"), ("2026-05-02", "invoice.finalized")]:
        books.move_to(time)
        costs = []
        for delivery in books.sim.pending_deliveries():
            before = rows_read()
            assert books.sim.deliver(delivery) == 200
            costs += [rows_read() - before] * (delivery.type == awaited)
        assert len(costs) == _RENEWALS
        assert 0 < min(costs[-5:]) <= max(costs[:5])


def test_a_lock_leaves_its_connection_planning_as_before_whether_won_or_not(books):
    with open_session(books.engine) as first, open_session(books.engine) as second:
        usual = first.connection.execute(_PLANNING).fetchone()
        with first.lock(LockFamily.STRIPE_EVENT, "event", wait=False):
            with first.customer_lock("customer"):
                pass
            assert first.connection.execute(_PLANNING).fetchone() == ("force_generic_plan", "off")
            with (
                pytest.raises(BusyError),
                second.lock(LockFamily.STRIPE_EVENT, "event", wait=False),
            ):
                pass
        for session in (first, second):
            assert session.connection.execute(_PLANNING).fetchone() == usual
