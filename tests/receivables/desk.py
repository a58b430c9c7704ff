"""Shorthand for what a finance person does."""

from onerater.bank.importing import import_statement
from onerater.bank.views import all_entries
from onerater.changes.charges import OneOffInvoice, issue_one_off_invoice
from onerater.invoices.views import get_invoice
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.receivables.payments import NewPayment, record_payment
from onerater.receivables.views import customer_balances
from tests.bank.readers.files import booking, camt, statement, transaction

ONE, TWO, THREE = "INV-000001", "INV-000002", "INV-000003"


def invoice(books, *prices, customer="acme", currency="EUR"):
    books.customer(customer)
    lines = [{"description": "Work", "unit_price": price} for price in prices]
    request = OneOffInvoice(customer=customer, currency=currency, lines=lines)
    return issue_one_off_invoice(books.engine, request)


def foreign_invoice(books, number, total, *, issuer="stripe", tax="0", reference=None):
    """One of Stripe's, or with our name as the issuer one imported from an earlier system."""
    books.customer()
    books.sql(
        """
        INSERT INTO invoices (number, issuer, kind, customer, issued_at, due_date, currency,
            line_count, subtotal, tax, total, buyer, stripe_id, reference, amount_due, status)
        VALUES (%(number)s, %(issuer)s, 'invoice', 'acme', %(now)s, %(now)s, 'EUR', 1,
            %(total)s::numeric - %(tax)s::numeric, %(tax)s::numeric, %(total)s::numeric,
            '{"country": "FR"}', %(stripe_id)s, %(reference)s, %(total)s::numeric, 'open')
        """,
        {"number": number, "issuer": issuer, "total": total, "tax": tax, "reference": reference}
        | {"now": books.engine.now(), "stripe_id": f"in_{number}" if issuer == "stripe" else None},
    )
    books.sql("SELECT post_documents(array_agg(id)) FROM invoices WHERE number = %s", [number])


def state(books, number=ONE):
    found = get_invoice(books.engine, number)
    return found.status, found.amount_due


def credit(books, customer="acme"):
    [ours] = [b for b in customer_balances(books.engine, customer) if b.holder == "onerater"]
    return ours.credit


def pay(books, amount, *invoices, **more):
    return record_payment(books.engine, NewPayment(amount=amount, invoices=list(invoices), **more))


def credit_note(books, number=ONE, **request):
    return issue_credit_note(books.engine, number, NewCreditNote(**request))


def transfer(amount, text, payer="Payer", day="2026-05-09", iban="", **more):
    details = transaction(payer, text)
    if iban:
        account = f"<DbtrAcct><Id><IBAN>{iban}</IBAN></Id></DbtrAcct>"
        details = details.replace("</Dbtr>", f"</Dbtr>{account}")
    return booking(amount, details, **more).replace("2026-05-09", day)


def reversal(amount, text, day="2026-05-12"):
    return transfer(amount, text, day=day, direction="DBIT", more="<RvslInd>true</RvslInd>")


def receive(books, *bookings, kind="053", **more):
    return import_statement(books.engine, camt(statement(*bookings, **more), kind=kind))


def entries(books):
    return list(all_entries(books.engine))
