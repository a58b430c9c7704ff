"""The journal as a Beancount ledger, each entry in its own currency."""

import re
from functools import cache

from onerater.catalog.accounts import Account
from onerater.exports.charts import Chart, Sale
from onerater.exports.draft import Draft
from onerater.exports.entries import Entry, read_entries
from onerater.rating.money import places

_ROOTS: dict[Account, str] = {
    "receivables": "Assets",
    "bank": "Assets",
    "stripe_clearing": "Assets",
    "stripe_balance": "Assets",
    "money_in_transit": "Assets",
    "accrued_revenue": "Assets",
    "suspense": "Assets",
    "deferred_revenue": "Liabilities",
    "prepaid_credit": "Liabilities",
    "tax": "Liabilities",
    "stripe_other_receipts": "Liabilities",
    "opening_balance": "Equity",
    "currency_exchange": "Equity",
    "revenue": "Income",
    "exchange_gains": "Income",
    "bad_debts": "Expenses",
    "balance_adjustments": "Expenses",
    "bank_fees": "Expenses",
    "stripe_fees": "Expenses",
    "exchange_losses": "Expenses",
}
_FULL_NAME = re.compile(r"(Assets|Liabilities|Equity|Income|Expenses)(:[A-Z0-9][A-Za-z0-9-]*)+")
_ESCAPES = {ord("\\"): "\\\\", ord('"'): '\\"', **dict.fromkeys(range(32), " ")}


def write_beancount(draft: Draft) -> None:
    accounts: set[str] = set()
    with draft.new_file(f"journal_{draft.days}.beancount") as file:
        file.write(f'option "operating_currency" "{draft.accounting}"\n\n')
        for span in draft.spans:
            transactions = _Transactions(span.chart, draft.accounting, accounts)
            with read_entries(draft.connection, draft.accounting, span) as entries:
                file.writelines(map(transactions.of, entries))
        # Beancount goes by dates, not by the order of lines.
        file.writelines(f"{draft.spans[0].first} open {name}\n" for name in sorted(accounts))


def beancount_name(name: Account, mapped: str) -> str:
    """Returns the chart's account if it is a full name, or else puts it below the default one."""
    if _FULL_NAME.fullmatch(mapped):
        return mapped
    default = f"{_ROOTS[name]}:{name.title().replace('_', '')}"
    leaf = re.sub("[^A-Za-z0-9]+", "-", mapped).strip("-")
    return f"{default}:{leaf[0].upper()}{leaf[1:]}" if leaf and mapped != name else default


class _Transactions:
    def __init__(self, chart: Chart, accounting: str, accounts: set[str]) -> None:
        self._chart, self._accounting, self._accounts = chart, accounting, accounts
        self._account = cache(self._name_account)
        self._money = cache(lambda currency: f".{places(currency)}f")

    def of(self, entry: Entry) -> str:
        head, accounting = entry[0], self._accounting
        currency, own = head.currency, self._money(head.currency)
        narration = f"{head.kind.replace('_', ' ').capitalize()} {head.document or ''}".rstrip()
        payee = _quoted(head.name or head.customer or "")
        lines = [f"{head.date} * {payee} {_quoted(narration)}\n  entry: {head.entry}\n"]
        if head.customer:
            lines.append(f"  customer: {_quoted(head.customer)}\n  debtor: {head.debtor_number}\n")
        for row in entry:
            sale, amount, value = row.sale, row.amount, row.accounting_amount
            debit_note = credit_note = ""
            if value is not None and currency == accounting:
                amount = value
            elif value is not None:
                spec = self._money(accounting)
                debit_note = f"    accounting-amount: {value:{spec}} {accounting}\n"
                credit_note = f"    accounting-amount: {-value:{spec}} {accounting}\n"
            lines.append(
                f"  {self._account(row.debit, sale)}  {amount:{own}} {currency}\n{debit_note}"
                f"  {self._account(row.credit, sale)}  {-amount:{own}} {currency}\n{credit_note}"
            )
        return "".join(lines) + "\n"

    def _name_account(self, name: Account, sale: Sale) -> str:
        self._accounts.add(full := beancount_name(name, self._chart.account_for(name, sale)))
        return full


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'
