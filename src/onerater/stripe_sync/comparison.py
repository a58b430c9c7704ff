"""Compares Stripe's invoices and items with ours, tag by tag, and changes neither side."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.rows import fetch_all, stream
from onerater.core.engine import Engine
from onerater.errors import InvalidInputError
from onerater.findings.store.findings import Finding
from onerater.invoices.store.invoices import last_invoice_id
from onerater.rating.money import from_stripe
from onerater.stripe.client.gateway import Json, if_offered, is_configured
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.findings.invoices import (
    DISPUTE_DIFFERS,
    INVOICE_DIFFERS,
    INVOICE_MISSING,
    TAG_DIFFERS,
)
from onerater.stripe.payloads.fields import id_of, to_time
from onerater.stripe.payloads.invoices import STAGES, StripeInvoice, read_invoice
from onerater.stripe.payloads.tags import measurement_named_in, read_tag
from onerater.stripe.store import stripe_disputes
from onerater.stripe.store.stripe_invoices import Status
from onerater.stripe.store.stripe_subscriptions import customers_on_test_clocks
from onerater.stripe_sync.balance_comparison import compare_balance

# Anything newer may simply have its webhook on the way.
_IN_FLIGHT = timedelta(minutes=10)
_RECONCILE = "onerater reconcile --full"
_INSPECT = "Compare the two by hand; if a backup was restored, follow the restore procedure."

_OUR_INVOICES = """
    SELECT p.id, i.number, i.total, i.line_count,
           (SELECT status FROM stripe_invoices WHERE id = p.id),
           coalesce(i.customer, s.customer) AS customer, s.id AS subscription, s.usage_from,
           (SELECT json_object_agg(stripe_line_id, amount::text) FROM invoice_lines
            WHERE invoice = i.id AND stripe_line_id IS NOT NULL) AS lines
    FROM json_to_recordset(%s) AS p (id text, subscription text)
    LEFT JOIN invoices i ON i.stripe_id = p.id
    LEFT JOIN stripe_subscriptions l ON l.id = p.subscription
    LEFT JOIN subscriptions s ON s.id = l.subscription
"""

_OUR_MEASUREMENTS = """
    SELECT m.id, m.subscription, s.customer, m.stripe_item_id,
           ARRAY(SELECT h.stripe_invoice FROM hand_over_lines l
                 JOIN hand_overs h ON h.id = l.hand_over
                 WHERE l.measurement = m.id AND l.outcome = 'open') AS open_hand_overs,
           ARRAY(SELECT stripe_item_id FROM stripe_tags WHERE measurement = m.id) AS recorded_items
    FROM measurements m JOIN subscriptions s ON s.id = m.subscription
    WHERE m.id = ANY(%s::uuid[])
"""

_RECORDED = """
    WITH gone AS (SELECT id FROM stripe_invoices WHERE stripe_customer = ANY(%(gone)s))
    SELECT stripe_id AS id, 'invoice' AS what, customer, subscription, total, currency
    FROM invoices WHERE issuer = 'stripe' AND kind = 'invoice' AND id <= %(last)s
      AND stripe_id NOT IN (TABLE gone)
    UNION ALL
    SELECT m.stripe_item_id, 'item', i.customer, m.subscription, m.amount, m.currency
    FROM measurements m JOIN invoices i ON i.id = m.invoiced_on
    WHERE m.stripe_item_id IS NOT NULL AND i.id <= %(last)s AND i.status <> 'void'
      AND i.kind = 'invoice' AND i.stripe_id NOT IN (TABLE gone)
"""


class _OurInvoice(NamedTuple):
    """What we have of an invoice of Stripe's, which may be nothing but its id."""

    id: str
    number: str | None
    total: Decimal | None
    line_count: int | None
    status: Status | None
    customer: str | None
    subscription: str | None
    usage_from: datetime | None
    lines: dict[str, str] | None


class _OurMeasurement(NamedTuple):
    id: UUID
    subscription: str
    customer: str
    stripe_item_id: str | None
    open_hand_overs: list[str]
    recorded_items: list[str]


