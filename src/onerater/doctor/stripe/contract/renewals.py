"""A renewal waits for our lines, and charges them once."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from uuid import uuid4

from onerater.doctor.stripe.contract.lines import tags_of, usage_line
from onerater.doctor.stripe.contract.observations import Observation, either_way, is_refused, needed
from onerater.doctor.stripe.contract.sandbox import SEAT_PRICE, SETTLED_AFTER, Sandbox
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import dig, to_seconds
from onerater.stripe.payloads.invoices import StripeLine, read_invoice, read_line
from onerater.stripe.payloads.subscriptions import read_subscription

# More than an invoice embeds, and a credit among them.
_AMOUNTS = [*range(101, 112), 0, -50]
# The worker may be the first to notice a draft, some minutes after the renewal.
_DRAFT_NEEDED_FOR = timedelta(minutes=10)


def try_renewals(stripe: Sandbox) -> Iterator[Observation]:
    return _Trial(stripe).run()


class _Trial:
    def __init__(self, stripe: Sandbox) -> None:
        self.stripe, self.start, self.price = stripe, stripe.now, stripe.create_price()
        self.renewing, self.leaving, self.other = (stripe.create_customer() for _ in range(3))

    def run(self) -> Iterator[Observation]:
        yield either_way("Does a year from 29 February end on the 28th?", self._ends_on_the_28th)
        yield either_way("Is a fraction of a cent rounded up?", self._rounds_up)
        refused = self._draft(self.other, 1)
        yield either_way(
            "Does a refused add_lines keep its earlier lines?",
            lambda: self._keeps_earlier_lines(refused),
        )
        kept = self._added_lines(refused)
        yield either_way(
            "Do a revision's lines keep their invoice items?", self._revision_keeps_items
        )
        yield either_way("Can an uncollectible invoice be voided?", self._voids_uncollectible)
        yield either_way("Is a cancellation's last invoice a draft?", self._last_invoice_is_draft)
        yield either_way("Does a plain cancellation bill pending items?", self._bills_leftovers)
        yield from self._one_off_invoices()
        yield from self._renewal()
        yield needed(
            "Is a line that was refused never added later?", self._added_lines(refused) == kept
        )

    def _renewal(self) -> Iterator[Observation]:
        stripe = self.stripe
        subscription = read_subscription(stripe.subscribe(self.renewing, self.price))
        boundary = subscription.items[0].period.end
        paused = stripe.subscribe(self.other, self.price)
        stripe.post(f"/v1/subscriptions/{paused['id']}", pause_collection={"behavior": "void"})
        usage_only = self.stripe.finalize(self._draft(self.renewing, 700), auto_advance=True)
        stripe.advance_to(boundary + _DRAFT_NEEDED_FOR)
        renewal = read_invoice(self.stripe.invoices_of(subscription.id)[0])
        is_renewal = (renewal.purpose, renewal.period.end) == ("renewal", boundary)
        yield needed("Does a renewal name its subscription and the ended period?", is_renewal)
        yield either_way(
            "Is invoice.created sent while collection is paused?",
            lambda: self._was_announced(self.stripe.invoices_of(paused["id"])[0]["id"]),
        )
        status = stripe.get(f"/v1/invoices/{usage_only}")["status"]
        yield needed("Is an invoice that we finalise collected?", status == "paid")
        yield needed("Is a renewal still a draft after ten minutes?", renewal.status == "draft")
        if renewal.status == "draft":
            yield from self._hand_over(renewal.id, boundary)

    def _hand_over(self, invoice: str, boundary: datetime) -> Iterator[Observation]:
        stripe, key = self.stripe, str(uuid4())
        period = {"start": to_seconds(self.start), "end": to_seconds(boundary)}
        lines = [usage_line(amount) | {"period": period} for amount in _AMOUNTS]
        for _ in range(2):
            stripe.post(f"/v1/invoices/{invoice}/add_lines", lines=lines, idempotency_key=key)
        is_once = len(self._added_lines(invoice)) == len(lines)
        yield needed("Does a draft take our lines, once for each idempotency key?", is_once)
        stripe.advance_to(boundary + SETTLED_AFTER)
        final, tags = stripe.get(f"/v1/invoices/{invoice}"), sorted(map(str, _AMOUNTS))
        is_charged = (final["status"], final["subtotal"]) == ("paid", SEAT_PRICE + sum(_AMOUNTS))
        yield needed("Is it then paid by itself, with every line?", is_charged)
        items = stripe.first_hundred("/v1/invoiceitems", invoice=invoice)
        is_linked = {x.item for x in self._added_lines(invoice)} == {item["id"] for item in items}
        yield needed("Does each line name its invoice item?", is_linked)
        yield needed("Does each item keep our metadata?", tags_of(items) == tags)
        shown = tags_of(stripe.first_hundred(f"/v1/invoices/{invoice}/lines"))
        yield either_way("Does a line show its item's metadata?", lambda: shown == tags)
        is_closed = is_refused(lambda: self.stripe.add_lines(invoice, usage_line(1)))
        yield needed("Does a final invoice refuse more lines?", is_closed)

    def _one_off_invoices(self) -> Iterator[Observation]:
        stripe = self.stripe
        pending, draft = self._pending_item(self.other), self._draft(self.other, 300)
        yield needed("Does a new invoice leave pending items?", len(self._added_lines(draft)) == 1)
        stripe.call("delete", f"/v1/invoices/{draft}")
        left = stripe.first_hundred("/v1/invoiceitems", customer=self.other, pending=True)
        is_gone = {item["id"] for item in left} <= {pending}
        yield needed("Are a deleted draft's lines never billed?", is_gone)

    def _ends_on_the_28th(self) -> bool:
        yearly = self.stripe.subscribe(self.other, self.stripe.create_price(12))
        return read_subscription(yearly).items[0].period.end.day == 28

    def _rounds_up(self) -> bool:
        item = {"customer": self.other, "currency": "eur", "unit_amount_decimal": "100.4"}
        created = self.stripe.post("/v1/invoiceitems", invoice=self._draft(self.other, 1), **item)
        return bool(created["amount"] > 100)

    def _keeps_earlier_lines(self, draft: str) -> bool:
        faulty = usage_line(3, tax_rates=["txr_missing"])
        is_refused(lambda: self.stripe.add_lines(draft, usage_line(2), faulty))
        return len(self._added_lines(draft)) > 1

    def _revision_keeps_items(self) -> bool:
        original = self.stripe.finalize(self._draft(self.other, 500))
        source = {"action": "revision", "invoice": original}
        revision = self.stripe.post("/v1/invoices", from_invoice=source)["id"]
        before, after = ([x.item for x in self._added_lines(i)] for i in (original, revision))
        return before == after

    def _voids_uncollectible(self) -> bool:
        invoice = self.stripe.finalize(self._draft(self.other, 500))
        self.stripe.post(f"/v1/invoices/{invoice}/mark_uncollectible")
        return not is_refused(lambda: self.stripe.post(f"/v1/invoices/{invoice}/void"))

    def _last_invoice_is_draft(self) -> bool:
        return bool(self._cancel_with_an_item(invoice_now=True)[0]["status"] == "draft")

    def _bills_leftovers(self) -> bool:
        return len(self._cancel_with_an_item(invoice_now=False)) > 1

    def _cancel_with_an_item(self, *, invoice_now: bool) -> list[Json]:
        subscription = self.stripe.subscribe(self.leaving, self.price)["id"]
        self._pending_item(self.leaving, subscription=subscription)
        self.stripe.call("delete", f"/v1/subscriptions/{subscription}", invoice_now=invoice_now)
        return self.stripe.invoices_of(subscription)

    def _was_announced(self, invoice: str) -> bool:
        events = self.stripe.first_hundred("/v1/events", type="invoice.created")
        return any(dig(event, "data", "object", "id") == invoice for event in events)

    def _pending_item(self, customer: str, **more: str) -> str:
        item = {"customer": customer, "currency": "eur", "amount": 200, **more}
        return str(self.stripe.post("/v1/invoiceitems", **item)["id"])

    def _draft(self, customer: str, amount: int) -> str:
        return self.stripe.draft(customer, usage_line(amount))

    def _added_lines(self, invoice: str) -> list[StripeLine]:
        lines = map(read_line, self.stripe.first_hundred(f"/v1/invoices/{invoice}/lines"))
        return [line for line in lines if line.is_added]
