"""Figures, their targets, and how they are shown."""

import json
import math
import os
import platform
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path

import psutil
import psycopg
from rich.console import Console
from rich.table import Table

_SETTINGS = ("server_version", "fsync", "synchronous_commit", "shared_buffers", "max_wal_size")
_VERDICTS = {True: "met", False: "MISSED", None: ""}
_STARTED_AT = time.monotonic()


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

    @property
    def cells(self) -> tuple[str, ...]:
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return f"  {self.name}", value, self.unit, self.target, _VERDICTS[self.is_met]


def timed(work: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    work()
    return time.perf_counter() - started_at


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


def say(progress: str) -> None:
    seconds = time.monotonic() - _STARTED_AT
    print(f"{seconds:5.0f} s  {progress}", file=sys.stderr, flush=True)


@dataclass
class Results:
    """Written as they come, so that a run that is cut short keeps what it has."""

    path: Path
    conditions: Mapping[str, object]
    figures: list[tuple[str, Figure]] = field(default_factory=list)

    @property
    def are_all_met(self) -> bool:
        return all(figure.is_met is not False for _, figure in self.figures)

    def add(self, benchmark: str, figure: Figure) -> None:
        self.figures.append((benchmark, figure))
        say(" ".join(figure.cells))
        rows = [{"benchmark": name, **asdict(f), "met": f.is_met} for name, f in self.figures]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps({**self.conditions, "figures": rows}, indent=1) + "\n")

    def print_table(self) -> None:
        table = Table("Figure", "Value", "Unit", "Target", "", box=None)
        table.columns[1].justify = "right"
        for name, found in groupby(self.figures, key=lambda pair: pair[0]):
            table.add_row(name, style="bold")
            for _, figure in found:
                table.add_row(*figure.cells)
        console = Console(width=120, highlight=False)
        console.print(", ".join(f"{name} {value}" for name, value in self.conditions.items()))
        console.print(table)
