"""The procedure in docs/restore.md, with the real pg_dump and pg_restore."""

import json
import re
import shlex
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from onerater.audit.run import audit
from onerater.core.db import programs
from onerater.core.engine import Engine
from onerater.jobs.runner import run_job
from onerater.sandbox.demo.story import complete_checkouts
from onerater.usage.ingest import record_events
from onerater.worker.schedule import JOBS
from tests.books import Books, plan
from tests.dimensions.shorthand import SMS, billed, sell
from tests.docs.pages import DOCS
from tests.frames import run_command
from tests.mail.parties import ADDRESS, apply_seller

PAGE = (Path(__file__).parents[2] / "docs" / "restore.md").read_text()
PLANS = (
    plan(envelopes="0.01", gigabytes="0.10"),
    plan("pro", "25.00", more='name = "Pro"', envelopes="0.005"),
    plan("yearly", "100.00", "year", more='usage_interval = "month"', envelopes="0.01"),
)


@cache
def postgres_programs():
    return programs.find(None, None)


class Site:
    """An installation whose operator keeps a dump, a list of invoices and the usage events."""

    def __init__(self, books, folder):
        self.books, self.events = books, []
        self.invoices = folder / "invoices.json"
        apply_seller(books, *PLANS, tax_percent="19")
        for customer in ("acme", "mover"):
            books.customer(customer, **ADDRESS)

    def run(self, line, **options):
        engine = self.books.engine
        return run_command(engine.settings, engine.clock, *shlex.split(line), **options)

    def use(self, value, time, customer="acme", meter="envelopes", **more):
        event = {"id": f"u{len(self.events)}", "customer": customer, "meter": meter}
        self.events.append(event | {"time": time, "value": value, **more})
        self.replay()

    def replay(self):
        record_events(self.books.engine, self.events)

    def back_up(self):
        self._as_documented("pg_dump")

    def restore(self):
        """Returns the invoices that there were."""
        books = self.books
        self.invoices.write_text(self.run("invoices list --json").out)
        books.engine.close()
        books.engine = Engine.open(self._put_back(books.engine.settings), books.engine.clock)
        return json.loads(self.invoices.read_text())

    def _put_back(self, settings):
        with psycopg.connect(settings.database_url) as connection:
            connection.execute("DROP SCHEMA onerater CASCADE")
        self._as_documented("pg_restore")
        return settings

    def enter(self, options="", **more):
        return self.run(f"restore enter-invoices {self.invoices} --json {options}", **more).json

    def listed(self):
        return self.run("invoices list --json").json

    def _as_documented(self, program):
        line = re.search(f"^{program} .*", (DOCS / "backups.md").read_text(), re.M)[0]
        environment = {"ONERATER_DATABASE_URL": self.books.engine.settings.database_url}
        command = f"{postgres_programs()}/{line}"
        subprocess.run(command, shell=True, cwd=self.invoices.parent, env=environment, check=True)


class SiteWithSnapshots(Site):
    """Copies the database, which is quicker than a dump and leaves no sign of the restore."""

    def __init__(self, books, folder, copy_of):
        super().__init__(books, folder)
        self._copy_of = copy_of

    def back_up(self):
        books = self.books
        books.engine.close()
        self._snapshot = self._copy_of(books.engine.settings.database_url)
        books.engine = Engine.open(books.engine.settings, books.engine.clock)

    def _put_back(self, settings):
        return replace(settings, database_url=self._copy_of(self._snapshot))


@pytest.fixture
def site(engine, tmp_path, create_database):
    """The backup is of 10 April: April's seats are billed, and 300 envelopes are known."""
    with ExitStack() as copies:

        def copy_of(url):
            return copies.enter_context(create_database(conninfo_to_dict(url)["dbname"]))

        site = SiteWithSnapshots(Books(engine), tmp_path, copy_of)
        site.books.subscribe(seats=10)
        site.books.sweep("2026-04-10")
        site.use(300, "2026-04-02")
        site.back_up()
        site.books.move_to("2026-04-20")
        site.use(400, "2026-04-15")
        yield site
        site.books.engine.close()


