"""Making the lines of a credit note from what is left to give back of an invoice."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value
from onerater.invoices.drafts import Draft, total_up
from onerater.invoices.left_to_give_back import Billed, Charged, MeterPeriod, TaxAccount, stored_tax
from onerater.invoices.line_types import TRAITS
from onerater.invoices.lines import ZERO, Correction, Line, LineKey
from onerater.invoices.store.invoice_lines import LINE, StoredLine
from onerater.invoices.store.invoices import Invoice
from onerater.invoices.store.line_corrections import StoredCorrection, corrections_made_by
from onerater.languages.phrases import Phrase, from_stored
from onerater.rating.money import percent_of, round_money
from onerater.subscriptions.customer_details import as_on_invoice
from onerater.subscriptions.store.customers import load_customer

# Its own lines that give back, unless a credit note has undone them.
_CORRECTING = f"""
    SELECT {LINE} FROM invoice_lines l WHERE invoice = %(id)s AND amount < 0 AND NOT EXISTS (
        SELECT FROM invoices note JOIN invoice_lines c ON c.invoice = note.id
        WHERE note.credits = %(id)s AND c.type = 'credit' AND c.amount > 0)
    ORDER BY position
"""
_CREDITED = """
    SELECT coalesce(-sum(c.amount), 0) AS amount FROM invoices note
    JOIN invoice_lines c ON c.invoice = note.id WHERE note.credits = %s AND c.type = 'credit'
"""
_TAKEN_BY = """
    SELECT DISTINCT ON (position) corrected_position, -l.amount AS amount
    FROM invoice_lines l JOIN line_corrections USING (invoice, position)
    WHERE invoice = %s ORDER BY position, corrected_position
"""
# The meters' periods that it bills, itself or in place of another invoice.
_USAGE = """
    SELECT DISTINCT m.subscription, m.period_start, m.meter, m.rate FROM invoice_lines l
    JOIN invoice_lines first ON (first.invoice, first.position) = (
        coalesce(l.adjusts_invoice, l.invoice), coalesce(l.adjusts_position, l.position))
    JOIN measurements m ON m.id = first.measurement WHERE l.invoice = %s
