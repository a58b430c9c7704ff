"""Closing by command, over HTTP and in the console, and after a real restore."""

import pytest

from tests.books import plan
from tests.closing.shorthand import close, mid_month
from tests.console.visitor import Visitor
from tests.hosting.servers import Machine
from tests.journal.reading import revenue


@pytest.fixture
def waiting(books):
    mid_month(books).use(1, "2026-04-03", customer="nobody")
    return books


def test_by_command(waiting, cli):
    closing = ("close", "--through", "2026-04-30")
    trial = cli(*closing, "--dry-run", code=1).out
    assert "open     waiting_usage" in trial and "meter:envelopes" in trial and "100.00" in trial
    assert "Or accept waiting_usage" in cli(*closing, code=1).err
    assert "waiting_usage" in cli(*closing, "--accept", "all", code=2).err
    assert "are closed through 2026-04-30" in cli(*closing, "--accept", "waiting_usage").out
    reopening = ("reopen", "--from", "2026-04-01", "--reason", "Too early")
    code = cli(*reopening, "--preview", "--json").json["confirmation"]
    assert cli("closings", "--json").json["closed_through"] == "2026-04-30"
    assert "are open from 2026-04-01" in cli(*reopening, "--confirm", code).out
    assert "Too early" in (history := cli("closings").out) and "waiting_usage" in history


def test_over_http(waiting, api):
    body = {"through": "2026-04-30", "accept": ["waiting_usage"]}
    assert api.post("/v1/closings", json={"through": "2026-04-30"}).status_code == 409
    trial = api.post("/v1/closings?preview=true", json=body).json()
    assert (trial["result"], api.get("/v1/closings").json()["history"]) == ("would_close", [])
    closed = api.post("/v1/closings", json=body, headers={"Idempotency-Key": "april"}).json()
    assert closed == trial | {"result": "closed"}

    assert api.post("/v1/closings/reopen", json={"first_day": "2026-04-01"}).status_code == 422
    api.post("/v1/closings/reopen", json={"first_day": "2026-04-01", "reason": "Too early"})
    again = api.post("/v1/closings", json=body, headers={"Idempotency-Key": "april"})
    assert (again.json(), revenue(waiting)) == (closed, {})
    history = api.get("/v1/closings").json()["history"]
    assert [(each["action"], each["actor"]) for each in history] == [
        ("reopen", "key:test"),
        ("close", "key:test"),
    ]


def test_a_reader_sees_the_checklist_and_changes_nothing(waiting):
    reader = Visitor(waiting.engine).join("auditor", "read_only")
    shown = reader.open("/closing")
    assert "1 parked event" in shown.text and "Close the books" not in shown.text
    for form in ("close", "preview", "reopen"):
        assert reader.open(f"/closing/{form}").status == 403
    assert "has not ended" in reader.open("/closing", through="2026-05-31").text


def test_a_missing_account_is_named_and_stops_nothing(books):
    mid_month(books).catalog(plan(envelopes="1.00"), '[books.accounts]\nrevenue = "4000"\n')
    [item] = [each for each in close(books).checklist if each.state != "clear"]
    assert item.state == "noted" and "no account for accrued_revenue" in item.problem


@pytest.mark.slow
def test_a_closing_that_a_restore_has_lost_is_a_finding(database_url, create_database, tmp_path):
    machine = Machine(tmp_path / "home", database_url)
    machine.bill_april()
    machine.bill_may()
    machine.run("backup", backup := tmp_path / "may.dump")
    machine.run("close", "--through", "2026-04-30")
    with create_database("template0") as machine.url:
        machine.run("restore", "from", backup)
        assert "restore confirm" in machine.run("close", "--through", "2026-04-30", code=1).err
        machine.run("restore", "confirm")
        assert "close --through 2026-04-30" in machine.run("findings", "list", code=1).out
        machine.run("close", "--through", "2026-04-30")
        assert "closing_lost" not in machine.run("findings", "list", code=None).out
