"""Stored versions of the catalog, which stay compressed until one of their plans is asked for.

A parsed catalog takes many times its size as JSON, and versions only ever grow in number.
"""

import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache

import msgspec

from onerater.catalog.books import BookSettings
from onerater.catalog.items import addon_item, addon_of
from onerater.catalog.plans import Addon, Plan
from onerater.catalog.seller import Seller

# In bytes of JSON. Ordinary histories fit whole.
_PARSED_BYTES_MAX = 4_000_000
_VERSIONS_UNPACKED_MAX = 8


class Parts(msgspec.Struct):
    """A version's JSON, cut up but not parsed."""

    seller: msgspec.Raw
    meters: dict[str, msgspec.Raw] = {}
    plans: dict[str, msgspec.Raw] = {}
    addons: dict[str, msgspec.Raw] = {}
    books: msgspec.Raw = msgspec.Raw(b"null")


class StoredPlans(Mapping[str, Plan]):
    """A version's plans, and its add-ons as plans."""

    def __init__(self, content: bytes) -> None:
        self._packed = zlib.compress(content, 1)

    def __getitem__(self, name: str) -> Plan:
        return self.priced(name, "")

    def __iter__(self) -> Iterator[str]:
        return iter(_unpack(self._packed))

    def __len__(self) -> int:
        return len(_unpack(self._packed))

    def priced(self, name: str, currency: str) -> Plan:
        """Returns the plan in this currency if it is sold in it, or else in its own."""
        key = (self._packed, name, currency)
        if (plan := _parsed.plans.get(key)) is None:
            text = _unpack(self._packed)[name]
            plan = parse_plan(text) if addon_of(name) is None else parse_addon(text).as_plan()
            plan = plan.in_currency(currency) or plan
            _parsed.keep(key, plan, len(text))
        return plan


class StoredCatalog:
    def __init__(self, content: bytes, parts: Parts) -> None:
        self.seller = Seller.model_validate(msgspec.json.decode(parts.seller))
        self.plans = StoredPlans(content)
        self._books = bytes(parts.books)

    def read_books(self) -> BookSettings | None:
        table = msgspec.json.decode(self._books)
        return None if table is None else BookSettings.model_validate(table)


def cut_up(content: bytes) -> Parts:
    return msgspec.json.decode(content, type=Parts)


def parse_plan(text: msgspec.Raw) -> Plan:
    return Plan.model_validate(msgspec.json.decode(text))


def parse_addon(text: msgspec.Raw) -> Addon:
    return Addon.model_validate(msgspec.json.decode(text))


class _ParsedPlans:
    """A cache that starts afresh when full, so that a lookup needs no lock and no bookkeeping."""

    def __init__(self) -> None:
        self.plans: dict[tuple[bytes, str, str], Plan] = {}
        self._size = 0

    def keep(self, key: tuple[bytes, str, str], plan: Plan, size: int) -> None:
        if self._size + size > _PARSED_BYTES_MAX:
            self.plans, self._size = {}, 0
        self.plans[key] = plan
        self._size += size


_parsed = _ParsedPlans()


@lru_cache(_VERSIONS_UNPACKED_MAX)
def _unpack(packed: bytes) -> dict[str, msgspec.Raw]:
    parts = cut_up(zlib.decompress(packed))
    return parts.plans | {addon_item(name): text for name, text in parts.addons.items()}
