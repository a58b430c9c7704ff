"""Works out what subscriptions owe at each boundary. It only reads, so previews share it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from onerater.billing.billed_fees import BilledFees, load_billed_fees
from onerater.billing.fee_periods import FeeBiller
from onerater.billing.former_addresses import FormerAddresses
from onerater.billing.reissued_taxes import follow_reissues
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.invoices.correcting import Corrector
from onerater.invoices.drafts import Draft
from onerater.invoices.left_to_give_back import Billed
from onerater.invoices.lines import Line, charge_line, tax_of, usage_line
from onerater.invoices.tax import Taxes
from onerater.languages.phrases import from_stored
from onerater.subscriptions.calendar import is_in_trial, next_due
from onerater.subscriptions.grace import Grace
from onerater.subscriptions.model import Subscription, Term
from onerater.subscriptions.store.charges import ChargeRow, uninvoiced_charges
from onerater.subscriptions.store.customers import load_customers
from onerater.taxes.rules import Tax
from onerater.usage.measurements import Measurement
from onerater.usage.measuring import measure
from onerater.usage.periods import UsagePeriod, close_periods_through
from onerater.usage.prepaid.drawing import FORECAST, Drawing
from onerater.usage.ratings import Rating
from onerater.usage.stages.fees import Fee, reads_fees
from onerater.usage.store.measurements import uninvoiced_measurements


@dataclass
class Run:
    """Drafts, with their subscriptions as advanced in memory past every one of them."""

    subscriptions: Sequence[Subscription]
    drafts: list[Draft]
    rating: Rating
    # Measured before this run, but on no invoice until now.
    carried_over: list[Measurement]
    settled_terms: list[Term]


@dataclass(slots=True)
class Bill:
    """What one subscription owes at one boundary, before tax."""

    subscription: Subscription
    boundary: datetime
    lines: list[Line] = field(default_factory=list)
    periods: list[UsagePeriod] = field(default_factory=list)

    def late_usage(self) -> list[Line]:
        closing = {period.start for period in self.periods}
        return [
            line for line in self.lines if line.measurement and line.period_start not in closing
        ]


def draft_run(
    connection: Connection,
    book: PriceBook,
    subscriptions: Sequence[Subscription],
    *,
    until: datetime,
    watermark: int,
    now: datetime,
    boundaries_max: int,
    drawing: Drawing = FORECAST,
    grace: Grace | None = None,
) -> Run:
    """Drafts the documents for each boundary up to `until`, and for late usage after an end."""
    issued = Billed(connection)
    run, bills = work_out_bills(
        connection,
        book,
        issued,
        subscriptions,
        until=until,
        watermark=watermark,
        now=now,
        boundaries_max=boundaries_max,
        drawing=drawing,
        grace=grace,
    )
    run.drafts = draft_bills(connection, book, issued, bills, now)
    return run


def draft_bills(
    connection: Connection, book: PriceBook, issued: Billed, bills: Sequence[Bill], now: datetime
) -> list[Draft]:
    """Taxes the bills' lines, ties their corrections, and divides them among documents."""
    drafts: list[Draft] = []
    customers = load_customers(connection, {bill.subscription.customer for bill in bills})
    taxes = Taxes(connection, book, customers)
    lines = [line for bill in bills for line in bill.lines]
    corrector = Corrector(issued, lines)
    addresses = FormerAddresses(connection, taxes, (x for bill in bills for x in bill.late_usage()))
    for bill in bills:
        s, customer = bill.subscription, customers[bill.subscription.customer]
        issued_at = max(now, bill.boundary)
        by_period: dict[tuple[datetime | None, datetime | None], Tax] = {}
        for line in bill.lines:
            if (period := (line.period_start, line.period_end)) not in by_period:
                by_period[period] = tax_of(line, taxes, customer, s.timezone, issued_at)
            line.tax = by_period[period]
            addresses.follow(line, customer, s.timezone, issued_at)
    follow_reissues(connection, lines)
    for bill in bills:
        s, customer = bill.subscription, customers[bill.subscription.customer]
        fees = fees_read_by_stages([bill]) if s.phases else []
        drafts += corrector.documents(customer, s, bill.boundary, bill.lines)
        # Unused time was limited by a credit note, after the stages had read it.
        if fees and fees != fees_read_by_stages([bill]):
            for closed in bill.periods:
                closed.is_rated = closed.is_trial
    return drafts


