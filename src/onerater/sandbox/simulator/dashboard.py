"""Setting an account up and looking at it without HTTP, as a person in Stripe's dashboard would."""

from collections.abc import Callable
from copy import copy
from typing import Any, Literal

import msgspec

from . import discounts, disputes, funds, renewals, statuses
from .errors import Refusal
from .gateway import execute, prepare
from .invoice_shapes import all_line_shapes
from .records import Customer, Invoice, Json, Plain, Subscription
from .shapes import encode, render
from .world import World

Card = Literal["good", "declining", "authenticating", "sepa", "failing_sepa"]
CARD_TOKENS = {
    "good": "pm_card_visa",
    "declining": "pm_card_chargeCustomerFail",
    "authenticating": "pm_card_authenticationRequiredOnSetup",
    "sepa": "pm_success_de",
    "failing_sepa": "pm_failed_de",
}


class Dashboard:
    def __init__(self, world: World) -> None:
        self._world = world

    def request(self, method: str, path: str, /, **params: Any) -> Json:
        """Call any endpoint, with no faults, rate limit or count."""
        with self._world.lock:
            return _detached(execute(prepare(self._world, method.upper(), path, params, None)))

    def _create(self, path: str, params: Json) -> str:
        """POST without rendering the reply, since benchmarks do it 100,000 times."""
        with self._world.lock:
            prepared = prepare(self._world, "POST", path, params, None)
            record: Any = prepared.route.handler(prepared.call)
            return str(record.id)

    def create_price(
        self,
        unit_amount: int | None,
        currency: str = "eur",
        interval: str = "month",
        interval_count: int = 1,
        *,
        metered: bool = False,
        id: str | None = None,
        **params: Any,
    ) -> str:
        recurring = {"interval": interval, "interval_count": interval_count}
        if metered:
            recurring |= {"usage_type": "metered", "meter": "mtr_simulated"}
        if "product" not in params:
            params.setdefault("product_data", {"name": id or "Subscription"})
        params |= {"unit_amount": unit_amount, "currency": currency, "recurring": recurring}
        with self._world.lock:
            prepared = prepare(self._world, "POST", "/v1/prices", params, None)
            # Stripe's API does not let a caller choose the id, but a catalog has to name it.
            prepared.call.params["id"] = id
            return str(_detached(execute(prepared))["id"])

    def create_customer(self, card: Card | None = "good", **params: Any) -> str:
        if card is not None:
            token = CARD_TOKENS[card]
            params |= {
                "payment_method": token,
                "invoice_settings": {"default_payment_method": token},
            }
        return self._create("/v1/customers", params)

    def set_card(self, customer: str, card: Card | None) -> None:
        with self._world.lock:
            self._world.get(Customer, customer)
            for method in self._world.filed("payment_method", customer):
                if method["customer"]:
                    self.request("POST", f"/v1/payment_methods/{method.id}/detach")
            if card is not None:
                path = f"/v1/payment_methods/{CARD_TOKENS[card]}/attach"
                settings = {"default_payment_method": self._create(path, {"customer": customer})}
                self.request("POST", f"/v1/customers/{customer}", invoice_settings=settings)

    def discount_customer(self, customer: str, coupon: str) -> None:
        """Put a coupon on a customer.

        Stripe's API can no longer do this, but older accounts have such customers.
        """
        with self._world.lock:
            record = self._world.get(Customer, customer)
            entries = [{"coupon": coupon}]
            [record.discount] = discounts.redeem(self._world, record, record.currency, entries)
            self._world.emit("customer.discount.created", record.discount)

    def override(self, id: str, **fields: Any) -> None:
        """Show these fields on an object, as a later Stripe might; it behaves as before."""
        with self._world.lock:
            record = self._world.records[id]
            previous = copy(record)
            record.update(**fields)
            prefix = "customer." if isinstance(record, Subscription) else ""
            self._world.emit(f"{prefix}{record.kind}.updated", record, previous)

    def report_metered_usage(self, subscription: str, quantity: int) -> None:
        with self._world.lock:
            record = self._world.get(Subscription, subscription)
            record.metered_usage += quantity
            renewals.check_threshold(self._world, record)

    def dispute(
        self,
        invoice: str,
        amount: int | None = None,
        reason: str = "fraudulent",
        inquiry: bool = False,
    ) -> str:
        world = self._world
        with world.lock:
            dispute = disputes.open_dispute(world, self._charge(invoice), amount, reason, inquiry)
            subscription = world.get(Invoice, invoice).subscription
            cancels = world.quirks.cancel_when_disputed and not inquiry
            if cancels and subscription and not subscription.ended:
                now = subscription.timeline.now
                statuses.close_subscription(world, subscription, now, "payment_disputed")
            return dispute.id

    def escalate_dispute(self, dispute: str) -> None:
        with self._world.lock:
            disputes.escalate(self._world, self._world.plain("dispute", dispute))

    def close_dispute(self, dispute: str, won: bool) -> None:
        with self._world.lock:
            disputes.close(self._world, self._world.plain("dispute", dispute), won)

    def fail_late(self, invoice: str) -> None:
        """Have the bank return a debit that had succeeded.

        Stripe reports that as a lost dispute.
        """
        self.close_dispute(self.dispute(invoice, reason="insufficient_funds"), won=False)

    def fail_refund(self, refund: str) -> None:
        """Make the refund come back, as it does from a closed account."""
        with self._world.lock:
            record = self._world.plain("refund", refund)
            if record["status"] != "succeeded":
                raise Refusal("This refund has failed already.")
            charge, previous = self._world.plain("charge", record["charge"]), copy(record)
            charge.update(
                amount_refunded=charge["amount_refunded"] - record["amount"], refunded=False
            )
            record.update(status="failed", failure_reason="expired_or_canceled_card")
            moved = funds.move(
                *(self._world, record["amount"], record["currency"]),
                *("refund_failure", "refund_failure", record.id),
            )
            record.update(failure_balance_transaction=moved.id)
            self._world.emit("refund.updated", record, previous)
            self._world.emit("refund.failed", record)

    def _charge(self, invoice: str) -> Plain:
        charge = self._world.records.get(self._world.get(Invoice, invoice).charge_id or "")
        if not isinstance(charge, Plain) or charge["status"] != "succeeded":
            raise Refusal(f"{invoice} has no successful charge.")
        return charge

    def refuse_lines(self, which: Callable[[Json], bool] | None) -> None:
        """Refuse each new invoice item or line for whose parameters `which` is true."""
        self._world.refuses_line = which

    def fail_finalization(self, customer_or_invoice: str) -> None:
        self._world.failing_finalization.add(customer_or_invoice)

    def allow_finalization(self, customer_or_invoice: str) -> None:
        self._world.failing_finalization.discard(customer_or_invoice)

    def subscription(self, id: str) -> Json:
        return self.request("GET", f"/v1/subscriptions/{id}")

    def invoice(self, id: str) -> Json:
        with self._world.lock:
            invoice = self._world.get(Invoice, id)
            shape = render(self._world, invoice)
            if shape["lines"]["has_more"]:
                shape["lines"] |= {"data": all_line_shapes(self._world, invoice), "has_more": False}
            return _detached(shape)

    def invoices(
        self,
        customer: str | None = None,
        subscription: str | None = None,
        status: str | None = None,
    ) -> list[Json]:
        with self._world.lock:
            return [
                self.invoice(invoice.id)
                for invoice in self._world.filed("invoice", subscription or customer or status)
                if not invoice.deleted
                and customer in (None, invoice.customer.id)
                and status in (None, invoice.status)
            ]

    def events(self, *types: str) -> list[Json]:
        with self._world.lock:
            return [
                _detached(render(self._world, event))
                for event in self._world.filed("event")
                if not types or event.type in types
            ]


def _detached(shape: object) -> Json:
    """Return a copy that shares nothing with the simulator's state, exactly as it would be sent."""
    return msgspec.json.decode(encode(shape), type=Json)
