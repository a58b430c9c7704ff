"""The `logos` table: every logo that a version of the catalog names. Rows are final."""

from onerater.catalog.logo import Logo
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value


def find_logo(connection: Connection, digest: str) -> bytes | None:
    return find_value(connection, bytes, "SELECT png FROM logos WHERE digest = %s", [digest])


def store_logo(connection: Connection, logo: Logo) -> None:
    query = "INSERT INTO logos (digest, png) VALUES (%s, %s) ON CONFLICT DO NOTHING"
    connection.execute(query, [logo.digest, logo.png])
