"""After a restore: entering the invoices and credit notes that we issued since the backup.

Each is issued again by the code that issued it, at its own time, and must come out with its own
number and total. Its usage counts as measured, and further usage is blocked until it is released.
"""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC
from decimal import Decimal

import psycopg
from pydantic import BaseModel, Field

from onerater.billing.drafting import work_out_bills
from onerater.billing.runs import store_run
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.activity import record_activity
from onerater.core.clock import ManualClock
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import InvalidInputError, NotFoundError, RefusedError
from onerater.findings.wording import command
from onerater.invoices.correcting import Corrector
from onerater.invoices.drafts import Draft, total_up
from onerater.invoices.issuing import issue
from onerater.invoices.left_to_give_back import Billed
from onerater.invoices.lines import DocumentKey, Line
from onerater.invoices.store.invoices import (
    due_on_our_open_invoices,
    find_invoice,
    find_our_document,
)
from onerater.invoices.store.mails import never_mail
from onerater.invoices.tax import tax_for
from onerater.invoices.views import InvoiceView, view_invoices
from onerater.pauses.restores import AWAITING_REPLAY, begin_restore
from onerater.receivables.settling import our_invoice
from onerater.restore.forgotten.changes import LostChanges, boundary_of
from onerater.restore.forgotten.contracts import refuse_forgotten_contract
from onerater.restore.forgotten.corrections import Ties, keep_stated_tax
from onerater.restore.forgotten.invoice_list import Issued, IssuedFile, IssuedLine
from onerater.restore.forgotten.lines import LineMaker, plain_line
from onerater.restore.forgotten.returned_credit import return_credit_first
from onerater.stripe.findings.refresh import review
from onerater.subscriptions.calendar import INSTANT
from onerater.subscriptions.customer_details import Customer, as_on_invoice
from onerater.subscriptions.loading import lock_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.customers import load_customer
from onerater.subscriptions.store.subscriptions.dates import set_blocked_reason
from onerater.taxes.rules import Tax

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
    """Enters the file's documents, each in its own commit, and pauses billing until confirmed."""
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
    rows = due_on_our_open_invoices(connection).items()
    return [n for n, due in rows if (later := amounts_due.get(n)) is not None and later < due]


def _enter_unless_known(
    connection: Connection, engine: Engine, book: PriceBook, file: IssuedFile, issued: Issued
) -> list[str] | None:
    """Enters the document and returns notes on it, or None if it was known."""
    refuse_forgotten_contract(connection, issued)
    if known := find_our_document(connection, issued.number):
        stated = (issued.customer, issued.issued_at, issued.total)
        if (known.customer, known.issued_at, known.total) != stated:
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
    invoice = find_invoice(connection, issued.number)
    never_mail(connection, invoice.id, "entered after a restore", engine.actor, engine.now())
    record_activity(connection, engine, "entered after a restore", f"invoice:{issued.number}")
    return entry.notes


