"""What is left to give back of each line that charged, with its tax. It rules every credit.

Callers lock the subscription's row, or the number series, so that nobody else gives it back too.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from operator import itemgetter
from typing import NamedTuple, TypeVar

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_pairs
from onerater.documents.model import DocumentKind
from onerater.invoices.drafts import Draft, Rate, rate_of
from onerater.invoices.lines import ZERO, Correction, DocumentKey, LineKey
from onerater.invoices.store.invoice_lines import LINE, StoredLine
from onerater.invoices.store.invoice_taxes import load_taxes
from onerater.ledger.store.ledger_entries import WRITTEN_OFF
from onerater.rating.money import percent_of
from onerater.rating.raters import Rater
from onerater.taxes.rules import Tax
from onerater.usage.measurements import Measurement

# A meter's period: subscription, period start, meter.
UsageKey = tuple[str, datetime, str]

_DOCUMENTS = f"""
    SELECT id, number, issuer, kind, buyer, po_number, currency, tax, total,
           amount_due + {WRITTEN_OFF} AS unpaid
    FROM invoices i WHERE id = ANY(%s::bigint[])
"""
# A credit note that a person raised in Stripe only says which line it adjusts.
_LINES = f"""
    SELECT {LINE}, given.*, left_to_give_back(l) + CASE i.issuer WHEN 'stripe' THEN (
        SELECT coalesce(sum(c.amount), 0) FROM invoice_lines c
        WHERE (c.adjusts_invoice, c.adjusts_position) = (l.invoice, l.position)
          AND (SELECT issuer = 'stripe' AND status <> 'void' FROM invoices WHERE id = c.invoice)
        ) ELSE 0 END AS left
    FROM invoice_lines l, LATERAL (SELECT issuer FROM invoices WHERE id = l.invoice OFFSET 0) i,
    LATERAL (SELECT coalesce(sum(amount), 0) AS net_given, coalesce(sum(tax), 0) AS tax_given
             FROM corrections_in_force
             WHERE (corrected_invoice, corrected_position) = (l.invoice, l.position)
               AND invoice <> l.invoice) given
    WHERE l.invoice = ANY(%s::bigint[]) AND l.amount > 0 AND l.type <> 'credit'
    ORDER BY l.invoice, l.position
"""
# A seat line, its prorations, and their copies on invoices that replace others.
_SEAT_LINES = """
    SELECT seat.invoice AS seat_invoice, seat.position AS seat_position, l.*
    FROM json_to_recordset(%s) AS seat (invoice bigint, position integer), LATERAL (
        SELECT seat.invoice, seat.position
        UNION ALL
        SELECT invoice, position FROM invoice_lines
        WHERE (adjusts_invoice, adjusts_position) = (seat.invoice, seat.position)
          AND type = 'remaining_time') first, LATERAL ({copies}) l
"""
_USAGE_LINES = """
    SELECT p.subscription, p.start AS period_start, p.meter, l.*
    FROM json_to_recordset(%s) AS p (subscription text, start timestamptz, meter text), LATERAL (
        SELECT l.invoice, l.position FROM measurements m
        JOIN invoice_lines l ON l.measurement = m.id
        WHERE (m.subscription, m.period_start, m.meter) = (p.subscription, p.start, p.meter)
          AND NOT EXISTS (SELECT FROM measurements r WHERE r.replaces = m.id) OFFSET 0
    ) first, LATERAL ({copies}) l
"""
_COPIES = """
    SELECT first.invoice, first.position
    UNION ALL
    SELECT invoice, position FROM invoice_lines
    WHERE (adjusts_invoice, adjusts_position) = (first.invoice, first.position)
      AND type = 'reissued'
"""
# Corrections that name no line: those that Stripe collected, and those that wait for an invoice.
_UNNAMED = """
    SELECT p.subscription, p.start AS period_start, p.meter,
           -sum(m.amount + m.already_credited) AS amount
    FROM json_to_recordset(%(periods)s) AS p (subscription text, start timestamptz, meter text),
    LATERAL (
        SELECT * FROM measurements m
        WHERE (m.subscription, m.period_start, m.meter) = (p.subscription, p.start, p.meter)
          AND m.amount < 0 AND NOT EXISTS (SELECT FROM measurements r WHERE r.replaces = m.id)
          AND CASE WHEN m.invoiced_on IS NULL THEN %(waiting)s ELSE m.stripe_item_id IS NOT NULL
              AND NOT EXISTS (SELECT FROM invoice_lines l
                              JOIN line_corrections USING (invoice, position)
                              WHERE l.measurement = m.id) END OFFSET 0) m
    GROUP BY 1, 2, 3
