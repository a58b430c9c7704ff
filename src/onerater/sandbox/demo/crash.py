"""A real process that takes one webhook, and is killed in the middle of its hand-over."""

import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onerater.core.clock import ManualClock
from onerater.core.engine import Engine
from onerater.sandbox.simulator import Simulator
from onerater.stripe_sync.webhooks import receive_webhook

_PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.01

Process = subprocess.Popen[bytes]


@contextmanager
def waiting_process() -> Iterator[Process]:
    """Starts the process early, so that it has loaded by the time it is needed."""
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()


def crash_in_hand_over(
    process: Process,
    engine: Engine,
    simulator: Simulator,
    webhook: tuple[bytes, str],
    has_stripe_stored_lines: Callable[[], bool],
) -> None:
    """Kills the process in a hand-over, frozen as its call arrives so that it reads no reply."""

    def freeze(method: str, path: str) -> None:
        if path.endswith("/add_lines"):
            process.send_signal(signal.SIGSTOP)

    assert process.stdin
    simulator.fault_hook = freeze
    process.stdin.write(pickle.dumps((engine.settings, engine.now(), *webhook)))
    process.stdin.close()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not has_stripe_stored_lines():
        assert process.poll() is None and time.monotonic() < deadline, "it sent no usage"
        time.sleep(_POLL_SECONDS)
    process.kill()
    process.wait()
    simulator.fault_hook = None


if __name__ == "__main__" and (task := sys.stdin.buffer.read()):
    settings, now, body, signature = pickle.loads(task)
    receive_webhook(Engine.open(settings, ManualClock(now)).acting_as("stripe"), body, signature)
