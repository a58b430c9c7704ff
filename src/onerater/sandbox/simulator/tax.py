"""Stripe Tax for a German seller who is registered for the EU and nowhere else."""

from decimal import Decimal

from .errors import Refusal
from .records import Assessment, Collectable, Customer, Invoice, Json, Line, Plain
from .world import ACCOUNT_COUNTRY, World

EU = frozenset(
    "AT BE BG CY CZ DE DK EE ES FI FR GR HR HU IE IT LT LU LV MT NL PL PT RO SE SI SK".split()  # noqa: SIM905
)
LOCATION_ERROR = {
    "type": "invalid_request_error",
    "code": "customer_tax_location_invalid",
    "message": "The customer's location isn't recognized, so tax cannot be calculated.",
}


def country_of(customer: Customer) -> str | None:
    country: str | None = (customer["address"] or {}).get("country")
    return country and country.upper()


def follow_customer(world: World, invoice: Invoice) -> None:
    """Bring a draft up to date with its customer and the account. Finalising freezes this."""
    customer = invoice.customer
    invoice.customer_details, invoice.customer_tax_ids = customer.fields, customer.tax_ids
    invoice.assessment = _assess(world, customer) if invoice.automatic_tax else None


def update_drafts(world: World, customer: Customer) -> None:
    for invoice in world.filed("invoice", customer.id):
        if invoice.status == "draft":
            follow_customer(world, invoice)


def _assess(world: World, customer: Customer) -> Assessment:
    country, reason = country_of(customer), _reason(customer)
    sides = (False, True) if country else ()
    rates = {inclusive: _rate(world, country or "", inclusive) for inclusive in sides}
    defaults = world.tax_defaults
    return Assessment(rates, reason, defaults["tax_behavior"], defaults["tax_code"])


def _reason(customer: Customer) -> str:
    country = country_of(customer)
    has_vat_id = any(tax_id["type"] == "eu_vat" for tax_id in customer.tax_ids)
    if customer["tax_exempt"] == "exempt":
        return "customer_exempt"
    if country not in EU:
        return "not_collecting"
    if customer["tax_exempt"] == "reverse" or (has_vat_id and country != ACCOUNT_COUNTRY):
        return "reverse_charge"
    return "standard_rated"


def _rate(world: World, country: str, inclusive: bool) -> Plain:
    """Return automatic tax's rate for the country.

    Stripe makes its own rates, which can be read but not applied.
    """
    identifier = f"txr_automatic_{country}_{'inclusive' if inclusive else 'exclusive'}"
    if identifier not in world.records:
        percent = Decimal(world.quirks.automatic_tax_percent if country in EU else 0)
        fields: Json = {
            **dict.fromkeys(("description", "state")),
            **dict.fromkeys(("country", "jurisdiction"), country),
            **dict.fromkeys(("effective_percentage", "percentage"), percent),
            "id": identifier,
            "active": False,
            "display_name": "VAT",
            "inclusive": inclusive,
            "metadata": {},
            "tax_type": "vat",
        }
        world.add_plain("tax_rate", "txr", fields)
    return world.plain("tax_rate", identifier)


def is_possible(world: World, customer: Customer) -> bool:
    return bool(world.head_office and country_of(customer))


def require_possible(world: World, customer: Customer) -> None:
    if world.head_office is None:
        raise Refusal(
            "You must have a valid head office address to enable automatic tax calculation.",
            code="stripe_tax_inactive",
        )
    if not country_of(customer):
        raise Refusal(LOCATION_ERROR["message"], code=LOCATION_ERROR["code"])


def refuse_own_rates(record: Collectable, rates: tuple[Plain, ...]) -> None:
    if record.automatic_tax and rates:
        raise Refusal("Manual tax rates cannot be used together with automatic_tax.")


def refuse_unspecified(world: World, record: Collectable, behavior: str | None) -> None:
    unspecified = behavior in (None, "unspecified") and not world.tax_defaults["tax_behavior"]
    if record.automatic_tax and unspecified:
        raise Refusal("With automatic_tax, a price needs a tax_behavior or an account default.")


def refuse_incompatible(world: World, record: Collectable, line: Line) -> None:
    """Refuse an invoice item that cannot go on an invoice with automatic tax."""
    refuse_own_rates(record, line.tax_rates)
    refuse_unspecified(world, record, line.tax_behavior)
    negative = line.amount < 0 and not line.proration
    if record.automatic_tax and negative and not world.quirks.negative_lines_with_automatic_tax:
        raise Refusal("An item with a negative amount cannot be used with automatic_tax.")


def customer_status(customer: Customer) -> Json:
    """Return a customer's `tax`, which says whether automatic tax would work."""
    country = country_of(customer)
    status = "supported" if country in EU else "not_collecting"
    return {
        "automatic_tax": status if country else "unrecognized_location",
        "ip_address": None,
        "location": country and {"country": country, "source": "billing_address", "state": None},
        "provider": "stripe",
    }
