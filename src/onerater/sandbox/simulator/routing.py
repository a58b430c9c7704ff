"""The table of endpoints, and what their handlers share: paging and plain updates."""

import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from .errors import Refusal
from .parameters import Schema, parse_schema
from .records import Json, Record
from .shapes import CURRENT_VERSION, deleted_shape
from .world import World, by_sequence

PAGING = "limit starting_after ending_before"
PAGE_SIZE_DEFAULT = 10
PAGE_SIZE_MAX = 100


@dataclass
class Call:
    world: World
    params: Json
    id: str = ""
    line_id: str = ""
    version: str = CURRENT_VERSION


@dataclass
class Page:
    data: Sequence[Record | Json]
    has_more: bool


Handler = Callable[[Call], Record | Json | Page]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Route:
    name: str
    pattern: re.Pattern[str]
    schema: Schema
    handler: Handler


# Keyed by method and the path's first two segments, so that a request tries only a few patterns.
ROUTES: dict[tuple[str, ...], list[Route]] = {}


def route(name: str, parameters: str = "") -> Callable[[H], H]:
    def register(handler: H) -> H:
        method, path = name.split()
        pattern = re.compile(re.sub(r"\{\w+\}", "([^/]+)", path))
        # A deletion that answers with a bare id has nothing to expand.
        expandable = method != "DELETE" or parameters
        schema = parse_schema(f"{parameters} expand[]" if expandable else "")
        group = ROUTES.setdefault((method, *path.split("/")[1:3]), [])
        group.append(Route(name, pattern, schema, handler))
        # A fixed path, such as `/v1/invoices/create_preview`, must not be taken for an id.
        group.sort(key=lambda each: "{" in each.name)
        return handler

    return register


def find_route(method: str, path: str) -> tuple[Route, tuple[str, ...]]:
    for candidate in ROUTES.get((method, *path.split("/")[1:3]), ()):
        if match := candidate.pattern.fullmatch(path):
            return candidate, match.groups()
    raise Refusal(f"Unrecognized request URL ({method}: {path}).", status=404)


def retrievable(path: str, kind: str) -> None:
    route(f"GET {path}/{{id}}")(lambda call: call.world.get(Record, call.id, kind))


def updatable(path: str, kind: str, parameters: str) -> None:
    @route(f"POST {path}/{{id}}", parameters)
    def update(call: Call) -> Record:
        record = call.world.get(Record, call.id, kind)
        set_fields(record, call.params, call.params)
        return record


def deletable(path: str, kind: str) -> None:
    @route(f"DELETE {path}/{{id}}")
    def delete(call: Call) -> Json:
        record = call.world.get(Record, call.id, kind)
        record.deleted = True
        return deleted_shape(record)


def listable(path: str, kind: str, *, indexed: str = "", others: str = "") -> None:
    """Register a list whose filters compare a field; records are filed under the `indexed` ones."""

    @route(f"GET {path}", f"{PAGING} {indexed} {others}")
    def list_records(call: Call) -> Page:
        names = [name for name in f"{indexed} {others}".split() if name != "created"]
        wanted = pick(call.params, names)
        key = next((wanted[name] for name in indexed.split() if name in wanted), None)
        return page(
            call,
            call.world.filed(kind, key),
            lambda record: all(record[name] == value for name, value in wanted.items()),
        )


def pick(params: Json, names: Iterable[str]) -> Json:
    """Return those of the named parameters that have a value."""
    return {name: params[name] for name in names if params.get(name) is not None}


def merge_metadata(current: Json | None, changes: Json | None) -> Json:
    if changes is None:
        return {}
    return {key: value for key, value in ((current or {}) | changes).items() if value != ""}


def set_fields(record: Record, params: Json, names: Iterable[str]) -> None:
    changes = {name: params[name] for name in names if name in params}
    if "metadata" in changes:
        changes["metadata"] = merge_metadata(record["metadata"], changes["metadata"])
    record.update(**changes)


_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def within(value: int, bounds: Json | None) -> bool:
    return not bounds or all(
        bound is None or _COMPARISONS[name](value, bound) for name, bound in bounds.items()
    )


def page(call: Call, records: Sequence[Any], keep: Callable[[Any], bool]) -> Page:
    """Return one page, newest first, of `records`, which are oldest first."""
    limit, created = _limit(call), call.params.get("created")
    low, high = 0, len(records)
    if created and not call.world.test_clocks:
        # With a single clock, the order of creation is the order in time.
        earliest = created.get("gte") or created.get("gt") or 0
        low = bisect_left(records, earliest, key=lambda record: record.created)
    if after := call.params.get("starting_after"):
        high = bisect_left(records, _cursor(call, after), key=by_sequence)
    if before := call.params.get("ending_before"):
        low = max(low, bisect_right(records, _cursor(call, before), key=by_sequence))
    positions = range(low, high) if before else range(high - 1, low - 1, -1)
    candidates = (records[position] for position in positions)
    matching = (r for r in candidates if not r.deleted and within(r.created, created) and keep(r))
    found = list(islice(matching, limit + 1))
    return Page(found[:limit][::-1] if before else found[:limit], len(found) > limit)


def page_of_lines(call: Call, lines: list[Json]) -> Page:
    """Return one page of a document's lines, in the document's order."""
    limit, ids = _limit(call), [line["id"] for line in lines]
    after, before = call.params.get("starting_after"), call.params.get("ending_before")
    if (cursor := after or before) and cursor not in ids:
        raise Refusal(f"No such line: '{cursor}'", code="resource_missing")
    if before:
        earlier = lines[: ids.index(before)]
        return Page(earlier[-limit:], len(earlier) > limit)
    later = lines[ids.index(after) + 1 :] if after else lines
    return Page(later[:limit], len(later) > limit)


def _limit(call: Call) -> int:
    limit = call.params.get("limit", PAGE_SIZE_DEFAULT)
    if limit is None or not 1 <= limit <= PAGE_SIZE_MAX:
        raise Refusal(f"Invalid limit: must be between 1 and {PAGE_SIZE_MAX}.", param="limit")
    return int(limit)


def _cursor(call: Call, identifier: str) -> int:
    if identifier not in call.world.records:
        raise Refusal(f"No such object: '{identifier}'", code="resource_missing")
    return call.world.records[identifier].sequence
