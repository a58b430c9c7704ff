"""Other billing systems, each a script run in a virtual environment of its own under build/.

A script takes the URL of an empty database. It either checks its own results and prints its rate
last, or serves on a socket that it is given.
"""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness.processes import SECONDS_MAX
from benchmarks.harness.stage import Stage

# The arguments of each `pip install`, in order.
_INSTALLS = {
    # Silver's own pins no longer install together; those lifted here are outside the timed path.
    "silver_sweep": [
        "setuptools<80 wheel Django==3.2.25 sqlparse<0.5 django-fsm~=2.7.0 django-filter~=2.4.0"
        " django-livefield~=3.3.0 django-model-utils~=4.1.0 django-annoying~=0.10.0"
        " djangorestframework~=3.12.0 pycountry python-dateutil~=2.8.0 pyvat~=1.3.0 cryptography"
        " PyJWT~=2.0.0 furl~=1.2.0 xhtml2pdf~=0.2.0 PyPDF2<2 typing_extensions"
        " psycopg2-binary~=2.9.0",
        "--no-deps --no-build-isolation django-silver==0.11.1",
    ],
    "tryton_sweep": [
        "trytond==8.2.5 trytond_sale_subscription==8.2.0 trytond_account==8.2.3"
        " trytond_account_invoice==8.2.0 proteus==8.2.0 psycopg[binary,pool]==3.3.11"
    ],
    "djstripe_webhooks": [
        "dj-stripe==2.11.0 django==5.2.20 stripe==15.6.2 gunicorn==27.0.1 psycopg[binary]==3.3.11"
    ],
}


def time_peer(stage: Stage, name: str) -> float:
    python, script = _install(name), Path(__file__).with_name(f"{name}.py")
    with stage.server.database(name) as url:
        return float(_run(python, script, url).split()[-1])


@contextmanager
def serving_peer(stage: Stage, name: str, *arguments: str) -> Iterator[tuple[int, int, str]]:
    """Its port, its process id and its database's URL."""
    python, script = _install(name), Path(__file__).with_name(f"{name}.py")
    with stage.server.database(name) as url, socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor, port = listener.fileno(), listener.getsockname()[1]
        command = [python, script, url, str(descriptor), *arguments]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[descriptor]) as process:
            # So that requests fail, and do not wait, if it has died.
            listener.close()
            try:
                yield port, process.pid, url
            finally:
                process.terminate()


def _install(name: str) -> Path:
    folder = Path("build/peers", name).resolve()
    python, stamp, wanted = folder / "bin/python", folder / "installed", repr(_INSTALLS[name])
    if not stamp.exists() or stamp.read_text() != wanted:
        _run(sys.executable, "-m", "venv", "--clear", folder)
        for arguments in _INSTALLS[name]:
            _run(python, "-m", "pip", "install", "--quiet", *arguments.split())
        stamp.write_text(wanted)
    return python


def _run(*command: str | Path) -> str:
    return subprocess.check_output(
        command, stdin=subprocess.DEVNULL, text=True, timeout=SECONDS_MAX
    )
