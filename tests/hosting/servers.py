"""Real PostgreSQL servers and PgBouncers, on sockets in a folder of their own."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo

from onerater.core.clock import ManualClock
from onerater.core.db import programs
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from tests.books import Books, plan
from tests.frames import eventually, run_command

# Neither program runs as root.
ACCOUNT = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


def execute(url, query):
    with psycopg.connect(url, autocommit=True, client_encoding="UTF8") as connection:
        cursor = connection.execute(query)
        return cursor.fetchall() if cursor.description else None


class Machine:
    """Where onerater runs: a home, and the URL of its database."""

    def __init__(self, home, url=None):
        self.home, self.url = home, url
        self.clock = ManualClock(datetime(2026, 4, 1, tzinfo=UTC))

    @property
    def settings(self):
        return Settings(database_url=self.url, home=self.home)

    def run(self, *arguments, **options):
        return run_command(self.settings, self.clock, *arguments, **options)

    @contextmanager
    def books(self):
        engine = Engine.open(self.settings, self.clock)
        try:
            yield Books(engine)
        finally:
            engine.close()

    def bill_april(self):
        with self.books() as books:
            books.catalog(plan(envelopes="0.01"), tax=19)
            books.subscribe(seats=10)
            books.sweep()
            books.move_to("2026-04-10")
            books.use(300, "2026-04-03")

    def bill_may(self):
        with self.books() as books:
            assert books.sweep("2026-05-02").invoices == 1

    def is_paused(self):
        swept = self.run("sweep", code=None)
        assert swept.code == 0 or "restore confirm" in swept.err, swept
        return swept.code != 0

    def doctor(self):
        checks = self.run("doctor", "--json", code=None).json["checks"]
        return {check["name"]: check for check in checks}


class Server:
    def __init__(self, data, folder, port):
        self.data, self.folder, self.port = data, folder, port

    def url(self, user="postgres"):
        return make_conninfo(
            host=str(self.data.parent), port=self.port, user=user, dbname="postgres"
        )

    def program(self, name, *arguments):
        command = ["env", "-C", self.data.parent, self.folder / name, *arguments]
        result = programs.run(command, ACCOUNT)
        assert result.returncode == 0, result.stdout

    def start(self):
        options = f"-h '' -k {self.data.parent} -p {self.port} -c fsync=off -c shared_buffers=16MB"
        self.program("pg_ctl", "start", "-D", self.data, "-l", f"{self.data}.log", "-o", options)
        return self

    def stop(self, mode="fast"):
        if (self.data / "postmaster.pid").exists():
            self.program("pg_ctl", "stop", "-D", self.data, "-m", mode)

    def promote(self):
        self.program("pg_ctl", "promote", "-D", self.data)

    def catch_up_with(self, primary):
        [(position,)] = execute(primary.url(), "SELECT pg_current_wal_lsn()")
        query = f"SELECT pg_last_wal_replay_lsn() >= '{position}' FROM pg_stat_wal_receiver"
        eventually(lambda: execute(self.url(), query) == [(True,)])

    def owner(self, name="billing"):
        """The URL of a role that has nothing but the right to create a schema."""
        execute(
            self.url(), f"CREATE ROLE {name} LOGIN; GRANT CREATE ON DATABASE postgres TO {name}"
        )
        return self.url(name)


class Provider(ExitStack):
    """Makes servers, and stops and removes them at the end."""

    def __init__(self):
        super().__init__()
        # Pytest's own folders are closed to the account.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        if ACCOUNT:
            os.chown(self.folder, ACCOUNT.pw_uid, ACCOUNT.pw_gid)
        self._count = 0

    def _server(self, folder):
        self._count += 1
        server = Server(self.folder / f"server-{self._count}", folder, 6000 + self._count)
        self.callback(server.stop, "immediate")
        return server

    def create(self, major=None):
        server = self._server(programs.find(major, ACCOUNT))
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync", "--data-checksums"]
        server.program("initdb", "-D", server.data, *options)
        return server

    def standby_of(self, primary):
        standby = self._server(primary.folder)
        options = ["-R", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        standby.program("pg_basebackup", "-d", primary.url(), "-D", standby.data, *options)
        standby.start().catch_up_with(primary)
        return standby

    def upgrade(self, old, major):
        new = self.create(major)
        options = ["-b", old.folder, "-d", old.data, "-D", new.data, "-U", "postgres", "--no-sync"]
        new.program("pg_upgrade", *options)
        return new

    def pgbouncer(self, server, options):
        """The URL of a pool with those options."""
        self._count += 1
        port, configuration = 6000 + self._count, self.folder / f"pgbouncer-{self._count}.ini"
        configuration.write_text(
            f"[databases]\npostgres = host={server.data.parent} port={server.port} user=postgres"
            f" {options}\n"
            "[pgbouncer]\n"
            f"unix_socket_dir = {self.folder}\nlisten_port = {port}\nauth_type = any\n"
        )
        user = ["-u", ACCOUNT.pw_name] if ACCOUNT else []
        process = self.enter_context(subprocess.Popen([PGBOUNCER, "-q", *user, configuration]))
        self.callback(process.kill)
        url = make_conninfo(server.url(), host=str(self.folder), port=port)
        eventually(lambda: pq.PGconn.ping(url.encode()) == pq.Ping.OK)
        return url
