"""A private PostgreSQL whose data is in `home/postgres`. It outlives the process that starts it.

It listens on no port. Its socket is in the data folder, which only its owner can enter.
"""

import errno
import hashlib
import os
import pwd
import shutil
import signal
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

from psycopg import pq

from onerater.core.db import programs
from onerater.core.db.configuration import server_configuration
from onerater.core.db.copies import copy_name
from onerater.core.db.failures import FULL_DISK
from onerater.core.db.programs import Account
from onerater.errors import UnavailableError

_SOCKET_NAME = ".s.PGSQL.5432"
_SOCKET_PATH_BYTES_MAX = 103  # 107 on Linux, 103 on macOS.
_RECOVERY_SECONDS_MAX = 600
_ORPHAN_SECONDS_MAX = 30
_POLL_SECONDS = 0.05
_FREE_BYTES_MIN = 32 * 2**20  # Two segments of the write-ahead log.
_ACCOUNT_NAMES = ("onerater", "postgres", "nobody")
_PROCESSES = Path("/proc")


def start(home: Path) -> str:
    """Returns the server's URL, having created, started or recovered it as needed."""
    home = home.resolve()
    try:
        url = _url(home / "postgres")
        if _ping(url) != pq.Ping.OK:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with programs.exclusive(home / "postgres.lock"):
                _bring_up(home / "postgres", url)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise UnavailableError(f"The disk that contains {home} is full. {FULL_DISK}") from error
        raise UnavailableError(
            f"Cannot run the embedded PostgreSQL in {home} ({error}). "
            "Set ONERATER_HOME to a folder of your own, or ONERATER_DATABASE_URL to a server."
        ) from error
    return url


def exists(home: Path) -> bool:
    return (home / "postgres").exists()


def major_version(home: Path) -> int:
    return int((home / "postgres" / "PG_VERSION").read_text())


def programs_age(home: Path) -> timedelta | None:
    """Returns how long ago its programs were fetched.

    None if the system provides and updates them.
    """
    return programs.fetched_age(major_version(home), _account(home / "postgres"))


def stop(home: Path) -> bool:
    """Shuts the server down cleanly; False if it was not running."""
    data = home.resolve() / "postgres"
    if not data.exists():
        return False
    with programs.exclusive(data.with_suffix(".lock")):
        process_id = _server_process_id(data)
        # A process id alone proves nothing: it may be left over from before a reboot.
        if process_id is None or _ping(_url(data)) == pq.Ping.NO_RESPONSE:
            return False
        os.kill(process_id, signal.SIGINT)
        for _ in _attempts(_RECOVERY_SECONDS_MAX):
            if _server_process_id(data) is None:
                return True
    raise _failure("did not stop", data)


def _bring_up(data: Path, url: str) -> None:
    # A server that turns connections away is recovering or stopping: let it finish.
    for _ in _attempts(_RECOVERY_SECONDS_MAX):
        state = _ping(url)
        if state == pq.Ping.OK:
            return
        if state != pq.Ping.REJECT:
            break
    account = _account(data)
    if data.exists():
        folder = programs.find(major_version(data.parent), account)
    else:
        folder = programs.find(None, account)
        _initialise(data, folder, account)
    _launch(data, folder, account)


def _initialise(data: Path, folder: Path, account: Account) -> None:
    # Renamed only when whole, so that an interrupted attempt is never taken for a database.
    draft = data.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    # Byte order keeps indexes valid across system upgrades; the character type folds any script.
    character_type = "en_US.UTF-8" if os.uname().sysname == "Darwin" else "C.UTF-8"
    options = [
        "--username=onerater",
        "--auth-local=trust",
        "--auth-host=reject",
        "--data-checksums",
    ]
    options += ["--encoding=UTF8", "--locale=C", f"--lc-ctype={character_type}"]
    with _handed_to(account, draft) as (path, descriptors):
        result = programs.run([folder / "initdb", "-D", path, *options], account, descriptors)
    if result.returncode != 0:
        raise UnavailableError(f"Cannot create a database in {data}: {result.stdout.strip()}")
    with (draft / "postgresql.conf").open("a") as configuration:
        configuration.write(server_configuration())
        configuration.flush()
        os.fsync(configuration.fileno())
    draft.rename(data)


