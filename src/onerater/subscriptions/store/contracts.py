"""The `contracts` table: every version of each subscription's contract."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, find_value
from onerater.subscriptions.commitment import Commitment
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.phases import Phase, parse_phases, phases_as_json


class Version(NamedTuple):
    """A contract, with what follows from it in its subscription's time zone."""

    contract: Contract
    phases: list[Phase]
    commitment: Commitment


class StoredContract(NamedTuple):
    contract: Contract
    commitment: Commitment
    applied_at: datetime
    # How many versions the subscription has had.
    version: int


class NoticeDue(NamedTuple):
    subscription: str
    customer: str
    timezone: str
    notice_by: datetime
    renews_at: datetime
    renews_until: datetime


class EndedEarly(NamedTuple):
    subscription: str
    customer: str
    timezone: str
    ends_at: datetime
    committed_until: datetime


class InStripe(NamedTuple):
    subscription: str
    customer: str
    timezone: str
    stripe_sub_id: str
    contract: int
    since: datetime


class _Phases(NamedTuple):
    id: int
    phases: str


class _Row(NamedTuple):
    subscription: str
    content: str
    term_ends: list[datetime]
    notice_by: list[datetime]
    applied_at: datetime
    version: int


class _Content(NamedTuple):
    subscription: str
    content: str


class _Inserted(NamedTuple):
    subscription: str
    id: int


def phases_of(connection: Connection, ids: Iterable[int]) -> dict[int, list[Phase]]:
    query = "SELECT id, phases::text FROM contracts WHERE id = ANY(%s::bigint[])"
    rows = fetch_all(connection, _Phases, query, [text_array(map(str, ids))])
    return {row.id: parse_phases(row.phases) for row in rows}


def contracts_of(connection: Connection, subscriptions: Iterable[str]) -> dict[str, StoredContract]:
    """Returns the version in force of each that has a contract."""
    query = """
        SELECT c.subscription, content::text, term_ends, notice_by, applied_at,
               (SELECT count(*) FROM contracts v WHERE v.subscription = s.id) AS version
        FROM subscriptions s JOIN contracts c ON c.id = s.contract WHERE s.id = ANY(%s::text[])
    """
    return {
        row.subscription: StoredContract(
            Contract.model_validate_json(row.content),
            Commitment(row.term_ends, row.notice_by),
            row.applied_at,
            row.version,
        )
        for row in fetch_all(connection, _Row, query, [text_array(subscriptions)])
    }


def first_contracts(connection: Connection, subscriptions: Iterable[str]) -> dict[str, Contract]:
    """Returns the first version of each that has a contract."""
    query = """
        SELECT DISTINCT ON (subscription) subscription, content::text FROM contracts
        WHERE subscription = ANY(%s::text[]) ORDER BY subscription, id
    """
    rows = fetch_all(connection, _Content, query, [text_array(subscriptions)])
    return {row.subscription: Contract.model_validate_json(row.content) for row in rows}


def last_applied(connection: Connection, subscription: str) -> datetime | None:
    query = "SELECT max(applied_at) FROM contracts WHERE subscription = %s"
    return find_value(connection, datetime, query, [subscription])


def ids_with_contract(
    connection: Connection, customer: str | None, after: str | None, limit: int
) -> list[str]:
    query = """
        SELECT id FROM subscriptions
        WHERE contract IS NOT NULL AND id > %s AND customer = coalesce(%s, customer)
        ORDER BY id LIMIT %s
    """
    return fetch_column(connection, str, query, [after or "", customer, limit], prepare=False)


def notices_due(
    connection: Connection, now: datetime, until: datetime, limit: int
) -> list[NoticeDue]:
    """Returns the contracts that renew unless notice is given by `until`, the soonest first."""
    query = """
        SELECT s.id AS subscription, s.customer, s.timezone, c.notice_by[n] AS notice_by,
               c.term_ends[n] AS renews_at, c.term_ends[n + 1] AS renews_until
        FROM subscriptions s JOIN contracts c ON c.id = s.contract,
             LATERAL (SELECT width_bucket(%(now)s, c.notice_by) + 1 AS n) upcoming
        WHERE c.notice_by[n] <= %(until)s AND s.status <> 'canceled'
          AND coalesce(s.ends_at, 'infinity') > c.term_ends[n]
        ORDER BY 4, 1 LIMIT %(limit)s
    """
    return fetch_all(connection, NoticeDue, query, {"now": now, "until": until, "limit": limit})


def ended_early_in_stripe(connection: Connection, limit: int) -> list[EndedEarly]:
    """Returns those that Stripe ends inside a committed term, unless they are moving to us."""
    query = """
        SELECT s.id AS subscription, s.customer, s.timezone, s.ends_at,
               c.term_ends[n] AS committed_until
        FROM subscriptions s JOIN contracts c ON c.id = s.contract,
             LATERAL (SELECT width_bucket(s.ends_at - interval '1 day', c.term_ends) + 1 AS n) term
        WHERE s.stripe_sub_id IS NOT NULL AND c.term_ends[n] > s.ends_at + interval '1 day'
          AND NOT EXISTS (SELECT FROM rater_moves m
                          WHERE m.subscription = s.id AND m.state IN ('ready', 'sent'))
        ORDER BY s.ends_at DESC, 1 LIMIT %s
    """
    return fetch_all(connection, EndedEarly, query, [limit])


def with_later_phases_in_stripe(connection: Connection, until: datetime) -> list[InStripe]:
    """Returns those that begin a later phase by `until` while Stripe bills them."""
    query = """
        SELECT s.id AS subscription, s.customer, s.timezone, s.stripe_sub_id, s.contract,
               o.starts_at AS since
        FROM subscriptions s JOIN contracts c ON c.id = s.contract
        JOIN ownerships o ON o.stripe_sub_id = s.stripe_sub_id
        WHERE coalesce(s.ends_at > %(until)s, true) AND EXISTS (
            SELECT FROM jsonb_array_elements(c.phases - 0) phase
            WHERE (phase ->> 'start')::timestamptz BETWEEN o.starts_at AND %(until)s)
        ORDER BY 1
    """
    return fetch_all(connection, InStripe, query, {"until": until})


def insert_contracts(
    connection: Connection, versions: Sequence[Version], now: datetime
) -> dict[str, int]:
    """Stores them, and returns the id of each by its subscription."""
    rows = (
        {
            "subscription": contract.subscription,
            "content": contract.as_written(),
            "phases": phases_as_json(phases),
            **commitment._asdict(),
        }
        for contract, phases, commitment in versions
    )
    query = """
        INSERT INTO contracts (subscription, applied_at, content, phases, term_ends, notice_by)
        SELECT subscription, %s, content, phases::jsonb, term_ends, notice_by
        FROM json_to_recordset(%s) AS n (
            subscription text, content jsonb, phases text,
            term_ends timestamptz[], notice_by timestamptz[])
        RETURNING subscription, id
    """
    return dict(fetch_all(connection, _Inserted, query, [now, as_json(rows)]))