@dataclass
class _Entry:
    connection: Connection
    # Its clock stands at the time of issue.
    engine: Engine
    book: PriceBook
    issued: Issued
    notes: list[str]

    def issue_again(self, file: IssuedFile) -> InvoiceView:
        issued, billed = self.issued, Billed(self.connection)
        if issued.subscription and issued.is_swept:
            draft = self._sweep(self._subscription(issued.subscription), file, billed)
        else:
            lines = [plain_line(line) for line in issued.lines]
            draft = self._draft(lines, issued.currency, billed)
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
                f"Stripe bills {name}. If it has left Stripe since the backup, run "
                f"{command('subscriptions move-from-stripe', name)}; if it has gone there, "
                "restore again and enter the file before anything hears from Stripe."
            )
        if subscription.customer != self.issued.customer:
            raise RefusedError(f"As restored, {name} belongs to {subscription.customer}.")
        set_blocked_reason(self.connection, [name], AWAITING_REPLAY)
        subscription.blocked_reason = AWAITING_REPLAY
        return subscription

    def _sweep(self, subscription: Subscription, file: IssuedFile, billed: Billed) -> Draft:
        connection, book, issued = self.connection, self.book, self.issued
        return_credit_first(connection, file, issued)
        boundary, beside = boundary_of(issued, subscription, book), file.prorations_beside(issued)
        if boundary and boundary > issued.issued_at:
            raise RefusedError("It bills a period that had not begun when it was issued.")
        if boundary and subscription.status != "canceled":
            changes = LostChanges(
                connection, book, subscription, file.billed_until[subscription.id], self.notes
            )
            subscription = changes.make_again(issued, beside, boundary)
        run, bills = work_out_bills(
            connection,
            book,
            billed,
            [subscription],
            until=boundary or subscription.current_period_end - INSTANT,
            watermark=0,
            now=issued.issued_at,
            boundaries_max=_BOUNDARIES_MAX,
        )
        maker = LineMaker(
            connection, book, billed, run, issued.issued_at, self.notes, issued.early_period
        )
        lines = maker.lines_for(issued.lines, [x for bill in bills for x in bill.lines], beside)
        run.drafts = [self._draft(lines, subscription.currency, billed)]
        store_run(connection, self.engine, book, run)
        review(connection, self.engine.now(), [subscription.id])
        return run.drafts[0]

    def _draft(self, lines: list[Line], currency: str, billed: Billed) -> Draft:
        issued, now = self.issued, self.engine.now()
        credits, replaces = (self._invoice(billed, n) for n in (issued.credits, issued.replaces))
        customer = load_customer(self.connection, issued.customer)
        customer = as_on_invoice(customer, (credits and credits.buyer) or {})
        name = issued.customer_name or customer.name
        customer = customer.model_copy(update={"name": name, "language": issued.language or "en"})
        # Earlier versions dated documents in UTC.
        day = issued.issue_date or now.date()
        if issued.due_date:
            days = (issued.due_date - day).days
            customer = customer.model_copy(update={"payment_terms_days": days})
        for line, stated in zip(lines, issued.lines, strict=True):
            line.tax = self._tax(stated, customer)
        self._tie(lines, billed)
        draft = total_up(customer, issued.subscription, currency, now, lines)
        draft.po_number, draft.note, draft.issue_date = issued.po_number, issued.note, day
        draft.credits, draft.replaces, draft.exchange_rate = credits, replaces, issued.exchange_rate
        draft.reduces_invoices = issued.names_corrections or credits is not None
        keep_stated_tax(draft, issued.total)
        return draft

    def _tie(self, lines: list[Line], billed: Billed) -> None:
        issued, ties = self.issued, Ties(self.connection, billed, self.issued)
        if issued.names_corrections:
            ties.as_stated(lines)
        elif issued.credits:
            ties.credit_by_description(lines, issued.credits)
        else:
            corrector = Corrector(billed, lines)
            corrector.work_out_tax(corrector.tie(lines, is_inferred=True))

    def _invoice(self, billed: Billed, number: str | None) -> DocumentKey | None:
        if number is None:
            return None
        invoice = our_invoice(self.connection, number, "credit it")
        billed.load([invoice.id])
        return billed.document(invoice.id)

    def _tax(self, line: IssuedLine, customer: Customer) -> Tax:
        """Reads the line's tax. Earlier lists give it for the whole document, with no reason."""
        if line.tax_category and line.tax_percent is not None:
            return Tax(line.tax_category, line.tax_percent, line.tax_exemption_reason)
        category, percent = self.issued.tax_category, self.issued.tax_percent
        day = self.engine.now().date()
        if category is None or percent is None:
            return tax_for(self.book.seller, customer, day)
        with suppress(RefusedError):
            if (usual := tax_for(self.book.seller, customer, day)).category == category:
                return Tax(category, percent, usual.exemption_reason)
        return Tax(category, percent, None)
