"""Printing a subscription, and what follows from a change to it."""

from onerater.billing.preview import InvoicePreview
from onerater.changes.outcome import Outcome
from onerater.cli.invoices import print_invoice
from onerater.cli.output import plain, print_fields, print_json, say
from onerater.findings.wording import counted
from onerater.subscriptions.views import SubscriptionView
from onerater.usage.store.events.arrivals import MovedUsage

_NOT_APPLIED = "\nThis is a preview; nothing was changed."


def print_subscription(
    subscription: SubscriptionView, as_json: bool = False, is_preview: bool = False
) -> None:
    if as_json:
        print_json(subscription)
        return
    fields = subscription.model_dump(exclude={"terms", "ownerships"})
    if term := subscription.scheduled:
        since = plain(term.starts_at)
        fields["scheduled"] = f"{term.plan} with {term.seats} seats{term.extras}, from {since}"
    for option in ("bill_on_first_of_month", "fees_in_arrears"):
        fields[option] = fields[option] or None
    fields["kept_prices"] = [
        f"{kept.plan} as in catalog version {kept.catalog_version}"
        + (f" until {plain(kept.ends_at)}" if kept.ends_at else "")
        for kept in subscription.kept_prices
    ]
    print_fields(fields)
    if is_preview:
        say(_NOT_APPLIED)


def print_outcome(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        print_json(outcome)
        return
    print_subscription(outcome.subscription)
    say()
    print_consequences(outcome)


def print_consequences(outcome: Outcome) -> None:
    """Prints what follows from a change: the invoices, and the usage that it moves."""
    print_fields(_consequences(outcome))
    if outcome.issued:
        say(f"\nIssued {plain(outcome.issued)}.")
    for invoice in outcome.invoices[len(outcome.issued) :] + outcome.usage_invoices:
        say()
        print_invoice(invoice)
    if not outcome.applied:
        say(_NOT_APPLIED)


def _consequences(outcome: Outcome) -> dict[str, object]:
    def bill(invoice: InvoicePreview | None) -> str:
        if invoice is None:
            return "none"
        return f"{invoice.total} {invoice.currency} on {plain(invoice.due_at)}"

    def events(moved: list[MovedUsage]) -> list[str]:
        return [f"{counted(m.events, 'event')} of {m.meter} ({m.subscription})" for m in moved]

    return {
        "next invoice before": bill(outcome.next_invoice_before),
        "next invoice after": bill(outcome.next_invoice_after),
        "not invoiced for now": outcome.waiting,
        "parked usage now billed": events(outcome.usage_taken_up),
        "usage now parked": events(outcome.usage_parked),
        "parked unless events name a subscription": outcome.shared_meters,
    }
