"""The sweep again, where every subscription has an add-on, a discount, a minimum and a grant."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from benchmarks.harness.books import Group
from benchmarks.harness.results import Figure, check
from benchmarks.harness.stage import Stage
from benchmarks.harness.sweeping import load_due_group
from benchmarks.sweep import SUBSCRIPTIONS, time_sweep
from onerater.usage.store.prepaid_grants import NewGrantRow, insert_grants

# The add-on, both discounts, the shortfall and the draw.
_FURTHER_LINES = 5
_GRANT = Decimal("500.00")
# Five seats and the add-on, less 20%; and the minimum, less the grant.
_NET = (5 * 8 + 150) * Decimal("0.8") + 2000 - _GRANT
_BILLED = """
    SELECT sum(subtotal) FROM invoices
    WHERE issued_at > (SELECT min(created_at) FROM prepaid_grants)
"""


def run(stage: Stage) -> Iterator[Figure]:
    group = load_due_group(stage, stage.scaled(SUBSCRIPTIONS), contract=_terms)
    _give_credit(stage, group)
    yield from time_sweep(stage, group, _FURTHER_LINES)
    extra = sum(_extra(group.id(number)) for number in range(group.count))
    check(stage.sql(_BILLED)[0][0], group.count * _NET + extra, "Net amount billed")


def _extra(name: str) -> Decimal:
    """No two minimums are the same, so that no cache flatters the figures."""
    return Decimal(name.rpartition("-")[2]) / 100


def _terms(name: str) -> dict[str, Any]:
    return {
        "addons": {"sso": 1},
        "discounts": [{"percent": "20", "on": "all"}],
        "minimum": {"amount": 2000 + _extra(name)},
    }


def _give_credit(stage: Stage, group: Group) -> None:
    start, now = group.period.start, stage.engine.now()
    grants = [
        NewGrantRow(name, name, "EUR", "given", _GRANT, None, start, None, None, None, now)
        for name in map(group.id, range(group.count))
    ]
    with stage.engine.db.transaction() as connection:
        insert_grants(connection, grants)
