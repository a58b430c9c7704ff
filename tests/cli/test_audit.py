import shlex

import pytest

from onerater.changes.holds import hold_subscription
from tests.audit.histories import damage, two_months
from tests.audit.test_damage import STRIPE_BILLS_MAY


def run_remedy(cli, finding):
    cli(*shlex.split(finding["remedy"].partition(": onerater ")[2]))


def test_sound_books_pass(cli, books):
    two_months(books)
    out = cli("audit").out
    assert "Events: 2 billed." in out
    assert out.endswith("The audit passed.\n")
    assert cli("findings", "list").out == "No findings.\n"


def test_seats_that_stripe_billed_too_fail_until_the_named_command_is_run(cli, books):
    two_months(books)
    damage(books, STRIPE_BILLS_MAY)
    assert "audit_seats_billed_twice  acme  80.00 EUR" in cli("audit", code=1).out
    run_remedy(cli, cli("findings", "list", "--json", code=1).json[0])
    assert cli("audit", "--json").json["passed"]


def test_usage_billed_short_is_charged_and_dismissed(cli, books):
    two_months(books)
    damage(books, "UPDATE events SET value = 900 WHERE value = 700")
    [finding] = cli("audit", "--json", code=1).json["violations"]
    run_remedy(cli, finding)
    cli("findings", "dismiss", str(finding["id"]), "--reason", "charged")
    books.sweep("2026-07-01")
    assert books.amounts("adjustment") == ["2.00"]
    assert "Dismissed: 1 violation." in cli("audit").out


@pytest.mark.parametrize("name", ["it's a $team; x", "--help"])
def test_a_remedy_works_whatever_the_id(cli, books, name):
    books.catalog()
    books.subscribe(name)
    hold_subscription(books.engine, name, "asking")
    run_remedy(cli, cli("findings", "list", "--json", code=1).json[0])
    assert cli("findings", "list", "--json").json == []


def test_explain_prints_a_chart_and_writes_the_events(cli, books, tmp_path):
    two_months(books)
    out = cli("explain", "INV-000002", "--events", str(tmp_path / "events.csv")).out
    assert "2026-04-01 ··█···" in out
    assert "it comes to 7.00 EUR, as on the invoice" in out
    assert (tmp_path / "events.csv").read_text().splitlines()[1].startswith("2,e0001,2026-04-03T")
    assert cli("explain", "INV-000002", "--line", "1", "--json").json["agrees"]
    assert "no invoice" in cli("explain", "INV-9", code=2).err
    damage(books, "UPDATE events SET value = 1")
    assert "NOT the 7.00" in cli("explain", "INV-000002", code=1).out
