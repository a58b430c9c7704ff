"""After a restore: entering the invoices and credit notes that we issued since the backup.

Each is issued again by the code that issued it, at its own time, and must come out with its own
number and total. Its usage counts as measured, and further usage is held until it is released.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC
from decimal import Decimal

import psycopg
from pydantic import BaseModel, Field

from onerater.activity import record_activity
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.clock import ManualClock
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.errors import InvalidInputError, NotFoundError, RefusedError
from onerater.findings.wording import command
from onerater.imports.restored_changes import LostChanges
from onerater.imports.restored_file import Issued, IssuedFile
from onerater.imports.restored_lines import LineMaker, plain_line
from onerater.inputs import parse_input
from onerater.invoicing.drafting import draft_run
from onerater.invoicing.drafts import Draft, Line, total_up
from onerater.invoicing.issuing import issue
from onerater.invoicing.runs import store_run
from onerater.invoicing.tax import Tax, tax_for
from onerater.invoicing.views import InvoiceView, find_invoice, view_invoices
from onerater.receivables.credit_notes import NewCreditNote, credit_invoice
from onerater.receivables.creditable import Creditable
from onerater.restores import AWAITING_REPLAY, begin_restore
from onerater.stripe.findings import review
from onerater.subscriptions.calendar import INSTANT
from onerater.subscriptions.customers import load_customer
from onerater.subscriptions.model import Subscription, lock_subscription

_BOUNDARIES_MAX = 1_000


class Refusal(BaseModel):
    number: str
    reason: str


class Entered(BaseModel):
    dry_run: bool
    entered: list[str] = []
    known: int = Field(default=0, description="In the backup, or entered before.")
    paid_since: list[str] = Field(default=[], description="The file shows less due than we do.")
    notes: list[str] = Field(default=[], description="Changes made again, and things to check.")
    refused: Refusal | None = Field(
        default=None, description="Numbers have no gaps, so nothing after it was entered."
    )


def enter_invoices(
    engine: Engine,
    file: IssuedFile,
    *,
    dry_run: bool = False,
    on_progress: Callable[[int], None] = lambda count: None,
) -> Entered:
    """Pauses billing until the restore is confirmed. Each document commits by itself."""
    result, compared = Entered(dry_run=dry_run), {}
    if not dry_run:
        begin_restore(engine)
    with (
        engine.db.connection() as connection,
        connection.transaction(force_rollback=True) if dry_run else nullcontext(),
    ):
        book = load_price_book(connection)
        for issued in file:
            try:
                with connection.transaction():
                    notes = _enter_unless_known(connection, engine, book, file, issued)
            except (RefusedError, NotFoundError, InvalidInputError) as error:
                result.refused = Refusal(number=issued.number, reason=str(error))
                break
            except (psycopg.IntegrityError, psycopg.DataError) as error:
                reason = f"The database refused it: {error.diag.message_primary}."
                result.refused = Refusal(number=issued.number, reason=reason)
                break
            if notes is None:
                result.known += 1
            else:
                result.entered.append(issued.number)
                result.notes += notes
            compared[issued.number] = issued.amount_due
            on_progress(1)
        result.paid_since = _paid_since(connection, compared)
    return result


def _paid_since(connection: Connection, amounts_due: dict[str, Decimal | None]) -> list[str]:
    rows = connection.execute(
        "SELECT number, amount_due FROM invoices WHERE issuer = 'onerater' AND status = 'open'"
        " ORDER BY id"
    )
    return [n for n, due in rows if (later := amounts_due.get(n)) is not None and later < due]


def _enter_unless_known(
    connection: Connection, engine: Engine, book: PriceBook, file: IssuedFile, issued: Issued
) -> list[str] | None:
    """Returns its notes, or None if it was known."""
    known = connection.execute(
        "SELECT customer, issued_at, total FROM invoices WHERE number = %s AND issuer = 'onerater'",
        [issued.number],
    ).fetchone()
    if known:
        if tuple(known) != (issued.customer, issued.issued_at, issued.total):
            raise RefusedError(
                f"Its number now belongs to another document ({known.total} for {known.customer})."
                " If billing ran after the restore, restore again and enter the file first."
            )
        return None
    if issued.issued_at > engine.now():
        raise RefusedError("It is dated in the future.")
    then = replace(engine, clock=ManualClock(issued.issued_at.astimezone(UTC)))
    entry = _Entry(connection, then, book, issued, [])
    made = entry.issue_again(file)
    if made.number != issued.number:
        raise RefusedError(
            f"The next number is {made.number}. Add that document to the file or, if a series "
            "was begun since the backup, begin it again with onerater numbering start."
        )
    if (made.customer, made.currency) != (issued.customer, issued.currency):
        raise RefusedError(f"As restored, it belongs to {made.customer}, in {made.currency}.")
    if Decimal(made.total) != issued.total:
        raise RefusedError(f"Its lines and tax come to {made.total}, not {issued.total}.")
    _never_mail(connection, engine, issued.number)
    record_activity(connection, engine, "entered after a restore", f"invoice:{issued.number}")
    return entry.notes


def _never_mail(connection: Connection, engine: Engine, number: str) -> None:
    """A cancelled mail also keeps it out of the backlog."""
    invoice = find_invoice(connection, number).id
    connection.execute("DELETE FROM mails WHERE invoice = %s", [invoice])
    connection.execute(
        "INSERT INTO mails (invoice, state, actor, queued_at, problem)"
        " VALUES (%s, 'cancelled', %s, %s, 'entered after a restore')",
        [invoice, engine.actor, engine.now()],
    )


@dataclass
class _Entry:
    connection: Connection
    # Its clock stands at the time of issue.
    engine: Engine
    book: PriceBook
    issued: Issued
    notes: list[str]

    def issue_again(self, file: IssuedFile) -> InvoiceView:
        issued = self.issued
        if issued.credits:
            return self._credit(issued.credits)
        if issued.subscription:
            draft = self._sweep(self._subscription(issued.subscription), file)
        else:
            draft = self._draft([plain_line(line) for line in issued.lines], issued.currency)
            issue(self.connection, self.engine, self.book, [draft])
        return view_invoices(self.connection, [draft.id])[0]

    def _subscription(self, name: str) -> Subscription:
        try:
            subscription = lock_subscription(self.connection, name)
        except NotFoundError:
            raise RefusedError(
                f"{name} was made since the backup. Create it again, with its original --start."
            ) from None
        if subscription.stripe_sub_id or subscription.status == "moving":
            raise RefusedError(
                f"Stripe holds {name}. If it has left Stripe since the backup, run "
                f"{command('subscriptions move-from-stripe', name)}; if it has gone there, "
                "restore again and enter the file before anything hears from Stripe."
            )
        if subscription.customer != self.issued.customer:
            raise RefusedError(f"As restored, {name} belongs to {subscription.customer}.")
        self.connection.execute(
            "UPDATE subscriptions SET rating_hold = %s WHERE id = %s", [AWAITING_REPLAY, name]
        )
        subscription.rating_hold = AWAITING_REPLAY
        return subscription

    def _sweep(self, subscription: Subscription, file: IssuedFile) -> Draft:
        connection, book, issued = self.connection, self.book, self.issued
        boundary = issued.billed_at
        if boundary and boundary > issued.issued_at:
            raise RefusedError("It bills a period that had not begun when it was issued.")
        if boundary and subscription.status != "canceled":
            changes = LostChanges(
                connection, book, subscription, file.billed_until[subscription.id], self.notes
            )
            subscription = changes.make_again(issued, boundary)
        run = draft_run(
            connection,
            book,
            [subscription],
            until=boundary or subscription.current_period_end - INSTANT,
            watermark=0,
            now=issued.issued_at,
            boundaries_max=_BOUNDARIES_MAX,
        )
        maker = LineMaker(connection, book, run, issued.issued_at, self.notes)
        run.drafts = [self._draft(maker.lines_for(issued.lines), subscription.currency)]
        store_run(connection, self.engine, book, run)
        review(connection, self.engine.now(), [subscription.id])
        return run.drafts[0]

    def _draft(self, lines: list[Line], currency: str) -> Draft:
        issued, now = self.issued, self.engine.now()
        customer = load_customer(self.connection, issued.customer)
        customer = customer.model_copy(update={"name": issued.customer_name or customer.name})
        if issued.due_date:
            days = (issued.due_date - now.date()).days
            customer = customer.model_copy(update={"payment_terms_days": days})
        tax = tax_for(self.book.seller, customer)
        if issued.tax_category and issued.tax_percent is not None:
            reason = tax.exemption_reason if tax.category == issued.tax_category else None
            tax = Tax(issued.tax_category, issued.tax_percent, reason)
        draft = total_up(customer, issued.subscription, currency, now, lines, tax)
        draft.po_number, draft.note = issued.po_number, issued.note
        return draft

    def _credit(self, number: str) -> InvoiceView:
        creditable = Creditable(self.connection, find_invoice(self.connection, number))
        chosen = []
        for credit in self.issued.lines:
            named = (credit.description, credit.period_start, credit.meter)
            for line in creditable.lines.values():
                is_named = (line.description, line.period_start, line.meter) == named
                if is_named and creditable.left_on(line) >= -credit.amount:
                    amount = creditable.take(line, -credit.amount)
                    chosen.append({"position": line.position, "amount": amount})
                    break
            else:
                raise RefusedError(
                    f"{number} has no line {credit.description!r} with {-credit.amount} to credit."
                )
        request = parse_input(NewCreditNote, {"lines": chosen, "reason": self.issued.note})
        return credit_invoice(self.connection, self.engine, number, request)
