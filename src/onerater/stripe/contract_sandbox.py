"""A corner of the user's Stripe sandbox, on a test clock, that is cleared away afterwards."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from onerater.errors import OneraterError, UnavailableError
from onerater.settings import Settings
from onerater.stripe.gateway import Json, NotExecutedError, call
from onerater.stripe.payloads import to_seconds

NAME = "onerater contract check"

_CLOCKS = "/v1/test_helpers/test_clocks"
_RETRY_SECONDS = (0.2, 1)
_ADVANCE_SECONDS_MAX = 300


@dataclass
class Sandbox:
    """No plan names its prices, so a running onerater leaves its subscriptions alone."""

    settings: Settings
    clock: str = ""
    # The calls that undo what was made: method, path and parameters.
    undo: list[tuple[str, str, Json]] = field(default_factory=list)

    def call(self, method: str, path: str, /, **parameters: object) -> Json:
        for seconds in _RETRY_SECONDS:
            try:
                return call(self.settings, method, path, parameters)
            except NotExecutedError:
                time.sleep(seconds)
        return call(self.settings, method, path, parameters)

    def post(self, path: str, /, **parameters: object) -> Json:
        return self.call("post", path, **parameters)

    def get(self, path: str, /, **parameters: object) -> Json:
        return self.call("get", path, **parameters)

    def first_hundred(self, path: str, /, **parameters: object) -> list[Json]:
        return list(self.get(path, limit=100, **parameters)["data"])

    def start_clock(self, start: datetime) -> None:
        self.clock = self.post(_CLOCKS, frozen_time=to_seconds(start), name=NAME)["id"]
        # Its customers go with it, and all that they own.
        self.undo.append(("delete", f"{_CLOCKS}/{self.clock}", {}))

    def advance_to(self, instant: datetime) -> None:
        self.post(f"{_CLOCKS}/{self.clock}/advance", frozen_time=to_seconds(instant))
        for _ in range(_ADVANCE_SECONDS_MAX):
            status = self.get(f"{_CLOCKS}/{self.clock}")["status"]
            if status == "ready":
                return
            if status != "advancing":
                break
            time.sleep(1)
        raise UnavailableError("Stripe's test clock did not finish advancing; try again.")

    def create_price(self, interval: str) -> str:
        """Stripe deletes no price, so it is archived instead."""
        terms = {"currency": "eur", "unit_amount": 1000, "recurring": {"interval": interval}}
        price = self.post("/v1/prices", product_data={"name": NAME}, **terms)
        self.undo.append(("post", f"/v1/prices/{price['id']}", {"active": False}))
        self.undo.append(("post", f"/v1/products/{price['product']}", {"active": False}))
        return str(price["id"])

    def create_customer(self) -> str:
        card = {"default_payment_method": "pm_card_visa"}
        details = {"payment_method": "pm_card_visa", "invoice_settings": card, "name": NAME}
        return str(self.post("/v1/customers", test_clock=self.clock, **details)["id"])

    def subscribe(self, customer: str, price: str) -> Json:
        return self.post("/v1/subscriptions", customer=customer, items=[{"price": price}])


@contextmanager
def borrowed_sandbox(settings: Settings, left_behind: list[str]) -> Iterator[Sandbox]:
    """Whatever cannot be cleared away is added to `left_behind`."""
    sandbox = Sandbox(settings)
    try:
        yield sandbox
    finally:
        for method, path, parameters in reversed(sandbox.undo):
            try:
                sandbox.call(method, path, **parameters)
            except OneraterError:
                left_behind.append(path.rpartition("/")[2])
