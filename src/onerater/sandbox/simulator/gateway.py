"""What stands before the endpoints: the key, rate limits, idempotency and injected faults."""

import hashlib
import itertools
import zlib
from collections import Counter, OrderedDict
from contextlib import suppress
from typing import NamedTuple

from . import api  # noqa: F401 (importing it fills the table of routes)
from .common_shapes import listing
from .errors import Refusal
from .faults import Fault
from .parameters import check, decode_form
from .permissions import Key
from .records import Json, Record
from .routing import Call, Page, Route, find_route
from .shapes import CURRENT_VERSION, EXPANDABLE, encode, expand, render
from .timeline import DAY
from .world import NO_REQUEST, World

IDEMPOTENCY_KEY_LENGTH_MAX = 255
EXPAND_DEPTH_MAX = 4


class Request(NamedTuple):
    method: str
    path: str
    form: str
    api_key: str | None
    idempotency_key: str | None
    version: str | None


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: tuple[tuple[str, str], ...] = ()


class StoredReply(NamedTuple):
    expires_at: int
    fingerprint: bytes
    status: int
    compressed_body: bytes


class Prepared(NamedTuple):
    """A request that has passed validation."""

    route: Route
    path: str
    call: Call
    expansions: list[list[str]]


def refusal_reply(refusal: Refusal, *headers: tuple[str, str]) -> Reply:
    return Reply(refusal.status, encode(refusal.body()), headers)


SERVER_ERROR = refusal_reply(Refusal("An unknown error occurred", status=500, type="api_error"))
LOCK_TIMEOUT = refusal_reply(
    Refusal("Another request has locked this object.", status=429, code="lock_timeout")
)
RATE_LIMITED = refusal_reply(
    Refusal("Request rate limit exceeded.", status=429, code="rate_limit"),
    ("Stripe-Rate-Limited-Reason", "endpoint-rate"),
)


def prepare(world: World, method: str, path: str, given: Json, version: str | None) -> Prepared:
    route, identifiers = find_route(method, path)
    params = check(route.schema, given)
    expansions = [text.split(".") for text in params.pop("expand", None) or ()]
    for names in expansions:
        if names[-1] not in EXPANDABLE or len(names) > EXPAND_DEPTH_MAX:
            raise Refusal(f"This property cannot be expanded ({'.'.join(names)}).", param="expand")
    identifier, line_id, *_ = (*identifiers, "", "")
    call = Call(world, params, identifier, line_id, version or CURRENT_VERSION)
    return Prepared(route, path, call, expansions)


def execute(prepared: Prepared) -> object:
    """Run the endpoint and render its result. The caller has the world's lock."""
    call = prepared.call

    def shown(value: Record | Json) -> Json:
        return render(call.world, value, call.version) if isinstance(value, Record) else value

    result = prepared.route.handler(call)
    body: object
    if isinstance(result, Page):
        body = listing([shown(entry) for entry in result.data], prepared.path, result.has_more)
    else:
        body = shown(result)
    for names in prepared.expansions:
        body = expand(call.world, body, names, call.version)
    return body


class Gateway:
    def __init__(self, world: World, rate_limit: int | None) -> None:
        self.calls: Counter[str] = Counter()
        self._world = world
        self._rate_limit = rate_limit
        self._second = 0
        self._calls_this_second: Counter[str] = Counter()
        self._stored: OrderedDict[str, StoredReply] = OrderedDict()
        self._request_numbers = itertools.count(1)

    def answer(self, request: Request, key: Key, fault: Fault | None) -> Reply | None:
        """Return the reply, or None if the connection is to be dropped."""
        with self._world.lock:
            request_id = f"req_{next(self._request_numbers):014}"
            self._world.request = {"id": request_id, "idempotency_key": request.idempotency_key}
            try:
                reply = self._admit(request, key, fault)
            except Refusal as refusal:
                reply = refusal_reply(refusal)
            finally:
                self._world.request = NO_REQUEST
        if fault and fault.reply == "drop":
            return None
        return reply._replace(headers=(*reply.headers, ("Request-Id", request_id)))

    def _admit(self, request: Request, api_key: Key, fault: Fault | None) -> Reply:
        route, _ = find_route(request.method, request.path)
        self.calls[route.name] += 1
        if self._over_limit(route) or (fault and fault.reply == "rate_limit"):
            return RATE_LIMITED
        if fault and fault.reply == "lock_timeout":
            return LOCK_TIMEOUT
        if fault and fault.reply == "drop" and fault.effect == "none":
            return SERVER_ERROR
        if self._world.quirks.permission_checked_first:
            api_key.check_request(request.method, request.path)
        given = decode_form(request.form)
        prepared = prepare(self._world, request.method, request.path, given, request.version)
        if prepared.call.id in self._world.records or not prepared.call.id:
            api_key.check_request(request.method, request.path)
        api_key.check_expansions(prepared.expansions)
        key = request.idempotency_key if request.method == "POST" else None
        if key is None:
            return self._run(prepared, fault)
        parts = [request.path, *sorted(request.form.split("&"))]
        fingerprint = hashlib.sha256("&".join(parts).encode()).digest()
        if replay := self._replay(key, fingerprint):
            return replay
        reply = self._run(prepared, fault)
        expires_at, body = self._world.timeline.now + DAY, zlib.compress(reply.body, 1)
        self._stored[key] = StoredReply(expires_at, fingerprint, reply.status, body)
        return reply

    def _over_limit(self, route: Route) -> bool:
        if self._rate_limit is None:
            return False
        if self._second != self._world.timeline.now:
            self._second = self._world.timeline.now
            self._calls_this_second.clear()
        self._calls_this_second[route.name] += 1
        return self._calls_this_second[route.name] > self._rate_limit

    def _replay(self, key: str, fingerprint: bytes) -> Reply | None:
        if len(key) > IDEMPOTENCY_KEY_LENGTH_MAX:
            raise Refusal(f"Idempotency keys have at most {IDEMPOTENCY_KEY_LENGTH_MAX} characters.")
        now = self._world.timeline.now
        while self._stored and next(iter(self._stored.values())).expires_at <= now:
            self._stored.popitem(last=False)
        stored = self._stored.get(key)
        if stored is None:
            return None
        if stored.fingerprint != fingerprint:
            raise Refusal(
                "Keys for idempotent requests can only be used with the same parameters and "
                "endpoint they were first used with.",
                type="idempotency_error",
            )
        headers = (("Idempotent-Replayed", "true"), ("Stripe-Should-Retry", "false"))
        return Reply(stored.status, zlib.decompress(stored.compressed_body), headers)

    def _run(self, prepared: Prepared, fault: Fault | None) -> Reply:
        if fault is None or (fault.reply == "drop" and fault.effect == "full"):
            try:
                return Reply(200, encode(execute(prepared)))
            except Refusal as refusal:
                return refusal_reply(refusal)
        if fault.effect == "full":
            _run_if_possible(prepared)
        elif fault.effect == "delayed":
            timeline = self._world.timeline
            at = timeline.now + int(fault.delay.total_seconds())
            timeline.schedule(at, _run_if_possible, prepared)
        elif fault.effect == "partial" and prepared.path.endswith("/add_lines"):
            params = prepared.call.params
            params["lines"] = params["lines"][: fault.lines]
            if params["lines"] and not self._world.quirks.add_lines_atomic:
                _run_if_possible(prepared)
        return SERVER_ERROR


def _run_if_possible(prepared: Prepared) -> None:
    with suppress(Refusal):
        prepared.route.handler(prepared.call)
