"""The tax on Stripe's documents, line by line and rate by rate, as Stripe charged it."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.seller import TaxCategory
from onerater.invoices.store.invoice_taxes import StoredTax
from onerater.stripe.client.gateway import Json, if_offered
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.invoices import CreditLine, LineTax, StripeLine
from onerater.stripe.store import stripe_tax_rates

_ZERO = Decimal(0)

# Stripe's reasons for charging nothing although it names a rate.
_UNTAXED: dict[str, TaxCategory] = {
    "reverse_charge": "reverse_charge",
    **dict.fromkeys(("customer_exempt", "product_exempt", "product_exempt_holiday"), "exempt"),
    **dict.fromkeys(("not_collecting", "not_subject_to_tax", "not_supported"), "out_of_scope"),
    "zero_rated": "standard",
}
# What an invoice says of its customer. It needs no rate on the lines.
EXEMPTIONS: dict[str | None, TaxCategory] = {"reverse": "reverse_charge", "exempt": "exempt"}


class Rate(NamedTuple):
    """A tax rate. Either field is None where Stripe does not say."""

    category: TaxCategory | None = None
    percent: Decimal | None = None


class Taxed(NamedTuple):
    """One line. Several rates may apply to it, as those of a state and a city."""

    net: Decimal
    taxes: list[tuple[Rate, Decimal]]

    @property
    def rate(self) -> Rate:
        """The sum of its rates."""
        rates = [rate for rate, _ in self.taxes]
        if len(rates) == 1:
            return rates[0]
        percents = [rate.percent for rate in rates if rate.percent is not None]
        return Rate("standard", sum(percents, _ZERO)) if len(percents) == len(rates) else Rate()


def fetch_taxes(
    session: Session,
    lines: Sequence[StripeLine | CreditLine],
    exemption: TaxCategory | None,
    shown: Sequence[Json | str] = (),
) -> list[Taxed]:
    """Returns each line's taxes, asking Stripe for any rate that is neither known nor `shown`.

    The lines of a rate that cannot be read keep their tax, with no rate.
    """
    ids = {tax.rate for line in lines for tax in line.taxes if tax.rate}
    if exemption and not any(tax.amount for line in lines for tax in line.taxes):
        return [Taxed(line.net, [(Rate(exemption, _ZERO), _ZERO)]) for line in lines]
    if not any(line.taxes for line in lines):
        return [Taxed(line.net, [(Rate(), _ZERO)]) for line in lines]
    percents = stripe_tax_rates.percents(session.connection, ids)
    for id in sorted(ids - percents.keys()):
        with if_offered():
            known = (rate for rate in shown if isinstance(rate, dict) and rate["id"] == id)
            rate = next(known, None) or session.get("/v1/tax_rates/{id}", id)
            effective = rate.get("effective_percentage")
            percents[id] = Decimal(f"{rate['percentage'] if effective is None else effective:.8g}")
            stripe_tax_rates.insert(session.connection, id, percents[id])
    return [Taxed(line.net, _rates_of(line.taxes, percents)) for line in lines]


def only_rate(lines: Sequence[Taxed]) -> Rate:
    rates = {rate for line in lines for rate, _ in line.taxes}
    return rates.pop() if len(rates) == 1 and len(lines[0].taxes) == 1 else Rate()


def taxes_by_rate(
    invoice_id: int, lines: Sequence[Taxed], net: Decimal, tax: Decimal, sign: int
) -> list[StoredTax]:
    """Sums the lines to the document's `net` and `tax`. `sign` turns them to its direction."""
    sums: dict[Rate, list[Decimal]] = defaultdict(lambda: [_ZERO, _ZERO])
    for line in lines:
        for rate in {rate for rate, _ in line.taxes}:
            sums[rate][0] += sign * line.net
        for rate, amount in line.taxes:
            sums[rate][1] += sign * amount
    # Stripe may round on the totals, and they are what the customer pays.
    largest = max(sums.values(), key=lambda pair: abs(pair[1])) if sums else sums[Rate()]
    largest[0] += net - sign * sum(line.net for line in lines)
    largest[1] += tax - sum(pair[1] for pair in sums.values())
    return [
        StoredTax(invoice_id, position, *rate, exemption_reason=None, net=pair[0], tax=pair[1])
        for position, (rate, pair) in enumerate(sums.items(), 1)
    ]


def _rates_of(taxes: Sequence[LineTax], percents: dict[str, Decimal]) -> list[tuple[Rate, Decimal]]:
    charged = [
        (Rate("standard", percents[tax.rate]) if tax.rate in percents else Rate(), tax.amount)
        for tax in taxes
        if tax.amount or tax.reason not in _UNTAXED
    ]
    return charged or [(Rate(_UNTAXED[taxes[0].reason] if taxes else None, _ZERO), _ZERO)]
