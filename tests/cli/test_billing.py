import pytest

from tests.frames import run_command


def test_the_starter_catalog_applies_and_is_never_overwritten(cli, tmp_path):
    file = tmp_path / "catalog.toml"
    cli("init", file)
    assert "Not applied" in cli("catalog", "apply", file, "--dry-run").out
    assert "version 1" in cli("catalog", "apply", file).out
    file.write_text(file.read_text().replace('"8.00"', '"9.00"'))
    assert "exists" in cli("init", file, code=2).err
    assert cli("catalog", "apply", file, "--json").json["differences"] == [
        {"key": "plans.team.seat_price", "before": "8.00", "after": "9.00"}
    ]
    assert "9.00" in cli("catalog", "show").out


@pytest.fixture
def run(engine):
    def run(line, **options):
        return run_command(engine.settings, engine.clock, *line.split(), **options)

    return run


def test_a_month_is_billed_by_command(run, books):
    books.catalog(tax="19")
    assert run("invoices list --json").json == []
    run("customers create acme --country de")
    assert run("customers update acme --country= --city Bonn --json").json["country"] is None
    run("customers price acme --plan team --seat-price 8")
    run("customers price acme --plan team --meter envelopes --usage-price 0.02")
    assert len(run("customers show acme --json").json["prices"]) == 2
    assert "acme" in run("customers list").out
    run("numbering start --prefix A- --next 41 --digits 2")
    assert (
        "95.20"
        in run("subscriptions create s --customer acme --plan team --seats 10 --preview").out
    )
    run("subscriptions create s --customer acme --plan team --seats 10")
    books.use(350, "2026-04-03")
    assert "7.00 EUR" in run("subscriptions usage s").out

    assert "future" in run("sweep --until 2026-05-01", code=2).err
    dry = run("sweep --until 2026-05-01 --dry-run --json").json
    assert [preview["total"] for preview in dry["previews"]] == ["95.20", "103.53"]
    books.move_to("2026-05-02")
    assert "2 invoices up to 2026-05-01: 198.73 EUR" in run("sweep --until 2026-05-01").out
    assert run("sweep --json").json["invoices"] == 0
    _, may = run("invoices list --subscription s --json").json
    assert (may["number"], may["issuer"], may["amount_due"]) == ("A-42", "onerater", "103.53")
    assert may["lines"][0]["period_start"] == "2026-05-01T00:00:00Z"
    assert "16.53" in run("invoices show A-42").out
    assert run("activity --json").json[0]["actor"].startswith("cli:")


def test_subscriptions_are_changed_by_command(run, books):
    books.catalog()
    books.subscribe("s")
    books.sweep("2026-04-16")
    assert "nothing was changed" in run("subscriptions change s --seats 9 --preview").out
    assert "Issued INV-000002" in run("subscriptions change s --seats 3 --invoice-now").out
    run("subscriptions charge s --description Set-up --unit-price 5 --quantity 2")
    assert run("subscriptions cancel s --json").json["subscription"]["ends_at"] is not None
    run("subscriptions resume s")
    assert "not set to end" in run("subscriptions resume s", code=1).err
    assert run("subscriptions next-invoice s --json").json["total"] == "40.00"
    run("subscriptions hold s --reason odd")
    assert [s["id"] for s in run("subscriptions list --set-aside --json").json] == ["s"]
    books.move_to("2026-05-01")
    assert "Not billed: s (held)" in run("sweep").err
    run("subscriptions release s")
    run("sweep")
    run("invoices create acme --currency eur --description Training --unit-price 99.5")
    assert books.totals() == ["10.00", "10.00", "40.00", "99.50"]
    assert "2026-06-01" in run("subscriptions show s").out


def test_a_subscription_that_fails_makes_the_sweep_exit_1(run, books):
    books.catalog()
    books.subscribe("good")
    books.subscribe("bad")
    books.sql("ALTER TABLE invoices ADD CHECK (subscription <> 'bad')")
    assert "Not billed: bad (failed)" in run("sweep", code=1).err
    assert books.totals() == ["10.00"]


def test_usage_is_corrected_by_command(run, books):
    books.catalog()
    books.subscribe("s")
    for value in (100, 200):
        books.use(value, "2026-04-02")
    books.use(1, "2026-04-02", customer="stranger")
    run("usage void acme e0001 --reason test")
    run("usage replace acme e0002 --value 300 --reason typo")
    assert [e["state"] for e in run("usage list acme --json").json] == ["void", "void", "live"]
    assert run("subscriptions usage s --json").json["amount"] == "3.00"
    assert "has no subscription" in run("usage parked").out
    books.sql("INSERT INTO event_inbox (event) VALUES ('{}')")
    books.sweep()
    assert "id is missing" in run("usage rejected").out
    run("usage discard-rejected", code=2)
    assert run("usage discard-rejected --all --json").json == {"changed": 1}
