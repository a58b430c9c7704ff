"""Finds PostgreSQL's programs on this machine, or fetches conda-forge's, and runs them."""

import asyncio
import fcntl
import os
import pwd
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from onerater.core.db.migrate import POSTGRES_MAJOR_MIN
from onerater.errors import UnavailableError

# The account to switch to, or None to stay who we are.
Account = pwd.struct_passwd | None

_MAJOR_FETCHED = 18
_FETCH_TIMEOUT_SECONDS = 900
_USUAL_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)


def find(major: int | None, account: Account) -> Path:
    """Finds programs that `account` can run: of that major version, or of any we support."""
    return _installed(major, account) or _fetched_folder(major or _MAJOR_FETCHED, account)


def find_client(name: str, major_min: int) -> Path:
    """Finds a program such as pg_dump, which refuses what is newer than itself.

    The oldest that will do is chosen, so that as many versions as possible can read its output.
    """
    folders = [*_installed_folders(name), *(prefix / "bin" for prefix in _fetched_copies()[::-1])]
    versions = [(_major_version(folder, None, name), folder) for folder in folders]
    if fit := [each for each in versions if each[0] >= major_min]:
        return min(fit, key=lambda each: each[0])[1] / name
    return _fetched_folder(major_min, None) / name


def fetched_age(major: int, account: Account) -> timedelta | None:
    """Returns how long ago the server's programs were fetched. None if the system provides them."""
    if _installed(major, account) or not (copies := _fetched_copies(major)):
        return None
    return timedelta(seconds=time.time() - (copies[-1] / "complete").stat().st_mtime)


def fetch_newest(major: int) -> None:
    """Fetches the newest programs of that major version.

    Earlier copies stay, since other servers may be running from them.
    """
    with _locked_cache():
        _fetch(major, _cache() / f"postgresql-{major}-{time.strftime('%Y%m%d%H%M%S')}")


def run(
    command: Sequence[str | Path], account: Account, descriptors: Sequence[int] = ()
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        user=account.pw_uid if account else None,
        group=account.pw_gid if account else None,
        extra_groups=[] if account else None,
        pass_fds=descriptors,
        cwd="/",
        # The server gets neither our secrets nor PG* variables meant for another server.
        env={"PATH": os.defpath, "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )


@contextmanager
def exclusive(lock: Path) -> Iterator[None]:
    """Keeps other processes and threads out; the lock dies with its owner."""
    with lock.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _installed(major: int | None, account: Account) -> Path | None:
    for folder in _installed_folders("pg_ctl"):
        found = _major_version(folder, account)
        if found >= POSTGRES_MAJOR_MIN and major in (None, found):
            return folder
    return None


def _installed_folders(program: str) -> Iterator[Path]:
    if on_path := shutil.which(program):
        yield Path(on_path).resolve().parent
    for pattern in _USUAL_FOLDERS:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _major_version(folder: Path, account: Account, program: str = "postgres") -> int:
    """Returns the program's major version.

    0 where it is absent (client packages leave the server out) or out of the account's reach.
    """
    try:
        output = run([folder / program, "--version"], account).stdout
    except OSError:
        return 0
    match = re.search(r"\(PostgreSQL\) (\d+)", output)
    return int(match[1]) if match else 0


def _cache() -> Path:
    if os.geteuid() == 0:
        # Root's own cache is closed to the account that runs the server.
        return Path("/var/cache/onerater")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onerater"


@contextmanager
def _locked_cache() -> Iterator[None]:
    _cache().mkdir(parents=True, exist_ok=True)
    with exclusive(_cache() / "lock"):
        yield


def _fetched_copies(major: int | None = None) -> list[Path]:
    """Lists the fetched copies, the newest last."""
    marks = _cache().glob(f"postgresql-{major or ''}*/complete")
    return [mark.parent for mark in sorted(marks, key=lambda mark: mark.stat().st_mtime)]


def _fetched_folder(major: int, account: Account) -> Path:
    with _locked_cache():
        if not _fetched_copies(major):
            _fetch(major, _cache() / f"postgresql-{major}")
        prefix = _fetched_copies(major)[-1]
    if _major_version(prefix / "bin", account) != major:
        raise _cannot_provide(major, f"the copy in {prefix} does not run here")
    return prefix / "bin"


def _fetch(major: int, prefix: Path) -> None:
    print(f"Fetching PostgreSQL {major} from conda-forge into {prefix}", file=sys.stderr)
    prefix.parent.chmod(0o755)
    shutil.rmtree(prefix, ignore_errors=True)
    # A process of its own gives the installer its own event loop, and a umask that lets the
    # server's account read the result.
    try:
        result = subprocess.run(
            [sys.executable, "-m", __name__, str(major), prefix],
            umask=0o022,
            capture_output=True,
            text=True,
            timeout=_FETCH_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _cannot_provide(major, "the download timed out") from None
    if result.returncode != 0:
        raise _cannot_provide(major, f"the download failed: {result.stderr.strip()[-500:]}")
    if _major_version(prefix / "bin", None) != major:
        raise _cannot_provide(major, f"the copy in {prefix} does not run here")
    (prefix / "complete").touch()


def _cannot_provide(major: int, cause: str) -> UnavailableError:
    return UnavailableError(
        f"PostgreSQL {major} is not installed, and {cause}. Install it with your package manager. "
        "In place of the embedded server, ONERATER_DATABASE_URL may name a running one."
    )


async def _install(major: int, prefix: Path) -> None:
    import rattler  # Slow to import, and needed once per machine.

    downloads = prefix / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        [f"postgresql {major}.*"],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    shutil.rmtree(downloads)


if __name__ == "__main__":
    try:
        asyncio.run(_install(int(sys.argv[1]), Path(sys.argv[2])))
    except Exception as error:  # The installer's errors share no base class.
        sys.exit(str(error))