def test_the_documented_steps_bill_nothing_twice_on_either_rater(stripe_books, tmp_path):
    books, site = stripe_books, Site(stripe_books, tmp_path)
    books.subscribe(seats=10)
    books.subscribe("mover-team", "mover")
    books.subscribe_in_stripe("card-team", "card")
    books.sweep("2026-04-10")
    site.back_up()
    for month in (4, 5):
        books.move_to(f"2026-0{month}-20")
        for customer in ("acme", "card", "mover"):
            site.use(100 * month, f"2026-0{month}-15", customer)
        if month == 5:
            site.run("subscriptions move-to-stripe mover-team")
            complete_checkouts(books.sim)
            books.work()
        books.sweep(f"2026-0{month + 1}-02")
    before = site.restore()
    lost = tmp_path / "lost-events.jsonl"
    lost.write_text("\n".join(map(json.dumps, site.events)))

    steps = re.findall(
        r"^onerater ([^#\n]+)", PAGE.split("## Catching up")[1].split("## ")[0], re.M
    )
    assert len(steps) > 8
    for step in steps:
        if not step.startswith("bank import"):
            site.run(re.sub(r"\S+\.jsonl?", lambda name: str(tmp_path / name[0]), step))

    def facts(invoices):
        return sorted((i["number"], i["total"], i["issued_at"]) for i in invoices)

    assert books.sweep().invoices == 0
    assert facts(site.listed()) == facts(before)
    books.work()
    books.sweep("2026-07-02")
    books.work()
    for customer in ("acme", "card", "mover"):
        assert books.amounts("usage", customer=customer) == ["4.00", "5.00"]
        assert len(books.lines("subscription", customer=customer)) == 4
    assert books.usage_in_stripe().count("5.00") == 2
    assert audit(books.engine).passed
    assert site.run("findings list --json").json == []
    books.engine.close()


SEATS, CANCEL = "subscriptions change acme-team", "subscriptions cancel acme-team"
HISTORIES = {
    "two renewals": [],
    "more seats": [f"{SEATS} --seats 12"],
    "fewer seats, credited at once": [f"{SEATS} --seats 4 --invoice-now"],
    "no seats": [f"{SEATS} --seats 0"],
    "another plan at the period's end": [f"{SEATS} --plan pro --when period_end"],
    "a yearly plan": [f"{SEATS} --plan yearly"],
    "an end with the period": [CANCEL],
    "an end now": [f"{CANCEL} --when now"],
    "an end now, credited": [f"{CANCEL} --when now --credit-unused"],
    "an end in the next period, credited": [f"{CANCEL} --when 2026-05-12 --credit-unused"],
    "charges and credit notes": [
        "subscriptions charge acme-team --description Setup --unit-price 50 --invoice-now",
        "invoices credit INV-000001 --amount 12.34 --reason Goodwill",
        "invoices credit INV-000002",
        "invoices create acme --currency EUR --description Training --unit-price 200",
    ],
}


@pytest.mark.parametrize("changes", HISTORIES.values(), ids=HISTORIES)
def test_what_was_issued_since_the_backup_comes_back_as_it_was(site, changes):
    books = site.books
    site.use("7.5", "2026-04-12", meter="gigabytes")
    for change in changes:
        site.run(change)
    books.sweep("2026-05-10")
    site.use(50, "2026-04-18")
    site.use(600, "2026-05-05")
    books.sweep("2026-06-02")
    ahead = site.run("sweep --dry-run --until 2026-08-01 --json").json
    before = site.restore()

    assert site.enter()["entered"] == [invoice["number"] for invoice in before[1:]]
    assert site.listed() == before
    assert "short of what was billed" in site.run("restore release", code=1).err
    site.replay()
    site.run("restore release")
    site.run("restore confirm")
    assert books.sweep().invoices == 0
    assert site.listed() == before
    assert site.run("sweep --dry-run --until 2026-08-01 --json").json == ahead
    assert audit(books.engine).passed


def test_an_operator_who_only_restores_and_starts_the_worker_bills_nobody(books, tmp_path):
    site = Site(books, tmp_path)
    books.subscribe(seats=10)
    books.sweep()
    site.back_up()
    site.books.sweep("2026-05-02")
    site.restore()

    for job in JOBS:
        run_job(site.books.engine, job)
    assert len(site.listed()) == 1
    ran = {row.job for row in site.books.sql("SELECT job FROM job_runs")}
    assert "log pauses" in ran and not ran & {"sweep", "mail", "reconcile", "stripe upkeep"}
    assert [f["kind"] for f in site.run("findings list --json", code=1).json] == ["restored"]
    for line in ("sweep", *HISTORIES["charges and credit notes"][1::2]):
        assert "restore confirm" in site.run(line, code=1).err
    books.engine.close()


