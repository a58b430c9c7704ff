"""Every top-level command or group, in the order of `--help`, and the file that holds it."""

from typing import NamedTuple


class Listed(NamedTuple):
    name: str
    file: str
    # A further file that adds commands to a group has a line without a summary.
    summary: str = ""


COMMANDS = [
    Listed("serve", "serving", "Run the API, the webhook endpoint and the worker."),
    Listed("worker", "serving", "Run the background work alone."),
    Listed("keys", "keys", "Create, list and revoke API keys."),
]