"""


class MeterPeriod(NamedTuple):
    subscription: str
    period_start: datetime
    meter: str


class _Seats(NamedTuple):
    seat_invoice: int
    seat_position: int


class _Place(NamedTuple):
    invoice: int
    position: int


class _Unnamed(NamedTuple):
    amount: Decimal


class _Document(NamedTuple):
    id: int
    number: str
    issuer: Rater
    kind: DocumentKind
    buyer: dict[str, str]
    po_number: str | None
    currency: str
    tax: Decimal
    total: Decimal
    unpaid: Decimal


class _Given(NamedTuple):
    net_given: Decimal
    tax_given: Decimal
    left: Decimal


_Group = TypeVar("_Group", _Seats, MeterPeriod)


@dataclass(slots=True, eq=False)
class TaxAccount:
    """One rate of one document. Credits in parts give back exactly the tax that it charged."""

    percent: Decimal
    currency: str
    # None on Stripe's invoices, which do not tell it for the charges alone.
    tax_charged: Decimal | None
    net_left: Decimal = ZERO
    net_given: Decimal = ZERO
    tax_given: Decimal = ZERO

    def tax_on(self, net: Decimal) -> Decimal:
        tax = percent_of(self.net_given + net, self.percent, self.currency)
        if self.tax_charged is not None:
            tax = self.tax_charged if net == self.net_left else min(tax, self.tax_charged)
        return max(tax - self.tax_given, ZERO) if net else ZERO

    def give_back(self, net: Decimal) -> Decimal:
        tax = self.tax_on(net)
        self.net_left -= net
        self.net_given += net
        self.tax_given += tax
        return tax


@dataclass(slots=True, eq=False)
class Charged:
    """A line that charged. `row` is None if it is still a draft's."""

    key: LineKey
    tax: Tax
    left: Decimal
    row: StoredLine | None = None
    issuer: Rater = "onerater"

    @property
    def stored(self) -> StoredLine:
        assert self.row is not None, "it is issued"
        return self.row

    def take(self, amount: Decimal) -> Correction:
        assert ZERO <= amount <= self.left, "callers ask for no more than is left"
        self.left -= amount
        return Correction(self.key, amount)