def test_entering_can_be_tried_and_repeated_and_mails_nothing(site):
    books = site.books
    books.sweep("2026-05-02")
    site.run("payments record 119.00 INV-000001")
    site.restore()
    with_mail = replace(books.engine.settings, smtp_url="smtp://127.0.0.1:9")
    books.engine = replace(books.engine, settings=with_mail)

    assert site.enter("--dry-run")["entered"] == ["INV-000002"]
    assert len(site.listed()) == 1
    assert site.enter()["paid_since"] == ["INV-000001"]
    assert (site.enter()["entered"], site.enter()["known"]) == ([], 2)
    assert [row.state for row in books.sql("SELECT state FROM mails")] == ["cancelled"]


def test_a_charge_that_was_waiting_in_the_backup_is_not_billed_again(site):
    site.run("subscriptions charge acme-team --description Setup --unit-price 50")
    site.back_up()
    site.books.sweep("2026-05-02")
    site.restore()
    site.enter()
    site.run("restore confirm")
    site.books.sweep("2026-06-02")
    assert site.books.amounts("adjustment") == ["50.00"]


def test_usage_billed_at_a_price_that_the_backup_lacks_is_not_credited(site):
    books = site.books
    books.catalog(plan(seat_price="12.00", envelopes="0.05"), tax="19")
    books.move_to("2026-05-10")
    site.use(100, "2026-05-05")
    books.sweep("2026-06-02")
    site.restore()
    assert "A price may have been lost" in site.enter()["notes"][0]
    site.replay()
    site.run("restore release")
    site.run("restore confirm")
    books.sweep("2026-07-02")
    assert books.amounts("usage") == ["7.00", "5.00"]


def test_lines_are_entered_again_at_their_rates(site):
    books = site.books
    sell(books, plan(envelopes=SMS), tax="19")
    site.back_up()
    for value, country in [(1000, "DE"), (400, "FR")]:
        books.move_to("2026-05-10")
        site.use(value, "2026-05-05", properties={"country": country})
    books.sweep("2026-06-02")
    before = site.restore()
    site.enter()
    assert site.listed() == before
    site.replay()
    site.run("restore release")
    site.run("restore confirm")
    books.sweep("2026-07-02")
    assert billed(books)[1:] == [("country=DE", "1000", "70.00"), ("", "400", "18.00")]


def test_a_subscription_made_since_the_backup_stops_the_run_until_it_is_made_again(site):
    site.books.subscribe("new-team", "new", start="2026-04-20")
    site.books.sweep("2026-05-02")
    before = site.restore()

    assert "Create it again" in site.enter(code=1)["refused"]["reason"]
    site.books.subscribe("new-team", "new", start="2026-04-21")
    assert "original start" in site.enter(code=1)["refused"]["reason"]
    site.restore()
    site.invoices.write_text(json.dumps(before[::-1]))
    site.books.subscribe("new-team", "new", start="2026-04-20")
    site.enter()
    assert site.listed() == before


def test_a_list_can_be_written_by_hand_as_documented(site):
    site.books.sweep("2026-05-02")
    site.restore()
    site.invoices.write_text(PAGE.split("```json")[1].split("```")[0])
    assert site.enter()["entered"] == ["INV-000002"]


def test_a_file_that_does_not_fit_the_books_is_refused_with_the_cause(site):
    site.books.sweep("2026-06-02")
    first, second, third = site.restore()

    for documents, cause in (
        ([third], "which the subscription as restored owes"),
        ([second | {"number": "INV-000003"}], "The next number is INV-000002"),
        ([second | {"total": "1.00"}], "not 1.00"),
        ([second | {"currency": "USD"}], "in EUR"),
        ([first | {"total": "1.00"}], "belongs to another document"),
    ):
        site.invoices.write_text(json.dumps(documents))
        assert cause in site.enter(code=1)["refused"]["reason"]
    for text, cause in (("number,total", "not the JSON"), ('[{"number": "X"}]', "Document 1")):
        site.invoices.write_text(text)
        assert cause in site.run(f"restore enter-invoices {site.invoices}", code=2).err
    assert len(site.listed()) == 1
