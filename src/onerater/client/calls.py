"""The main REST calls. A write carries an Idempotency-Key, so that it can be retried."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import httpx
import msgspec

from onerater.client import replies
from onerater.client.replies import Customer, Invoice, Outcome, Subscription
from onerater.client.transport import ApiError, Query, Transport
from onerater.errors import InvalidInputError

Reply = TypeVar("Reply")
# Needed to end or lower a contract inside its committed term.
RestOfTerm = Literal["bill", "waive"] | None

_PREVIEW = {"preview": "true"}


class CustomerFields(TypedDict, total=False):
    name: str
    email: str | None
    street: str | None
    city: str | None
    postcode: str | None
    country: str | None
    timezone: str
    vat_id: str | None
    tax_category: Literal["standard", "reverse_charge", "exempt", "out_of_scope"] | None
    tax_percent: Decimal | str | None
    tax_exemption_reason: str | None
    payment_terms_days: int | None
    po_number: str | None


class SubscriptionFields(TypedDict, total=False):
    seats: int
    addons: dict[str, int]
    bill_on_first_of_month: bool
    fees_in_arrears: bool
    start: datetime | date | str
    trial_days: int
    billed_through: datetime | date | str
    usage_from: datetime | date | str
    po_number: str
    currency: str


class GrantFields(TypedDict, total=False):
    # Net of tax, and invoiced at once. Without one it is a gift.
    price: Decimal | str
    starts_at: datetime | date | str
    expires_at: datetime | date | str
    id: str
    note: str
    po_number: str


class ChangeOptions(TypedDict, total=False):
    preview: bool
    # The `confirmation` of a preview: the change then comes to the same, or is refused.
    confirm: str | None
    # An ETag from `get_subscription_for_update`: the change is refused if anything differs now.
    if_match: str | None
    idempotency_key: str | None


class Calls:
    """The API's calls other than sending usage.

    Give `idempotency_key` where your own code may repeat a call, as a retried job does.
    """

    _transport: Transport

    def create_customer(
        self, id: str, *, idempotency_key: str | None = None, **fields: Unpack[CustomerFields]
    ) -> Customer:
        return self._write(Customer, "POST", "/customers", {"id": id, **fields}, idempotency_key)

    def update_customer(
        self,
        id: str,
        *,
        if_match: str | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[CustomerFields],
    ) -> Customer:
        path = _path("customers", id)
        return self._write(Customer, "PATCH", path, fields, idempotency_key, if_match=if_match)

    def get_customer(self, id: str) -> Customer:
        return self._read(Customer, _path("customers", id))

    def get_customer_for_update(self, id: str) -> tuple[Customer, str]:
        """Returns the customer with its ETag, for `if_match`."""
        return self._read_with_etag(Customer, _path("customers", id))

    def list_customers(self, *, search: str | None = None) -> Iterator[Customer]:
        return self._every(replies.Page[Customer], "/customers", search=search)

    def create_subscription(
        self,
        id: str,
        *,
        customer: str,
        plan: str,
        confirm: str | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[SubscriptionFields],
    ) -> Subscription:
        body = {"id": id, "customer": customer, "plan": plan, **fields}
        query = _confirming(confirm)
        return self._write(
            Subscription, "POST", "/subscriptions", body, idempotency_key, query=query
        )

    def preview_subscription(
        self, id: str, *, customer: str, plan: str, **fields: Unpack[SubscriptionFields]
    ) -> Outcome:
        """Shows what `create_subscription` would do."""
        body = {"id": id, "customer": customer, "plan": plan, **fields}
        return self._preview("/subscriptions", body)

    def get_subscription(self, id: str) -> Subscription:
        return self._read(Subscription, _path("subscriptions", id))

    def get_subscription_for_update(self, id: str) -> tuple[Subscription, str]:
        """Returns the subscription with its ETag, for `if_match`."""
        return self._read_with_etag(Subscription, _path("subscriptions", id))

    def list_subscriptions(self, *, customer: str | None = None) -> Iterator[Subscription]:
        return self._every(replies.Page[Subscription], "/subscriptions", customer=customer)

    def change_subscription(
        self,
        id: str,
        *,
        plan: str | None = None,
        seats: int | None = None,
        addons: dict[str, int] | None = None,
        when: Literal["now", "period_end"] = "now",
        invoice_now: bool = False,
        rest_of_term: RestOfTerm = None,
        **options: Unpack[ChangeOptions],
    ) -> Outcome:
        body = {"plan": plan, "seats": seats, "when": when, "invoice_now": invoice_now}
        given = _given(addons=addons, rest_of_term=rest_of_term)
        return self._change(id, "change", body | given, options)

    def cancel_subscription(
        self,
        id: str,
        *,
        when: Literal["now", "period_end"] | datetime | date = "period_end",
        credit_unused: bool = False,
        rest_of_term: RestOfTerm = None,
        **options: Unpack[ChangeOptions],
    ) -> Outcome:
        body = {"when": when, "credit_unused": credit_unused}
        return self._change(id, "cancel", body | _given(rest_of_term=rest_of_term), options)

    def resume_subscription(self, id: str, **options: Unpack[ChangeOptions]) -> Outcome:
        return self._change(id, "resume", None, options)

    def apply_contract(
        self,
        contract: Mapping[str, object],
        *,
        correct: bool = False,
        rest_of_term: RestOfTerm = None,
        preview: bool = False,
        confirm: str | None = None,
        idempotency_key: str | None = None,
    ) -> replies.ContractOutcome:
        """Creates or amends a subscription. `contract` has the keys of a contract's file."""
        query = _given(correct=correct, rest_of_term=rest_of_term, preview=preview, confirm=confirm)
        # A preview must not use up the key of the real change.
        key = None if preview else idempotency_key
        return self._write(
            replies.ContractOutcome, "POST", "/contracts", contract, key, query=query
        )

    def reprice(
        self,
        subscription: str | None = None,
        *,
        plan: str | None = None,
        start: datetime | date | str | None = None,
        preview: bool = False,
        confirm: str | None = None,
        idempotency_key: str | None = None,
    ) -> replies.Repriced:
        """Brings one that keeps old prices, or all that keep a plan's, onto the current ones."""
        body = {"subscription": subscription, "plan": plan, "start": start}
        key, query = (None, _PREVIEW) if preview else (idempotency_key, _confirming(confirm))
        return self._write(replies.Repriced, "POST", "/catalog/reprice", body, key, query=query)

    def get_contract(self, subscription: str) -> replies.Contract:
        return self._read(replies.Contract, _path("contracts", subscription))

    def list_contracts(self, *, customer: str | None = None) -> Iterator[replies.Contract]:
        return self._every(replies.Page[replies.Contract], "/contracts", customer=customer)

    def add_charge(
        self,
        subscription: str,
        *,
        description: str,
        unit_price: Decimal | str,
        quantity: Decimal | int = 1,
        invoice_now: bool = False,
        **options: Unpack[ChangeOptions],
    ) -> Outcome:
        body = {"description": description, "unit_price": unit_price, "quantity": quantity}
        body["invoice_now"] = invoice_now
        return self._change(subscription, "charge", body, options)

    def usage_so_far(self, subscription: str) -> replies.UsageSoFar:
        """Returns the usage that is on no invoice yet, priced.

        Events still in this client's buffer are not in it; `flush()` first.
        """
        return self._read(replies.UsageSoFar, _path("subscriptions", subscription) + "/usage")

    def invoice_usage(
        self,
        subscription: str,
        *,
        preview: bool = False,
        confirm: str | None = None,
        idempotency_key: str | None = None,
    ) -> replies.EarlyInvoice:
        """Invoices the usage so far. `flush()` first, for the events in this client's buffer."""
        path = _path("subscriptions", subscription) + "/invoice-usage"
        key, query = (None, _PREVIEW) if preview else (idempotency_key, _confirming(confirm))
        return self._write(replies.EarlyInvoice, "POST", path, None, key, query=query)

    def set_spend_threshold(self, subscription: str, amount: Decimal | str | None) -> Subscription:
        """Has the usage invoiced whenever it comes to `amount`. None removes the threshold."""
        path = _path("subscriptions", subscription) + "/spend-threshold"
        return self._write(Subscription, "POST", path, {"amount": amount}, None)

    def usage_breakdown(
        self,
        subscription: str,
        *,
        meter: str | None = None,
        by: Sequence[str] = (),
        at: datetime | date | str | None = None,
    ) -> replies.UsageBreakdown:
        """Returns a period's quantities by properties; by default the latest's, by dimensions."""
        query = {"meter": meter, "by": [by] if isinstance(by, str) else list(by)}
        query["at"] = at.isoformat() if isinstance(at, date) else at
        path = _path("subscriptions", subscription) + "/usage/breakdown"
        return self._read(replies.UsageBreakdown, path, {k: v for k, v in query.items() if v})

    def next_invoice(self, subscription: str) -> replies.NextInvoice | None:
        content = self._call("GET", _path("subscriptions", subscription) + "/next-invoice")
        preview: replies.NextInvoice | None = msgspec.json.decode(
            content, type=replies.NextInvoice | None
        )
        return preview

    def get_approval(self, subscription: str) -> replies.Approval:
        """Returns the invoice that waits for approval, as it would be issued now."""
        return self._read(replies.Approval, _path("subscriptions", subscription) + "/approval")

    def approve_invoice(
        self, subscription: str, *, amount: Decimal | str, idempotency_key: str | None = None
    ) -> replies.Approval:
        """Issues it, unless it no longer comes to exactly `amount`."""
        path = _path("subscriptions", subscription) + "/approve"
        return self._write(replies.Approval, "POST", path, {"amount": amount}, idempotency_key)

    def grant_prepaid(
        self,
        customer: str,
        *,
        amount: Decimal | str,
        currency: str,
        preview: bool = False,
        confirm: str | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[GrantFields],
    ) -> replies.Grant:
        body = {"customer": customer, "amount": amount, "currency": currency, **fields}
        key, query = (None, _PREVIEW) if preview else (idempotency_key, _confirming(confirm))
        return self._write(replies.Grant, "POST", "/prepaid", body, key, query=query)

    def list_prepaid(self, customer: str) -> replies.Grants:
        """Returns the customer's grants, oldest first, and the balance in each currency."""
        return self._read(replies.Grants, _path("customers", customer) + "/prepaid")

    def get_prepaid(self, id: str) -> replies.Grant:
        """Returns the grant with its history."""
        return self._read(replies.Grant, _path("prepaid", id))

    def withdraw_prepaid(
        self,
        id: str,
        *,
        reason: str | None = None,
        keep_invoice: bool = False,
        preview: bool = False,
        confirm: str | None = None,
        idempotency_key: str | None = None,
    ) -> replies.Grant:
        """Takes back what is left, and credits the same share of its price."""
        path, body = _path("prepaid", id), {"reason": reason, "keep_invoice": keep_invoice}
        key, query = (None, _PREVIEW) if preview else (idempotency_key, _confirming(confirm))
        return self._write(replies.Grant, "POST", f"{path}/withdraw", body, key, query=query)

    def get_invoice(self, number: str) -> Invoice:
        return self._read(Invoice, _path("invoices", number))

    def list_invoices(
        self,
        *,
        customer: str | None = None,
        subscription: str | None = None,
        status: replies.InvoiceStatus | None = None,
    ) -> Iterator[Invoice]:
        """Yields invoices oldest first, fetching a page at a time."""
        which = {"customer": customer, "subscription": subscription, "status": status}
        return self._every(replies.Page[Invoice], "/invoices", **which)

    def invoice_pdf(self, number: str) -> bytes:
        return self._call("GET", _path("invoices", number) + "/pdf")

    def _change(self, id: str, verb: str, body: object, options: ChangeOptions) -> Outcome:
        # A misspelt `preview` must not make the change for real.
        if unknown := sorted(options.keys() - ChangeOptions.__optional_keys__):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        path, if_match = f"{_path('subscriptions', id)}/{verb}", options.get("if_match")
        if options.get("preview"):
            return self._preview(path, body, if_match)
        key, query = options.get("idempotency_key"), _confirming(options.get("confirm"))
        return self._write(Outcome, "POST", path, body, key, query=query, if_match=if_match)

    def _preview(self, path: str, body: object, if_match: str | None = None) -> Outcome:
        """Previews a change, without using up the key of the real one."""
        content = self._call(
            "POST",
            path,
            body=msgspec.json.encode(body),
            query={"preview": "true"},
            if_match=if_match,
        )
        return msgspec.json.decode(content, type=Outcome)

    def _read(self, reply: type[Reply], path: str, query: Query | None = None) -> Reply:
        return msgspec.json.decode(self._call("GET", path, query=query), type=reply)

    def _read_with_etag(self, reply: type[Reply], path: str) -> tuple[Reply, str]:
        response = self._ask("GET", path)
        return msgspec.json.decode(response.content, type=reply), response.headers["etag"]

    def _write(
        self, reply: type[Reply], method: str, path: str, body: object, key: str | None, **more: Any
    ) -> Reply:
        key = key or str(uuid.uuid4())
        content = self._call(
            method, path, body=msgspec.json.encode(body), idempotency_key=key, **more
        )
        return msgspec.json.decode(content, type=reply)

    def _every(
        self, reply: type[replies.Page[Reply]], path: str, **filters: str | None
    ) -> Iterator[Reply]:
        query = {name: value for name, value in filters.items() if value is not None}
        # The server reads an empty filter as none, and would list every customer's.
        if empty := [name for name, value in query.items() if not value and name != "search"]:
            raise InvalidInputError(f"{empty[0]} is empty.")
        page = self._read(reply, path, query)
        yield from page.items
        while page.next:
            page = self._read(reply, path, query | {"after": page.next})
            yield from page.items

    def _call(self, method: str, path: str, **request: Any) -> bytes:
        return self._ask(method, path, **request).content

    def _ask(self, method: str, path: str, **request: Any) -> httpx.Response:
        response = self._transport.request(method, path, **request)
        if not response.is_success:
            raise ApiError(response)
        return response


def _given(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _confirming(confirmation: str | None) -> dict[str, str]:
    return {} if confirmation is None else {"confirm": confirmation}


def _path(collection: str, id: str) -> str:
    if not id:
        raise InvalidInputError("The id is empty.")
    # Dots too, or an id of ".." would be a step up the path.
    return f"/{collection}/{quote(id, safe='').replace('.', '%2E')}"
