"""A corner of the user's Stripe sandbox, on a test clock, that is cleared away afterwards."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TypeVar

from onerater.core.settings import Settings
from onerater.errors import OneraterError, UnavailableError
from onerater.stripe.client.gateway import Json, NotExecutedError, call
from onerater.stripe.payloads.fields import to_seconds

NAME = "onerater contract check"
SEAT_PRICE = 1000
DECLINING_CARD = "pm_card_chargeCustomerFail"
# Past the 72 hours for which a failing endpoint can delay a draft.
SETTLED_AFTER = timedelta(days=4)

_CLOCKS = "/v1/test_helpers/test_clocks"
_RETRY_SECONDS = (0.2, 1)
_WAIT_SECONDS_MAX = 300
_DELETE: tuple[str, Json] = ("delete", {})
_ARCHIVE: tuple[str, Json] = ("post", {"active": False})
# How to be rid of what each path makes. A clock takes its customers along, and all that they own.
_UNDOING = {
    **dict.fromkeys((_CLOCKS, "/v1/coupons"), _DELETE),
    **dict.fromkeys(("/v1/prices", "/v1/products", "/v1/tax_rates"), _ARCHIVE),
}

Found = TypeVar("Found")


@dataclass
class Sandbox:
    """Makes objects in Stripe for the scenarios.

    No plan names its prices, so a running onerater leaves its subscriptions alone.

    A clock takes three customers, and each of them three subscriptions.
    """

    settings: Settings
    # The time on its clock.
    now: datetime
    clock: str = ""
    # The path and id of each thing that has to be cleared away.
    made: list[tuple[str, str]] = field(default_factory=list)

    def call(self, method: str, path: str, id: str = "", /, **parameters: object) -> Json:
        for seconds in _RETRY_SECONDS:
            try:
                return call(self.settings, method, path.format(id=id), parameters)
            except NotExecutedError:
                time.sleep(seconds)
        return call(self.settings, method, path.format(id=id), parameters)

    def post(self, path: str, id: str = "", /, **parameters: object) -> Json:
        reply = self.call("post", path, id, **parameters)
        if path in _UNDOING:
            self.made.append((path, reply["id"]))
        return reply

    def get(self, path: str, id: str = "", /, **parameters: object) -> Json:
        return self.call("get", path, id, **parameters)

    def first_hundred(self, path: str, id: str = "", /, **parameters: object) -> list[Json]:
        return list(self.get(path, id, limit=100, **parameters)["data"])

    def each(self, path: str, id: str = "", /, **parameters: object) -> Iterator[Json]:
        """Yields a list's first page, which is the newest and contains all that a scenario made."""
        return iter(self.first_hundred(path, id, **parameters))

    def wait_for(self, what: str, look: Callable[[], Found | None]) -> Found:
        for _ in range(_WAIT_SECONDS_MAX):
            if found := look():
                return found
            time.sleep(1)
        raise UnavailableError(f"Stripe did not {what}; try again.")

    def advance_to(self, instant: datetime) -> None:
        path = f"{_CLOCKS}/{self.clock}"
        self.post(f"{path}/advance", frozen_time=to_seconds(instant))

        def outcome() -> str | None:
            status = str(self.get(path)["status"])
            return None if status == "advancing" else status

        if self.wait_for("finish advancing its test clock", outcome) != "ready":
            raise UnavailableError("Stripe's test clock failed; try again.")
        self.now = instant

    def create_price(self, months: int = 1, tax_code: str | None = None, **more: object) -> str:
        product = self.post("/v1/products", name=NAME, tax_code=tax_code)["id"]
        interval, count = ("year", 1) if months == 12 else ("month", months)
        recurring = {"interval": interval, "interval_count": count}
        terms = {"currency": "eur", "unit_amount": SEAT_PRICE, "recurring": recurring}
        return str(self.post("/v1/prices", product=product, **terms, **more)["id"])

    def create_tax_rate(self) -> str:
        """Creates a tax rate of twenty per cent, added on top."""
        rate = self.post("/v1/tax_rates", display_name=NAME, percentage="20", inclusive=False)
        return str(rate["id"])

    def create_coupon(self) -> str:
        """Creates a coupon for half off, for ever."""
        return str(self.post("/v1/coupons", name=NAME, percent_off="50", duration="forever")["id"])

    def create_customer(self, card: str | None = "pm_card_visa", **more: object) -> str:
        details = {"payment_method": card, "invoice_settings": {"default_payment_method": card}}
        return str(
            self.post("/v1/customers", name=NAME, test_clock=self.clock, **details, **more)["id"]
        )

    def subscribe(self, customer: str, price: str, **more: object) -> Json:
        return self.post("/v1/subscriptions", customer=customer, items=[{"price": price}], **more)

    def subscription(self, id: str) -> Json:
        return self.get("/v1/subscriptions/{id}", id)

    def change(self, subscription: str, **changes: object) -> Json:
        return self.post("/v1/subscriptions/{id}", subscription, **changes)

    def invoice(self, id: str) -> Json:
        return self.get("/v1/invoices/{id}", id)

    def invoices_of(self, subscription: str) -> list[Json]:
        """Lists the subscription's invoices, newest first."""
        return self.first_hundred("/v1/invoices", subscription=subscription)

    def draft(self, customer: str, *lines: Json, **settings: object) -> str:
        empty = {"auto_advance": False, "pending_invoice_items_behavior": "exclude"}
        draft = self.post("/v1/invoices", customer=customer, currency="eur", **empty, **settings)
        self.add_lines(draft["id"], *lines)
        return str(draft["id"])

    def add_lines(self, invoice: str, *lines: Json) -> None:
        self.post("/v1/invoices/{id}/add_lines", invoice, lines=list(lines))

    def finalize(self, invoice: str, *, auto_advance: bool = False) -> str:
        self.post("/v1/invoices/{id}/finalize", invoice, auto_advance=auto_advance)
        return invoice


@contextmanager
def borrowed_sandbox(
    settings: Settings, start: datetime, left_behind: list[str]
) -> Iterator[Sandbox]:
    """Yields a sandbox on a test clock, and clears it away afterwards.

    Whatever cannot be cleared away is added to `left_behind`.
    """
    sandbox = Sandbox(settings, start)
    try:
        sandbox.clock = sandbox.post(_CLOCKS, frozen_time=to_seconds(start), name=NAME)["id"]
        yield sandbox
    finally:
        for path, id in reversed(sandbox.made):
            method, parameters = _UNDOING[path]
            try:
                sandbox.call(method, f"{path}/{id}", **parameters)
            except OneraterError:
                left_behind.append(id)
