"""Signed webhooks: what is due, sending it, and Stripe's retries."""

import hmac
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import urlsplit

import httpx
from msgspec.structs import replace

from .records import Event, Plain
from .shapes import encode, event_shape
from .timeline import HOUR
from .world import World

Receiver = Callable[[bytes, str], int]

RETRY_LIMIT_SECONDS = 72 * HOUR
RETRY_WAIT_SECONDS_MAX = 12 * HOUR
TIMEOUT_SECONDS = 30
NO_ANSWER = 0


@dataclass(eq=False, slots=True)
class Delivery:
    """One event on its way to one endpoint."""

    world: World = field(repr=False)
    event: Event = field(repr=False)
    endpoint: Plain = field(repr=False)
    type: str
    event_id: str
    object_id: str
    attempts: int = 0
    # The event waits for the first copy of a delivery, and not for duplicates.
    awaited: bool = True
    settled: bool = False

    @property
    def body(self) -> bytes:
        with self.world.lock:
            return encode(event_shape(self.world, self.event, self.endpoint["api_version"]))


class Webhooks:
    def __init__(self, world: World, signature_clock: Callable[[], float], remote: bool) -> None:
        self._world = world
        self._signature_clock = signature_clock
        self._remote = remote
        self._due: OrderedDict[Delivery, None] = OrderedDict()
        self.receivers: dict[str, Receiver] = {}
        self.secrets: dict[str, str] = {}
        world.listeners.append(self._queue)

    def _queue(self, event: Event) -> None:
        for endpoint in self._world.filed("webhook_endpoint"):
            wanted = endpoint["enabled_events"]
            if _listening(endpoint) and ("*" in wanted or event.type in wanted):
                event.unaccepted += 1
                self._due[self._delivery(event, endpoint)] = None

    def _delivery(self, event: Event, endpoint: Plain) -> Delivery:
        return Delivery(self._world, event, endpoint, event.type, event.id, event.snapshot.id)

    def pending(self) -> list[Delivery]:
        with self._world.lock:
            return list(self._due)

    def deliver_all(self) -> None:
        while True:
            with self._world.lock:
                if not self._due:
                    return
                delivery, _ = self._due.popitem(last=False)
            self.deliver(delivery)

    def deliver(self, delivery: Delivery) -> int:
        with self._world.lock:
            self._due.pop(delivery, None)
            if not _listening(delivery.endpoint):
                self.drop(delivery, acknowledged=True)
                return NO_ANSWER
            delivery.attempts += 1
        status = NO_ANSWER
        try:
            status = self._send(delivery.endpoint, delivery.body)
        finally:
            with self._world.lock:
                if 200 <= status < 300:
                    self.drop(delivery, acknowledged=True)
                else:
                    self._schedule_retry(delivery)
        return status

    def duplicate(self, delivery: Delivery, new_event_id: bool) -> Delivery:
        with self._world.lock:
            event = delivery.event
            if new_event_id:
                event = replace(event, id=self._world.new_id("evt"), unaccepted=0, on_accepted=None)
                if self._world.keep_events:
                    event.created = self._world.timeline.now
                    self._world.add(event)
            second = self._delivery(event, delivery.endpoint)
            second.awaited = False
            self._due[second] = None
            return second

    def drop(self, delivery: Delivery, acknowledged: bool) -> None:
        with self._world.lock:
            self._due.pop(delivery, None)
            delivery.settled = True
            if not (acknowledged and delivery.awaited):
                return
            delivery.awaited = False
            event = delivery.event
            event.unaccepted -= 1
            if not event.unaccepted and event.on_accepted:
                event.on_accepted()
                event.on_accepted = None

    def _schedule_retry(self, delivery: Delivery) -> None:
        timeline = self._world.timeline
        wait = self._world.quirks.first_webhook_retry_seconds * 2 ** (delivery.attempts - 1)
        retry_at = timeline.now + min(max(wait, 1), RETRY_WAIT_SECONDS_MAX)
        if retry_at <= delivery.event.created + RETRY_LIMIT_SECONDS:
            timeline.schedule(retry_at, self._retry, delivery, delivery.attempts)

    def _retry(self, delivery: Delivery, attempts: int) -> None:
        if not delivery.settled and delivery.attempts == attempts:
            self._due[delivery] = None

    def sign(self, body: bytes, secret: str) -> str:
        timestamp = int(self._signature_clock())
        digest = hmac.digest(secret.encode(), b"%d.%b" % (timestamp, body), "sha256")
        return f"t={timestamp},v1={digest.hex()}"

    def _send(self, endpoint: Plain, body: bytes) -> int:
        signature = self.sign(body, self.secrets.get(endpoint.id) or secret_of(endpoint))
        if endpoint.id in self.receivers:
            return int(self.receivers[endpoint.id](body, signature))
        url = endpoint["url"]
        if not self._remote and urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1"):
            return NO_ANSWER
        headers = {"Content-Type": "application/json; charset=utf-8", "Stripe-Signature": signature}
        try:
            return self._http.post(url, content=body, headers=headers).status_code
        except httpx.TransportError:
            return NO_ANSWER

    @cached_property
    def _http(self) -> httpx.Client:
        return httpx.Client(timeout=TIMEOUT_SECONDS, trust_env=False)

    def close(self) -> None:
        if "_http" in vars(self):
            self._http.close()


def secret_of(endpoint: Plain) -> str:
    return f"whsec_{endpoint.id.removeprefix('we_')[::-1]}"


def _listening(endpoint: Plain) -> bool:
    return not endpoint.deleted and endpoint["status"] == "enabled"
