"""One bad row, subscription or customer is set aside by name, and the rest go on."""

import json

import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.billing import preview
from onerater.changes import creation
from onerater.moves.cards import start_card_collection
from onerater.stripe.findings.invoices import UNUSABLE
from onerater.stripe.findings.refresh import report_unusable
from onerater.stripe_sync.reconcile import reconcile
from onerater.usage import waiting
from onerater.usage.inbox import drain_inbox
from onerater.usage.listing import list_rejected
from tests.frames import run_command


def inbox_row(id="good", value="7", time="2026-04-02"):
    fields = json.dumps({"id": id, "customer": "acme", "meter": "envelopes", "time": time})
    return f'{fields[:-1]}, "value": {value}}}'


def post(books, *rows):
    for row in rows:
        books.sql("INSERT INTO event_inbox (event) VALUES (%s)", [row])


def on_inserting(books, table, condition, statement):
    """Makes the database itself fail, or dawdle, on some rows."""
    books.sql(f"""
        CREATE FUNCTION trouble() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN {statement}; RETURN NEW; END $$;
        CREATE TRIGGER trouble BEFORE INSERT ON {table} FOR EACH ROW WHEN ({condition})
            EXECUTE FUNCTION trouble()
    """)


def findings(books, kind):
    refresh_findings(books.engine)
    query = "SELECT cause FROM findings WHERE kind = %s AND cleared_at IS NULL"
    return [row.cause for row in books.sql(query, [kind])]


POISON = [
    (inbox_row("exponent", "1e9999999999999999999"), "too long or too large"),
    (inbox_row("digits", "9" * 5000), "too long or too large"),
    (inbox_row("nested", "[" * 5000 + "]" * 5000), "nested too deeply"),
    (inbox_row("long", f'"{"1" * 200_000}"'), "longer than 100,000 bytes"),
    (inbox_row("nul\0"), "id must be text"),
    (inbox_row("surrogate", time="\ud800\0"), "time"),
    (inbox_row("unstorable"), "could not be stored"),
]


def test_poisoned_rows_of_the_inbox_are_rejected_and_the_rest_billed(books):
    books.catalog()
    books.subscribe()
    on_inserting(books, "events", "NEW.id = 'unstorable'", "RAISE 'no'")
    post(books, inbox_row("first"), *(row for row, _ in POISON), inbox_row("last", "100"))
    books.sweep("2026-05-01")
    assert [line.quantity for line in books.lines("usage")] == ["107"]
    rejected = list_rejected(books.engine).items
    for (row, words), kept in zip(POISON, rejected, strict=True):
        assert kept.event == row and words in kept.reason
    assert "7 events" in findings(books, "rejected_events")[0]


def test_a_poisoned_row_keeps_no_usage_from_stripe(stripe_books):
    stripe_books.catalog()
    stripe_books.subscribe_in_stripe()
    post(stripe_books, POISON[0][0], inbox_row(value="100"))
    stripe_books.move_to("2026-05-01T02:00:00Z")
    assert stripe_books.amounts("usage") == ["1.00"]


def test_a_full_disk_rejects_no_event(books):
    books.catalog()
    on_inserting(books, "events", "true", "RAISE disk_full")
    post(books, inbox_row())
    with pytest.raises(Exception, match="disk_full"):
        drain_inbox(books.engine)
    books.sql("DROP FUNCTION trouble CASCADE")
    assert drain_inbox(books.engine) == 1
    assert list_rejected(books.engine).items == []


def test_a_subscription_that_outlasts_the_statement_timeout_is_named_and_set_aside(books):
    books.catalog()
    for name in ("heavy", "light"):
        books.subscribe(name, customer=name)
    on_inserting(books, "invoices", "NEW.customer = 'heavy'", "PERFORM pg_sleep(60)")
    [(database,)] = books.sql("SELECT current_database()")
    books.sql(f"ALTER DATABASE {database} SET statement_timeout = '2s'")
    ran = run_command(books.engine.settings, books.engine.clock, "sweep", "--json", code=1)
    [aside] = ran.json["set_aside"]
    assert aside["subscription"] == "heavy" and "statement timeout" in aside["reason"]
    assert [invoice.customer for invoice in books.invoices()] == ["light"]
    assert "heavy could not be billed" in findings(books, "set_aside")[0]
    books.sql("DROP FUNCTION trouble CASCADE")
    books.sweep(unattended=True)
    assert books.totals() == ["10.00", "10.00"]


def test_a_dry_run_names_a_subscription_that_times_out(books, monkeypatch):
    books.catalog()
    for name in ("heavy", "light"):
        books.subscribe(name, customer=name)
    draft = preview._draft

    def time_out_on_heavy(connection, engine, ids, *rest):
        if "heavy" in ids:
            connection.execute("SET LOCAL statement_timeout = 1; SELECT pg_sleep(5)")
        return draft(connection, engine, ids, *rest)

    monkeypatch.setattr(preview, "_draft", time_out_on_heavy)
    result = preview.preview_run(books.engine, None)
    assert (result.invoices, [s.subscription for s in result.set_aside]) == (1, ["heavy"])


