"""The line between the events that a rating sees and those it leaves for the next."""

from psycopg.pq import TransactionStatus

from onerater.db.pool import Connection, is_rehearsal


def read_watermark(connection: Connection) -> int:
    """A seq at or below which every event has committed or never will."""
    if is_rehearsal(connection):
        return latest_seq(connection)
    # Inside a transaction the lock would stop all ingestion until that transaction ended.
    assert connection.info.transaction_status == TransactionStatus.IDLE
    [(watermark,)] = connection.execute("SELECT read_watermark()")
    return int(watermark)


def latest_seq(connection: Connection) -> int:
    """For previews: it waits for nobody, and may pass over events that are still in flight."""
    [(seq,)] = connection.execute("SELECT last_value * is_called::integer FROM event_seq")
    return int(seq)
