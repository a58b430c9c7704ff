"""A private PostgreSQL with the product's own settings, and a new database for each benchmark."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psycopg

from benchmarks.harness.processes import SECONDS_MAX, Command, PrivateMemory, cpu_seconds
from benchmarks.harness.results import Figure, check
from benchmarks.harness.traffic import Api
from onerater.access.keys import NewKey, create_key
from onerater.core.db import embedded
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.worker.schedule import JOBS

_MEGABYTES_MAX = 500
_START_SECONDS_MAX = 60
_JOBS_DONE = "SELECT job FROM job_runs WHERE succeeded_at IS NOT NULL"


class Server:
    def __init__(self, home: Path, url: str) -> None:
        self.home, self.url = home, url
        self._process_id = int((home / "postgres/postmaster.pid").read_text().partition("\n")[0])
        self.memory = PrivateMemory(self._process_id)

    def cpu_seconds(self) -> float:
        return cpu_seconds(self._process_id)

    def log_bytes(self) -> int:
        return (self.home / "postgres/server.log").stat().st_size

    @contextmanager
    def database(self, name: str) -> Iterator[str]:
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
            try:
                yield self.url.replace("/postgres?", f"/{name}?", 1)
            finally:
                connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@dataclass(eq=False)
class Stage:
    server: Server
    engine: Engine
    environment: dict[str, str]
    scale: float
    has_history: bool
    has_peers: bool
    commands: list[Command] = field(default_factory=list)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def sql(self, query: str, parameters: Any = None) -> list[Any]:
        with self.engine.db.connection() as connection:
            cursor = connection.execute(query, parameters)
            return cursor.fetchall() if cursor.description else []

    def count(self, rows: str) -> int:
        return self.sql(f"SELECT count(*) FROM {rows}")[0][0]

    def start(self, *arguments: str, **settings: str) -> Command:
        """`settings` are further environment variables."""
        output = self.server.home / f"command-{len(self.commands)}.out"
        self.commands.append(Command(arguments, self.environment | settings, output))
        return self.commands[-1]

    @contextmanager
    def serve(self, *arguments: str, **settings: str) -> Iterator[Api]:
        key = create_key(self.engine, NewKey(name=f"benchmark-{len(self.commands)}"))
        command = self.start("serve", "--port", "0", *arguments, **settings)
        deadline = time.monotonic() + _START_SECONDS_MAX
        while not (
            found := re.search(r"Listening on http://[\d.]+:(\d+)", command.log.read_text())
        ):
            if not command.is_running or time.monotonic() > deadline:
                raise SystemExit(f"onerater serve did not start:\n{command.log.read_text()}")
            time.sleep(0.05)
        api = Api(int(found[1]), key, command)
        api.send([api.request("GET", "/healthz")], clients=1)
        if "--no-worker" not in arguments:
            self._wait_for_first_jobs()
        yield api
        command.stop()

    def _wait_for_first_jobs(self) -> None:
        """A new worker runs every job at once, the daily audit too. Timing starts after that."""
        deadline, waiting_for = time.monotonic() + SECONDS_MAX, {job.name for job in JOBS}
        while waiting_for - {row.job for row in self.sql(_JOBS_DONE)}:
            check(self.count("job_runs WHERE failure IS NOT NULL"), 0, "Jobs that failed")
            check(time.monotonic() < deadline, True, "The first jobs end in time")
            time.sleep(0.2)

    def memory_figures(self, first_command: int) -> list[Figure]:
        peaks = {"a PostgreSQL process, without the cache": self.server.memory.take_peak_bytes()}
        for command in self.commands[first_command:]:
            peaks[command.name] = max(peaks.get(command.name, 0), command.peak_bytes)
        return [
            Figure(f"peak memory of {name}", peak / 1e6, "MB", at_most=_MEGABYTES_MAX)
            for name, peak in peaks.items()
        ]


@contextmanager
def own_server() -> Iterator[Server]:
    # Not in the usual temporary folder, which may be in memory, where fsync costs nothing.
    build = Path("build").resolve()
    build.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="server-", dir=build) as folder:
        try:
            yield Server(Path(folder), embedded.start(Path(folder)))
        finally:
            embedded.stop(Path(folder))


@contextmanager
def stage_on(server: Server, scale: float, has_history: bool, has_peers: bool) -> Iterator[Stage]:
    with server.database("benchmark") as url:
        # No benchmark may reach the developer's own database, Stripe account or mail server.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("ONERATER_")} | {
            "ONERATER_DATABASE_URL": url,
            "ONERATER_HOME": str(server.home),
            "ONERATER_STRIPE_API_BASE": "http://127.0.0.1:9",
            "PGOPTIONS": f"-c statement_timeout={SECONDS_MAX}s",
        }
        with closing(Engine.open(Settings.from_environment(environment))) as engine:
            stage = Stage(server, engine, environment, scale, has_history, has_peers)
            try:
                yield stage
            finally:
                for command in stage.commands:
                    command.stop()
