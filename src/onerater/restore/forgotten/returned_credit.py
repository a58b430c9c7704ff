"""Prepaid credit that one sweep gave back and drew again, on whichever of its documents."""

from onerater.core.db.pool import Connection
from onerater.invoices.store.invoices import find_our_document
from onerater.pauses.restores import AWAITING_REPLAY
from onerater.restore.forgotten.invoice_list import Issued, IssuedFile
from onerater.restore.forgotten.lines import adopted_measurement
from onerater.restore.grants import recover_grant
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.store.subscriptions.dates import set_blocked_reason
from onerater.usage.store.measurements import (
    last_part,
    store_measurements,
    uninvoiced_measurements,
)


def return_credit_first(connection: Connection, file: IssuedFile, issued: Issued) -> None:
    """Stores the returns that the document may draw on. Their own documents then take them up."""
    drawn_on = {x.rate for x in issued.lines if x.type == "prepaid_draw" and x.amount < 0}
    for number, name, line in file.returns_beside(issued):
        if line.rate not in drawn_on or find_our_document(connection, number):
            continue
        waiting = [(m.strand, m.period_start) for m in uninvoiced_measurements(connection, [name])]
        if line.period_start and (line.strand, line.period_start) not in waiting:
            part = last_part(connection, name, line.period_start, line.strand) + 1
            subscription = load_subscription(connection, name)
            returned = adopted_measurement(line, subscription, part, issued.issued_at)
            recover_grant(connection, subscription.customer, returned)
            store_measurements(connection, [returned])
            set_blocked_reason(connection, [name], AWAITING_REPLAY)
