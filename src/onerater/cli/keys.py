"""`onerater keys`."""

from typing import Annotated

import typer

from onerater.access.keys import NewKey, create_key, list_keys, revoke_key
from onerater.access.store.api_keys import KeyScope
from onerater.cli.frame import AsJson, command, open_engine
from onerater.cli.output import print_json, print_list, say
from onerater.core.inputs import parse_input


@command("keys create")
def create(
    name: str,
    scope: Annotated[KeyScope, typer.Option(help="A usage key can only send events.")] = "full",
    as_json: AsJson = False,
) -> None:
    """Print a new API key. It cannot be shown again."""
    request = parse_input(NewKey, {"name": name, "scope": scope})
    key = create_key(open_engine(), request)
    if as_json:
        print_json({**dict(request), "key": key})
    else:
        say(key)


@command("keys list")
def list_(as_json: AsJson = False) -> None:
    """List keys, live and revoked."""
    fields = ["name", "scope", "ending", "created_at", "revoked_at"]
    print_list(list_keys(open_engine()), fields, as_json, empty="No keys yet.")


@command("keys revoke")
def revoke(name: str) -> None:
    """Revoke a key. Servers refuse it within a second."""
    revoke_key(open_engine(), name)
    say(f"Revoked {name}.")
