"""Reads and writes a contract's file."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from onerater.catalog.reader import read_toml
from onerater.rating.fields import invalid_input
from onerater.subscriptions.contract import Contract

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_TIME_KEYS = ("start", "end", "committed_until", "billed_through", "usage_from")


def read_contract(data: bytes) -> Contract:
    return parse_contract(read_toml(data, "contract"))


def parse_contract(document: object) -> Contract:
    try:
        return Contract.model_validate(document)
    except ValidationError as error:
        raise invalid_input("The contract", error) from None


def write_contract(contract: Contract) -> str:
    """Returns TOML that reads back as the same contract."""
    keys = contract.as_written()
    phases = keys.pop("phases")
    tables = [_pairs(keys)]
    for phase in phases:
        usage = phase.pop("usage", {})
        tables.append(["[[phases]]", *_pairs(phase)])
        tables += [[f"[phases.usage.{_key(meter)}]", *_pairs(usage[meter])] for meter in usage]
    return "\n\n".join("\n".join(lines) for lines in tables) + "\n"


def _pairs(table: Mapping[str, Any]) -> list[str]:
    return [
        f"{_key(key)} = {value if _is_day(key, value) else _value(value)}"
        for key, value in table.items()
    ]


def _is_day(key: str, value: object) -> bool:
    return key in _TIME_KEYS and isinstance(value, str) and bool(_DAY.fullmatch(value))


def _key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else _value(key)


def _value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pairs(value))} }}" if value else "{}"
    if isinstance(value, list):
        items = list(map(_value, value))
        if len(items) > 1 and isinstance(value[0], dict):
            return "[\n" + "".join(f"  {item},\n" for item in items) + "]"
        return f"[{', '.join(items)}]"
    # TOML writes text, whole numbers and truth as JSON does. What a terminal acts on is escaped.
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
