"""Which of the sweep's invoices need a person's approval before they are issued."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.billing.drafting import Run
from onerater.catalog.seller import Approval
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.invoices.drafts import Draft
from onerater.invoices.lines import ZERO
from onerater.rating.money import format_quantity
from onerater.receivables.settling import money_text
from onerater.subscriptions.store.subscriptions.set_aside import set_aside_for_approval

# By either rater. The addition keeps the planner from walking all invoices from the newest.
_LAST_TOTALS = """
    SELECT s.id AS subscription, i.total FROM subscriptions s, LATERAL (
        SELECT total FROM invoices i
        WHERE (i.customer, i.subscription) = (s.customer, s.id)
          AND i.kind = 'invoice' AND i.status <> 'void'
        ORDER BY i.id + 0 DESC LIMIT 1) i
    WHERE s.id = ANY(%s::text[]) AND s.billed_early_through IS NULL
"""
# An early invoice counts with the regular one that follows it. Age 0 is the one to come.
_TOTALS_WITH_EARLY = """
    SELECT s.id AS subscription, i.age, sum(i.total) AS total FROM subscriptions s, LATERAL (
        SELECT total, count(*) FILTER (WHERE NOT EXISTS (
            SELECT FROM invoice_lines l WHERE l.invoice = i.id AND l.type = 'early_usage'
        )) OVER (ORDER BY i.id + 0 DESC) AS age
        FROM invoices i
        WHERE (i.customer, i.subscription) = (s.customer, s.id)
          AND i.kind = 'invoice' AND i.status <> 'void') i
    WHERE s.id = ANY(%s::text[]) AND s.billed_early_through IS NOT NULL AND i.age <= 1
    GROUP BY s.id, i.age
"""


class _LastTotal(NamedTuple):
    subscription: str
    total: Decimal


class _TotalWithEarly(NamedTuple):
    subscription: str
    age: int
    total: Decimal


class Unapproved(NamedTuple):
    """A subscription's first boundary that needs approval, and why."""

    due_at: datetime
    reason: str


def amount_invoiced(drafts: Iterable[Draft]) -> Decimal:
    """Returns what is approved of one boundary's documents: its invoices, with tax."""
    return sum((draft.total for draft in drafts if draft.kind == "invoice"), ZERO)


def find_unapproved(
    connection: Connection, rules: Approval | None, drafts: Sequence[Draft]
) -> dict[str, Unapproved]:
    """Returns, by subscription, those that must wait. The drafts are in order of time."""
    if rules is None:
        return {}
    bills: dict[tuple[str, datetime], list[Draft]] = defaultdict(list)
    for draft in drafts:
        if draft.kind == "invoice" and draft.subscription:
            bills[draft.subscription, draft.due_at].append(draft)
    last: dict[str, Decimal] = {}
    early: dict[str, Decimal] = {}
    if bills and rules.change_percent is not None:
        names = text_array({name for name, _ in bills})
        last = dict(fetch_all(connection, _LastTotal, _LAST_TOTALS, [names]))
        for row in fetch_all(connection, _TotalWithEarly, _TOTALS_WITH_EARLY, [names]):
            (last if row.age else early)[row.subscription] = row.total
    found: dict[str, Unapproved] = {}
    for (name, due_at), invoices in bills.items():
        amount, before = amount_invoiced(invoices), early.pop(name, ZERO)
        if reason := _objection(rules, amount, before, last.get(name), invoices[0].currency):
            found.setdefault(name, Unapproved(due_at, reason))
        last[name] = invoices[-1].total + before
    return found


def set_aside_unapproved(connection: Connection, rules: Approval | None, run: Run) -> set[str]:
    """Sets aside those that must wait, and returns their ids. The run is then of no use.

    Of several that share prepaid credit it takes only the first: what that leaves may pay the rest.
    """
    found = find_unapproved(connection, rules, run.drafts)
    if not found:
        return set()
    sharing = {s.id: s.customer for s in run.subscriptions if s.has_prepaid}
    first = {sharing[name]: name for name in reversed(found) if name in sharing}
    reasons = {
        name: each.reason
        for name, each in found.items()
        if name not in sharing or first[sharing[name]] == name
    }
    set_aside_for_approval(connection, reasons)
    return set(reasons)


def _objection(
    rules: Approval, amount: Decimal, early: Decimal, last: Decimal | None, currency: str
) -> str | None:
    """Says why the invoice must wait. `early` is what was invoiced early since the `last`."""
    if (limit := rules.above.get(currency)) is not None and amount > limit:
        why = f"above {money_text(limit, currency)}"
    elif (
        last is not None
        and (percent := rules.change_percent) is not None
        and abs(amount + early - last) * 100 > last * percent
        and abs(amount + early - last) >= rules.change_at_least.get(currency, ZERO)
    ):
        why = (
            f"more than {format_quantity(percent)}% from its last, of {money_text(last, currency)}"
        )
        if early:
            why += f", counting {money_text(early, currency)} invoiced early"
    else:
        return None
    return f"Its invoice of {money_text(amount, currency)} needs approval, as it is {why}."
