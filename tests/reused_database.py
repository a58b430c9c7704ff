"""One database and pool for the tests of a file, emptied between them.

A new database and cold connections cost more than most tests do. A test that changes the schema,
gathers statistics or leaves many rows is followed by a new one all the same.
"""

from contextlib import ExitStack, contextmanager

import psycopg

from onerater.core.db.connect import open_database
from onerater.core.db.pool import SESSION, has_hung_up

_BYTES_MAX = 200_000
_DEFINITIONS = [
    *["pg_class", "pg_attribute", "pg_index", "pg_constraint", "pg_trigger", "pg_proc"],
    *["pg_rewrite", "pg_namespace", "pg_statistic", "pg_db_role_setting"],
    "pg_database WHERE datname = current_database()",
]
# Any change to one of those rows gives it another xmin.
_SCHEMA = " UNION ALL ".join(
    f"SELECT count(*), sum(xmin::text::bigint) FROM {rows}" for rows in _DEFINITIONS
)
_TABLES = """
    SELECT 'onerater.' || relname, pg_relation_size(oid) FROM pg_class
    WHERE relkind = 'r' AND relnamespace = 'onerater'::regnamespace AND pg_relation_size(oid) > 0
"""
_USED = "FROM pg_sequence WHERE pg_sequence_last_value(seqrelid) IS NOT NULL"
_SEQUENCES = f"SELECT seqrelid, pg_sequence_last_value(seqrelid) {_USED}"
_RESTART_SEQUENCES = f"SELECT setval(seqrelid, seqstart, false) {_USED}"
_END_OTHERS = """
    SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND pid <> ALL(%s::int[])
"""
_FORGET_SESSION = f"""
    RESET ALL; DISCARD TEMP; DISCARD SEQUENCES; UNLISTEN *; SELECT pg_advisory_unlock_all();
    {SESSION}
"""


class ReusedDatabase:
    def __init__(self, create_database):
        self._create, self._opened = create_database, ExitStack()
        self.url = self._pool = None

    @contextmanager
    def lend(self):
        """Yields the URL of a database that has only what the migrations put there."""
        if self.url is None:
            self._open()
        is_empty = False
        try:
            yield self.url
            is_empty = self._empty()
        finally:
            if not is_empty:
                self.close()

    def pool(self, settings):
        if self._pool is None:
            self._pool = open_database(settings)
            self._opened.callback(self._pool.close)
        return self._pool

    def close(self):
        self.url = self._pool = None
        self._opened.close()

    def _open(self):
        self.url = self._opened.enter_context(self._create())
        with psycopg.connect(self.url) as own:
            self._schema = own.execute(_SCHEMA).fetchall()
            self._sequences = dict(own.execute(_SEQUENCES).fetchall())
            self._first_rows = {}
            for table, _ in own.execute(_TABLES).fetchall():
                with own.cursor().copy(f"COPY {table} TO STDOUT") as copy:
                    self._first_rows[table] = b"".join(copy)

    def _empty(self):
        """Returns whether the next test can have it."""
        if self._pool is None or self._pool._lent or self._pool._pool.closed:
            return False
        idle = list(self._pool._pool._pool)
        if not idle or any(map(has_hung_up, idle)):
            return False
        own, *_ = idle
        for connection in idle:
            connection.execute(_FORGET_SESSION)
        own.execute(_END_OTHERS, [[connection.info.backend_pid for connection in idle]])
        sizes = dict(own.execute(_TABLES).fetchall())
        if own.execute(_SCHEMA).fetchall() != self._schema or max(sizes.values()) > _BYTES_MAX:
            return False
        with own.transaction():
            # Triggers refuse to delete what is final.
            own.execute("SET LOCAL session_replication_role = replica")
            own.execute("".join(f"DELETE FROM {table};" for table in sizes) + _RESTART_SEQUENCES)
            for sequence, value in self._sequences.items():
                own.execute("SELECT setval(%s::oid, %s)", [sequence, value])
            for table, rows in self._first_rows.items():
                with own.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                    copy.write(rows)
        return True
