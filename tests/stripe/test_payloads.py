"""Payloads recorded from Stripe itself, across API versions."""

import json
from decimal import Decimal

import pytest

from onerater.errors import InvalidInputError
from onerater.stripe.payloads.fields import to_seconds
from onerater.stripe.payloads.invoices import read_credit_note, read_invoice, read_totals
from onerater.stripe.payloads.subscriptions import read_subscription
from onerater.stripe.payloads.tags import read_tag
from onerater.stripe_sync.events import read_event


@pytest.fixture
def recorded(samples):
    def objects(pattern):
        found = []
        for path in sorted((samples / "stripe").glob(f"*{pattern}*.json")):
            payload = json.loads(path.read_text())
            if payload["object"] == "event":
                assert read_event(payload).object_id == payload["data"]["object"]["id"]
            payload = payload.get("data", payload)
            found.append(payload["object"] if isinstance(payload["object"], dict) else payload)
        assert found
        return found

    return objects


def test_the_period_is_read_from_the_subscription_or_from_its_items(recorded):
    places = set()
    for payload in recorded(".subscription_"):
        dated = payload if "current_period_end" in payload else payload["items"]["data"][0]
        places.add(dated["object"])
        remote = read_subscription(payload)
        period = [dated["current_period_start"], dated["current_period_end"]]
        assert list(map(to_seconds, remote.items[0].period)) == period
        assert (remote.ended_at is not None) == (payload["status"] == "canceled")

        del dated["current_period_end"]
        with pytest.raises(InvalidInputError, match="current period"):
            read_subscription(payload)
    assert places == {"subscription", "subscription_item"}


def test_every_invoice_is_read_with_its_subscription_and_lines(recorded):
    for payload in recorded(".invoice_"):
        if payload["billing_reason"] == "upcoming":
            continue
        invoice = read_invoice(payload)
        subtotal, discount, tax, total = read_totals(payload)
        assert subtotal - discount + tax == total == Decimal(payload["total"]) / 100
        assert sum(line.amount for line in invoice.lines) == subtotal
        assert (invoice.subscription is None) == (invoice.reason == "manual")
        assert all(line.price for line in invoice.lines)


def test_seats_prorations_and_added_items_are_told_apart(recorded):
    def kinds(pattern):
        return [(x.is_recurring, x.is_added) for x in read_invoice(recorded(pattern)[0]).lines]

    assert kinds("invoice_voided") == kinds("invoice_payment_failed") == [(True, False)]
    assert kinds("invoice_subscription_update") == [(False, False)] * 2
    assert kinds("invoice_paid_with_item") == [(False, True)]


def test_a_credit_note_names_the_line_it_credits(recorded):
    [payload] = recorded("credit_note")
    [line] = read_credit_note(payload).lines
    assert (line.amount, line.credits_line[:3]) == (Decimal("10.99"), "il_")


@pytest.mark.parametrize(
    ("start", "is_read"), [("2026-04-01T00:00:00Z", True), ("2026-04-01T00:00:00", False)]
)
def test_a_tag_whose_period_has_lost_its_time_zone_counts_as_mangled(start, is_read):
    tag = {
        "measurement": "019b0000-0000-4000-8000-000000000000",
        "subscription": "acme-team",
        "meter": "envelopes",
        "period_start": start,
        "period_end": "2026-05-01T00:00:00Z",
        **dict.fromkeys(("quantity", "amount", "already_credited", "part"), "1"),
    }
    metadata = {f"onerater_{name}": value for name, value in tag.items()}
    assert (read_tag(metadata) is not None) == is_read