def work_out_bills(
    connection: Connection,
    book: PriceBook,
    issued: Billed,
    subscriptions: Sequence[Subscription],
    *,
    until: datetime,
    watermark: int,
    now: datetime,
    boundaries_max: int,
    drawing: Drawing = FORECAST,
    grace: Grace | None = None,
) -> tuple[Run, list[Bill]]:
    """Returns a run without its drafts, and the bills that have lines, the earliest first."""
    ids = [subscription.id for subscription in subscriptions]
    unsettled = [term for s in subscriptions for term in s.terms if not term.is_settled]
    fees = load_billed_fees(connection, issued, subscriptions)
    charges = _waiting_charges(connection, ids)
    bills: list[Bill] = []
    for s in subscriptions:
        if s.status == "canceled":
            bills.append(Bill(s, now))
        else:
            bills += _walk(s, book, until, boundaries_max, fees[s.id], charges[s.id], grace)

    closing = [period for bill in bills for period in bill.periods]
    carried_over = uninvoiced_measurements(connection, ids)
    rating = measure(
        connection,
        book,
        subscriptions,
        closing,
        watermark,
        now,
        drafted_fees=fees_read_by_stages(bills),
        drawing=drawing,
    )
    first_bill = {bill.subscription.id: bill for bill in reversed(bills)}
    closed_by = {(p.subscription, p.start): bill for bill in bills for p in bill.periods}
    for measurement in (*carried_over, *rating.measurements):
        name = measurement.subscription
        bill = closed_by.get((name, measurement.period_start)) or first_bill[name]
        bill.lines.append(usage_line(measurement, book))

    settled = [term for term in unsettled if term.is_settled]
    bills = sorted((bill for bill in bills if bill.lines), key=lambda bill: bill.boundary)
    return Run(subscriptions, [], rating, carried_over, settled), bills


def _assert_ours(subscription: Subscription) -> None:
    assert subscription.stripe_sub_id is None, "the sweep's query never selects Stripe's"


def fees_read_by_stages(bills: Sequence[Bill]) -> list[Fee]:
    return [
        Fee(s.id, line.period_start, line.period_end, line.amount, line.traits.is_discount)
        for bill in bills
        if (s := bill.subscription).phases and reads_fees(s)
        for line in bill.lines
        if line.period_start
        and line.period_end
        and (line.traits.is_for_seats or line.traits.is_discount)
    ]


def _walk(
    subscription: Subscription,
    book: PriceBook,
    until: datetime,
    boundaries_max: int,
    billed: BilledFees,
    charges: list[ChargeRow],
    grace: Grace | None,
) -> list[Bill]:
    """Advances the subscription in memory, and returns a bill for each boundary that it passes."""
    _assert_ours(subscription)
    bills: list[Bill] = []
    biller = FeeBiller(subscription, book, billed)
    while (boundary := subscription.current_period_end) <= until and len(bills) < boundaries_max:
        if grace and grace.delays(subscription):
            break
        is_last = subscription.ends_at is not None and boundary >= subscription.ends_at
        bill = Bill(subscription, boundary, biller.lines_at(boundary, is_last=is_last))
        bills.append(bill)
        bill.periods = close_periods_through(subscription, book, boundary)
        while charges and (is_last or charges[0].created_at <= boundary):
            charge = charges.pop(0)
            bill.lines.append(
                charge_line(
                    from_stored(charge.wording, charge.description),
                    charge.quantity,
                    charge.unit_price,
                    subscription.currency,
                    charge.id,
                )
            )
        if subscription.invoice_at and (is_last or subscription.invoice_at <= boundary):
            subscription.invoice_at = None
        if is_last:
            subscription.change_state("bill", "canceled")
            break
        status = "trialing" if is_in_trial(subscription, boundary) else "active"
        subscription.change_state("bill", status)
        subscription.current_period_end = next_due(subscription, book)
        assert subscription.current_period_end > boundary, "each boundary moves time on"
    return bills


def _waiting_charges(connection: Connection, ids: Sequence[str]) -> dict[str, list[ChargeRow]]:
    charges = defaultdict(list)
    for row in uninvoiced_charges(connection, ids):
        charges[row.subscription].append(row)
    return charges