class _Recorded(NamedTuple):
    id: str
    what: str
    customer: str
    subscription: str | None
    total: Decimal
    currency: str


def compare_with_stripe(engine: Engine) -> list[Finding]:
    """Returns the differences. It reads every invoice and invoice item, a hundred to a call."""
    if not is_configured(engine.settings):
        return []
    with open_session(engine) as session:
        comparison = _Comparison(session)
        found = [*comparison.invoices(), *comparison.items(), *comparison.only_ours()]
        # A key that may not list these has its finding, and the rest of the comparison stands.
        with if_offered():
            found += comparison.disputes()
        with if_offered():
            found += compare_balance(session)
        return found


class _Ids:
    """A set of ids in eight bytes each, since a large account's would not fit in memory."""

    _BUCKETS = 2**16

    def __init__(self) -> None:
        self._hashes: dict[int, array[int]] = defaultdict(lambda: array("q"))

    def add_all(self, page: list[Json]) -> None:
        for payload in page:
            self._bucket(payload["id"]).append(hash(payload["id"]))

    def __contains__(self, id: str) -> bool:
        return hash(id) in self._bucket(id)

    def _bucket(self, id: str) -> "array[int]":
        return self._hashes[hash(id) % self._BUCKETS]


class _Comparison:
    def __init__(self, session: Session) -> None:
        self.session, self.connection = session, session.connection
        self.settled_before = session.now() - _IN_FLIGHT
        # What is recorded while we read cannot be expected in pages already read.
        self.last_invoice = last_invoice_id(self.connection)
        self.seen = _Ids()
        self.on_clocks: list[str] = []
        self.deleted_with_clocks: list[str] = []
        for customer in customers_on_test_clocks(self.connection):
            found = session.find("/v1/customers/{id}", customer)
            is_there = found and not found.get("deleted")
            (self.on_clocks if is_there else self.deleted_with_clocks).append(customer)

    def _pages(self, path: str) -> Iterator[list[Json]]:
        """Yields a whole list, with what is on test clocks, which is listed only by customer."""
        yield from self.session.pages(path)
        for customer in self.on_clocks:
            for page in self.session.pages(path, customer=customer):
                yield [payload for payload in page if payload["id"] not in self.seen]

    def invoices(self) -> Iterator[Finding]:
        for page in self._pages("/v1/invoices"):
            self.seen.add_all(page)
            invoices = {}
            for payload in page:
                try:
                    invoices[payload["id"]] = read_invoice(payload)
                except InvalidInputError as error:
                    yield Finding(INVOICE_DIFFERS, payload["id"], str(error), _INSPECT)
            keys = ({"id": i.id, "subscription": i.subscription} for i in invoices.values())
            for ours in fetch_all(self.connection, _OurInvoice, _OUR_INVOICES, [as_json(keys)]):
                if finding := self._compare_invoice(invoices[ours.id], ours):
                    yield finding

    def _compare_invoice(self, theirs: StripeInvoice, ours: _OurInvoice) -> Finding | None:
        name, total = theirs.payload.get("number") or theirs.id, theirs.amount("total")
        about = (ours.customer, ours.subscription, total, theirs.currency)
        if theirs.status not in STAGES:
            cause = f"{name} has the status {theirs.status}, which this version does not handle."
            return Finding(INVOICE_DIFFERS, theirs.id, cause, _INSPECT, *about)
        transitions = theirs.payload.get("status_transitions") or {}
        changed_at = max(filter(None, transitions.values()), default=0)
        is_settled = theirs.status != "draft" and to_time(changed_at) <= self.settled_before
        if ours.number is None:
            if is_settled and ours.usage_from and theirs.created >= ours.usage_from:
                cause = f"Stripe has issued {name}, and we have no copy of it."
                return Finding(INVOICE_MISSING, theirs.id, cause, _RECONCILE, *about)
            return None
        amounts = {id: Decimal(amount) for id, amount in (ours.lines or {}).items()}
        count = theirs.payload["lines"].get("total_count", ours.line_count)
        if theirs.status != "draft" and (
            (total, count) != (ours.total, ours.line_count)
            or any(line.amount != amounts.get(line.id) for line in theirs.lines)
        ):
            cause = f"Our copy of {name} does not have the lines and total that Stripe shows."
            return Finding(INVOICE_DIFFERS, theirs.id, cause, _INSPECT, *about)
        if is_settled and theirs.status != ours.status:
            cause = f"{name} is {theirs.status} in Stripe, and {ours.status} here."
            is_behind = ours.status is None or STAGES[theirs.status] > STAGES[ours.status]
            remedy = _RECONCILE if is_behind else _INSPECT
            return Finding(INVOICE_DIFFERS, theirs.id, cause, remedy, *about)
        return None

    def items(self) -> Iterator[Finding]:
        for page in self._pages("/v1/invoiceitems"):
            self.seen.add_all(page)
            tagged = [(i, id) for i in page if (id := measurement_named_in(i.get("metadata")))]
            ids = text_array(str(id) for _, id in tagged)
            rows = fetch_all(self.connection, _OurMeasurement, _OUR_MEASUREMENTS, [ids])
            known = {row.id: row for row in rows}
            for item, id in tagged:
                if finding := self._compare_item(item, known.get(id)):
                    yield finding

    def _compare_item(self, item: Json, ours: _OurMeasurement | None) -> Finding | None:
        """Checks a tagged item. A recorded line that is doubled or edited has its own finding."""
        invoice, tag = id_of(item.get("invoice")), read_tag(item.get("metadata"))
        place = f"Stripe's item {item['id']}" + (f" on {invoice}" if invoice else "")
        if ours is None:
            cause, remedy = f"{place} carries usage that we never measured.", _RECONCILE
            remedy += ", then: onerater restore adopt"
        elif (
            item["id"] in ours.recorded_items
            or invoice in ours.open_hand_overs
            or (ours.open_hand_overs and ours.stripe_item_id in (None, item["id"]))
        ):
            return None
        else:
            cause = f"{place} carries usage that is billed, or waits to be billed, elsewhere."
            remedy = f"Delete or credit the item in Stripe, then: {_RECONCILE}"
        currency = item["currency"].upper()
        subscription = ours.subscription if ours else tag.subscription if tag else None
        amount, customer = from_stripe(item["amount"], currency), ours.customer if ours else None
        return Finding(
            TAG_DIFFERS, item["id"], cause, remedy, customer, subscription, amount, currency
        )

    def disputes(self) -> Iterator[Finding]:
        for page in self.session.pages("/v1/disputes"):
            ours = stripe_disputes.statuses(self.connection, (dispute["id"] for dispute in page))
            for dispute in page:
                id, status = dispute["id"], dispute["status"]
                if status != ours.get(id) and to_time(dispute["created"]) <= self.settled_before:
                    cause = (
                        f"Dispute {id} is {status} in Stripe, and {ours.get(id, 'unknown')} here."
                    )
                    currency = dispute["currency"].upper()
                    amount = from_stripe(dispute["amount"], currency)
                    yield Finding(
                        DISPUTE_DIFFERS, id, cause, _RECONCILE, None, None, amount, currency
                    )

    def only_ours(self) -> Iterator[Finding]:
        parameters = {"last": self.last_invoice, "gone": self.deleted_with_clocks}
        with self.connection.transaction():
            rows = stream(self.connection, _Recorded, _RECORDED, parameters)
            unlisted = [row for row in rows if row.id not in self.seen]
        for row in unlisted:
            kind = INVOICE_DIFFERS if row.what == "invoice" else TAG_DIFFERS
            cause = f"We have {row.what} {row.id} as Stripe's, but Stripe does not list it."
            remedy = f"Check that ONERATER_STRIPE_API_KEY is of the same account. {_INSPECT}"
            yield Finding(kind, row.id, cause, remedy, *row[2:])
