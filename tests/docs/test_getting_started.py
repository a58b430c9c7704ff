"""The tutorial, pasted into a real shell."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from onerater.core.db import embedded
from tests.docs.pages import shell_blocks


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


@pytest.mark.slow
def test_a_month_is_billed_on_each_rater(tmp_path):
    server, simulator = free_ports(2)
    script = (
        "\n".join(shell_blocks("getting-started.md"))
        .replace("127.0.0.1:8000", f"127.0.0.1:{server}")
        .replace("onerater serve", f"onerater serve --port {server}")
        .replace("onerater simulator", f"onerater simulator --port {simulator}")
        .replace("onerater db stop", "onerater invoices list --json > all.json; onerater db stop")
    )
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
    with (tmp_path / "output").open("w+") as output:
        shell = subprocess.Popen(
            ["bash", "-exc", script],
            cwd=tmp_path,
            env=os.environ | environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            code = shell.wait(timeout=240)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            embedded.stop(tmp_path / "trial" / "home")
    assert code == 0, (tmp_path / "output").read_text()

    invoices = json.loads((tmp_path / "trial" / "all.json").read_text())
    assert sorted((i["issuer"], i["total"], i["status"]) for i in invoices) == [
        ("onerater", "103.53", "paid"),
        ("onerater", "95.20", "paid"),
        ("stripe", "45.00", "paid"),
        ("stripe", "65.00", "paid"),
    ]
    assert [(line["rater"], line["amount"]) for line in invoices[-1]["lines"]] == [
        ("stripe", "45.00"),
        ("onerater", "20.00"),
    ]
    assert (tmp_path / "trial" / "INV-000002.pdf").read_bytes().startswith(b"%PDF")
