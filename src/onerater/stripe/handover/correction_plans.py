"""Which of Stripe's lines a correction gives back, and how much of each. It only reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from onerater.core.db.pool import Connection
from onerater.invoices.left_to_give_back import Billed, Charged, UsageKey
from onerater.usage.measurements import Measurement

# The line that carries the measurement now, which after a revision is not the first that did.
# A payment that was taken back leaves nothing to give back.
_CREDITABLE_LINE = """
    SELECT t.stripe_invoice, t.stripe_line_id FROM stripe_tags t
    WHERE t.measurement = %s AND (SELECT status <> 'void' FROM invoices WHERE id = t.invoice)
      AND NOT EXISTS (SELECT FROM stripe_disputes d
                      WHERE d.stripe_invoice = t.stripe_invoice AND is_withdrawn)
    ORDER BY t.invoice, t.position LIMIT 1
"""
_IS_CHARGE_ON_ITS_WAY = """
    SELECT FROM measurements WHERE (subscription, period_start, meter) = (%s, %s, %s)
       AND invoiced_on IS NULL AND amount > 0
"""


class Piece(NamedTuple):
    measurement: UUID
    stripe_invoice: str
    stripe_line: str
    amount: Decimal
    is_first: bool


@dataclass
class Plan:
    pieces: list[Piece] = field(default_factory=list)
    # Those that reach an invoice of ours, from before a move. Our credit note gives all of each.
    ours: list[Measurement] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    # Those whose credit notes could change the plan.
    stripe_invoices: set[str] = field(default_factory=set)


def plan_corrections(connection: Connection, waiting: Sequence[Measurement]) -> Plan:
    """From the newest line back, and never more than is left of one."""
    plan, negative = Plan(), [m for m in waiting if m.line_amount < 0]
    charged = Billed(connection).usage_lines(negative)
    begun: set[UsageKey] = set()
    for m in negative:
        key, wanted = (m.subscription, m.period_start, m.meter), -m.line_amount
        lines = [(line, _place_of(connection, line)) for line in charged[key] if line.left]
        creditable = [(line, place) for line, place in lines if place]
        if sum(line.left for line, _ in creditable) < wanted:
            if connection.execute(_IS_CHARGE_ON_ITS_WAY, key).rowcount:
                continue
            if any(line.row.issuer == "stripe" and not place for line, place in lines):
                plan.obstacles.append("The invoice that billed it is void, or was not paid for.")
                continue
            if sum(line.left for line, _ in lines) >= wanted:
                plan.stripe_invoices.update(place.stripe_invoice for _, place in creditable)
                # What is left of Stripe's lines is known only once its credit notes are made.
                if key not in begun:
                    plan.ours.append(m)
                    for line, _ in lines:
                        wanted -= line.take(min(wanted, line.left)).amount
                continue
            if not creditable:
                plan.obstacles.append("Too little is left of the lines that billed it.")
        for line, (stripe_invoice, stripe_line) in creditable:
            begun.add(key)
            plan.stripe_invoices.add(stripe_invoice)
            if amount := line.take(min(wanted, line.left)).amount:
                is_first = wanted == -m.line_amount
                plan.pieces.append(Piece(m.id, stripe_invoice, stripe_line, amount, is_first))
                wanted -= amount
    return plan


def _place_of(connection: Connection, line: Charged) -> Any:
    return connection.execute(_CREDITABLE_LINE, [line.row.measurement]).fetchone()
