"""Save an envelope and its charge in one transaction: both are kept, or neither.

It needs the database that onerater uses, with a subscription of `example` that prices `envelopes`:

    ONERATER_DATABASE_URL=postgresql://... python examples/record_in_transaction.py
"""

import os
import uuid
from datetime import UTC, datetime

import psycopg

from onerater.client import record_usage


def save_envelope(connection: psycopg.Connection, customer: str) -> None:
    envelope_id, now = str(uuid.uuid4()), datetime.now(UTC)
    connection.execute("INSERT INTO envelopes VALUES (%s, %s, %s)", [envelope_id, customer, now])
    record_usage(
        connection, id=envelope_id, customer=customer, meter="envelopes", time=now, value=1
    )


with psycopg.connect(os.environ["ONERATER_DATABASE_URL"], autocommit=True) as connection:
    connection.execute("CREATE TEMP TABLE envelopes (id text, customer text, sent timestamptz)")

    with connection.transaction():
        save_envelope(connection, "example")

    with connection.transaction():
        save_envelope(connection, "example")
        raise psycopg.Rollback

    [(count,)] = connection.execute("SELECT count(*) FROM envelopes")
    print(f"{count} envelope saved, and charged for")
