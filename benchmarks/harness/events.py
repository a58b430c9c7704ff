"""Events as senders post them: random ids, customers and meters, in order of time."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any
from uuid import uuid4

import msgspec

from benchmarks.harness.books import TEAM_METERS, Group
from benchmarks.harness.traffic import Api, prebuilt
from onerater.rating.periods import format_time

BATCH_SIZE = 1_000


def random_events(group: Group) -> Iterator[dict[str, Any]]:
    while True:
        yield {
            "id": str(uuid4()),
            "customer": group.id(random.randrange(group.count)),
            "meter": random.choice(TEAM_METERS),
            "time": format_time(datetime.now(UTC)),
            "value": random.randrange(1, 1000),
        }


def batch_requests(api: Api, group: Group, count: int) -> Iterator[bytes]:
    events = random_events(group)
    return prebuilt(_post(api, list(islice(events, BATCH_SIZE))) for _ in range(count))


def single_requests(api: Api, group: Group, count: int) -> Iterator[bytes]:
    return prebuilt(_post(api, event) for event in islice(random_events(group), count))


def _post(api: Api, document: object) -> bytes:
    return api.request("POST", "/v1/events", msgspec.json.encode(document))
