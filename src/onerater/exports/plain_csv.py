"""The journal as CSV: a line for each debit, and one for each credit."""

from functools import cache

from onerater.catalog.accounts import Account
from onerater.exports.charts import Chart, Sale
from onerater.exports.draft import Draft
from onerater.exports.entries import Entry, read_entries
from onerater.rating.money import places
from onerater.spreadsheets import csv_cell

_HEADER = (
    "date,entry,account,debit,credit,currency,accounting_debit,accounting_credit,"
    "accounting_currency,kind,document,customer,customer_name,debtor_number,vat_id,belongs_to,"
    "first_day,last_day,default_account,contra_account,product,tax_category,tax_percent,country\r\n"
)


def write_plain_csv(draft: Draft) -> None:
    with draft.new_file(f"journal_{draft.days}.csv") as file:
        file.write(_HEADER)
        for span in draft.spans:
            lines = _Lines(span.chart, draft.accounting)
            with read_entries(draft.connection, draft.accounting, span) as entries:
                file.writelines(map(lines.of, entries))


class _Lines:
    """Joins lines from parts that repeat, which is several times as fast as cell by cell."""

    def __init__(self, chart: Chart, accounting: str) -> None:
        self._chart, self._accounting = chart, accounting
        self._sides = cache(self._both_sides)
        self._day = cache(lambda day: str(day or ""))
        self._money = cache(lambda code: (f".{places(code)}f", f"{0:.{places(code)}f}"))

    def of(self, entry: Entry) -> str:
        head, day, lines = entry[0], self._day, []
        start, currency = f"{day(head.date)},{head.entry}", head.currency
        about = (
            f"{self._accounting},{head.kind},{csv_cell(head.document)},{csv_cell(head.customer)},"
            f"{csv_cell(head.name)},{head.debtor_number or ''},{csv_cell(head.vat_id)},"
            f"{day(head.belongs_to)}"
        )
        (own, zero), (accounting, no_value) = self._money(currency), self._money(self._accounting)
        for row in entry:
            debit, debit_end, credit, credit_end = self._sides(row.debit, row.credit, row.sale)
            amount, value, other = format(row.amount, own), "", ""
            if row.accounting_amount is not None:
                value, other = format(row.accounting_amount, accounting), no_value
            rest = f"{about},{day(row.first_day)},{day(row.last_day)}"
            lines.append(
                f"{start},{debit},{amount},{zero},{currency},{value},{other},{rest},{debit_end}\r\n"
                f"{start},{credit},{zero},{amount},{currency},{other},{value},{rest},{credit_end}\r\n"
            )
        return "".join(lines)

    def _both_sides(self, debit: Account, credit: Account, sale: Sale) -> tuple[str, ...]:
        """Returns the account and the last cells of the debit's line, and then the credit's."""
        debited, credited = (csv_cell(self._chart.account_for(a, sale)) for a in (debit, credit))
        sold = ",".join(map(csv_cell, sale))
        return debited, f"{debit},{credited},{sold}", credited, f"{credit},{debited},{sold}"
