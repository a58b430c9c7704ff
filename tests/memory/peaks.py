"""The most memory that a real process has used, by the kernel's own count."""

import re
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

MEGABYTES_MAX = 500

measured = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]


def peak_megabytes(process):
    """0 once it has ended."""
    with suppress(OSError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return sum(int(kilobytes) for kilobytes in re.findall(r"VmHWM:\s*(\d+)", status)) * 1024e-6
    return 0


def assert_within_limit(megabytes, what):
    print(f"{what}: {megabytes:.0f} MB")
    assert 0 < megabytes < MEGABYTES_MAX, what


def assert_server_within_limit(server, what):
    assert_within_limit(peak_megabytes(server), f"serve, {what}")


def assert_ends_within_limit(command, what, code=0):
    peak = 0
    while command.poll() is None:
        peak = max(peak, peak_megabytes(command))
        time.sleep(0.02)
    assert command.returncode == code, command.log_path.read_text()[-2000:]
    assert_within_limit(peak, what)
