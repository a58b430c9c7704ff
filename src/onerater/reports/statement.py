"""A customer's statement: each document and payment of both raters, with the running balance."""

import datetime as dt
from decimal import Decimal
from itertools import groupby
from typing import NamedTuple

from pydantic import Field

from onerater.catalog.days import today
from onerater.catalog.pricebook import load_price_book
from onerater.catalog.store.logos import find_logo
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.core.inputs import Id
from onerater.documents.statement import Statement, StatementKind, StatementLine
from onerater.invoices.parties import parties_of
from onerater.reports.report import Between, MoneyRow, Report
from onerater.subscriptions.customer_details import buyer_snapshot, language_of
from onerater.subscriptions.customers import get_customer


class CustomerBetween(Between):
    customer: Id


class StatementRow(MoneyRow):
    date: dt.date = Field(description="The day that it is booked on.")
    kind: StatementKind
    about: str | None = Field(default=None, description="The numbers of documents.")
    belongs_to: dt.date | None = Field(default=None, description="Its own day, if that was closed.")
    amount: str | None = Field(default=None, description="Positive if the customer owes more.")
    balance: str


class _Move(NamedTuple):
    currency: str
    # Null for all that came before the first day.
    date: dt.date | None
    kind: StatementKind
    about: str | None
    belongs_to: dt.date | None
    amount: Decimal


# The entries of one payment or credit note make one row. What only moves an amount within the
# account, as matching a payment does, adds up to nothing and is left out.
_MOVES = """
    WITH entries AS (
        SELECT currency, booked_on, effective_date, kind, payment, credit_note, min(id) AS id,
               sum(amount) AS amount,
               string_agg(number, ', ' ORDER BY number) FILTER (WHERE amount <> 0) AS invoices
        FROM (SELECT currency, booked_on, effective_date, kind, payment, credit_note, invoice,
                     min(id) AS id, sum(amount) AS amount,
                     (SELECT number FROM invoices WHERE id = invoice)
              FROM booked_ledger_entries WHERE customer = %(customer)s AND booked_on <= %(last)s
              GROUP BY 1, 2, 3, 4, 5, 6, 7) by_invoice
        GROUP BY 1, 2, 3, 4, 5, 6, CASE
            WHEN payment IS NULL AND credit_note IS NULL AND kind <> 'credit_applied'
            THEN invoice END
        HAVING sum(amount) <> 0),
    moves AS (
        SELECT currency, booked_on, issue_date AS own_day, kind, number AS about,
               total AS amount, 0 AS place, id
        FROM booked_invoices
        WHERE customer = %(customer)s AND kind = 'invoice' AND booked_on <= %(last)s
        UNION ALL
        SELECT currency, booked_on, effective_date, CASE
                   WHEN kind = 'credit_note' AND (credit_note IS NULL OR amount > 0) THEN 'void'
                   WHEN kind = 'payment' AND amount > 0 THEN 'payment_reversed' ELSE kind END,
               coalesce((SELECT number FROM invoices WHERE id = credit_note), invoices),
               amount, 1, id
        FROM entries)
    SELECT currency, date, kind, about, belongs_to, amount FROM (
        SELECT currency, NULL AS date, 'opening' AS kind, NULL AS about, NULL AS belongs_to,
               sum(amount) AS amount, 0 AS place, 0 AS id
        FROM moves WHERE booked_on < %(first)s GROUP BY currency
        UNION ALL
        SELECT currency, booked_on, kind, about, nullif(own_day, booked_on), amount, place, id
        FROM moves WHERE booked_on >= %(first)s) statement
    ORDER BY currency, date NULLS FIRST, place, id
"""


def customer_statement(engine: Engine, asked: CustomerBetween) -> Report[StatementRow]:
    """Reports each currency from its opening balance on. Its total is the closing balance."""
    first, last = asked.days(engine)
    parameters = {"customer": get_customer(engine, asked.customer).id, "first": first, "last": last}
    with engine.db.connection() as connection:
        found = fetch_all(connection, _Move, _MOVES, parameters)
    rows, totals = [], []
    for currency, group in groupby(found, lambda move: move.currency):
        moves = list(group)
        opening = balance = Decimal(0) if moves[0].date else moves.pop(0).amount
        rows.append(_row(currency=currency, date=first, kind="opening", balance=opening))
        for move in moves:
            balance += move.amount
            rows.append(_row(**move._asdict(), balance=balance))
        moved = balance - opening
        totals.append(
            _row(currency=currency, date=last, kind="closing", amount=moved, balance=balance)
        )
    return Report[StatementRow](first_day=first, last_day=last, rows=rows, totals=totals)


def statement_pdf(engine: Engine, asked: CustomerBetween) -> bytes:
    """Renders it in the customer's language, from and to today's addresses."""
    from onerater.documents.render import render_statement  # Slow to import.

    report, customer = customer_statement(engine, asked), get_customer(engine, asked.customer)
    with engine.db.connection() as connection:
        seller = load_price_book(connection).seller
        logo = find_logo(connection, seller.logo) if seller.logo else None
    parties = parties_of(seller, customer.id, buyer_snapshot(customer))
    lines = [
        StatementLine(
            *(row.currency, row.belongs_to or row.date, row.kind, row.about),
            None if row.amount is None else Decimal(row.amount),
            Decimal(row.balance),
        )
        for row in report.rows
    ]
    statement = Statement(
        *asked.days(engine),
        issue_date=today(engine),
        language=language_of(customer, seller),
        seller=parties.seller,
        buyer=parties.buyer,
        logo=logo,
        footer=seller.footer,
        lines=lines,
    )
    return render_statement(statement)


def _row(**fields: object) -> StatementRow:
    return StatementRow.model_validate(fields)
