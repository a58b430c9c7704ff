"""An invoice whose status or billing reason we do not handle holds its subscription's usage."""

from onerater.stripe.client.session import Session
from onerater.stripe.findings.invoices import UNKNOWN_INVOICE
from onerater.stripe.findings.refresh import review
from onerater.stripe.payloads.invoices import StripeInvoice
from onerater.stripe.store.stripe_subscriptions import load_link

# Of a subscription `s`. Dismissing the finding says that the invoice may be left as it is.
IS_HELD_BY_AN_INVOICE = f"""
    EXISTS (SELECT FROM findings f WHERE f.subscription = s.id AND f.cleared_at IS NULL
               AND f.kind = '{UNKNOWN_INVOICE.name}' AND f.dismissed_at IS NULL OFFSET 0)
"""


def is_held_by_an_invoice(session: Session, subscription: str) -> bool:
    query = f"SELECT FROM (SELECT %s::text AS id) s WHERE {IS_HELD_BY_AN_INVOICE}"
    return bool(session.connection.execute(query, [subscription]).rowcount)


def note_unknown(session: Session, invoice: StripeInvoice, field: str, value: str | None) -> bool:
    """False if it is of no subscription that we follow."""
    connection, now = session.connection, session.now()
    link = load_link(connection, invoice.subscription)
    if link is None:
        return False
    with connection.transaction():
        connection.execute(
            "INSERT INTO stripe_unknown_invoices VALUES (%s, %s, %s, %s, %s, %s)"
            " ON CONFLICT (id, field) DO UPDATE"
            " SET value = excluded.value, seen_at = excluded.seen_at",
            [invoice.id, field, value, link.subscription, invoice.customer, now],
        )
        if field == "status":
            # It is looked at as an unknown one from now on.
            connection.execute(
                "UPDATE stripe_invoices SET look_at = NULL WHERE id = %s", [invoice.id]
            )
        review(connection, now, [link.subscription])
    return True


def forget_unknown_status(session: Session, stripe_invoice: str) -> None:
    rows = session.connection.execute(
        "DELETE FROM stripe_unknown_invoices WHERE id = %s AND field = 'status'"
        " RETURNING subscription",
        [stripe_invoice],
    )
    review(session.connection, session.now(), [row.subscription for row in rows])
