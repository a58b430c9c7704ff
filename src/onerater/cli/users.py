"""`onerater users`, and `onerater customers link`."""

import secrets
import sys
from typing import Annotated

import typer

from onerater.access import links, users
from onerater.access.links import LinkRequest
from onerater.access.store.users import Role
from onerater.access.users import NewPassword, NewUser
from onerater.cli.frame import AsJson, command, given, open_engine
from onerater.cli.output import print_json, print_list, say, warn
from onerater.core.inputs import parse_input

Generate = Annotated[bool, typer.Option("--generate", help="Make up the password and print it.")]


@command("users create")
def create(
    name: str,
    role: Annotated[Role, typer.Option(help="Only an operator changes anything.")] = "operator",
    generate: Generate = False,
) -> None:
    """Add a user of the console. The password is asked for, or read from standard input."""
    password = _password(generate)
    engine = open_engine()
    request = parse_input(NewUser, {"name": name, "role": role, "password": password})
    users.create_user(engine, request)
    warn(f"Created {request.name}. Sign in at {engine.settings.public_url}/console")
    if generate:
        say(password)


@command("users list")
def list_(as_json: AsJson = False) -> None:
    """List users, active and disabled."""
    fields = ["name", "role", "created_at", "signed_in_at", "disabled_at"]
    print_list(users.list_users(open_engine()), fields, as_json, empty="No users yet.")


@command("users password")
def set_password(name: str, generate: Generate = False) -> None:
    """Set a new password. It signs the user out, and lifts a lock-out."""
    password = _password(generate)
    users.set_password(open_engine(), name, parse_input(NewPassword, {"password": password}))
    warn(f"Changed the password of {name}.")
    if generate:
        say(password)


@command("users disable")
def disable(name: str) -> None:
    """Sign a user out and keep them out."""
    users.disable_user(open_engine(), name)
    say(f"Disabled {name}.")


@command("users enable")
def enable(name: str) -> None:
    """Let a disabled user sign in again."""
    users.enable_user(open_engine(), name)
    say(f"Enabled {name}.")


@command("customers link")
def link(
    customer: str,
    days: Annotated[int | None, typer.Option(help="How long it works; 30 by default.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a signed link to the customer's own page of invoices and usage."""
    request = parse_input(LinkRequest, given(days=days))
    made = links.create_link(open_engine(), customer, request)
    if as_json:
        print_json(made)
    else:
        say(made.url)


@command("customers revoke-links")
def revoke_links(customer: str) -> None:
    """End every link made so far for the customer."""
    links.revoke_links(open_engine(), customer)
    say(f"Revoked the links of {customer}.")


def _password(generate: bool) -> str:
    """Reads a password. It is never an argument, which would stay in the shell's history."""
    if generate:
        return secrets.token_urlsafe(15)
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")
