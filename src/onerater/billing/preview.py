"""What the sweep would issue, worked out by the sweep's own code and then not stored."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from decimal import Decimal

from pydantic import Field

from onerater.billing.approval import find_unapproved
from onerater.billing.batches import batches_that_fit
from onerater.billing.drafting import draft_run
from onerater.billing.sweep import SweepResult, Tally
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.failures import first_line
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.isolation import work_around_failures
from onerater.errors import InvalidInputError, RefusedError
from onerater.invoices.drafts import Draft
from onerater.invoices.line_views import line_view, tax_views
from onerater.invoices.settlement import spend_credit
from onerater.invoices.views import Amounts, view_invoices
from onerater.ledger.store.customer_credits import credit_balances
from onerater.rating.money import format_money
from onerater.subscriptions.grace import Grace, grace_at
from onerater.subscriptions.loading import load_subscription, load_subscriptions
from onerater.subscriptions.states import RUNNING
from onerater.subscriptions.store.subscriptions import due
from onerater.subscriptions.store.subscriptions.set_aside import SetAside, list_set_aside
from onerater.usage.prepaid.drawing import FORECAST, Drawing
from onerater.usage.store.events.arrivals import UNRATED_EVENTS
from onerater.usage.waiting import take_in_waiting_events
from onerater.usage.watermark import latest_seq

LOOK_AHEAD_MAX = timedelta(days=5 * 366)
_BATCH_SIZE = 500
# A century of months: the look-ahead and the earliest start allowed keep every run below it.
_BOUNDARIES_MAX = 1_300

_Credit = dict[tuple[str, str], Decimal]


class InvoicePreview(Amounts):
    due_at: datetime = Field(description="The boundary at which the sweep will raise it.")
    is_estimate: bool = Field(
        default=True, description="It is raised later, with whatever usage has arrived by then."
    )

    def firm_figures(self, previewed_at: datetime) -> dict[str, object]:
        """Returns what confirming must reproduce: all but the usage on an invoice still to come."""
        if not self.is_estimate or self.due_at < previewed_at:
            return {"total": self.total} | dict(self)
        lines = [line for line in self.lines if line.kind != "usage"]
        return {"lines": [line.model_dump(exclude={"position"}) for line in lines]} if lines else {}


class NextInvoice(InvoicePreview):
    issued_with: list[InvoicePreview] = Field(
        description="Documents raised just before it, such as a credit note for an unpaid invoice."
    )


def preview_run(
    engine: Engine,
    until: datetime | None = None,
    *,
    on_drafted: Callable[[Sequence[InvoicePreview]], None] = lambda previews: None,
) -> SweepResult:
    """Dry-runs an explicit sweep. The invoices go to `on_drafted`, a batch at a time."""
    credit = _Credit()

    def preview(connection: Connection, drafts: Sequence[Draft]) -> None:
        on_drafted(as_previews(connection, drafts, credit))

    return draft_dry_run(engine, until or engine.now(), preview)


def draft_dry_run(
    engine: Engine, until: datetime, on_drafted: Callable[[Connection, Sequence[Draft]], None]
) -> SweepResult:
    """Dry-runs an explicit sweep, giving drafts: previews' lines as text are slow to make."""
    if until > engine.now() + LOOK_AHEAD_MAX:
        raise InvalidInputError("A dry run looks at most five years ahead.")
    take_in_waiting_events(engine)
    tally, failed, foreseen = Tally(), list[SetAside](), dict[str, Decimal]()
    with engine.db.connection() as connection:
        # Looking ahead shows every boundary up to then, whenever it is going to be billed.
        now, book = engine.now(), load_price_book(connection)
        grace = grace_at(book, now) if until <= now else None
        with closing(due.stream_work(connection, until, _BATCH_SIZE, UNRATED_EVENTS)) as pages:
            for page in pages:
                for ids in batches_that_fit(connection, page, until, _BOUNDARIES_MAX):
                    drafts = _draft_around_failures(
                        connection, engine, ids, until, failed, foreseen, grace
                    )
                    if until <= now:
                        drafts = _without_unapproved(connection, book, drafts, failed)
                    tally.add(drafts)
                    on_drafted(connection, drafts)
        held = [s for s in list_set_aside(connection, due.Scope(until)) if s.why == "held"]
        in_grace = due.count_in_grace(connection, due.Scope(until, grace=grace))
    return tally.result(until, held + failed, in_grace)


def preview_next_invoice(engine: Engine, subscription_id: str) -> NextInvoice | None:
    """Returns the next boundary's invoice with the usage so far, or None if it bills nothing."""
    take_in_waiting_events(engine, [subscription_id])
    with engine.db.connection() as connection:
        subscription = load_subscription(connection, subscription_id)
        if subscription.is_stripes:
            raise RefusedError(
                f"Stripe prices the seats of {subscription_id!r}: see its upcoming invoice in "
                "Stripe's dashboard. Our part is its usage so far."
            )
        until = subscription.current_period_end
        previews = preview_subscriptions(connection, engine, [subscription_id], until)
    if (invoice := next_of(previews)) is None:
        return None
    others = [each for each in previews if each.due_at == invoice.due_at and each is not invoice]
    return NextInvoice(**dict(invoice), issued_with=others)


