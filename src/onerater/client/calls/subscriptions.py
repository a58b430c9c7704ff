"""Creating, changing and reading subscriptions."""

from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import Literal, TypedDict, Unpack

import msgspec

from onerater.client import replies
from onerater.client.calls.requests import PREVIEW, Requests, confirming, given, path_of
from onerater.client.replies import Outcome, Subscription

# Needed to end or lower a contract inside its committed term.
RestOfTerm = Literal["bill", "waive"] | None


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


class ChangeOptions(TypedDict, total=False):
    preview: bool
    # The `confirmation` of a preview: the change then comes to the same, or is refused.
    confirm: str | None
    # An ETag from `get_subscription_for_update`: the change is refused if anything differs now.
    if_match: str | None
    idempotency_key: str | None


class SubscriptionCalls(Requests):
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
        query = confirming(confirm)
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
        return self._read(Subscription, path_of("subscriptions", id))

    def get_subscription_for_update(self, id: str) -> tuple[Subscription, str]:
        """Returns the subscription with its ETag, for `if_match`."""
        return self._read_with_etag(Subscription, path_of("subscriptions", id))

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
        more = given(addons=addons, rest_of_term=rest_of_term)
        return self._change(id, "change", body | more, options)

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
        return self._change(id, "cancel", body | given(rest_of_term=rest_of_term), options)

    def resume_subscription(self, id: str, **options: Unpack[ChangeOptions]) -> Outcome:
        return self._change(id, "resume", None, options)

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
        return self._preview_or_write(
            replies.Repriced, "/catalog/reprice", body, preview, confirm, idempotency_key
        )

    def _change(self, id: str, verb: str, body: object, options: ChangeOptions) -> Outcome:
        # A misspelt `preview` must not make the change for real.
        if unknown := sorted(options.keys() - ChangeOptions.__optional_keys__):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        path, if_match = f"{path_of('subscriptions', id)}/{verb}", options.get("if_match")
        if options.get("preview"):
            return self._preview(path, body, if_match)
        key, query = options.get("idempotency_key"), confirming(options.get("confirm"))
        return self._write(Outcome, "POST", path, body, key, query=query, if_match=if_match)

    def _preview(self, path: str, body: object, if_match: str | None = None) -> Outcome:
        """Previews a change, without using up the key of the real one."""
        content = self._call(
            "POST",
            path,
            body=msgspec.json.encode(body),
            query=PREVIEW,
            if_match=if_match,
        )
        return msgspec.json.decode(content, type=Outcome)
