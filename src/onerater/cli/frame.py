"""What a command file needs: registration, the engine, common options and exit codes."""

import errno
import gc
import getpass
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar

import typer

from onerater.cli.output import CONFIRMATION, warn
from onerater.core.clock import Clock, SystemClock
from onerater.core.db.connect import connect_to_books
from onerater.core.db.failures import SERVER_FAILURES, diagnosis
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.errors import OneraterError, RefusedError

EXIT_FINDINGS = 1
EXIT_WRONG_USE = 2

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Preview = Annotated[
    bool, typer.Option("--preview", "--dry-run", help="Show what would happen; change nothing.")
]

Function = TypeVar("Function", bound=Callable[..., Any])
REGISTERED: dict[str, Callable[..., Any]] = {}
# What a new installation begins with. Any other command would take empty books for the real ones.
_MAY_START_BOOKS = {
    *("catalog apply", "customers create", "numbering start", "bank mapping"),
    *("keys create", "users create", "stripe setup", "serve", "worker"),
}


def command(path: str) -> Callable[[Function], Function]:
    """Registers `sweep` or `invoices list`. The file also needs its line in listing.py."""

    def register(function: Function) -> Function:
        @wraps(function)
        def run(**options: object) -> object:
            _current.get().may_start_books = path in _MAY_START_BOOKS
            return function(**options)

        REGISTERED[path] = run
        return function

    return register


@dataclass
class _Invocation:
    settings: Settings
    clock: Clock | None
    closing: ExitStack
    engine: Engine | None = None
    may_start_books: bool = False


_current: ContextVar[_Invocation] = ContextVar("invocation")


def current_settings() -> Settings:
    return _current.get().settings


def given_clock() -> Clock | None:
    """Returns the clock that a test has given in place of the database's."""
    return _current.get().clock


def time_on_this_host() -> datetime:
    """Returns this host's time, for a command that needs no books."""
    return (given_clock() or SystemClock()).now()


def open_engine() -> Engine:
    """Returns the engine, which is opened once and closed when the command ends."""
    current = _current.get()
    if current.engine is None:
        if not current.may_start_books:
            connect_to_books(current.settings).close()
        engine = Engine.open(current.settings, current.clock)
        current.closing.callback(engine.close)
        current.engine = engine.acting_as(f"cli:{_user_name()}")
    return current.engine


def note_confirmation(confirmation: str, advice: str) -> None:
    closing = _current.get().closing
    closing.callback(CONFIRMATION.reset, CONFIRMATION.set(confirmation))
    closing.callback(warn, advice)


def exit_with_findings() -> NoReturn:
    raise typer.Exit(EXIT_FINDINGS)


def given(**options: object) -> dict[str, Any]:
    """Returns the options that were typed, so that a model's own defaults apply to the others."""
    return {name: value for name, value in options.items() if value is not None}


def read_file(path: Path, bytes_max: int) -> bytes:
    """Stops one byte past the limit, which is enough for the reader to refuse it."""
    with path.open("rb") as file:
        return file.read(bytes_max + 1)


@contextmanager
def unwinding_when_stopped() -> Iterator[None]:
    """Lets a command clean up after `kill` or a closed terminal, as it does after Ctrl-C."""
    with ExitStack() as handlers:
        for number in (signal.SIGTERM, signal.SIGHUP):
            before = signal.signal(number, lambda number, _: sys.exit(128 + number))
            handlers.callback(signal.signal, number, before)
        yield


@contextmanager
def invocation(settings: Settings | None, clock: Clock | None) -> Iterator[None]:
    """Turns expected failures into a line on standard error and an exit code."""
    # The pool's own warnings would only repeat the error that follows.
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
    # At Python's default, the collector walks each batch of rows many times and frees nothing.
    gc.set_threshold(100_000)
    try:
        with ExitStack() as closing:
            _current.set(_Invocation(settings or Settings.from_environment(), clock, closing))
            yield
            sys.stdout.flush()
    except RefusedError as error:
        _fail(str(error), EXIT_FINDINGS)
    except OneraterError as error:
        _fail(str(error), EXIT_WRONG_USE)
    except SERVER_FAILURES as error:
        cause = str(error).partition("\n")[0]
        what = diagnosis(error) or f"The database failed ({cause})."
        _fail(f"{what} What was committed stays.", EXIT_WRONG_USE)
    except UnicodeEncodeError:
        _fail("Some text is not valid in this encoding; use a UTF-8 locale.", EXIT_WRONG_USE)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail("The disk is full, so the output is incomplete. Free some space.", EXIT_WRONG_USE)
        if error.filename is None:
            raise
        _fail(f"{error.filename}: {error.strerror}.", EXIT_WRONG_USE)


def _fail(message: str, code: int) -> NoReturn:
    warn(f"Error: {message}")
    raise typer.Exit(code)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return str(os.getuid())
