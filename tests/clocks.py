"""Clocks that a test can set, for real processes, by libfaketime. The machine's is left alone."""

import os
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest

from onerater.core.db import embedded, programs

# libfaketime shifts the steady deadline that `time.sleep` waits for, which no real step does.
_SLEEP_BY_INTERVAL = """
import select, time
time.sleep = lambda seconds: select.select([], [], [], seconds) and None
"""


class SteppedClock:
    """Processes given `environment` see the date that `set` chooses. Steady clocks run on."""

    def __init__(self, folder, library):
        self._file = folder / "offset"
        (folder / "sitecustomize.py").write_text(_SLEEP_BY_INTERVAL)
        self.environment = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "PYTHONPATH": str(folder),
        }
        self.set(0)

    def set(self, seconds_ahead):
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{seconds_ahead:+}\n")
        draft.chmod(0o644)
        draft.replace(self._file)

    def start_database(self, home):
        """An embedded server on this clock, and its URL. `embedded.stop(home)` stops it."""
        if not embedded.exists(home):
            embedded.start(home)
        embedded.stop(home)
        prefix = ["env", *(f"{name}={value}" for name, value in self.environment.items())]
        run = programs.run
        with patch.object(programs, "run", lambda command, *rest: run([*prefix, *command], *rest)):
            return embedded.start(home)


@pytest.fixture
def stepped_clock():
    """`stepped_clock()` makes another."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        assert not os.environ.get("CI"), "libfaketime is not installed"
        pytest.skip("libfaketime is not installed")
    # PostgreSQL may run under another account, to which pytest's folders are closed.
    parent = Path(tempfile.mkdtemp(prefix="clocks-"))
    parent.chmod(0o755)

    def make():
        folder = Path(tempfile.mkdtemp(dir=parent))
        folder.chmod(0o755)
        return SteppedClock(folder, library)

    yield make
    shutil.rmtree(parent)
