"""Reads a file that pg_dump wrote, as SQL and rows, through pg_restore."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from onerater.core.db import programs
from onerater.core.db.migrate import POSTGRES_MAJOR_MIN
from onerater.errors import InvalidInputError

_MAGIC = b"PGDMP"
# The first PostgreSQL that reads each version of the format.
_MAJOR_BY_FORMAT = {bytes([1, 15]): 16, bytes([1, 16]): 17}
# All that ties a dump to the roles and the storage of the server that it came from.
_PORTABLE = [
    *("--schema=onerater", "--no-owner", "--no-privileges", "--no-comments", "--no-tablespaces"),
    *("--no-table-access-method", "--no-publications", "--no-security-labels"),
]
_FIRST_ENTRY = b"\n--\n-- Name: "
_LAST_LINES = b"\n--\n-- PostgreSQL database dump complete"


class Dump:
    """Only the schema `onerater` is read, even from a dump of a whole database."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            magic, version = file.read(len(_MAGIC)), file.read(2)
        if magic != _MAGIC:
            raise InvalidInputError(f"{path} was not written by onerater backup or pg_dump -Fc.")
        major = _MAJOR_BY_FORMAT.get(version, POSTGRES_MAJOR_MIN)
        self.path, self._program = path.absolute(), programs.find_client("pg_restore", major)
        preamble, self.tables = self._section("pre-data")
        if b"CREATE TABLE onerater.migrations " not in self.tables:
            raise InvalidInputError(f"{path} contains no books of onerater's.")
        [encoding] = re.findall(rb"SET client_encoding = '(\w+)';", preamble)
        self.encoding: str = encoding.decode()

    def indexes_and_guards(self) -> bytes:
        return self._section("post-data")[1]

    def grants(self) -> list[bytes]:
        """Returns its GRANTs, such as the one that lets an application record usage directly."""
        with self._output("--schema-only", "--no-owner") as output:
            return re.findall(rb"(?m)^GRANT .* ON [A-Z]+ onerater[. ].*;$", output.read())

    @contextmanager
    def data(self) -> Iterator[IO[bytes]]:
        """Gives lines of SQL: each table's COPY with its rows, and each sequence's setval()."""
        with self._output(*_PORTABLE, "--section=data") as output:
            yield output

    def _section(self, name: str) -> tuple[bytes, bytes]:
        """Gives a section's preamble, which only psql of the dump's version reads, and its SQL."""
        with self._output(*_PORTABLE, f"--section={name}") as output:
            script = output.read()
        preamble, mark, entries = script.rpartition(_LAST_LINES)[0].partition(_FIRST_ENTRY)
        return preamble, mark + entries

    @contextmanager
    def _output(self, *options: str) -> Iterator[IO[bytes]]:
        command = [str(self._program), "--file=-", *options, str(self.path)]
        with (
            tempfile.TemporaryFile() as messages,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=messages) as process,
        ):
            assert process.stdout
            yield process.stdout
            if process.wait() != 0:
                messages.seek(0)
                cause = messages.read(1000).decode(errors="replace").strip()
                raise InvalidInputError(f"{self.path} is damaged or cut short ({cause}).")
