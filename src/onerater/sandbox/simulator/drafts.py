"""Making draft invoices, and the invoice items that go on them."""

from collections.abc import Iterable
from copy import copy

from . import discounts
from .balances import balance_of
from .common_shapes import PAYMENT_SETTINGS
from .records import Customer, Invoice, InvoiceItem, Line, Subscription
from .world import World

ITEMS_PER_INVOICE_MAX = 250


def new_draft(
    world: World,
    customer: Customer,
    currency: str,
    reason: str,
    subscription: Subscription | None = None,
) -> Invoice:
    """Make an empty draft, not yet stored."""
    now, shown = customer.timeline.now, customer["invoice_settings"] or {}
    return Invoice(
        id=world.new_id("in"),
        created=now,
        customer=customer,
        customer_details=customer.fields,
        currency=currency,
        status="draft",
        billing_reason=reason,
        period_start=now,
        period_end=now,
        starting_balance=balance_of(customer, currency),
        discounts=discounts.running([customer.discount], now),
        fields={name: value for name in ("custom_fields", "footer") if (value := shown.get(name))},
        subscription=subscription,
        subscription_metadata=(subscription["metadata"] or {}) if subscription else None,
    )


def inherit(invoice: Invoice, subscription: Subscription) -> None:
    """Give a draft the settings of its subscription, whose discounts replace the customer's."""
    invoice.collection_method = subscription.collection_method
    invoice.days_until_due = subscription.days_until_due
    invoice.default_tax_rates = subscription.default_tax_rates
    invoice.automatic_tax = subscription.automatic_tax
    own_discounts = discounts.running(subscription.discounts, invoice.created)
    invoice.discounts = own_discounts or invoice.discounts
    handed_down = {"on_behalf_of": subscription["on_behalf_of"]}
    handed_down |= subscription["invoice_settings"] or {}
    if payment := subscription["payment_settings"]:
        handed_down["payment_settings"] = {name: payment.get(name) for name in PAYMENT_SETTINGS}
    invoice.update(**{name: value for name, value in handed_down.items() if value})


def store_draft(world: World, invoice: Invoice) -> None:
    discounts.use_up_customers(invoice)
    subscription_id = invoice.subscription.id if invoice.subscription else None
    world.add(invoice, invoice.customer.id, subscription_id, invoice.status)
    invoice.customer.currency = invoice.customer.currency or invoice.currency


def stop_advancing(invoice: Invoice) -> None:
    invoice.auto_advance = False
    invoice.finalizes_at = invoice.next_payment_attempt = None


def append_line(invoice: Invoice, line: Line) -> None:
    line.invoice_id = invoice.id
    invoice.lines += (line,)


def create_item(
    world: World, customer: Customer, currency: str, line: Line, invoice: Invoice | None = None
) -> InvoiceItem:
    """Add an item on `invoice`, or else pending."""
    line.item_id = world.new_id("ii")
    item = InvoiceItem(
        id=line.item_id,
        created=customer.timeline.now,
        customer=customer,
        currency=currency,
        line=line,
    )
    world.add(item, customer.id)
    if invoice is None:
        customer.pending_items += (item,)
    else:
        attach_item(invoice, item)
    world.emit("invoiceitem.created", item)
    return item


def attach_item(invoice: Invoice, item: InvoiceItem) -> None:
    _leave_pending(item)
    item.invoice_id = invoice.id
    append_line(invoice, item.line)


def attach_pending_items(world: World, invoice: Invoice) -> None:
    items = pending_items(world, invoice.customer, invoice.currency, invoice.subscription)
    for item in items[:ITEMS_PER_INVOICE_MAX]:
        attach_item(invoice, item)


def pending_items(
    world: World, customer: Customer, currency: str, subscription: Subscription | None
) -> list[InvoiceItem]:
    """List what the next invoice would take: an item kept for a live subscription waits for it."""

    def is_free(item: InvoiceItem) -> bool:
        if item.line.subscription_id is None or subscription is None:
            return True
        owner = world.get(Subscription, item.line.subscription_id)
        return owner.id == subscription.id or owner.ended

    return [item for item in customer.pending_items if item.currency == currency and is_free(item)]


def unassign_item(item: InvoiceItem) -> None:
    item.invoice_id = None
    item.line = copy(item.line)
    item.customer.pending_items += (item,)


def remove_lines(invoice: Invoice, line_ids: Iterable[str]) -> None:
    removed = set(line_ids)
    invoice.lines = tuple(line for line in invoice.lines if line.id not in removed)


def delete_item(world: World, item: InvoiceItem) -> None:
    _leave_pending(item)
    world.emit("invoiceitem.deleted", item)
    item.deleted = True


def own_item(world: World, invoice: Invoice, line: Line) -> InvoiceItem | None:
    """Return the item behind a line, unless a revision only borrows it from the original."""
    item = world.records.get(line.item_id or "")
    return item if isinstance(item, InvoiceItem) and item.invoice_id == invoice.id else None


def _leave_pending(item: InvoiceItem) -> None:
    customer = item.customer
    customer.pending_items = tuple(other for other in customer.pending_items if other is not item)
