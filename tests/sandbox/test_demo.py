"""The demo as a newcomer runs it: a real process, with settings that it must leave alone."""

import json
import os
import re
import socket
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import httpx
import psutil
import pytest

from onerater.sandbox.demo.story import Story
from tests.frames import bearer, eventually, run_command

pytestmark = pytest.mark.slow


@pytest.fixture
def tripwire():
    """A port that nothing may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@contextmanager
def running(*arguments, folder, port=9):
    environment = {
        "TMPDIR": str(folder),
        "ONERATER_HOME": str(folder / "home"),
        "ONERATER_DATABASE_URL": f"postgresql://127.0.0.1:{port}/mine",
        "ONERATER_STRIPE_API_KEY": "sk_live_mine",
        "ONERATER_STRIPE_API_BASE": f"http://127.0.0.1:{port}",
        "ONERATER_SMTP_URL": f"smtp://127.0.0.1:{port}",
        "ONERATER_MAIL_FROM": "billing@example.com",
    }
    command = [sys.executable, "-m", "onerater", *arguments]
    with subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_until(process, text):
    said = ""
    while text not in said:
        line = process.stdout.readline()
        assert line, said
        said += line
    return said


def test_the_demo_bills_once_on_both_raters_and_leaves_only_its_pdf(tmp_path, tripwire):
    with running("demo", "--json", folder=tmp_path, port=tripwire) as process:
        outcome = json.load(process.stdout)
        assert process.wait() == 0

    assert outcome["passed"] and outcome["audit"]["compared_with_stripe"]
    assert [line["rater"] for line in outcome["stripe_invoice"]["lines"]] == [
        "stripe",
        *["onerater"] * 4,
    ]
    assert {line["rater"] for line in outcome["our_invoice"]["lines"]} == {"onerater"}
    # 80 seats at 14.00 and an add-on, less 10%. Usage is made up to the minimum of 600.00, so what
    # came late costs nothing, and the first month's 600.00 has left 400.00 of the credit.
    by_type = Counter()
    for line in outcome["our_invoice"]["lines"]:
        by_type[line["type"]] += Decimal(line["amount"])
    fixed = ("seats", "addon", "fee_discount", "prepaid_draw")
    assert [by_type.pop(name) for name in fixed] == [1120, 150, -127, -400]
    usage = by_type["usage"] + by_type["late_usage"]
    assert abs(by_type["usage_discount"] + usage / 10) <= Decimal("0.015")
    assert by_type["late_usage"] > 0 and by_type["shortfall"] > 0 and by_type.total() == 600
    assert outcome["our_invoice"]["total"] == "1598.17"
    # 12 + 6 + 4 + 9 seats at 8.00 and 28 + 35 at 14.00, four times; 15 at 8.00 after the move.
    assert outcome["totals"][0]["witnessed"] == outcome["totals"][0]["database"] == "4640.00"
    story = " ".join(happening["text"] for happening in outcome["happenings"])
    assert re.search(r"Stripe has stored 4 usage lines for .*, and we have recorded 0\.", story)
    assert "pays 3 invoices; 1 transfer without a reference" in story
    pdf = Path(outcome["pdf"])
    assert pdf.read_bytes().startswith(b"%PDF-")
    assert set(tmp_path.rglob("*")) == {pdf.parent, pdf}


def test_the_demo_fails_if_stripe_has_a_line_that_we_do_not(tmp_path, monkeypatch):
    play = Story.play

    def play_and_bill_behind_our_back(story, time, scene):
        play(story, time, scene)
        if time == story.end:
            call, customer = story.simulator.request, story.simulator.create_customer()
            draft = call("POST", "/v1/invoices", customer=customer, currency="eur")["id"]
            call("POST", f"/v1/invoices/{draft}/add_lines", lines=[{"amount": 1}])

    monkeypatch.setattr(Story, "play", play_and_bill_behind_our_back)
    monkeypatch.setenv("no_proxy", "")
    ran = run_command(None, None, "demo", "--output", tmp_path, code=1)

    assert "DIFFERS" in ran.out and "usage, rated by onerater differs" in ran.out
    assert "passed" not in ran.out


def test_the_served_demo_is_alive_today_and_is_gone_once_stopped(tmp_path, tripwire):
    with running("demo", "--serve", "--port", "0", folder=tmp_path, port=tripwire) as process:
        said = read_until(process, "Ctrl-C")
        told = dict(re.findall(r"^  (Console|User|Password|API key) +(\S+)$", said, re.M))
        [pid_file] = tmp_path.glob("*/postgres/postmaster.pid")
        postgres = psutil.Process(int(pid_file.read_text().split()[0]))
        url, key = told["Console"].removesuffix("/console"), bearer(told["API key"])
        with httpx.Client(base_url=url, headers=key, timeout=60, trust_env=False) as client:
            page = client.get("/console", follow_redirects=True)
            hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))
            login = hidden | {"name": told["User"], "password": told["Password"]}
            client.post(str(page.url), data=login)
            assert "Hazel Logistics AG" in client.get("/console/customers").text

            [last] = client.get("/v1/invoices?newest_first=true&limit=1").json()["items"]
            assert datetime.now(UTC) - datetime.fromisoformat(last["issued_at"]) < timedelta(31)
            move = client.post("/v1/subscriptions/alder-mail/move-from-stripe")
            assert move.json()["state"] == "pending"
        process.terminate()
        assert process.wait() == 0

    assert {path.suffix for path in tmp_path.rglob("*")} == {"", ".pdf", ".xml"}
    assert not pid_file.parent.exists()
    eventually(lambda: not postgres.is_running() or postgres.status() == psutil.STATUS_ZOMBIE)


def test_the_simulator_prints_settings_that_reach_it(tmp_path):
    with running("simulator", "--port", "0", folder=tmp_path) as process:
        told = dict(line.split("=") for line in read_until(process, "SECRET").split())
        url, key = told["ONERATER_STRIPE_API_BASE"], told["ONERATER_STRIPE_API_KEY"]
        reply = httpx.post(f"{url}/v1/customers", headers=bearer(key), trust_env=False)
        assert reply.json()["object"] == "customer"

        taken = run_command(None, None, "simulator", "--port", url.rpartition(":")[2], code=2)
        assert "choose another with --port" in taken.err


def test_the_simulator_refuses_a_webhook_url_that_it_would_not_deliver_to():
    ran = run_command(None, None, "simulator", "--webhook-url", "webhooks/stripe", code=2)
    assert "not an address on this machine" in ran.err
