"""Catching up with invoices, credit notes, refunds, disputes and customers' balances."""

from collections.abc import Iterable
from datetime import datetime

from onerater.stripe.client.gateway import Json
from onerater.stripe.invoices.credits import apply_credit_note, apply_refund, mirror_balance
from onerater.stripe.invoices.disputes import DISPUTE_EVENTS, apply_dispute
from onerater.stripe.invoices.following import apply_invoice, is_news
from onerater.stripe.payloads.fields import to_seconds
from onerater.stripe.payloads.invoices import read_invoice
from onerater.stripe.store import stripe_invoices
from onerater.stripe_sync.catching_up.lists import Lists
from onerater.stripe_sync.catching_up.subscriptions import Balances

# Changes to objects that may have been created long before.
_LATER_CHANGES = [
    *(f"invoice.{verb}" for verb in ("finalized", "paid", "voided", "marked_uncollectible")),
    *("credit_note.voided", "refund.updated", "refund.failed"),
    *DISPUTE_EVENTS,
]

_APPLY = {"credit_note": apply_credit_note, "refund": apply_refund, "dispute": apply_dispute}


def catch_up_invoices(lists: Lists, earliest: datetime) -> None:
    # With no filter by date, the newest page is looked at even if the two clocks disagree.
    for page in lists.session.pages("/v1/invoices"):
        _apply_invoices(lists, page, is_fresh=True)
        if page and not lists.is_full and page[-1]["created"] < to_seconds(earliest):
            break
    for page in () if lists.is_full else lists.recent_events(_LATER_CHANGES):
        objects = [event["data"]["object"] for event in page]
        _apply_invoices(lists, [o for o in objects if o["object"] == "invoice"], is_fresh=False)
        _apply_credits(lists, (o for o in objects if o["object"] != "invoice"))


def catch_up_credits(lists: Lists, earliest: datetime) -> None:
    for path in ("/v1/credit_notes", "/v1/refunds", "/v1/disputes"):
        pages = lists.if_offered(path) if lists.is_full else lists.created_since(earliest, path)
        for page in pages:
            _apply_credits(lists, reversed(page))


def mirror_balances(lists: Lists, balances: Balances) -> None:
    """Mirrors each balance, except where something has failed that may explain it."""
    in_doubt = set(lists.customers_in_doubt.values())
    for id, (balance, currency) in balances.items():
        if id not in in_doubt:
            with lists.attempts.on(id):
                mirror_balance(lists.session, {"id": id, "balance": balance, "currency": currency})


def _apply_invoices(lists: Lists, payloads: list[Json], *, is_fresh: bool) -> None:
    stored = stripe_invoices.standings(lists.connection, (payload["id"] for payload in payloads))
    for payload in reversed(payloads):
        with lists.attempt(payload["id"], payload.get("customer")):
            if is_news(stored.get(payload["id"]), payload):
                invoice = read_invoice(payload)
                with lists.session.customer_lock(invoice.customer):
                    apply_invoice(lists.session, invoice, is_fresh=is_fresh, may_take_on=False)


def _apply_credits(lists: Lists, payloads: Iterable[Json]) -> None:
    for payload in payloads:
        with lists.attempt(payload["id"], payload.get("customer")):
            _APPLY[payload["object"]](lists.session, payload)
