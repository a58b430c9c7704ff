"""How much of each line can still be given back, counting every way it may have been already."""

from collections.abc import Hashable
from decimal import Decimal
from typing import Any

from onerater.db.pool import Connection
from onerater.receivables.settling import ZERO

_WHOLE_CREDIT_ORDER = ("usage", "subscription", "adjustment")

# `usage_billed` is the meter's whole period after corrections, invoiced yet or not, and credits.
_LINES = """
    SELECT l.*, root.invoice AS root_invoice, root.position AS root_position,
        (SELECT coalesce(-sum(c.amount), 0) FROM invoices note
         JOIN invoice_lines c ON c.invoice = note.id
         WHERE note.credits = l.invoice AND c.adjusts_position = l.position) AS credited,
        (SELECT sum(m.amount + m.already_credited + (
                    SELECT coalesce(sum(c.amount), 0) FROM invoice_lines u
                    JOIN invoice_lines c
                        ON (c.adjusts_invoice, c.adjusts_position) = (u.invoice, u.position)
                    JOIN invoices note ON note.id = c.invoice AND note.status <> 'void'
                    WHERE u.measurement = m.id))
         FROM measurements own
         JOIN measurements m USING (subscription, period_start, meter)
         WHERE own.id = l.measurement
           AND NOT EXISTS (SELECT FROM measurements r WHERE r.replaces = m.id)) AS usage_billed,
        seats_net_billed(root) AS seats_billed
    FROM invoice_lines l
    LEFT JOIN invoice_lines root ON root.kind = 'subscription'
        AND root.invoice = coalesce(l.adjusts_invoice, l.invoice)
        AND root.position = coalesce(l.adjusts_position, l.position)
    WHERE l.invoice = %s ORDER BY l.position
"""


class Creditable:
    """Each credit counts against the invoice, its line, and the usage or seats behind the line."""

    def __init__(self, connection: Connection, invoice: Any) -> None:
        rows = connection.execute(_LINES, [invoice.id]).fetchall()
        self.lines = {line.position: line for line in rows}
        self._limits: dict[int, dict[Hashable, Decimal]] = {}
        self._left: dict[Hashable, Decimal] = {}
        invoice_left = invoice.subtotal - sum(line.credited for line in rows)
        for line in rows:
            limits = {"invoice": invoice_left, line.position: line.amount - line.credited}
            if line.usage_billed is not None:
                limits[line.meter, line.period_start] = line.usage_billed
            if line.seats_billed is not None:
                limits[line.root_invoice, line.root_position] = line.seats_billed
            self._limits[line.position] = limits
            self._left |= limits

    def left_on(self, line: Any) -> Decimal:
        return max(min(self._left[limit] for limit in self._limits[line.position]), ZERO)

    def in_order_for(self, amount: Decimal) -> list[Any]:
        """A negative line leaves a whole credit short of the others' sum. Usage and seats must not
        bear that, or a correction or cancellation would give it back again."""
        lines = list(self.lines.values())
        if amount >= self._left.get("invoice", ZERO):
            lines.sort(key=lambda line: _WHOLE_CREDIT_ORDER.index(line.kind))
        return lines

    def take(self, line: Any, amount: Decimal) -> Decimal:
        for limit in self._limits[line.position]:
            self._left[limit] -= amount
        return amount
