"""A finding leads to the page that settles it."""

import shlex
from decimal import Decimal
from types import SimpleNamespace

import pytest

from onerater.bank.automatic import _stripe_finding
from onerater.console import remedies
from onerater.console.rendering import ROOT, address
from onerater.console.site import console_routes
from onerater.findings.listing import FindingView, list_findings
from onerater.findings.store.findings import Finding, open_findings
from onerater.findings.wording import command
from onerater.pauses import restores
from onerater.stripe.findings.invoices import KINDS


def pieces_of(remedy):
    finding = FindingView.model_construct(remedy=remedy, customer="acme", subscription="acme-team")
    return remedies.remedy_pieces(finding)


@pytest.mark.parametrize(
    "name", ["plain", "a b/c", "it's, onerater audit.", "--x", "株式会社", "end."]
)
def test_a_remedys_command_becomes_the_page_for_that_very_id(name):
    pieces = pieces_of(f"If so: {command('subscriptions release', name)}")
    assert [piece.href for piece in pieces] == [None, address("/subscription/release", id=name)]


def test_every_command_is_mapped_to_a_page_that_exists():
    paths = {route.path for route in console_routes()}
    assert {ROOT + path for _, path, _ in remedies._PAGES.values()} <= paths


def test_no_remedy_about_stripe_leaves_a_command_or_a_bare_address():
    for kind in KINDS:
        pieces = pieces_of(kind.remedy.format(subject="in_1", detail="in_1", quoted="acme-team"))
        assert not [p for p in pieces if p.is_command or "https:" in p.text], kind.name


@pytest.mark.parametrize(
    ("remedy", "href"),
    [
        ("Try again with: onerater invoices pdf INV-1", "/console/invoice/pdf?id=INV-1"),
        ("See them with onerater usage rejected and send them again.", "/console/parked"),
        ("Then: onerater restore adopt", "/console/restore/adopt?id=acme-team"),
        ("Bill it with onerater invoices create, then", "/console/customer/invoice?id=acme"),
        ("Or with: onerater invoices credit", "/console/customer?id=acme"),
        ("At https://dashboard.stripe.com/invoices/i", "https://dashboard.stripe.com/invoices/i"),
    ],
)
def test_a_remedy_leads_to_its_page(remedy, href):
    assert [piece.href for piece in pieces_of(remedy) if piece.href] == [href]


def test_a_transfer_for_stripes_invoice_has_two_pages_and_a_command_safe_to_paste():
    entry = SimpleNamespace(id=7, amount=Decimal(50), currency="EUR", date="2026-04-02")
    remedy = _stripe_finding(entry, SimpleNamespace(number="A-1", customer="o'neil & co")).remedy
    assert shlex.split(remedy.rpartition(": ")[2])[-1] == "o'neil & co"
    hrefs = [piece.href for piece in pieces_of(remedy) if piece.href]
    assert hrefs == ["/console/bank/ignore?id=7", "/console/bank/match?id=7"]


def test_a_command_with_no_page_says_whom_to_ask(engine, console):
    finding = Finding("mail_server", "smtp", "It is down.", "Check with: onerater doctor")
    with engine.db.transaction() as connection:
        open_findings(connection, engine.now(), [finding])
    assert "onerater doctor (ask whoever runs the server)" in console.open("").text


def test_paused_billing_cannot_be_dismissed_but_is_resumed_on_a_persons_word(engine, console):
    restores.begin_restore(engine)
    home = console.open("")
    assert "Dismiss" not in home.text
    [finding] = list_findings(engine).items
    refused = console.press(console.open("/finding/dismiss", id=finding.id), "Dismiss", reason="x")
    assert "Billing would stay paused" in refused.text

    shown = console.follow(home.link("Resume billing"))
    assert "Tick this" in console.press(shown, "Resume billing").text
    assert list_findings(engine).items == [finding]
    home = console.press(shown, "Resume billing", is_whole="true")
    assert "Billing and mail go on" in home.text and "Nothing needs you" in home.text
