"""Printing what a change of price does to invoices."""

from collections.abc import Sequence
from datetime import date, datetime
from zoneinfo import ZoneInfo

from onerater.cli.output import print_table, say
from onerater.repricing.bill_changes import BillChange, NextBill

_HEADINGS = [
    "Customer",
    "Subscription",
    "First invoice affected",
    "Next invoice",
    "Before",
    "After",
    "Currency",
    "Covers",
]


def print_bills(bills: Sequence[BillChange]) -> None:
    if not bills:
        say("No invoice in sight is affected.")
        return
    print_table(_HEADINGS, map(_row, bills))


def _row(change: BillChange) -> list[object]:
    def day(instant: datetime) -> date:
        return instant.astimezone(ZoneInfo(change.timezone)).date()

    def amount(bill: NextBill | None) -> str | None:
        return (bill.total or bill.subtotal) if bill else None

    is_whole = change.after and change.after.total
    covers = "all so far, with tax" if is_whole else "our usage so far, net"
    return [
        change.customer,
        change.subscription,
        day(change.first_invoice_at),
        day(change.next_invoice_at),
        amount(change.before),
        amount(change.after),
        change.currency,
        change.problem or covers,
    ]
