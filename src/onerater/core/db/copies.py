"""Tells whether the embedded server's folder has been copied, or a copy put back over it.

No program can set a file's change time, so no copy keeps it.
"""

import os
import secrets
from pathlib import Path

_ONE_WRITE_SECONDS_MAX = 0.1


def copy_name(data: Path) -> str:
    """Returns a name for this copy of the data folder.

    Empty for the original folder, and new whenever it has been copied. Call it before a start.

    The name is part of the books' place, so a new one pauses billing.
    """
    record = data / "onerater.copy"
    recorded = record.read_text() if record.exists() else ""
    known_stamp, _, name = recorded.partition(" ")
    # PostgreSQL writes this file only once.
    stamp = str((data / "PG_VERSION").stat().st_ctime_ns)
    # A tool that skips unchanged files still puts this one back, and then backdates it.
    control = (data / "global" / "pg_control").stat()
    is_backdated = control.st_ctime - control.st_mtime > _ONE_WRITE_SECONDS_MAX
    if known_stamp not in ("", stamp) or is_backdated:
        name = f"copy-{secrets.token_hex(8)}"
    if recorded != f"{stamp} {name}":
        draft = record.with_suffix(".new")
        with draft.open("w") as file:
            file.write(f"{stamp} {name}")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(record)
    return name
