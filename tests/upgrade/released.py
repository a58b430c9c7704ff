"""The first release, taken from git and run in a process of its own on the test's clock."""

import os
import pickle
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

COMMIT = "9a0b899"
_ROOT = Path(__file__).resolve().parents[2]

# It runs in the release's own tree, so it imports that release's product and test shorthand.
_SERVER = """
import pickle, sys
from onerater.clock import ManualClock
from onerater.engine import Engine
from onerater.settings import Settings
from onerater.stripe.upkeep import run_upkeep
from tests.frames import client_for, run_command

requests, replies = sys.stdin.buffer, sys.stdout.buffer
settings, clock = Settings(**pickle.load(requests)), ManualClock(None)
engine = Engine.open(settings, clock)

def command(*arguments, **options):
    return run_command(settings, clock, *arguments, **options).out

clock.time = pickle.load(requests)
key = command("keys", "create", "shop").strip()
with client_for(engine, key) as client:
    def http(method, path, **options):
        reply = client.request(method, path, **options)
        return reply.status_code, reply.content

    def upkeep():
        run_upkeep(engine)

    result = key
    while True:
        pickle.dump(result, replies)
        replies.flush()
        if not (request := pickle.load(requests)):
            break
        clock.time, name, arguments, options = request
        result = globals()[name](*arguments, **options)
engine.close()
"""


def check_out(folder):
    archive = subprocess.run(["git", "archive", COMMIT], cwd=_ROOT, capture_output=True)
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip(f"this copy has no git history back to {COMMIT}")
    archive.check_returncode()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    _supply_fonts(folder / "src")
    return folder


def _supply_fonts(source):
    """The release looks for the same font files in two packages that we do not install."""
    for package, pattern in [("manimgx_fonts", "*.ttf"), ("noto_cjk_sans_jp_regular", "*.otf")]:
        (source / package).mkdir()
        (source / package / "__init__.py").touch()
        for font in (_ROOT / "src/onerater/documents/noto").glob(pattern):
            shutil.copy(font, source / package)


class Released:
    def __init__(self, process, clock, settings):
        self._process, self._clock = process, clock
        pickle.dump(settings, process.stdin)
        self.key = self._ask(clock.now())

    def command(self, *arguments, **options):
        """What it printed. It must exit with `code`, 0 by default."""
        return self._ask((self._clock.now(), "command", arguments, options))

    def http(self, method, path, **options):
        """The status and the body."""
        return self._ask((self._clock.now(), "http", (method, path), options))

    def upkeep(self):
        self._ask((self._clock.now(), "upkeep", (), {}))

    def _ask(self, request):
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


@contextmanager
def running_release(tree, clock, **settings):
    with subprocess.Popen(
        [sys.executable, "-c", _SERVER],
        cwd=tree,
        env=os.environ | {"PYTHONPATH": str(tree / "src")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            yield Released(process, clock, settings)
            pickle.dump(None, process.stdin)
        except BaseException:
            process.kill()
            raise
