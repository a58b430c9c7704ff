"""The product's own processes, with what they cost."""

import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

SECONDS_MAX = 3600
_SAMPLE_SECONDS = 0.05


def cpu_seconds(process_id: int) -> float:
    """Of a process and its children, living or reaped."""
    parent, seconds = psutil.Process(process_id), 0.0
    for process in (parent, *parent.children()):
        with suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
    return seconds


class PrivateMemory:
    """The most that any child of a process has used, leaving out the memory that they share."""

    def __init__(self, process_id: int) -> None:
        self._parent, self._peak_bytes = psutil.Process(process_id), 0
        threading.Thread(target=self._watch, daemon=True).start()

    def take_peak_bytes(self) -> int:
        peak, self._peak_bytes = self._peak_bytes, 0
        return peak

    def _watch(self) -> None:
        while self._parent.is_running():
            with suppress(psutil.Error):
                for child in self._parent.children():
                    memory = child.memory_info()
                    self._peak_bytes = max(self._peak_bytes, memory.rss - memory.shared)
            time.sleep(10 * _SAMPLE_SECONDS)


class Command:
    """`onerater ARGUMENTS`, started at once. Its output goes to files, so it never blocks."""

    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str], output: Path):
        self.name, self.output, self.log = arguments[0], output, output.with_suffix(".log")
        self.peak_bytes, self.cpu_seconds, self.seconds = 0, 0.0, 0.0
        self._started_at = time.perf_counter()
        with self.output.open("wb") as stdout, self.log.open("wb") as stderr:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "onerater", *arguments],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    @property
    def is_running(self) -> bool:
        return self._watcher.is_alive()

    def finish(self, exit_codes: Sequence[int] = (0,)) -> str:
        """Waits, and returns what it printed."""
        self._watcher.join()
        if self.process.returncode not in exit_codes:
            log = self.log.read_text()[-2000:]
            raise SystemExit(f"onerater {self.name} exited with {self.process.returncode}:\n{log}")
        return self.output.read_text()

    def stop(self) -> None:
        self.process.terminate()
        self._watcher.join()

    def _watch(self) -> None:
        # Sampled, since the kernel's own peak for a child starts from its parent's.
        watched = psutil.Process(self.process.pid)
        while self.process.poll() is None:
            with suppress(psutil.Error):
                self.peak_bytes = max(self.peak_bytes, watched.memory_info().rss)
                self.cpu_seconds = sum(watched.cpu_times()[:4])
            if self.seconds > SECONDS_MAX:
                self.process.kill()
            time.sleep(_SAMPLE_SECONDS)
            self.seconds = time.perf_counter() - self._started_at
