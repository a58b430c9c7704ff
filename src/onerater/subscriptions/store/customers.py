"""The `customers` table."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

from psycopg.errors import UniqueViolation
from psycopg.rows import kwargs_row

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import Parameters, fetch_all, find_value
from onerater.core.paging import contains_pattern
from onerater.errors import NotFoundError, RefusedError
from onerater.subscriptions.customer_details import Customer

_COLUMNS = ", ".join(Customer.model_fields)


class _Name(NamedTuple):
    id: str
    name: str


class _Zone(NamedTuple):
    id: str
    timezone: str


class _Debtor(NamedTuple):
    number: int
    customer: str


def load_customer(connection: Connection, customer_id: str) -> Customer:
    if found := load_customers(connection, [customer_id]):
        return found[customer_id]
    raise NotFoundError(f"There is no customer {customer_id!r}.")


def load_customers(connection: Connection, ids: Iterable[str]) -> dict[str, Customer]:
    customers = _customers_where(connection, "id = ANY(%s::text[])", [text_array(ids)])
    return {customer.id: customer for customer in customers}


def search_customers(
    connection: Connection, search: str | None, after: str | None, limit: int
) -> list[Customer]:
    """Returns the first customers, by id, whose id, name or email contains `search`."""
    return _customers_where(
        connection,
        """
        id > %(after)s AND (%(search)s::text IS NULL
            OR concat_ws(' ', id COLLATE "default", name, email) ILIKE %(search)s)
        ORDER BY id LIMIT %(limit)s
        """,
        {"after": after or "", "search": search and contains_pattern(search), "limit": limit},
    )


def customer_names(connection: Connection, ids: Iterable[str]) -> dict[str, str]:
    query = "SELECT id, name FROM customers WHERE id = ANY(%s::text[])"
    return dict(fetch_all(connection, _Name, query, [text_array(ids)], prepare=False))


def customer_zone(connection: Connection, customer_id: str) -> str | None:
    query = "SELECT timezone FROM customers WHERE id = %s"
    return find_value(connection, str, query, [customer_id])


def customer_zones(connection: Connection, ids: Iterable[str]) -> dict[str, str]:
    query = "SELECT id, timezone FROM customers WHERE id = ANY(%s::text[])"
    return dict(fetch_all(connection, _Zone, query, [text_array(ids)]))


def lock_customer(connection: Connection, customer_id: str) -> None:
    connection.execute("SELECT FROM customers WHERE id = %s FOR NO KEY UPDATE", [customer_id])


def insert_customers(connection: Connection, customers: Sequence[Customer], now: datetime) -> int:
    """Stores those that do not exist yet, and returns how many they were."""
    rows = [{**dict(customer), "name": customer.name or customer.id} for customer in customers]
    # Given debtor numbers go first, so that none of them is assigned to another.
    query = f"""
        INSERT INTO customers ({_COLUMNS}, created_at)
        SELECT {_COLUMNS}, %s FROM json_populate_recordset(NULL::customers, %s)
        ORDER BY debtor_number IS NULL, id ON CONFLICT (id) DO NOTHING
    """
    with _refusing_a_shared_debtor_number():
        return connection.execute(query, [now, as_json(rows)]).rowcount


def save_customer(connection: Connection, customer: Customer) -> None:
    """Replaces all the details of a customer whose row is locked."""
    assignments = ", ".join(
        f"{name} = %({name})s" for name in Customer.model_fields if name != "id"
    )
    with _refusing_a_shared_debtor_number():
        connection.execute(f"UPDATE customers SET {assignments} WHERE id = %(id)s", dict(customer))


def debtor_number_holders(connection: Connection, numbers: Iterable[int]) -> dict[int, str]:
    """Returns who has each of these numbers, or had it when the books were closed."""
    query = """
        SELECT debtor_number AS number, id AS customer FROM customers
        WHERE debtor_number = ANY(%(numbers)s::integer[])
        UNION SELECT number, customer FROM earlier_debtor_numbers
        WHERE number = ANY(%(numbers)s::integer[])
    """
    parameters = {"numbers": text_array(map(str, numbers))}
    return dict(fetch_all(connection, _Debtor, query, parameters, prepare=False))


def link_customer(connection: Connection, customer_id: str, stripe_customer: str) -> None:
    """Gives the customer this Stripe customer, unless it has one."""
    connection.execute(
        "UPDATE customers SET stripe_customer_id = %s WHERE id = %s AND stripe_customer_id IS NULL",
        [stripe_customer, customer_id],
    )


@contextmanager
def _refusing_a_shared_debtor_number() -> Iterator[None]:
    try:
        yield
    except UniqueViolation as error:
        if error.diag.constraint_name != "debtor_numbers_are_unique":
            raise
        raise RefusedError("Someone took that debtor_number meanwhile; try again.") from None


def _customers_where(
    connection: Connection, clauses: str, parameters: Parameters
) -> list[Customer]:
    # Not validated again: that is slow, and an earlier release may have accepted more.
    cursor = connection.cursor(row_factory=kwargs_row(Customer.model_construct))
    return cursor.execute(
        f"SELECT {_COLUMNS} FROM customers WHERE {clauses}", parameters
    ).fetchall()
