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
from onerater.invoices import charged_lines
from onerater.invoices.drafts import Draft, Rate, rate_of
from onerater.invoices.lines import ZERO, Correction, DocumentKey, FeePeriod, LineKey
from onerater.invoices.store.invoice_lines import LINE, StoredLine
from onerater.invoices.store.invoice_taxes import load_taxes
from onerater.ledger.store.ledger_entries import WRITTEN_OFF
from onerater.rating.money import percent_of
from onerater.rating.raters import Rater
from onerater.taxes.rules import Tax
from onerater.usage.measurements import Measurement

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


class MeterPeriod(NamedTuple):
    """Names usage that is corrected together: a meter at one rate or, with no meter, a pool."""

    subscription: str
    period_start: datetime
    meter: str = ""
    rate: str = ""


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


_Group = TypeVar("_Group", _Seats, MeterPeriod, FeePeriod)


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
        self._pools: dict[tuple[str, datetime], MeterPeriod] = {}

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
        found = self._grouped(_Seats, charged_lines.OF_SEATS, wanted)
        return {self.key(*seat): lines for seat, lines in found.items()}

    def fee_lines(self, periods: Iterable[FeePeriod]) -> dict[FeePeriod, list[Charged]]:
        """Returns all that charged for each period's fees, the newest first."""
        return self._grouped(FeePeriod, charged_lines.OF_FEES, [p._asdict() for p in periods])

    def usage_lines(
        self, usage: Iterable[Measurement | MeterPeriod], *, less_waiting: bool = False
    ) -> dict[MeterPeriod, list[Charged]]:
        """Returns all that charged for this usage, by `pool_of`, the newest first. Ask only once.

        With `less_waiting`, what is left leaves room for corrections that are rated and not yet
        invoiced.
        """
        keys = {self.pool_of(each) for each in usage}
        self._pools.update((key[:2], key) for key in keys if not key.meter)
        wanted = [key._asdict() for key in set(map(self.pool_of, keys))]
        found = self._grouped(MeterPeriod, charged_lines.OF_USAGE, wanted)
        if not found:
            return found
        self._pools.update((key[:2], key) for key in found if not key.meter)
        parameters = {"periods": as_json(key._asdict() for key in found), "waiting": less_waiting}
        query = charged_lines.UNNAMED_CORRECTIONS
        for period, (amount,) in fetch_pairs(
            self._connection, MeterPeriod, _Unnamed, query, parameters
        ):
            for line in found[period]:
                amount -= line.take(min(amount, line.left)).amount
        return found

    def pool_of(self, usage: Measurement | MeterPeriod) -> MeterPeriod:
        """Names what the usage is corrected with. It is known once `usage_lines` was asked."""
        period = usage.subscription, usage.period_start
        return self._pools.get(period) or MeterPeriod(*period, usage.meter, usage.rate)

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
            query = query.format(copies=charged_lines.COPIES)
            rows = fetch_pairs(self._connection, group, _Place, query, [as_json(wanted)])
            self.load(place.invoice for _, place in rows)
            for key, (invoice, position) in sorted(rows, key=itemgetter(1), reverse=True):
                lines = found[key]
                if line := self._charged[invoice].get(position):
                    lines.append(line)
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
