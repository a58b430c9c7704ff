"""The whole state of one simulated account: its records, their indexes and its events."""

import itertools
import random
import threading
from bisect import bisect_left, insort
from collections.abc import Callable, Sequence
from copy import copy
from decimal import Decimal
from operator import attrgetter
from typing import Any, TypeVar

from .errors import Refusal
from .quirks import Quirks
from .records import Customer, Event, Invoice, Json, Plain, Record
from .timeline import Timeline

R = TypeVar("R", bound=Record)

ACCOUNT_COUNTRY = "DE"
ACCOUNT_CURRENCY = "eur"
NO_REQUEST: Json = {"id": None, "idempotency_key": None}
by_sequence = attrgetter("sequence")


class World:
    """Take `lock` for every read and write."""

    def __init__(self, start_microseconds: int, seed: int, quirks: Quirks, keep_events: bool):
        self.lock = threading.RLock()
        self.timeline = Timeline(start_microseconds)
        self.test_clocks: dict[str, Timeline] = {}
        self.quirks = quirks
        self.keep_events = keep_events
        self.request = NO_REQUEST
        self.failing_finalization: set[str] = set()
        self.checkout_requests: dict[str, Json] = {}
        self.refuses_line: Callable[[Json], bool] | None = None
        self.on_first_payment: dict[str, Callable[[bool], None]] = {}
        self.previews: dict[str, Invoice] = {}
        self.tax_defaults: Json = {
            "tax_behavior": quirks.default_tax_behavior,
            "tax_code": quirks.default_tax_code,
        }
        self.head_office: Json | None = (
            {"address": {"country": ACCOUNT_COUNTRY}} if quirks.tax_settings_complete else None
        )
        # The currencies that are settled in the account's own.
        self.exchange_rates: dict[str, Decimal] = {}
        self.listeners: list[Callable[[Event], None]] = []
        self.records: dict[str, Record] = {}
        # Kind, then an owner's id or a status ("" for all), to records in order of creation.
        self._indexes: dict[str, dict[str, list[Any]]] = {}
        self._random = random.Random(seed)
        self._funds_random = random.Random(f"funds {seed}")
        self._sequence = itertools.count(1)
        self.account_id = self.new_id("acct")

    def new_id(self, prefix: str) -> str:
        return f"{prefix}_{self._random.getrandbits(96):024x}"

    def new_funds_id(self, prefix: str) -> str:
        """Draw from a series of its own, so that fees change no id of what is billed."""
        return f"{prefix}_{self._funds_random.getrandbits(96):024x}"

    def add(self, record: R, *keys: str | None) -> R:
        if record.id in self.records:
            raise Refusal(f"{record.id} already exists.", code="resource_already_exists")
        record.sequence = next(self._sequence)
        self.records[record.id] = record
        for key in ("", *filter(None, keys)):
            self._index(record.kind, key).append(record)
        return record

    def add_plain(self, kind: str, prefix: str, fields: Json, *keys: str | None) -> Plain:
        """Store an object in Stripe's shape; `fields` may choose its `id` and `created`."""
        identifier = fields.pop("id", None) or self.new_id(prefix)
        created = fields.pop("created", self.timeline.now)
        return self.add(Plain(id=identifier, object=kind, created=created, fields=fields), *keys)

    def filed(self, kind: str, key: str | None = None) -> Sequence[Any]:
        """Records oldest first, deleted ones included."""
        return self._indexes.get(kind, {}).get(key or "", ())

    def refile(self, record: Record, old_key: str, new_key: str) -> None:
        old_index = self._index(record.kind, old_key)
        del old_index[bisect_left(old_index, record.sequence, key=by_sequence)]
        insort(self._index(record.kind, new_key), record, key=by_sequence)

    def _index(self, kind: str, key: str) -> list[Any]:
        return self._indexes.setdefault(kind, {}).setdefault(key, [])

    def get(self, record_type: type[R], identifier: str, kind: str | None = None) -> R:
        kind = kind or record_type.KIND
        record = self.records.get(identifier)
        if not isinstance(record, record_type) or record.kind != kind or record.deleted:
            raise Refusal(f"No such {kind}: '{identifier}'", status=404, code="resource_missing")
        return record

    def plain(self, kind: str, identifier: str) -> Plain:
        return self.get(Plain, identifier, kind)

    def time_for(self, record: Record) -> int:
        """Return the time on the clock of the customer to whom a record belongs."""
        owner = getattr(record, "customer", None) or self.records.get(record["customer"] or "")
        owner = owner or record
        return (owner.timeline if isinstance(owner, Customer) else self.timeline).now

    def emit(
        self,
        event_type: str,
        record: Record,
        previous: Record | None = None,
        on_accepted: Callable[[], None] | None = None,
    ) -> None:
        """Publish an event. `on_accepted` runs once every listening endpoint has accepted it."""
        event = Event(
            id=self.new_id("evt"),
            created=self.timeline.now,
            type=event_type,
            snapshot=copy(record),
            previous=previous,
            request=self.request,
            on_accepted=on_accepted,
        )
        if self.quirks.events_have_context:
            event.update(context=self.account_id)
        if self.quirks.events_dated_by_test_clock:
            event.update(created=self.time_for(record))
        if self.keep_events:
            self.add(event)
        for listener in self.listeners:
            listener(event)
        if on_accepted and not event.unaccepted:
            event.on_accepted = None
            on_accepted()
