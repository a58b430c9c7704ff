"""`onerater demo` and `onerater simulator`."""

import logging
import secrets
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from onerater.access.keys import NewKey, create_key
from onerater.access.users import NewUser, create_user
from onerater.billing.next_run import NEXT_RUN, store_next_run
from onerater.cli.frame import AsJson, command, exit_with_findings, unwinding_when_stopped
from onerater.cli.output import print_json, progress, say, warn
from onerater.cli.serving import Port, listen, serve_until_stopped
from onerater.core.clock import SystemClock
from onerater.core.logs import configure_logging
from onerater.errors import InvalidInputError, UnavailableError
from onerater.jobs.figures import figures_job
from onerater.jobs.runner import run_job
from onerater.mail.smtp import is_loopback
from onerater.sandbox import simulator
from onerater.sandbox.demo.outcome import read_outcome
from onerater.sandbox.demo.printing import print_outcome
from onerater.sandbox.demo.running import CHECKOUT_SECONDS, following_the_wall_clock, played_story
from onerater.sandbox.demo.story import Story, start_for

# Without a console to look at, fixed dates give the same figures every time.
_FIXED_END = datetime(2026, 7, 19, 12, tzinfo=UTC)
_HOST = "127.0.0.1"


@command("demo")
def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Then serve the console.")] = False,
    port: Port = 8000,
    output: Annotated[
        Path | None, typer.Option(help="A folder for the PDF; a temporary one by default.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Bill three months of a small company, in a throw-away database and a Stripe simulator.

    It uses none of your settings, and leaves only its files. Exits 1 if the totals disagree.
    """
    end = SystemClock().now() if serve else _FIXED_END
    if output:
        output.mkdir(parents=True, exist_ok=True)
    with unwinding_when_stopped(), ExitStack() as stack:
        listener = stack.enter_context(listen(_HOST, port)) if serve else None
        url = f"http://{_HOST}:{listener.getsockname()[1] if listener else port}"
        with progress("Billing, day by day", (end - start_for(end)).days) as advance:
            story = stack.enter_context(played_story(end, url, advance))
            folder = (output or Path(tempfile.mkdtemp(prefix="onerater-demo-"))).absolute()
            outcome = read_outcome(story, folder)
        (print_json if as_json else print_outcome)(outcome)
        if not outcome.passed:
            exit_with_findings()
        if listener:
            _serve_console(story, listener, folder, warn if as_json else say)


def _serve_console(
    story: Story, listener: socket.socket, folder: Path, tell: Callable[[str], None]
) -> None:
    engine, password = story.engine, secrets.token_urlsafe(12)
    create_user(engine, NewUser(name="demo", password=password, role="operator"))
    run_job(engine, figures_job(NEXT_RUN, store_next_run))
    statement = folder / "statement.xml"
    statement.write_bytes(story.next_statement())
    tell(
        f"A bank statement to upload: {statement}\n\n"
        f"  Console   {engine.settings.public_url}/console\n"
        f"  User      demo\n"
        f"  Password  {password}\n"
        f"  API key   {create_key(engine, NewKey(name='demo'))}\n\n"
        f"Checkout links lead nowhere: the customer gives a card after {CHECKOUT_SECONDS} s.\n"
        "Ctrl-C stops the demo and deletes its database."
    )
    sys.stdout.flush()
    configure_logging(engine.settings)
    logging.getLogger().setLevel(logging.WARNING)
    with following_the_wall_clock(story.simulator):
        serve_until_stopped(engine, listener, worker=True)


@command("simulator")
def run_simulator(
    port: Port = 12111,
    webhook_url: Annotated[
        str | None, typer.Option(help="Where to send signed webhooks, on this machine.")
    ] = None,
    remote_webhooks: Annotated[
        bool, typer.Option("--remote-webhooks", help="Let webhooks go to other hosts.")
    ] = False,
) -> None:
    """Run a stand-in for Stripe on 127.0.0.1, and print the settings that reach it."""
    try:
        host = urlsplit(webhook_url or "").hostname or ""
        if webhook_url and not (remote_webhooks or is_loopback(host)):
            raise InvalidInputError(
                "--webhook-url is not an address on this machine, such as "
                "http://127.0.0.1:8000/webhooks/stripe; for another host add --remote-webhooks."
            )
        simulator.serve(port, webhook_url, remote_webhooks=remote_webhooks)
    except (simulator.Refusal, ValueError) as error:
        raise InvalidInputError(f"--webhook-url cannot be used: {error}") from None
    except OSError as error:
        raise UnavailableError(
            f"Cannot listen on port {port} ({error.strerror}); choose another with --port."
        ) from None