def subscribe_without_rerouting(books, monkeypatch, *customers):
    """As when the command is killed, or is still at work."""
    for customer in customers:
        books.use(100, "2026-04-01", customer=customer)
    with monkeypatch.context() as patch:
        patch.setattr(creation, "reroute_events", lambda *arguments: None)
        for customer in customers:
            books.subscribe(customer, customer=customer)


def parked(books):
    return [row.customer for row in books.sql("SELECT customer FROM parked_events ORDER BY 1")]


def test_events_that_cannot_be_taken_up_stop_no_sweep_and_are_billed_later(books, monkeypatch):
    books.catalog()
    subscribe_without_rerouting(books, monkeypatch, "bad", "good")
    on_inserting(books, "events", "NEW.customer = 'bad'", "RAISE 'a bad page'")
    books.sweep("2026-05-01")
    assert (books.amounts("usage", customer="good"), parked(books)) == (["1.00"], ["bad"])
    [cause] = findings(books, "routing_failed")
    assert "change to bad" in cause and "a bad page" in cause
    books.sql("DROP FUNCTION trouble CASCADE")
    books.sweep("2026-06-01")
    assert books.amounts("usage", customer="bad") == ["1.00"]
    assert findings(books, "routing_failed") == []


def test_a_change_and_its_preview_take_up_only_their_own_customers_events(books, cli, monkeypatch):
    monkeypatch.setattr(waiting, "PARKED_EVENTS_FEW", 0)
    books.catalog()
    subscribe_without_rerouting(books, monkeypatch, "acme", "large")
    books.move_to("2026-04-16")
    shown = cli("subscriptions", "cancel", "acme", "--preview", "--json").json
    lines = [line for invoice in shown["invoices"] for line in invoice["lines"]]
    assert [line["amount"] for line in lines if line["kind"] == "usage"] == ["1.00"]
    cli("subscriptions", "cancel", "acme")
    books.subscribe("new", customer="new")
    assert parked(books) == ["large"]
    books.sweep()
    assert parked(books) == []


def test_a_hand_over_takes_up_only_its_own_customers_events(stripe_books, monkeypatch):
    stripe_books.catalog()
    subscribe_without_rerouting(stripe_books, monkeypatch, "large")
    stripe_books.subscribe_in_stripe()
    stripe_books.use(100, "2026-04-02")
    stripe_books.move_to("2026-05-01T02:00:00Z")
    assert (stripe_books.amounts("usage"), parked(stripe_books)) == (["1.00"], ["large"])


def test_an_unreadable_subscription_in_stripe_is_named_and_the_rest_are_reconciled(stripe_books):
    books = stripe_books
    books.catalog()
    books.is_deaf = True
    bad, good = books.subscribe_in_stripe("bad\0", "bad"), books.subscribe_in_stripe()
    books.in_stripe("POST", f"/v1/customers/{books.sim.subscription(good)['customer']}", balance=-5)
    result = reconcile(books.engine)
    assert bad in result.failures and good not in result.failures
    assert books.totals(customer="acme") == ["10.00"]
    assert books.sql("SELECT customer, balance * 100 FROM customer_credits") == [("acme", 5)]
    assert any(bad in cause for cause in findings(books, UNUSABLE))


def test_a_move_that_fails_to_begin_delays_no_other(stripe_books):
    books = stripe_books
    books.catalog()
    for name in ("bad", "good"):
        books.subscribe(name, customer=name)
    books.sweep("2026-04-12")
    for name in ("bad", "good"):
        link = start_card_collection(books.engine, name)
        books.sim.complete_checkout(link.checkout_url.rpartition("/")[2])
    on_inserting(books, "rater_moves", "NEW.subscription = 'bad'", "RAISE 'a bad page'")
    books.work("2026-04-12T01:00:00Z")
    assert books.sql("SELECT subscription FROM rater_moves") == [("good",)]
    assert "a bad page" in books.findings()["stripe_card_unused"].cause


def test_reconciling_moves_on_past_an_unreadable_subscription_once_its_events_expire(stripe_books):
    books = stripe_books
    books.catalog()
    books.is_deaf = True
    bad = books.subscribe_in_stripe("bad\0", "bad")
    books.in_stripe("DELETE", f"/v1/subscriptions/{bad}")
    with books.engine.db.connection() as connection:
        report_unusable(connection, books.engine.now(), "in_mended", "It could not be read.")
    reconcile(books.engine)
    assert "It could not be read." not in findings(books, UNUSABLE)
    books.move_to("2026-05-15")
    assert list(reconcile(books.engine).failures) == [bad]
    assert books.sql("SELECT reconciled_at FROM stripe_progress") == [(books.engine.now(),)]
    [cause] = findings(books, UNUSABLE)
    assert bad in cause
