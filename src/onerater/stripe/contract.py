"""Trying what we assume of Stripe in the user's own sandbox."""

import calendar
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal
from uuid import uuid4

from pydantic import BaseModel, Field

from onerater.errors import OneraterError, RefusedError
from onerater.settings import Settings
from onerater.stripe.contract_sandbox import Sandbox, borrowed_sandbox
from onerater.stripe.gateway import Json, StripeRefusedError, require_key
from onerater.stripe.invoice_payloads import StripeLine, read_invoice, read_line
from onerater.stripe.payloads import dig, to_seconds
from onerater.stripe.subscription_payloads import read_subscription

Verdict = Literal["either_way", "as_needed", "broken", "not_tried"]

# Not the key of a real usage line, which a running onerater would take for its own.
_TAG = "onerater_contract"
# More than an invoice embeds, and a credit among them.
_AMOUNTS = [*range(101, 112), -50]
# The worker may be the first to notice a draft, some minutes after the renewal.
_DRAFT_NEEDED_FOR = timedelta(minutes=10)
# Past the 72 hours for which a failing endpoint can hold a draft.
_SETTLED_AFTER = timedelta(days=4)


class Observation(BaseModel):
    question: str
    answer: str
    verdict: Verdict
    is_documented: bool = Field(description="False where Stripe's documentation leaves it open.")


class ContractReport(BaseModel):
    passed: bool
    observations: list[Observation]
    error: str | None = Field(description="Why it stopped early.")
    left_behind: list[str]


def check_contract(
    settings: Settings, now: datetime, on_step: Callable[[int], None] = lambda count: None
) -> ContractReport:
    if not require_key(settings).startswith(("sk_test_", "rk_test_")):
        raise RefusedError(
            "The contract check makes customers and charges them, so it needs a sandbox's key: "
            "set ONERATER_STRIPE_API_KEY to one that starts with sk_test_."
        )
    seen, left_behind, error = list[Observation](), list[str](), None
    with borrowed_sandbox(settings, left_behind) as sandbox:
        try:
            for observation in _Trial(sandbox, now).run():
                seen.append(observation)
                on_step(1)
        except OneraterError as fault:
            error = str(fault)
    return ContractReport(
        passed=not (error or left_behind or any(o.verdict == "broken" for o in seen)),
        observations=sorted(seen, key=lambda observation: observation.is_documented),
        error=error,
        left_behind=left_behind,
    )


def _needed(question: str, holds: bool) -> Observation:
    verdict: Verdict = "as_needed" if holds else "broken"
    return Observation(
        question=question, answer="yes" if holds else "no", verdict=verdict, is_documented=True
    )


def _open(question: str, ask: Callable[[], bool]) -> Observation:
    """The product is tested with both answers, or never depends on one."""
    verdict: Verdict = "either_way"
    try:
        answer = "yes" if ask() else "no"
    except StripeRefusedError as refusal:
        answer, verdict = str(refusal), "not_tried"
    return Observation(question=question, answer=answer, verdict=verdict, is_documented=False)


