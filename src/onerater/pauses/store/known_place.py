"""The `known_place` table: the server and timeline on which the books are known to be whole."""

from onerater.core.db.pool import Connection


def is_place_known(connection: Connection) -> bool:
    query = "SELECT FROM known_place WHERE place = current_place()"
    return bool(connection.execute(query).rowcount)


def accept_current_place(connection: Connection) -> bool:
    """Makes the current place the known one, and returns whether that is a change."""
    return _set_place(connection, "current_place()")


def forget_place(connection: Connection) -> bool:
    """Leaves no place known, and returns whether that is a change."""
    return _set_place(connection, "NULL")


def _set_place(connection: Connection, place: str) -> bool:
    query = f"""
        INSERT INTO known_place AS k (place) VALUES ({place}) ON CONFLICT (is_only_row)
        DO UPDATE SET place = excluded.place WHERE k.place IS DISTINCT FROM excluded.place
    """
    return bool(connection.execute(query).rowcount)