class Billed:
    """Issued lines, loaded as they are wanted and then kept up to date in memory."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._documents: dict[int, DocumentKey] = {}
        self._keys: dict[tuple[int, int], LineKey] = {}
        self._charged: dict[int, dict[int, Charged]] = {}
        self._accounts: dict[tuple[DocumentKey | None, Rate], TaxAccount] = {}

    def document(self, invoice: int) -> DocumentKey:
        return self._documents.setdefault(invoice, DocumentKey(invoice))

    def key(self, invoice: int, position: int) -> LineKey:
        return self._keys.setdefault((invoice, position), LineKey(self.document(invoice), position))

    def account(self, line: LineKey, tax: Tax | None) -> TaxAccount:
        return self._accounts[line.document, rate_of(tax)]

    def lines_of(self, invoice: int) -> dict[int, Charged]:
        """Returns the invoice's lines that charged, by position."""
        self.load([invoice])
        return self._charged[invoice]

    def seat_lines(self, seats: Iterable[LineKey]) -> dict[LineKey, list[Charged]]:
        """Returns, for each stored seat line, all that charged for its period, the newest first."""
        wanted = [{"invoice": key.stored[0], "position": key.position} for key in seats]
        found = self._grouped(_Seats, _SEAT_LINES, wanted)
        return {self.key(*seat): lines for seat, lines in found.items()}

    def usage_lines(
        self, usage: Iterable[Measurement | MeterPeriod], *, less_waiting: bool = False
    ) -> dict[UsageKey, list[Charged]]:
        """Returns all that charged for the meters' periods, the newest first. Ask once for each.

        With `less_waiting`, what is left leaves room for corrections that are rated and not yet
        invoiced.
        """
        keys = {(each.subscription, each.period_start, each.meter) for each in usage}
        wanted = [{"subscription": s, "start": start, "meter": meter} for s, start, meter in keys]
        found: dict[UsageKey, list[Charged]] = defaultdict(list)
        found.update(self._grouped(MeterPeriod, _USAGE_LINES, wanted).items())
        if not found:
            return found
        parameters = {"periods": as_json(wanted), "waiting": less_waiting}
        unnamed = fetch_pairs(self._connection, MeterPeriod, _Unnamed, _UNNAMED, parameters)
        for period, (amount,) in unnamed:
            for line in found[period]:
                amount -= line.take(min(amount, line.left)).amount
        return found

    def add(self, draft: Draft) -> None:
        """Lets later drafts of the same run give back the tax of this one."""
        for total in draft.taxes:
            self._accounts[draft.key, rate_of(total.rule)] = TaxAccount(
                total.rule.percent,
                draft.currency,
                total.tax + total.tax_given_back,
                total.net + total.net_given_back,
            )

    def load(self, invoices: Iterable[int]) -> None:
        if not (ids := set(invoices) - self._charged.keys()):
            return
        connection, wanted = self._connection, [text_array(map(str, ids))]
        documents = {row.id: row for row in fetch_all(connection, _Document, _DOCUMENTS, wanted)}
        for each in documents.values():
            key, self._charged[each.id] = self.document(each.id), {}
            key.number, key.buyer, key.po_number = each.number, each.buyer, each.po_number
            key.is_our_invoice = (each.issuer, each.kind) == ("onerater", "invoice")
            key.unpaid = each.unpaid if key.is_our_invoice else ZERO
        charged_tax = {
            (row.invoice, row.category, row.percent): row.tax + row.tax_given_back
            for row in load_taxes(connection, ids)
        }
        for row, given in fetch_pairs(connection, StoredLine, _Given, _LINES, wanted):
            document, line = documents[row.invoice], self.key(row.invoice, row.position)
            tax = stored_tax(row) or _implied_tax(document)
            in_all = charged_tax.get((row.invoice, row.tax_category, row.tax_percent), document.tax)
            account = self._accounts.setdefault(
                (line.document, rate_of(tax)),
                TaxAccount(tax.percent, document.currency, in_all),
            )
            if document.issuer == "stripe":
                account.tax_charged = None
            account.net_left += given.left
            account.net_given += given.net_given
            account.tax_given += given.tax_given
            charged = Charged(line, tax, max(given.left, ZERO), row, document.issuer)
            self._charged[row.invoice][row.position] = charged

    def _grouped(
        self, group: type[_Group], query: str, wanted: Sequence[object]
    ) -> dict[_Group, list[Charged]]:
        """Loads the lines that the query gives for each group, the newest first."""
        found: dict[_Group, list[Charged]] = defaultdict(list)
        if wanted:
            query = query.format(copies=_COPIES)
            rows = fetch_pairs(self._connection, group, _Place, query, [as_json(wanted)])
            self.load(place.invoice for _, place in rows)
            for key, (invoice, position) in sorted(rows, key=itemgetter(1), reverse=True):
                if line := self._charged[invoice].get(position):
                    found[key].append(line)
        return found


def stored_tax(line: StoredLine) -> Tax | None:
    if line.tax_percent is None:
        return None
    return Tax(line.tax_category or "standard", line.tax_percent, line.tax_exemption_reason)


def _implied_tax(document: _Document) -> Tax:
    """Finds the plainest rate that comes to the tax of an invoice that states none."""
    if not document.tax:
        return Tax("exempt", ZERO, "No tax was charged on the invoice that this corrects.")
    net = document.total - document.tax
    exact = 100 * document.tax / net if net else ZERO
    rates = [round(exact, places) for places in (0, 1, 2)]
    fitting = (r for r in rates if percent_of(net, r, document.currency) == document.tax)
    return Tax("standard", next(fitting, rates[-1]), None)
