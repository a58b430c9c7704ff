"""The account's settings for Stripe Tax, which decide what a customer pays on top."""

from collections.abc import Iterator

from onerater.doctor.checks import Check, ok, problem
from onerater.stripe.client.gateway import Json, NotPermittedError, StripeRefusedError, call
from onerater.stripe.client.session import Session
from onerater.stripe.store.stripe_invoices import uses_stripe_tax

_NAME = "stripe tax"
_SETTINGS = "https://dashboard.stripe.com/settings/tax"


def check_tax(session: Session) -> Iterator[Check]:
    settings = session.engine.settings
    is_in_use = uses_stripe_tax(session.connection)
    try:
        # Not through the session, which would make a finding of a permission that is optional.
        tax = call(settings, "get", "/v1/tax/settings", {})
        if tax["status"] == "active":
            places = call(settings, "get", "/v1/tax/registrations", {"status": "active"})["data"]
            yield from list(_notes(tax["defaults"], places)) or [ok(_NAME, "Set up, adding tax.")]
        elif is_in_use:
            detail = "Invoices use Stripe Tax, but its settings are incomplete."
            yield problem(_NAME, detail, f"Complete them: {_SETTINGS}")
        else:
            yield ok(_NAME, "Not in use.")
    except (NotPermittedError, StripeRefusedError) as error:
        yield problem(_NAME, f"Not checked. {error}", fails=False)


def _notes(defaults: Json, registrations: list[Json]) -> Iterator[Check]:
    faults = {
        "It has no active registration, so it adds no tax.": not registrations,
        "It has no preset tax code, so each product needs its own.": not defaults["tax_code"],
        "Its default is not exclusive, so tax may come out of a seat price that states no tax "
        "behaviour, while it is added to usage.": defaults["tax_behavior"] != "exclusive",
    }
    for detail, is_so in faults.items():
        if is_so:
            yield problem(_NAME, detail, f"If that is not meant: {_SETTINGS}", fails=False)