def _is_refused(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except StripeRefusedError:
        return True
    return False


class _Trial:
    def __init__(self, stripe: Sandbox, now: datetime) -> None:
        year = next(y for y in range(now.year + 1, now.year + 9) if calendar.isleap(y))
        self.stripe, self.start = stripe, datetime(year, 2, 29, 12, tzinfo=UTC)
        stripe.start_clock(self.start)
        self.price = stripe.create_price("month")
        # A clock takes three customers, and each of them three subscriptions.
        self.renewing, self.leaving, self.other = (stripe.create_customer() for _ in range(3))

    def run(self) -> Iterator[Observation]:
        yield _open("Does a year from 29 February end on the 28th?", self._ends_on_the_28th)
        yield _open("Is a fraction of a cent rounded up?", self._rounds_up)
        yield _open("Does a refused add_lines keep its earlier lines?", self._keeps_earlier_lines)
        yield _open("Do a revision's lines keep their invoice items?", self._revision_keeps_items)
        yield _open("Can an uncollectible invoice be voided?", self._voids_uncollectible)
        yield _open("Is a cancellation's last invoice a draft?", self._last_invoice_is_draft)
        yield _open("Does a plain cancellation bill pending items?", self._bills_leftovers)
        yield from self._one_off_invoices()
        yield from self._renewal()

    def _renewal(self) -> Iterator[Observation]:
        stripe = self.stripe
        subscription = read_subscription(stripe.subscribe(self.renewing, self.price))
        boundary = subscription.items[0].period.end
        paused = stripe.subscribe(self.other, self.price)
        stripe.post(f"/v1/subscriptions/{paused['id']}", pause_collection={"behavior": "void"})
        usage_only = self._finalize(self._draft(self.renewing, 700), auto_advance=True)
        stripe.advance_to(boundary + _DRAFT_NEEDED_FOR)
        renewal = read_invoice(self._invoices_of(subscription.id)[0])
        is_renewal = (renewal.purpose, renewal.period.end) == ("renewal", boundary)
        yield _needed("Does a renewal name its subscription and the ended period?", is_renewal)
        yield _open(
            "Is invoice.created sent while collection is paused?",
            lambda: self._was_announced(self._invoices_of(paused["id"])[0]["id"]),
        )
        status = stripe.get(f"/v1/invoices/{usage_only}")["status"]
        yield _needed("Is an invoice that we finalise collected?", status == "paid")
        yield _needed("Is a renewal still a draft after ten minutes?", renewal.status == "draft")
        if renewal.status == "draft":
            yield from self._hand_over(renewal.id, boundary)

    def _hand_over(self, invoice: str, boundary: datetime) -> Iterator[Observation]:
        stripe, key = self.stripe, str(uuid4())
        period = {"start": to_seconds(self.start), "end": to_seconds(boundary)}
        lines = [_line(amount) | {"period": period} for amount in _AMOUNTS]
        for _ in range(2):
            stripe.post(f"/v1/invoices/{invoice}/add_lines", lines=lines, idempotency_key=key)
        is_once = len(self._added_lines(invoice)) == len(lines)
        yield _needed("Does a draft take our lines, once for each idempotency key?", is_once)
        stripe.advance_to(boundary + _SETTLED_AFTER)
        final, tags = stripe.get(f"/v1/invoices/{invoice}"), sorted(map(str, _AMOUNTS))
        is_charged = (final["status"], final["subtotal"]) == ("paid", 1000 + sum(_AMOUNTS))
        yield _needed("Is it then paid by itself, with every line?", is_charged)
        items = stripe.first_hundred("/v1/invoiceitems", invoice=invoice)
        is_linked = {x.item for x in self._added_lines(invoice)} == {item["id"] for item in items}
        yield _needed("Does each line name its invoice item?", is_linked)
        yield _needed("Does each item keep our metadata?", _tags_of(items) == tags)
        shown = _tags_of(stripe.first_hundred(f"/v1/invoices/{invoice}/lines"))
        yield _open("Does a line show its item's metadata?", lambda: shown == tags)
        is_closed = _is_refused(lambda: self._add(invoice, _line(1)))
        yield _needed("Does a final invoice refuse more lines?", is_closed)

    def _one_off_invoices(self) -> Iterator[Observation]:
        stripe = self.stripe
        pending, draft = self._pending_item(self.other), self._draft(self.other, 300)
        yield _needed("Does a new invoice leave pending items?", len(self._added_lines(draft)) == 1)
        stripe.call("delete", f"/v1/invoices/{draft}")
        left = stripe.first_hundred("/v1/invoiceitems", customer=self.other, pending=True)
        is_gone = {item["id"] for item in left} <= {pending}
        yield _needed("Are a deleted draft's lines never billed?", is_gone)

    def _ends_on_the_28th(self) -> bool:
        yearly = self.stripe.subscribe(self.other, self.stripe.create_price("year"))
        return read_subscription(yearly).items[0].period.end.day == 28

    def _rounds_up(self) -> bool:
        item = {"customer": self.other, "currency": "eur", "unit_amount_decimal": "100.4"}
        created = self.stripe.post("/v1/invoiceitems", invoice=self._draft(self.other, 1), **item)
        return bool(created["amount"] > 100)

    def _keeps_earlier_lines(self) -> bool:
        draft, faulty = self._draft(self.other, 1), _line(3) | {"tax_rates": ["txr_missing"]}
        _is_refused(lambda: self._add(draft, _line(2), faulty))
        return len(self._added_lines(draft)) > 1

    def _revision_keeps_items(self) -> bool:
        original = self._finalize(self._draft(self.other, 500))
        source = {"action": "revision", "invoice": original}
        revision = self.stripe.post("/v1/invoices", from_invoice=source)["id"]
        before, after = ([x.item for x in self._added_lines(i)] for i in (original, revision))
        return before == after

    def _voids_uncollectible(self) -> bool:
        invoice = self._finalize(self._draft(self.other, 500))
        self.stripe.post(f"/v1/invoices/{invoice}/mark_uncollectible")
        return not _is_refused(lambda: self.stripe.post(f"/v1/invoices/{invoice}/void"))

    def _last_invoice_is_draft(self) -> bool:
        return bool(self._cancel_with_an_item(invoice_now=True)[0]["status"] == "draft")

    def _bills_leftovers(self) -> bool:
        return len(self._cancel_with_an_item(invoice_now=False)) > 1

    def _cancel_with_an_item(self, *, invoice_now: bool) -> list[Json]:
        subscription = self.stripe.subscribe(self.leaving, self.price)["id"]
        self._pending_item(self.leaving, subscription=subscription)
        self.stripe.call("delete", f"/v1/subscriptions/{subscription}", invoice_now=invoice_now)
        return self._invoices_of(subscription)

    def _was_announced(self, invoice: str) -> bool:
        events = self.stripe.first_hundred("/v1/events", type="invoice.created")
        return any(dig(event, "data", "object", "id") == invoice for event in events)

    def _pending_item(self, customer: str, **more: str) -> str:
        item = {"customer": customer, "currency": "eur", "amount": 200, **more}
        return str(self.stripe.post("/v1/invoiceitems", **item)["id"])

    def _draft(self, customer: str, amount: int) -> str:
        empty = {"auto_advance": False, "pending_invoice_items_behavior": "exclude"}
        draft = self.stripe.post("/v1/invoices", customer=customer, currency="eur", **empty)
        self._add(draft["id"], _line(amount))
        return str(draft["id"])

    def _add(self, invoice: str, *lines: Json) -> None:
        self.stripe.post(f"/v1/invoices/{invoice}/add_lines", lines=list(lines))

    def _finalize(self, invoice: str, *, auto_advance: bool = False) -> str:
        self.stripe.post(f"/v1/invoices/{invoice}/finalize", auto_advance=auto_advance)
        return invoice

    def _invoices_of(self, subscription: str) -> list[Json]:
        return self.stripe.first_hundred("/v1/invoices", subscription=subscription)

    def _added_lines(self, invoice: str) -> list[StripeLine]:
        lines = map(read_line, self.stripe.first_hundred(f"/v1/invoices/{invoice}/lines"))
        return [line for line in lines if line.is_added]


def _line(amount: int) -> Json:
    tag = {_TAG: str(amount)}
    return {"amount": amount, "description": "Usage", "discountable": False, "metadata": tag}


def _tags_of(objects: list[Json]) -> list[str]:
    return sorted(tag for one in objects if (tag := dig(one, "metadata", _TAG)))
