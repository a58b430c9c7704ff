"""Writes the books to one file, in pg_dump's own format."""

import os
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo
from pydantic import BaseModel

from onerater.core.db import programs
from onerater.core.db.connect import connect_to_books, database_url
from onerater.core.db.extensions import EXTENSIONS
from onerater.core.settings import Settings
from onerater.errors import NotFoundError, RefusedError, UnavailableError

_OPTIONS = [
    *("--format=custom", "--schema=onerater", "--encoding=UTF8", "--no-password"),
    # Only a migration would keep it waiting.
    "--lock-wait-timeout=60s",
    *(f"--extension={name}" for name in EXTENSIONS),
]


class Backup(BaseModel):
    file: Path
    bytes: int


def write_backup(settings: Settings, target: Path, now: datetime) -> Backup:
    """Writes a backup of one instant while billing goes on. It migrates and changes nothing.

    In a folder, the file is named after the time. It appears only when it is whole.
    """
    if target.is_dir():
        target /= f"onerater-{now.astimezone(UTC):%Y%m%dT%H%M%SZ}.dump"
    if not target.parent.is_dir():
        raise NotFoundError(f"There is no folder {target.parent}.")
    if target.exists():
        raise RefusedError(f"{target} exists, and is kept. Name a new file, or a folder.")
    with connect_to_books(settings) as connection:
        major = connection.info.server_version // 10_000
    pg_dump = programs.find_client("pg_dump", major)
    # Only its owner can read this file, which has password hashes and the links' secret.
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".", suffix=".unfinished")
    try:
        _dump(pg_dump, database_url(settings), descriptor)
        os.fsync(descriptor)
        Path(draft).rename(target)
    finally:
        os.close(descriptor)
        Path(draft).unlink(missing_ok=True)
    return Backup(file=target, bytes=target.stat().st_size)


def _dump(pg_dump: Path, url: str, output: int) -> None:
    # Everyone on the machine can read a command's arguments.
    parameters = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    password = parameters.pop("password", None)
    result = subprocess.run(
        [pg_dump, *_OPTIONS, f"--dbname={make_conninfo('', **parameters)}"],
        env=os.environ | ({"PGPASSWORD": password} if password else {}),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        raise UnavailableError(f"No backup was written. {result.stderr.strip()[-1000:]}")
