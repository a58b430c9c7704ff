"""`onerater serve` and `onerater worker`."""

import gc
import logging
import signal
import socket
import sys
import time
from contextlib import nullcontext
from typing import Annotated

import typer

from onerater.cli.frame import command, current_settings, open_engine
from onerater.core.engine import Engine
from onerater.core.logs import configure_logging
from onerater.errors import UnavailableError

_GRACE_SECONDS = 20
# Longer than load balancers keep an idle connection, so that they are the ones to close it.
_KEEP_ALIVE_SECONDS = 75
_BACKLOG = 2048

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]

_log = logging.getLogger("onerater.serve")


@command("serve")
def serve(
    port: Port = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    worker: Annotated[bool, typer.Option(help="Also run the background work.")] = True,
) -> None:
    """Run the API, the webhook endpoint and the worker: a whole installation."""
    configure_logging(current_settings())
    engine = open_engine()
    with listen(host, port) as listener:
        serve_until_stopped(engine, listener, worker=worker)


def serve_until_stopped(engine: Engine, listener: socket.socket, *, worker: bool) -> None:
    import uvicorn

    from onerater.server.app import create_app
    from onerater.server.connections import HeadLimits
    from onerater.worker.repeating import working

    config = uvicorn.Config(
        create_app(engine),
        log_config=None,
        access_log=False,
        server_header=False,
        http=HeadLimits,
        ws="none",
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    _tune_for_latency()
    # Uvicorn raises the signal again once it has stopped, which would cut the worker short.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    with working(engine) if worker else nullcontext():
        host, port = listener.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        _log.info("Listening on %s", url, extra={"fields": {"url": url}})
        server.run([listener])
    _log.info("Stopped")


@command("worker")
def run_worker() -> None:
    """Run the background work alone. Any number of workers may share a database."""
    from onerater.worker.repeating import working

    configure_logging(current_settings())
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: received.append(number))
    with working(open_engine()):
        # In naps, since a signal that reaches another thread would never end an untimed wait.
        while not received:
            time.sleep(0.2)
    _log.info("Stopped")


def _tune_for_latency() -> None:
    # A full collection would otherwise walk every imported module while requests wait.
    gc.freeze()
    gc.set_threshold(50_000)
    # A writer needs the interpreter back after each of its round trips to PostgreSQL.
    sys.setswitchinterval(0.0005)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise UnavailableError(
            f"Cannot listen on {host} port {port} ({error.strerror}); choose another with --port."
        ) from None
