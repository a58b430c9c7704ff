"""Every hint that we give PostgreSQL's planner. The functions last until the transaction ends.

`OFFSET 0` in a subquery, here and elsewhere, keeps the planner from merging it into the query
around it, so that it stays the look-up by key that it was written as.
"""

from onerater.core.db.pool import Connection

USE_INDEXES = "SET LOCAL enable_seqscan = off"

# For many statements that each look a few rows up, and cost more to plan than to run. Each is
# planned once, and on indexes: a table that is empty now fills during a burst.
_BY_KEY = {
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
}
# Further columns for any SELECT, which saves a round trip. They last for the whole session.
PLAN_BY_KEY = "".join(
    f", set_config('{name}', '{value}', false) AS {name}" for name, value in _BY_KEY.items()
)
PLAN_AS_USUAL = "".join(f", set_config('{name}', NULL, false) AS {name}" for name in _BY_KEY)


def looked_up(table: str, condition: str) -> str:
    """Returns a FROM item whose condition may name the items before it.

    In a plain join, a planner that takes the table or a partial index for empty reads all of it,
    and keeps that plan while a burst of renewals fills it.
    """
    return f"LATERAL (SELECT * FROM {table} WHERE {condition} OFFSET 0)"


def use_indexes(connection: Connection) -> None:
    """Plans for a transaction that only looks rows up by key.

    A plan made while a table was small is kept, and would scan it for every row once it is large.
    """
    connection.execute(USE_INDEXES)


def plan_for_whole_tables(connection: Connection) -> None:
    """Plans for queries that read tables to the end, often before a bulk load is analysed."""
    connection.execute(
        "SET LOCAL cursor_tuple_fraction = 1; SET LOCAL enable_nestloop = off;"
        " SET LOCAL work_mem = '16MB'"
    )


def allow_look_ups(connection: Connection) -> None:
    """Lets queries look a few rows up again, once those over whole tables are planned."""
    connection.execute("SET LOCAL enable_nestloop = on")


def read_in_heap_order(connection: Connection) -> None:
    """Keeps a whole table from being read at random, in an index's order. Bitmaps still work."""
    connection.execute("SET LOCAL enable_indexscan = off")


def plan_for_a_large_sort(connection: Connection) -> None:
    connection.execute("SET LOCAL work_mem = '64MB'; SET LOCAL cursor_tuple_fraction = 1")


def plan_for_all_events(connection: Connection) -> None:
    """Plans one pass over the events, in order of arrival: any other rereads each page often.

    The memory takes half a million subscriptions, and merges 50 million events in one go.
    Compiling takes half a second and saves a fifth, so it is for a few million events or more.
    """
    connection.execute(
        """
        SET LOCAL enable_mergejoin = off; SET LOCAL enable_nestloop = off;
        SET LOCAL max_parallel_workers_per_gather = 0;
        SET LOCAL work_mem = '48MB'; SET LOCAL hash_mem_multiplier = 3;
        SET LOCAL jit = on; SET LOCAL jit_above_cost = 500000; SET LOCAL jit_inline_above_cost = -1
        """
    )
