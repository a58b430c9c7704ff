"""The doctor names each fault and its remedy, and changes nothing."""

from dataclasses import replace
from datetime import timedelta

import psycopg
import pytest

from onerater.catalog.reader import read_catalog
from onerater.core.db import embedded
from onerater.core.settings import Settings
from onerater.jobs.runner import Job, run_job
from onerater.pauses.restores import begin_restore
from onerater.repricing.catalog.versions import apply_catalog
from tests.books import plan
from tests.frames import run_command

OWN_SELLER = '[seller]\nname = "Own"\ncountry = "DE"\ntax_percent = "19"\n'


def doctor(engine, **settings):
    """By name, the last check of that name."""
    ran = run_command(
        replace(engine.settings, **settings), engine.clock, "doctor", "--json", code=None
    )
    assert ran.code == any(check["status"] == "failure" for check in ran.json["checks"])
    return {c["name"]: f"{c['status']} {c['detail']} {c['remedy']}" for c in ran.json["checks"]}


def test_a_new_installation_fails_only_for_want_of_books_and_a_catalog(tmp_path, monkeypatch):
    settings = Settings(home=tmp_path / "home")
    monkeypatch.chdir(tmp_path)
    try:
        assert "There are no books" in run_command(settings, None, "doctor", code=1).out
        assert not settings.home.exists()
        assert "Applied 0001" in run_command(settings, None, "migrate").out
        assert "FAIL  catalog" in run_command(settings, None, "doctor", code=1).out
        run_command(settings, None, "init", "catalog.toml")
        run_command(settings, None, "catalog", "apply", "catalog.toml")
        said = run_command(settings, None, "doctor").out
    finally:
        embedded.stop(settings.home)
    notes = [line.split()[1] for line in said.splitlines() if line.startswith("note")]
    assert notes == ["smtp", "stripe", "seller", "worker"]
    assert "ok    durability" in said and "the example's iban and vat_id" in said


def test_indexes_that_outgrow_the_cache_are_a_note(books, monkeypatch):
    assert "cache" not in doctor(books.engine)
    monkeypatch.setattr("onerater.doctor.database._INDEXES_PER_CACHE_MAX", 1e-6)
    said = doctor(books.engine)["cache"]
    assert said.startswith("note") and "caches 256 MB" in said and "shared_buffers" in said


def test_faults_of_the_database_are_named_and_a_schema_behind_is_left_so(books):
    assert "failure With fsync and full_page_writes off" in doctor(books.engine)["durability"]
    begin_restore(books.engine)
    assert "restore confirm" in doctor(books.engine)["restore"]
    books.sql("DELETE FROM migrations WHERE name = '0012_restore'")
    for _ in range(2):
        assert "failure The schema lacks 0012_restore" in doctor(books.engine)["migrations"]
    books.sql("INSERT INTO migrations VALUES ('9999_later')")
    assert "upgrade onerater" in doctor(books.engine)["migrations"]
    url = books.engine.settings.database_url
    read_only = psycopg.conninfo.make_conninfo(url, options="-c default_transaction_read_only=on")
    assert "read-only" in doctor(books.engine, database_url=read_only)["database"]


def test_the_other_checks_run_though_database_and_mail_server_are_away(engine):
    away = "someone:hunter2@127.0.0.1:9"
    found = doctor(
        engine,
        database_url=f"postgresql://{away}/none",
        smtp_url=f"smtp://{away}",
        mail_from="billing@example.com",
    )
    assert found["database"].startswith("failure Cannot connect")
    assert found["smtp"].startswith("failure") and "hunter2" not in str(found)


def test_a_seller_without_address_or_account_fails_once_we_invoice(books):
    apply_catalog(books.engine, read_catalog((OWN_SELLER + plan()).encode()))
    assert doctor(books.engine)["seller"].startswith("note")
    books.subscribe()
    assert (
        "failure Our invoices would lack the seller's street, city, postcode, vat_id, iban"
        in doctor(books.engine)["seller"]
    )


def test_a_silent_worker_and_a_failing_job_are_failures(engine):
    run_job(engine, Job("sweep", lambda engine: None, 60))
    assert doctor(engine)["worker"].startswith("ok")
    engine.clock.time += timedelta(minutes=3)
    assert doctor(engine)["worker"].startswith("failure Last seen")
    run_job(engine, Job("sweep", lambda engine: int("no number"), 60))
    assert "'sweep' last failed, with ValueError" in doctor(engine)["worker"]


@pytest.fixture
def account(stripe_books):
    """Stripe has `price_team`, and no endpoint."""
    stripe_books.catalog()
    sim = stripe_books.sim
    [endpoint] = sim.request("GET", "/v1/webhook_endpoints")["data"]
    sim.request("DELETE", f"/v1/webhook_endpoints/{endpoint['id']}")
    return stripe_books


def test_faults_of_key_secret_and_prices_are_named(account):
    engine = account.engine
    assert "ONERATER_STRIPE_API_KEY" in doctor(engine, stripe_api_key="sk_test_x")["stripe key"]
    assert doctor(engine, stripe_webhook_secrets=())["webhook secret"].startswith("failure")
    assert doctor(engine)["stripe prices"].startswith("ok")
    account.sim.api_key = "sk_live_simulated"
    found = doctor(engine, stripe_api_key="sk_live_simulated")
    assert found["stripe mode"].startswith("ok Live") and found["seller"].startswith("failure")
    account.sim.api_key = engine.settings.stripe_api_key

    account.catalog(plan("pro"))
    assert "failure Stripe has no price_pro" in doctor(engine)["stripe prices"]
    account.sim.create_price(1000, "usd", id="price_pro")
    assert "failure price_pro is in USD, its plan in EUR" in doctor(engine)["stripe prices"]


def test_setup_mends_what_the_doctor_finds_in_the_endpoint(account):
    engine, sim, url = account.engine, account.sim, "http://127.0.0.1:9"

    def setup(address=url, **options):
        return run_command(engine.settings, sim, "stripe", "setup", address, **options)

    def statuses():
        found = doctor(engine)
        return [found[name].split()[0] for name in ("endpoint", "events", "api version")]

    assert doctor(engine)["endpoint"].startswith("failure Stripe has none")
    old = sim.add_endpoint(f"{url}/webhooks/stripe", "2020-08-27", ["invoice.paid"])
    assert statuses() == ["ok", "failure", "note"]

    first = setup()
    assert first.out.startswith("ONERATER_STRIPE_WEBHOOK_SECRET=whsec_") and old in first.err
    sim.request("DELETE", f"/v1/webhook_endpoints/{old}")
    again = setup(f"{url}/webhooks/stripe/")
    assert again.out == "" and "unchanged" in again.err
    [endpoint] = sim.request("GET", "/v1/webhook_endpoints")["data"]
    path = f"/v1/webhook_endpoints/{endpoint['id']}"
    sim.request("POST", path, disabled=True, enabled_events=["*"])
    assert statuses()[0] == "failure"
    assert "updated" in setup().err
    assert statuses() == ["ok", "ok", "ok"]
    assert sim.request("GET", path)["enabled_events"] == endpoint["enabled_events"]
    assert "such as https://" in setup("billing", code=2).err
