"""The manual's commands work as they are written, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.bank.readers.files import camt, statement
from tests.books import plan
from tests.docs.pages import DOCS, ROOT, blocks, shell_blocks
from tests.frames import run_command
from tests.mail.parties import ADDRESS, apply_seller
from tests.mail.postbox import open_postbox
from tests.receivables.desk import transfer

RUN_HERE = [
    *("audit.md", "bank-transfers.md", "catalog.md", "console.md", "email.md", "moving-in.md"),
    *("corrections.md", "prepaid.md", "reports.md", "stripe.md", "subscriptions.md", "usage.md"),
    "contracts.md",
    "stripe-balance.md",
    "e-invoices.md",
    "languages.md",
    "currencies.md",
    "closing.md",
    "books.md",
]
# Four have tests of their own. The others start Docker, the simulation or the benchmarks.
RUN_OTHERWISE = {"api.md", "backups.md", "getting-started.md", "restore.md"}
NOT_RUN = {"operations.md", "performance.md", "proof.md"}


def bill_april(books, page):
    """Acme has two open invoices and a parked event; Globex is on Stripe where a page needs it."""
    books.catalog(plan(envelopes="0.01"), tax=19)
    if page in ("email.md", "e-invoices.md"):
        apply_seller(books, plan(envelopes="0.01"), tax_percent="19")
    books.customer(email="ap@acme.example", **ADDRESS)
    books.subscribe(seats=10)
    for event_id in ("e1", "e2", "e3"):
        books.use(5000, "2026-04-03", id=event_id)
    books.use(1, "2026-04-03", customer="unknown")
    if page == "stripe.md":
        books.subscribe_in_stripe("globex-team", "globex")
    books.sweep("2026-05-01")
    books.move_to("2026-05-31")


def write_files():
    subscriptions, invoices, usage = blocks("moving-in.md", "csv")
    Path("subscriptions.csv").write_text(subscriptions)
    Path("open-invoices.csv").write_text(invoices)
    Path("contract.toml").write_text(blocks("contracts.md", "toml")[0])
    Path("usage.csv").write_text(usage)
    entries = [transfer(amount, "thank you") for amount in ("119.00", "7.00", "8.00")]
    Path("may.xml").write_bytes(camt(statement(*entries)))
    Path("may.csv").write_text("Date,Amount,Payer,Text\n2026-05-20,1.00,Acme,on account\n")
    Path("eurofxref-hist.csv").write_text("Date,USD,\n2026-05-08,1.25,\n")
    Path("june.csv").write_text("Date,Amount,Payer,Text\n2026-05-30,2.00,Acme,on account\n")


@pytest.mark.parametrize("page", RUN_HERE)
def test_the_commands_work(page, stripe_books, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files()
    if page == "moving-in.md":
        stripe_books.catalog()
    elif page != "catalog.md":
        bill_april(stripe_books, page)
    lines = "".join(shell_blocks(page)).splitlines()
    assert lines
    with open_postbox() as postbox:
        settings = replace(
            stripe_books.engine.settings,
            smtp_url=f"smtp://127.0.0.1:{postbox.port}",
            mail_from="billing@example.com",
        )
        for line in lines:
            program, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
            assert program == "onerater"
            shows_the_parked_event = arguments == ["findings", "list"]
            clock = stripe_books.engine.clock
            run_command(settings, clock, *arguments, code=1 if shows_the_parked_event else 0)


def test_the_api_page_s_requests_work(books, serve, database_url):
    books.catalog()
    url = serve("--no-worker").url
    script = "".join(shell_blocks("api.md")).replace("http://127.0.0.1:8000", url)
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "ONERATER_DATABASE_URL": database_url,
        "no_proxy": "*",
    }
    subprocess.run(["bash", "-ec", script], env=environment, check=True, capture_output=True)
    assert books.sql("SELECT c.id, e.value FROM customers c, events e") == [("acme", 12)]


def test_no_page_with_commands_is_forgotten():
    with_commands = {path.name for path in DOCS.glob("*.md") if shell_blocks(path.name)}
    assert with_commands - RUN_OTHERWISE - NOT_RUN == set(RUN_HERE)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
