"""Figures, their targets, and how they are shown."""

import json
import math
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
import psycopg
from rich.console import Console
from rich.table import Table

_SETTINGS = ("server_version", "fsync", "synchronous_commit", "shared_buffers")
_VERDICTS = {True: "met", False: "MISSED", None: ""}


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_met(self) -> bool | None:
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    @property
    def target(self) -> str:
        if self.at_least is not None:
            return f">= {self.at_least:,g}"
        return "" if self.at_most is None else f"<= {self.at_most:,g}"


def check(found: object, expected: object, what: str) -> None:
    """A timing of wrong work is worth nothing."""
    if found != expected:
        raise SystemExit(f"{what}: expected {expected}, found {found}")


def percentile_ms(seconds: Sequence[float], percent: int) -> float:
    return 1000 * sorted(seconds)[math.ceil(len(seconds) * percent / 100) - 1]


def describe_machine(url: str) -> dict[str, object]:
    with psycopg.connect(url) as connection:
        query = "SELECT name, current_setting(name) FROM unnest(%s::text[]) name"
        settings = dict(connection.execute(query, [list(_SETTINGS)]).fetchall())
    check((settings["fsync"], settings["synchronous_commit"]), ("on", "on"), "Durability")
    return {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "load_at_start": round(os.getloadavg()[0], 2),
        "python": platform.python_version(),
        **settings,
    }


def print_table(conditions: Mapping[str, object], figures: Mapping[str, list[Figure]]) -> None:
    table = Table("Figure", "Value", "Unit", "Target", "", box=None)
    table.columns[1].justify = "right"
    for name, found in figures.items():
        table.add_row(name, style="bold")
        for figure in found:
            value = f"{figure.value:,.0f}" if figure.value >= 100 else f"{figure.value:.3g}"
            verdict = _VERDICTS[figure.is_met]
            table.add_row(f"  {figure.name}", value, figure.unit, figure.target, verdict)
    console = Console(width=120, highlight=False)
    console.print(", ".join(f"{name} {value}" for name, value in conditions.items()))
    console.print(table)


def write_json(
    path: Path, conditions: Mapping[str, object], figures: Mapping[str, list[Figure]]
) -> None:
    rows = [
        {"benchmark": name, **asdict(figure), "met": figure.is_met}
        for name, found in figures.items()
        for figure in found
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({**conditions, "figures": rows}, indent=1) + "\n")
