"""A German seller's April, and shorthand for exporting it."""

import csv
import io
from collections import Counter
from datetime import date
from decimal import Decimal
from zipfile import ZipFile

from onerater.catalog.pricebook import load_price_book
from onerater.currencies.valuing import value_journal
from onerater.exports.journal import ExportQuery, export_journal
from onerater.journal.store.closings import Closing, append_closing
from tests.books import plan
from tests.currencies.shorthand import rate
from tests.receivables.desk import credit_note, invoice, pay

APRIL = {"first_day": "2026-04-01", "last_day": "2026-04-30"}
DATEV = "[books.datev]\nadviser = 29098\nclient = 55003\n"
SKR03 = f'[books]\nchart = "skr03"\n{DATEV}'
NASTY = '=HYPERLINK("x"); Łódź, Müller \\ 日本\n& Söhne GmbH & Co. Kommanditgesellschaft auf Aktien'


def chart(books, toml=""):
    """A seat is 100.00 a month, and an envelope 1.00."""
    return books.catalog(plan(seat_price="100.00", envelopes="1.00"), toml, tax="19")


def bill_april(books, toml=""):
    """Seats from 16 April, a French business's, and dollars that gained. It is then 20 May."""
    chart(books, toml)
    books.customer(name="Acme GmbH", country="DE")
    books.customer("belle", name="Belle SARL", country="FR", vat_id="FR40303265045")
    books.customer("yank", name="Yank Inc", country="US")
    books.move_to("2026-04-16")
    books.subscribe(start="2026-04-16")
    books.sweep()
    invoice(books, "200.00", customer="belle")
    credit_note(books, "INV-000002", amount="50.00")
    rate(books, "1.25", "2026-04-16")
    invoice(books, "1000.00", customer="yank", currency="USD")
    books.move_to("2026-04-28")
    rate(books, "1", "2026-04-28")
    pay(books, "119.00", "INV-000001")
    pay(books, "1000.00", dollars(books))
    books.use(30, "2026-04-20")
    books.sweep("2026-05-16")
    books.move_to("2026-05-20")
    return books


def dollars(books):
    return next(each.number for each in books.invoices() if each.currency == "USD")


def close(books, through, action="close"):
    """Locks the days under today's catalog, with none of a closing's checks or accruals."""
    with books.engine.db.transaction() as connection:
        value_journal(connection)
        version, day = load_price_book(connection).version, through and date.fromisoformat(through)
        append_closing(connection, Closing(action, day, "test", None, books.engine.now(), version))


def export(books, format="csv", **query):
    output = io.BytesIO()
    result = export_journal(books.engine, ExportQuery(format=format, **APRIL | query), output)
    return output.getvalue(), result


def files(content):
    with ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def table(content):
    return list(csv.DictReader(io.StringIO(content.decode(), newline="")))


def sums(pairs):
    total = Counter()
    for key, amount in pairs:
        total[key] += Decimal(amount)
    return {key: amount for key, amount in total.items() if amount}


def by_account(books, **query):
    """Debits less credits in the accounting currency, from the CSV."""
    return sums(
        (row["account"], Decimal(row["accounting_debit"]) - Decimal(row["accounting_credit"]))
        for row in table(export(books, **query)[0])
    )
