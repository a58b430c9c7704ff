"""The simulator as its users see it. See docs/simulator.md."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal, Self

import stripe

from .api.checkout import complete_session
from .api.test_clocks import finish_advancing
from .dashboard import CARD_TOKENS, Card
from .errors import Refusal
from .faults import Fault, FaultHook, FaultQueue
from .funds_dashboard import FundsDashboard
from .gateway import Gateway, Reply, Request, refusal_reply
from .parameters import check, decode_form, parse_schema
from .permissions import EXPANDED, RESOURCES, Access, Key
from .quirks import Quirks
from .records import Json
from .server import Server
from .shapes import encode
from .timeline import EPOCH, MICROSECOND, MICROSECONDS_PER_SECOND, Timeline, to_microseconds
from .webhooks import Delivery, Receiver, Webhooks
from .world import World

_ADVANCE_PARAMETERS = parse_schema("seconds to")


class Simulator(FundsDashboard):
    """A simulated Stripe account, listening from the moment it is made until `close`."""

    def __init__(
        self,
        start: datetime = datetime(2027, 1, 1, tzinfo=UTC),
        seed: int = 0,
        *,
        quirks: Quirks | None = None,
        manual_webhooks: bool = False,
        rate_limit: int | None = None,
        signature_clock: Callable[[], float] | None = None,
        keep_events: bool = True,
        remote_webhooks: bool = False,
        port: int = 0,
    ) -> None:
        world = World(to_microseconds(start), seed, quirks or Quirks(), keep_events)
        super().__init__(world)
        self.api_key = world.new_id("sk_test")
        self._keys = {self.api_key: Key()}
        self.webhook_secret = world.new_id("whsec")
        self.manual_webhooks = manual_webhooks
        self.fault_hook: FaultHook | None = None
        self._advancing: set[str] = set()
        self._faults = FaultQueue()
        signature_clock = signature_clock or (lambda: world.timeline.now)
        self._webhooks = Webhooks(world, signature_clock, remote_webhooks)
        self._gateway = Gateway(world, rate_limit)
        self.calls: Counter[str] = self._gateway.calls
        self._server = Server(port, self._answer)
        self.url = f"http://127.0.0.1:{self._server.port}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._server.stopping:
            self._server.stop()
            self._webhooks.close()

    @cached_property
    def client(self) -> stripe.StripeClient:
        url = self.url
        return stripe.StripeClient(
            self.api_key,
            base_addresses={"api": url, "connect": url, "files": url, "meter_events": url},
            max_network_retries=0,
        )

    def now(self) -> datetime:
        return EPOCH + self._world.timeline.microseconds * MICROSECOND

    def advance_to(self, time: datetime) -> None:
        """Run everything due by `time`. The clock never goes back, so a past time only delivers."""
        self._run(self._world.timeline, to_microseconds(time), deliver=True)

    def advance(self, duration: timedelta) -> None:
        self.advance_to(self.now() + duration)

    def sleep(self, seconds: float) -> None:
        """Let time pass without delivering, so that a webhook handler may wait."""
        until = to_microseconds(self.now() + timedelta(seconds=seconds))
        self._run(self._world.timeline, until, deliver=False)

    def _run(self, timeline: Timeline, until_microseconds: int, *, deliver: bool) -> None:
        busy = True
        while busy:
            if deliver:
                self._deliver_unless_manual()
            with self._world.lock:
                busy = timeline.step(until_microseconds)

    def subscribe(self, customer: str, price: str, quantity: int = 1, **params: Any) -> str:
        with self._world.lock:
            metered = (self._world.plain("price", price)["recurring"] or {}).get("meter")
        item = {"price": price} if metered else {"price": price, "quantity": quantity}
        identifier = self._create(
            "/v1/subscriptions", {"customer": customer, "items": [item], **params}
        )
        self._deliver_unless_manual()
        return identifier

    def complete_checkout(
        self,
        session: str,
        card: Card | Literal["bancontact", "ideal"] = "good",
        address: Json | None = None,
    ) -> Json:
        with self._world.lock:
            complete_session(self._world, session, CARD_TOKENS.get(card, card), address)
        self._deliver_unless_manual()
        return self.request("GET", f"/v1/checkout/sessions/{session}")

    def create_clock(self, time: datetime | None = None) -> str:
        return self._create("/v1/test_helpers/test_clocks", {"frozen_time": time or self.now()})

    def advance_clock(self, clock: str, time: datetime) -> None:
        """Advance a test clock, and wait until it is ready. The account's own clock stays."""
        self.request("POST", f"/v1/test_helpers/test_clocks/{clock}/advance", frozen_time=time)
        self._advance_test_clocks()
        self._deliver_unless_manual()

    def restricted_key(self, default: Access = "none", **access: Access) -> str:
        if unknown := set(access) - {*RESOURCES.values(), *EXPANDED.values()}:
            raise ValueError(f"Stripe has no permission named {', '.join(sorted(unknown))}")
        key = self._world.new_id("rk_test")
        self._keys[key] = Key(default, access)
        return key

    def revoke_key(self, key: str) -> None:
        del self._keys[key]

    def add_endpoint(
        self,
        target: str | Receiver,
        api_version: str | None = None,
        events: Sequence[str] = ("*",),
    ) -> str:
        url = target if isinstance(target, str) else "http://in-process.invalid/webhooks/stripe"
        with self._world.lock:
            identifier: str = self.request(
                "POST",
                "/v1/webhook_endpoints",
                url=url,
                api_version=api_version,
                enabled_events=list(events),
            )["id"]
            self._webhooks.secrets[identifier] = self.webhook_secret
            if not isinstance(target, str):
                self._webhooks.receivers[identifier] = target
        return identifier

    def pending_deliveries(self) -> list[Delivery]:
        return self._webhooks.pending()

    def deliver(self, delivery: Delivery) -> int:
        return self._webhooks.deliver(delivery)

    def deliver_all(self) -> None:
        self._webhooks.deliver_all()

    def duplicate(self, delivery: Delivery, new_event_id: bool = False) -> Delivery:
        return self._webhooks.duplicate(delivery, new_event_id)

    def drop(self, delivery: Delivery, acknowledged: bool = True) -> None:
        self._webhooks.drop(delivery, acknowledged)

    def sign(self, body: bytes) -> str:
        return self._webhooks.sign(body, self.webhook_secret)

    def _deliver_unless_manual(self) -> None:
        if not self.manual_webhooks:
            self._webhooks.deliver_all()

    def fail_next(
        self, fault: Fault, method: str | None = None, path: str = "*", times: int = 1
    ) -> None:
        self._faults.add(fault, method, path, times)

    def _answer(self, request: Request) -> Reply | None:
        key = self._keys.get(request.api_key or "")
        if key is None:
            return refusal_reply(Refusal("Invalid API Key provided.", status=401))
        if request.path.startswith("/simulator/"):
            try:
                return Reply(200, encode(self._control(request)))
            except Refusal as refusal:
                return refusal_reply(refusal)
        fault = self._faults.take(request.method, request.path)
        if fault is None and self.fault_hook:
            fault = self.fault_hook(request.method, request.path)
        reply = self._gateway.answer(request, key, fault)
        if request.path.startswith("/v1/test_helpers/"):
            self._advance_test_clocks()
        return reply

    def _advance_test_clocks(self) -> None:
        """Advance the test clocks that were asked to.

        Done after the reply is fixed, so the caller sees `advancing` and must look again.
        """
        for clock in list(self._world.filed("test_helpers.test_clock")):
            with self._world.lock:
                target = clock["status_details"].get("advancing")
                # A webhook's handler may look at the very clock that is sending it.
                if not target or clock.id in self._advancing:
                    continue
                self._advancing.add(clock.id)
            try:
                until = target["target_frozen_time"] * MICROSECONDS_PER_SECOND
                self._run(self._world.test_clocks[clock.id], until, deliver=True)
                with self._world.lock:
                    finish_advancing(self._world, clock)
            finally:
                self._advancing.discard(clock.id)

    def _control(self, request: Request) -> Json:
        match [request.method, *request.path.split("/")[2:]]:
            case ["POST", "checkout", session, "complete"]:
                return self.complete_checkout(session)
            case ["POST", "advance"]:
                params = check(_ADVANCE_PARAMETERS, decode_form(request.form))
                now = self._world.timeline.now
                target = params.get("to") or now + (params.get("seconds") or 0)
                if target <= now:
                    raise Refusal("Pass a positive `seconds`, or a future Unix time as `to`.")
                self.advance_to(EPOCH + timedelta(seconds=target))
            case ["GET", "clock"]:
                pass
            case _:
                raise Refusal(f"Unrecognized request URL ({request.path}).", status=404)
        return {"now": self._world.timeline.now, "time": self.now().isoformat()}