"""


class _Taken(NamedTuple):
    corrected_position: int
    amount: Decimal


class Creditable:
    """Makes credits from an invoice of ours. Each one leaves that much less to give back."""

    def __init__(self, connection: Connection, invoice: Invoice) -> None:
        self.invoice, self._connection, self._billed = invoice, connection, Billed(connection)
        self.document = self._billed.document(invoice.id)
        self.lines = self._billed.lines_of(invoice.id)
        periods = fetch_all(connection, MeterPeriod, _USAGE, [invoice.id])
        self._billed.usage_lines(periods, less_waiting=True)
        credited = fetch_value(connection, Decimal, _CREDITED, [invoice.id])
        charges = sum((line.left for line in self.lines.values()), ZERO)
        # Net of tax. An invoice that carries a correction comes to less than its charges.
        self.left: Decimal = max(min(invoice.subtotal - credited, charges), ZERO)

    def left_on(self, position: int) -> Decimal:
        return min(self.lines[position].left, self.left) if position in self.lines else ZERO

    def shares_of(self, amount: Decimal) -> list[tuple[Charged, Decimal]]:
        """Spreads it over the lines in their order."""
        shares = []
        for line in self.lines.values():
            if share := min(amount, line.left):
                shares.append((line, share))
                amount -= share
        return shares

    def with_tax(self, shares: Iterable[tuple[Charged, Decimal]]) -> Decimal:
        """Returns what crediting these would come to."""
        nets: dict[TaxAccount, Decimal] = defaultdict(Decimal)
        for line, share in shares:
            nets[self._billed.account(line.key, line.tax)] += share
        return sum((net + account.tax_on(net) for account, net in nets.items()), ZERO)

    def credit(self, line: Charged, amount: Decimal) -> Line:
        amount = round_money(amount, self.invoice.currency)
        self.left = max(self.left - amount, ZERO)
        tax = self._billed.account(line.key, line.tax).give_back(amount)
        credit = self._credit_line(line.stored, amount)
        credit.tax, credit.corrects = line.tax, (line.take(amount)._replace(tax=tax),)
        return credit

    def credit_all_charges(self) -> list[Line]:
        return [self.credit(line, line.left) for line in self.lines.values() if line.left]

    def cancel_with_reductions(self) -> tuple[list[Line], list[Line]]:
        """Credits all its charges as they were before its discounts and prepaid credit.

        Returns those credits, and the lines that cancel the discounts and the credit.
        """
        connection, invoice = self._connection, self.invoice
        corrections, cancelled = corrections_made_by(connection, invoice.id), []
        restored: dict[int, Decimal] = defaultdict(Decimal)
        for row in fetch_all(connection, StoredLine, _CORRECTING, {"id": invoice.id}):
            beside = [
                (self.lines[each.corrected_position], each.amount)
                for each in corrections
                if (each.position, each.corrected_invoice) == (row.position, invoice.id)
            ]
            # Lines for one period are sure to be given one tax again.
            periods = {
                (x.period_start, x.period_end) for x in (row, *(c.stored for c, _ in beside))
            }
            is_whole = sum(amount for _, amount in beside) == -row.amount and len(periods) == 1
            if is_whole and TRAITS[row.type].is_reduction:
                line = self._credit_line(row, row.amount)
                line.tax = stored_tax(row)
                line.corrects = tuple(Correction(each.key, -amount) for each, amount in beside)
                cancelled.append(line)
                for each, amount in beside:
                    restored[each.key.position] += amount
        credits = []
        for position, charged in self.lines.items():
            if gross := charged.left + restored[position]:
                net = self.credit(charged, charged.left)
                credits.append(credit := self._credit_line(charged.stored, gross))
                credit.tax, credit.corrects = net.tax, (net.corrects[0]._replace(amount=gross),)
        return credits, cancelled

    def credits_on(self, note: int) -> list[Line]:
        """Makes again the lines of an issued credit note that took only from this invoice."""
        credits = []
        for position, amount in fetch_all(self._connection, _Taken, _TAKEN_BY, [note]):
            line = self.lines[position]
            credits.append(self._credit_line(line.stored, amount))
            credits[-1].corrects = (Correction(line.key, amount),)
        return credits

    def undone_corrections(self) -> list[Line]:
        """Makes lines that cancel those by which the invoice corrected earlier ones.

        There are none if they would outweigh what is left of its charges.
        """
        connection, invoice, lines = self._connection, self.invoice, []
        corrections = corrections_made_by(connection, invoice.id)
        gross = self.with_tax((line, line.left) for line in self.lines.values())
        for row in fetch_all(connection, StoredLine, _CORRECTING, {"id": invoice.id}):
            own = [each for each in corrections if each.position == row.position]
            netted = sum(each.amount for each in own if each.corrected_invoice == invoice.id)
            if row.amount + netted and (tax := stored_tax(row)):
                line = self._credit_line(row, row.amount + netted)
                line.tax, line.corrects = tax, tuple(self._undoing(own))
                gross -= line.amount + percent_of(line.amount, tax.percent, invoice.currency)
                lines.append(line)
        return lines if gross > 0 else []

    def draft(self, lines: list[Line], now: datetime, reason: str | Phrase | None) -> Draft:
        invoice = self.invoice
        # The buyer as on the invoice, since the tax that is given back depends on them.
        buyer = as_on_invoice(load_customer(self._connection, invoice.customer), invoice.buyer)
        draft = total_up(buyer, invoice.subscription, invoice.currency, now, lines)
        draft.po_number, draft.note, draft.credits = invoice.po_number, reason, self.document
        return draft

    def _undoing(self, corrections: list[StoredCorrection]) -> Iterable[Correction]:
        for each in corrections:
            if each.corrected_invoice != self.invoice.id:
                line = self._billed.key(each.corrected_invoice, each.corrected_position)
                yield Correction(line, -each.amount, -each.tax, each.is_inferred)

    def _credit_line(self, row: StoredLine, amount: Decimal) -> Line:
        return Line(
            "credit",
            from_stored(row.wording, row.description),
            -1 if amount > 0 else 1,
            -amount,
            abs(amount),
            row.period_start,
            row.period_end,
            row.meter,
            rate=row.rate,
            adjusts=self._first_billed(row),
        )

    def _first_billed(self, row: StoredLine) -> LineKey:
        earlier = row.adjusts if row.type == "reissued" else row.rest_of
        return self._billed.key(*(earlier or (row.invoice, row.position)))
