"""Finding customers, subscriptions and invoices by what a person types."""

from collections.abc import Iterable

from onerater.core.db.bulk import text_array
from onerater.core.db.planner import use_indexes
from onerater.core.db.rows import fetch_column
from onerater.core.engine import Engine
from onerater.core.paging import contains_pattern
from onerater.invoices.views import InvoiceView, view_invoices
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.store.customers import load_customers

_CUSTOMERS_WALKED_MAX = 3_000


def search_customers(engine: Engine, text: str, after: str | None, limit: int) -> list[Customer]:
    # The index can find one or two letters only at the start of a word.
    text = f" {text}" if len(text) < 3 and text.isascii() else text
    # Common text soon fills a page in the order of ids, and for any other the index is quicker.
    # The planner cannot choose: it takes matches to be evenly spread, and those by id are not.
    matches = "search_text(id, name, email) LIKE lower(%(pattern)s)"
    walked = f"""
        SELECT id FROM (SELECT id, name, email FROM customers WHERE id > %(after)s
                        ORDER BY id LIMIT {_CUSTOMERS_WALKED_MAX}) following
        WHERE {matches} ORDER BY id LIMIT %(limit)s
    """
    looked_up = f"""
        SELECT id FROM (SELECT id FROM customers WHERE {matches} OFFSET 0) matching
        WHERE id > %(after)s ORDER BY id LIMIT %(limit)s
    """
    asked = {"pattern": contains_pattern(text), "after": after or "", "limit": limit}
    with engine.db.transaction() as connection:
        use_indexes(connection)
        ids = fetch_column(connection, str, walked, asked, prepare=False)
        if len(ids) < limit:
            ids = fetch_column(connection, str, looked_up, asked, prepare=False)
        found = load_customers(connection, ids)
    return [found[name] for name in sorted(found)]


def search_subscriptions(
    engine: Engine, text: str, customers: Iterable[str], limit: int
) -> list[str]:
    """Finds those whose id starts so, the one that Stripe knows by it, and these customers'."""
    query = """
        (SELECT id FROM subscriptions WHERE starts_with(id, %s) ORDER BY id LIMIT %s)
        UNION SELECT id FROM subscriptions WHERE stripe_sub_id = %s OR customer = ANY(%s::text[])
        ORDER BY id LIMIT %s
    """
    asked = [text, limit, text, text_array(customers), limit]
    with engine.db.connection() as connection:
        return fetch_column(connection, str, query, asked, prepare=False)


def search_invoices(engine: Engine, text: str, limit: int) -> list[InvoiceView]:
    """Finds invoices by their number's digits, as INV-000012 for `inv 12`, or by Stripe's id."""
    with engine.db.connection() as connection:
        ids = fetch_column(
            connection,
            int,
            """
            SELECT id FROM invoices WHERE number = %(text)s OR stripe_id = %(text)s
               OR significant_digits(number) = nullif(significant_digits(%(text)s), '')
            ORDER BY number <> %(text)s, number LIMIT %(limit)s
            """,
            {"text": text, "limit": limit},
            prepare=False,
        )
        return view_invoices(connection, ids)
