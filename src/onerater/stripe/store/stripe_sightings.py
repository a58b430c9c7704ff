"""What each Stripe subscription was seen to be on, and when."""

from collections.abc import KeysView, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.rating.periods import Period
from onerater.stripe.payloads.prices import plan_of


class Facts(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a subscription was on. An invoice shows only some of it; the rest stays as it was."""

    quantities: dict[str, int] | None = None
    metered_prices: list[str] | None = None
    anchor: datetime | None = None
    period: Period | None = None
    months: int | None = None
    is_trial: bool | None = None
    # From the invoice of an update that may have waited for its payment, and never taken effect.
    is_doubtful: bool = False
    # All that an invoice says of a trial: the period costs nothing, and is not prorated.
    looks_like_trial: bool | None = None


class Sighting(NamedTuple):
    """What an event, an invoice or a read showed a Stripe subscription to be on, and when."""

    at: datetime
    weight: int
    facts: Facts

    @property
    def prices(self) -> KeysView[str]:
        return (self.facts.quantities or {}).keys()

    def names_a_plan(self, book: PriceBook) -> bool:
        return plan_of(book, self.prices) is not None


class _Row(NamedTuple):
    at: datetime
    weight: int
    facts: str


_decode_facts = msgspec.json.Decoder(Facts).decode


def store_sightings(
    connection: Connection, stripe_sub_id: str, sightings: Sequence[Sighting]
) -> bool:
    """Stores the sightings, and returns whether any was new."""
    if not sightings:
        return False
    cursor = connection.execute(
        """
        INSERT INTO stripe_sightings (stripe_sub_id, at, weight, facts)
        SELECT %s, * FROM json_to_recordset(%s) AS s (at timestamptz, weight integer, facts jsonb)
        ON CONFLICT DO NOTHING
        """,
        [stripe_sub_id, as_json(sighting._asdict() for sighting in sightings)],
    )
    return cursor.rowcount > 0


def all_sightings(connection: Connection, stripe_sub_id: str) -> list[Sighting]:
    """Returns the subscription's sightings, oldest first."""
    query = """
        SELECT at, weight, facts::text FROM stripe_sightings WHERE stripe_sub_id = %s
        ORDER BY at, weight, id
    """
    rows = fetch_all(connection, _Row, query, [stripe_sub_id])
    return [Sighting(at, weight, _decode_facts(facts)) for at, weight, facts in rows]