def next_of(previews: Sequence[InvoicePreview]) -> InvoicePreview | None:
    """Returns the first boundary's own document, which follows its credit notes for others."""
    first = [preview for preview in previews if preview.due_at == previews[0].due_at]
    return first[-1] if first else None


def preview_subscriptions(
    connection: Connection, engine: Engine, ids: Sequence[str], until: datetime
) -> list[InvoicePreview]:
    """Returns the invoices up to `until` of those that are ours, and have ended or are due."""
    return as_previews(connection, _draft(connection, engine, ids, until), {})


def as_previews(
    connection: Connection, drafts: Sequence[Draft], credit: _Credit
) -> list[InvoicePreview]:
    """Shows drafts as previews. `credit` is what the run's earlier ones left of each customer's."""
    stored = credit_balances(connection, {draft.customer.id for draft in drafts}, lock=False)
    for account, balance in stored.items():
        credit.setdefault(account, balance)
    book = load_price_book(connection)
    return [
        InvoicePreview(
            kind=draft.kind,
            customer=draft.customer.id,
            customer_name=draft.customer.name or draft.customer.id,
            subscription=draft.subscription,
            currency=draft.currency,
            due_at=draft.due_at,
            subtotal=format_money(draft.subtotal, draft.currency),
            tax=format_money(draft.tax, draft.currency),
            total=format_money(draft.total, draft.currency),
            amount_due=format_money(max(draft.total, Decimal(0)) - spent, draft.currency),
            lines=[
                line_view(line, position, "onerater", draft.currency, draft.words(book.seller))
                for position, line in enumerate(draft.lines, 1)
            ],
            taxes=tax_views(draft),
        )
        for draft, spent in zip(drafts, spend_credit(drafts, credit), strict=True)
    ]


def as_raised(connection: Connection, drafts: Sequence[Draft]) -> list[InvoicePreview]:
    """Shows drafts that have been issued, as they were stored."""
    return [
        as_unnumbered(view_invoices(connection, [draft.id])[0], draft.due_at) for draft in drafts
    ]


def as_unnumbered(invoice: Amounts, due_at: datetime) -> InvoicePreview:
    amounts = {name: getattr(invoice, name) for name in Amounts.model_fields}
    return InvoicePreview(**amounts, due_at=due_at, is_estimate=False)


def _without_unapproved(
    connection: Connection, book: PriceBook, drafts: list[Draft], aside: list[SetAside]
) -> list[Draft]:
    """Returns the drafts that would be issued, and adds to `aside` those who would wait."""
    waiting = find_unapproved(connection, book.seller.approval, drafts)
    for name, (_, reason) in waiting.items():
        aside.append(SetAside(subscription=name, why="approval", reason=reason))
    return [
        draft
        for draft in drafts
        if not (first := waiting.get(draft.subscription or "")) or draft.due_at < first.due_at
    ]


def _draft_around_failures(
    connection: Connection,
    engine: Engine,
    ids: Sequence[str],
    until: datetime,
    failed: list[SetAside],
    foreseen: dict[str, Decimal],
    grace: Grace | None,
) -> list[Draft]:
    drafts: list[Draft] = []

    def draft(some: Sequence[str]) -> None:
        # A batch that fails must draw nothing.
        attempt = ChainMap({}, foreseen)
        with connection.transaction():
            use_indexes(connection)
            drafts.extend(_draft(connection, engine, some, until, Drawing(foreseen=attempt), grace))
        foreseen.update(attempt.maps[0])

    def name_failure(name: str, error: Exception) -> None:
        failed.append(SetAside(subscription=name, why="failed", reason=first_line(error)))

    work_around_failures(ids, draft, name_failure)
    return drafts


def _draft(
    connection: Connection,
    engine: Engine,
    ids: Sequence[str],
    until: datetime,
    drawing: Drawing = FORECAST,
    grace: Grace | None = None,
) -> list[Draft]:
    # Nothing is locked, so a row may have been billed or handed to Stripe since it was selected.
    subscriptions = [
        s
        for s in load_subscriptions(connection, ids)
        if s.state == "canceled"
        or (
            s.state in RUNNING and s.current_period_end <= until and not (grace and grace.delays(s))
        )
    ]
    return draft_run(
        connection,
        load_price_book(connection),
        subscriptions,
        until=until,
        watermark=latest_seq(connection),
        now=engine.now(),
        boundaries_max=_BOUNDARIES_MAX,
        drawing=drawing,
        grace=grace,
    ).drafts
