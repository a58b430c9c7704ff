"""What money in one currency settles of invoices in another."""

from collections.abc import Sequence
from decimal import Decimal

from onerater.core.db.pool import Connection
from onerater.currencies.plausible import refuse_unless_worth
from onerater.currencies.rates import Rates
from onerater.errors import InvalidInputError, RefusedError
from onerater.invoices.store.invoices import find_invoice, replacement_of
from onerater.ledger.open_items import open_item
from onerater.receivables.allocating import Settling, Share
from onerater.receivables.settling import ZERO, in_currency, money_text
from onerater.receivables.store.payments import Payment

# Banks convert at up to about this much off the reference rate.
SPREAD_MAX = Decimal("0.03")


def in_invoices_currency(connection: Connection, payment: Payment, request: Settling) -> Payment:
    """Returns the payment in the currency of the invoices that it pays, with what arrived."""
    invoices = request.invoices
    currency = find_invoice(connection, invoices[0].invoice).currency if invoices else None
    if currency in (None, payment.currency) or payment.amount < 0:
        if request.settles:
            raise InvalidInputError("Give what it settles only for invoices in another currency.")
        return payment
    assert currency
    if request.settles:
        arrived = (payment.amount, payment.currency)
        refuse_unless_worth(connection, arrived, (request.settles, currency), payment.date)
    settles = request.settles or _worth(connection, payment, currency, request)
    return payment._replace(
        amount=in_currency(settles, currency),
        currency=currency,
        received_amount=payment.amount,
        received_currency=payment.currency,
    )


def is_within_spread(worth: Decimal, unpaid: Decimal) -> bool:
    return abs(worth - unpaid) <= unpaid * SPREAD_MAX


def _worth(connection: Connection, payment: Payment, currency: str, request: Settling) -> Decimal:
    """Converts at the day's rate. What is within a bank's spread of the unpaid amount pays it."""
    unpaid = _unpaid(connection, request.invoices)
    rate = Rates(connection).find(payment.currency, currency, payment.date)
    if not (worth := rate and rate.convert(payment.amount, currency)):
        raise RefusedError(
            f"{request.invoices[0].invoice} is in {currency} and the money in {payment.currency}, "
            f"and no exchange rate gives its worth on {payment.date}. Import or enter the rate, or "
            f"say how much it settles of the {money_text(unpaid, currency)} unpaid."
        )
    is_short_by_fees = request.bank_fees and worth < unpaid
    return unpaid if is_within_spread(worth, unpaid) and not is_short_by_fees else worth


def _unpaid(connection: Connection, shares: Sequence[Share]) -> Decimal:
    unpaid = ZERO
    for share in shares:
        invoice = find_invoice(connection, share.invoice)
        invoice = replacement_of(connection, invoice.id) or invoice
        unpaid += share.amount or open_item(connection, invoice.id).unpaid
    return unpaid