def _launch(data: Path, folder: Path, account: Account) -> None:
    # After kill -9, PostgreSQL refuses to start until the old server's children have gone.
    for _ in _attempts(_ORPHAN_SECONDS_MAX):
        if _server_process_id(data) is None:
            # PostgreSQL would take an unreaped or reused process id for a living server.
            (data / "postmaster.pid").unlink(missing_ok=True)
            (data / f"{_SOCKET_NAME}.lock").unlink(missing_ok=True)
        with _handed_to(account, data) as (path, descriptors):
            command = [str(folder / "pg_ctl"), "start", "-D", path, "-l", f"{path}/server.log"]
            command += [
                f"--timeout={_RECOVERY_SECONDS_MAX}",
                "-o",
                f"-c onerater.copy={copy_name(data)}",
            ]
            result = programs.run(command, account, descriptors)
        if result.returncode == 0:
            return
        if not any(sign in _log_tail(data) for sign in ("still in use", "already exists")):
            break
    raise _failure(f"did not start ({result.stdout.strip().splitlines()[0]})", data)


def _account(data: Path) -> Account:
    """Returns the account to run the server as, or None for our own.

    PostgreSQL will not run as root, so root borrows an unprivileged account.
    """
    if os.geteuid() != 0:
        return None
    if data.exists() and (owner := data.stat().st_uid) != 0:
        with suppress(KeyError):
            return pwd.getpwuid(owner)
    for name in _ACCOUNT_NAMES:
        with suppress(KeyError):
            return pwd.getpwnam(name)
    raise UnavailableError("PostgreSQL will not run as root: create a user named onerater.")


@contextmanager
def _handed_to(account: Account, folder: Path) -> Iterator[tuple[str, list[int]]]:
    """Yields the path by which `account` reaches the folder, and the descriptors it must inherit.

    A parent such as /root is closed to the account. An open descriptor lets it into this one
    folder with no change to the parents' permissions.
    """
    if account and folder.stat().st_uid != account.pw_uid:
        # The folder itself comes last, so that an interrupted change is taken up again.
        for path in (*folder.rglob("*"), folder):
            os.lchown(path, account.pw_uid, account.pw_gid)
    folder.chmod(0o700)
    if account is None or not _PROCESSES.exists():
        yield str(folder), []
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}", [descriptor]
    finally:
        os.close(descriptor)


def _url(data: Path) -> str:
    too_long = len(os.fsencode(data / _SOCKET_NAME)) > _SOCKET_PATH_BYTES_MAX
    # In a host name, a comma starts another host.
    host = _short_link(data) if too_long or "," in str(data) else data
    return f"postgresql://onerater@/postgres?host={quote(str(host))}&port=5432"


def _short_link(data: Path) -> Path:
    links = Path(f"/tmp/onerater-{os.geteuid()}")
    links.mkdir(mode=0o700, exist_ok=True)
    status = links.lstat()
    if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        raise UnavailableError(f"{links} is not private: remove it, or shorten ONERATER_HOME.")
    link = links / hashlib.sha256(os.fsencode(data)).hexdigest()[:24]
    with suppress(FileExistsError):
        link.symlink_to(data)
    return link


def _ping(url: str) -> int:
    return pq.PGconn.ping(f"{url}&connect_timeout=30".encode())


def _server_process_id(data: Path) -> int | None:
    try:
        process_id = int((data / "postmaster.pid").read_text().partition("\n")[0])
        if not _PROCESSES.exists():
            os.kill(process_id, 0)
        elif not _is_server_of(data, _PROCESSES / str(process_id)):
            return None
    except (FileNotFoundError, ProcessLookupError, ValueError):
        return None
    return process_id


def _is_server_of(data: Path, process: Path) -> bool:
    """Says whether the process is the server of that data folder.

    The id may have passed to another PostgreSQL, but only ours works in the data folder.
    """
    if b"postgres" not in (process / "cmdline").read_bytes():
        return False
    try:
        return (process / "cwd").samefile(data)
    except PermissionError:
        # In a container, even root may look only into its own processes.
        answer = programs.run(["readlink", process / "cwd"], _account(data))
        return answer.stdout == f"{data.resolve()}\n"


def _attempts(seconds_max: int) -> Iterator[None]:
    deadline = time.monotonic() + seconds_max
    while time.monotonic() < deadline:
        yield
        time.sleep(_POLL_SECONDS)


def _log_tail(data: Path) -> str:
    with suppress(FileNotFoundError), (data / "server.log").open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
        return "\n".join(log.read().decode(errors="replace").splitlines()[-4:])
    return ""


def _failure(what: str, data: Path) -> UnavailableError:
    tail, remedy = _log_tail(data), ""
    # On a full disk the log cannot say so.
    if shutil.disk_usage(data).free < _FREE_BYTES_MIN:
        remedy = f" Its disk is full. {FULL_DISK}"
    elif "already exists" in tail:
        remedy = f" If no PostgreSQL is running in {data}, delete postmaster.pid there."
    return UnavailableError(
        f"The embedded PostgreSQL {what}.{remedy} {data / 'server.log'} ends:\n{tail}"
    )
