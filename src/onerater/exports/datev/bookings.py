"""An entry as a German bookkeeper would enter it, so that DATEV books its VAT exactly once.

DATEV makes the VAT return from gross sales on revenue accounts. So a document goes there in full,
and what it has not earned yet is moved on net, with the account's automatic VAT switched off.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from onerater.catalog.accounts import Account
from onerater.exports.charts import Chart, Sale
from onerater.exports.draft import Draft
from onerater.exports.entries import Entry, Row
from onerater.exports.presets import automatic_percent
from onerater.rating.countries import EU, country_of_vat_id, vat_country
from onerater.rating.money import round_money

# Aufhebung der Automatik.
NO_AUTOMATIC_VAT = "40"
_GERMAN_VAT_KEYS = {"19": "3", "7": "2"}
_OTHER_STATES = EU - {"DE"}
_DOCUMENTS = ("invoice", "credit_note", "void")
_CHARGED = ("revenue", "deferred_revenue", "accrued_revenue", "prepaid_credit", "tax")
# Stripe rounds the tax of each line, and a foreign document's amounts are converted one by one.
_ROUNDING_MAX = Decimal("0.05")


class Booking(NamedTuple):
    """Debits `account`, or credits it if negative. The key is about the contra account."""

    amount: Decimal
    account: str
    contra: str
    key: str = ""
    # The buyer's VAT id or, with the rate, their country.
    destination: str = ""
    destination_percent: str = ""


class NoAccountError(Exception):
    """The chart has no number for one of the entry's accounts."""


class _Ledger(NamedTuple):
    """A general ledger account, as it takes one kind of sale."""

    number: str
    is_automatic: bool = False
    # The key with which DATEV computes the sale's VAT on it, or None if it cannot.
    gross_key: str | None = None


@dataclass
class _Taxed:
    """What a document charges at one rate."""

    sale: Sale
    tax: Decimal = Decimal(0)
    net: dict[_Ledger, Decimal] = field(default_factory=lambda: defaultdict(Decimal))


