"""The tax rates in Stripe that a moving subscription is given."""

from collections.abc import Iterable
from decimal import Decimal

from onerater.errors import RefusedError
from onerater.stripe.client.gateway import Json
from onerater.stripe.client.session import Session


def usable_tax_rate(session: Session, rate_id: str) -> Json:
    rate = session.find("/v1/tax_rates/{id}", rate_id)
    if rate is None or not rate["active"]:
        raise RefusedError(
            f"Stripe has no active tax rate {rate_id!r}. Give a rate's id, as in txr_123, or none "
            "to keep the customer's present rate."
        )
    if rate["inclusive"]:
        raise RefusedError(f"Stripe's {rate_id} is inclusive, but the catalog's prices are net.")
    return rate


def find_tax_rate(session: Session, percent: Decimal, country: str | None) -> Json | None:
    """Finds the oldest tax rate that fits, so that every move takes the same one."""
    fitting = [
        rate
        for rate in session.each("/v1/tax_rates", active=True, inclusive=False)
        if percent_in([rate]) == percent and rate.get("country") in (None, country)
    ]
    return fitting[-1] if fitting else None


def create_tax_rate(session: Session, name: str, percent: Decimal, country: str | None) -> Json:
    """Creates a tax rate in Stripe.

    A lost answer leaves only a rate that the next attempt finds.
    """
    return session.post(
        "/v1/tax_rates",
        display_name=name,
        percentage=f"{percent:f}",
        inclusive=False,
        country=country,
    )


def percent_in(rates: Iterable[Json]) -> Decimal:
    return sum((Decimal(str(rate["percentage"])) for rate in rates), Decimal(0))
