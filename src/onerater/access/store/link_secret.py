"""The secret that signs customers' links. The schema draws it, and it never changes."""

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_value


def link_secret(connection: Connection) -> str:
    return fetch_value(connection, str, "SELECT secret FROM link_secret")