class Bookkeeper:
    def __init__(self, draft: Draft, chart: Chart) -> None:
        self._draft, self._chart, self._datev = draft, chart, chart.datev
        self._debtors = chart.datev.debtors
        self._ledger = cache(self._find_ledger)

    def bookings(self, entry: Entry) -> list[Booking]:
        """Returns them for an entry that has its amounts in the accounting currency."""
        head, is_document = entry[0], entry[0].kind in _DOCUMENTS
        rates: dict[object, _Taxed] = {}
        moved: dict[tuple[_Ledger, _Ledger], Decimal] = defaultdict(Decimal)
        for row in entry:
            sale, debit, credit, value = row.sale, row.debit, row.credit, row.accounting_amount
            assert value is not None
            if credit == "receivables" or debit == "revenue":
                debit, credit, value = credit, debit, -value
            if not (is_document and debit == "receivables" and credit in _CHARGED):
                moved[self._side(debit, sale, head), self._side(credit, sale, head)] += value
                continue
            taxed = rates.get(sale[1:3]) or rates.setdefault(sale[1:3], _Taxed(sale))
            if credit == "tax":
                taxed.tax += value
                continue
            taxed.net[revenue := self._ledger("revenue", sale)] += value
            if credit != "revenue":
                moved[self._ledger(credit, sale), revenue] -= value
        bookings = [each for taxed in rates.values() for each in self._sales(taxed, head)]
        for (debited, credited), amount in moved.items():
            if debited.is_automatic and credited.is_automatic and debited != credited:
                # A key switches off only one account.
                between = self._ledger("suspense", head.sale)
                bookings += [_net(amount, debited, between), _net(amount, between, credited)]
            else:
                bookings.append(_net(amount, debited, credited))
        return [each for each in bookings if each.amount and each.account != each.contra]

    def _sales(self, taxed: _Taxed, head: Row) -> list[Booking]:
        debtor, rate = self._debtor(head), Decimal(taxed.sale[2] or 0) / 100
        fits_rate = abs(taxed.tax - sum(taxed.net.values()) * rate) <= _ROUNDING_MAX
        if not (fits_rate and taxed.net) or any(each.gross_key is None for each in taxed.net):
            return self._sales_without_vat(taxed, head, debtor)
        bookings, tax_left = [], taxed.tax
        for number, (revenue, net) in enumerate(taxed.net.items(), 1):
            tax = (
                tax_left
                if number == len(taxed.net)
                else round_money(net * rate, self._draft.accounting)
            )
            tax_left -= tax
            key = revenue.gross_key or ""
            destination = _destination(taxed.sale, head.vat_id, key)
            bookings.append(Booking(net + tax, debtor.number, revenue.number, key, *destination))
        return bookings

    def _sales_without_vat(self, taxed: _Taxed, head: Row, debtor: _Ledger) -> list[Booking]:
        """Books the net amounts and the tax apart, which is right but misses the VAT return."""
        bookings = [_net(net, debtor, revenue) for revenue, net in taxed.net.items()]
        if taxed.tax:
            bookings.append(_net(taxed.tax, debtor, self._ledger("tax", taxed.sale)))
        accounts = ", ".join(each.contra for each in bookings)
        rate = f"{taxed.sale[2] or 0}%"
        self._draft.warn(
            f"VAT {rate} {accounts}",
            f"DATEV would not compute the VAT of {head.document} ({rate}), or of others like it. "
            f"They are booked net with their tax apart, on {accounts}, and are not in its VAT "
            "return. In books.accounts.revenue, give such sales an account or a tax_key that fits.",
        )
        return bookings

    def _side(self, name: Account, sale: Sale, head: Row) -> _Ledger:
        return self._debtor(head) if name == "receivables" else self._ledger(name, sale)

    def _debtor(self, head: Row) -> _Ledger:
        datev, debtors = self._datev, self._debtors
        number = datev.collective_debtor or (head.debtor_number or 0) + datev.debtor_offset
        if number not in debtors:
            self._draft.warn(
                "debtors",
                f"Customer {head.customer!r} has the debtor account {number}, but DATEV's are "
                f"{debtors[0]} to {debtors[-1]}. All such are booked on {debtors[0]}. Change their "
                "debtor_number, or account_length and debtor_offset in books.datev.",
            )
            number = debtors[0]
        return _Ledger(str(number))

    def _find_ledger(self, name: Account, sale: Sale) -> _Ledger:
        rule, percent = self._chart.rule_for(name, sale), sale[2] or "0"
        if rule is None or not self._datev.takes(rule.account):
            self._chart.missing.add(name)
            raise NoAccountError
        number = rule.account.zfill(self._datev.account_length)
        if (automatic := self._automatic_percent(number)) is not None:
            return _Ledger(number, True, "" if automatic == Decimal(percent) else None)
        if rule.tax_key or percent == "0":
            return _Ledger(number, False, rule.tax_key or "")
        is_german = self._chart.home == "DE"
        return _Ledger(number, False, _GERMAN_VAT_KEYS.get(percent) if is_german else None)

    def _automatic_percent(self, number: str) -> Decimal | int | None:
        for own, percent in self._datev.automatic_accounts.items():
            if int(own) == int(number):
                return percent
        return automatic_percent(self._chart.preset, int(number[:4]))


def _net(amount: Decimal, debit: _Ledger, credit: _Ledger) -> Booking:
    if debit.is_automatic and not credit.is_automatic:
        amount, debit, credit = -amount, credit, debit
    key = NO_AUTOMATIC_VAT if credit.is_automatic else ""
    return Booking(amount, debit.number, credit.number, key)


def _destination(sale: Sale, vat_id: str | None, key: str) -> tuple[str, str]:
    """Returns what the EU sales list and the One Stop Shop need to know of a sale."""
    _, category, percent, country = sale
    if category == "reverse_charge" and vat_id and country_of_vat_id(vat_id) in _OTHER_STATES:
        return vat_id, ""
    has_own_key = key and key not in _GERMAN_VAT_KEYS.values()
    if has_own_key and percent and country and vat_country(country) in _OTHER_STATES:
        return vat_country(country).replace("GR", "EL"), percent
    return "", ""
