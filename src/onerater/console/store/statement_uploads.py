"""The statement file that each session has uploaded last, kept while its mapping is settled."""

from psycopg.rows import scalar_row

from onerater.core.db.pool import Connection


def keep_upload(connection: Connection, session: int, upload_id: str, content: bytes) -> None:
    connection.execute(
        "INSERT INTO statement_uploads VALUES (%s, %s, %s) ON CONFLICT (session)"
        " DO UPDATE SET id = excluded.id, content = excluded.content",
        [session, upload_id, content],
    )


def find_upload(connection: Connection, session: int, upload_id: str) -> bytes | None:
    # As text, a large file would take twice its size.
    cursor = connection.cursor(binary=True, row_factory=scalar_row)
    query = "SELECT content FROM statement_uploads WHERE session = %s AND id = %s"
    content: bytes | None = cursor.execute(query, [session, upload_id]).fetchone()
    return content
