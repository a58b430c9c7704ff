"""Which tax follows from the seller's settings, the customer's, and where each of them is."""

from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.seller import Seller, TaxCategory
from onerater.errors import RefusedError
from onerater.findings.wording import command
from onerater.rating.countries import EU, country_of_vat_id, vat_country

# The VAT Directive (Article 226) wants the words "reverse charge", and a mention of any exemption.
_REVERSE_CHARGE = (
    "Reverse charge: the customer accounts for the VAT (Article 196 of Directive 2006/112/EC)."
)
_OUTSIDE_THE_EU = "Not subject to VAT: the place of supply is outside the EU."
_EXEMPT = "Exempt from VAT"
# The books keep these reasons in English. A document gives each as its phrase.
PHRASE_OF_REASON = {
    _REVERSE_CHARGE: "tax.reverse_charge_in_eu",
    _OUTSIDE_THE_EU: "tax.outside_the_eu",
    _EXEMPT: "tax.exempt",
}


class Tax(NamedTuple):
    category: TaxCategory
    percent: Decimal
    exemption_reason: str | None


class TaxSettings(NamedTuple):
    """What was set for a customer or for the seller. Null leaves it to the rules."""

    tax_category: TaxCategory | None
    tax_percent: Decimal | None
    tax_exemption_reason: str | None


class Buyer(NamedTuple):
    id: str
    country: str | None
    vat_id: str | None


class TaxUnknownError(RefusedError):
    """Nothing is invoiced until a person supplies what is missing."""

    def __init__(self, customer: str, why: str, remedy: str) -> None:
        self.cause = f"The tax for customer {customer!r} cannot be told: {why}."
        self.remedy = remedy
        super().__init__(f"{self.cause} {remedy}")


def decide_tax(seller: Seller, default: Tax, buyer: Buyer, own: TaxSettings) -> Tax:
    """Returns a sale's tax. `own` settings win over `default`, which the seller charges at home."""
    percent = default.percent if own.tax_percent is None else own.tax_percent
    category, reason = own.tax_category, own.tax_exemption_reason
    if category is None and own.tax_percent:
        category = "standard"
    elif category is None and default.category != "standard":
        category, reason = default.category, reason or default.exemption_reason
    elif category is None:
        category = _category_by_place(seller, buyer, percent, is_rate_own=own.tax_percent == 0)
        if category == "out_of_scope" and vat_country(seller.country) in EU:
            reason = reason or _OUTSIDE_THE_EU
    if category == "standard" and percent:
        return Tax(category, percent, None)
    if category in ("standard", "exempt"):
        # A rate of 0 has to give a reason, and EN 16931 lets "zero rated" carry none.
        return Tax("exempt", Decimal(0), reason or default.exemption_reason or _EXEMPT)
    if category == "reverse_charge":
        _refuse_without_vat_ids(seller, buyer)
        reason = reason or (_REVERSE_CHARGE if vat_country(seller.country) in EU else None)
    return Tax(category, Decimal(0), reason)


def _category_by_place(
    seller: Seller, buyer: Buyer, percent: Decimal, *, is_rate_own: bool
) -> TaxCategory:
    """Returns the category for where the customer is: by address, else VAT id, else at home."""
    home, registered = vat_country(seller.country), country_of_vat_id(buyer.vat_id)
    place = vat_country(buyer.country) if buyer.country else registered or home
    if home not in EU and not percent:
        return "exempt" if is_rate_own and place == home else "out_of_scope"
    if place == home:
        return "standard"
    if home not in EU:
        raise _unknown(buyer, f"they are in {place}, and the seller charges tax in {home}")
    if registered != home and place not in EU:
        return "out_of_scope"
    if registered != home and registered in EU:
        return "reverse_charge"
    if is_rate_own:
        return "standard"
    if registered == home:
        why = f"their address is in {place}, but their VAT id is from the seller's own country"
    else:
        why = f"they are in {place}, elsewhere in the EU, and have no EU VAT id"
    update = command("customers update", buyer.id, vat_id="VAT_ID")
    raise _unknown(buyer, why, f"If they have a VAT id there, add it with `{update}`. If not, give")


def _unknown(buyer: Buyer, why: str, lead: str = "Give") -> TaxUnknownError:
    update = command("customers update", buyer.id, tax_percent="RATE")
    return TaxUnknownError(buyer.id, why, f"{lead} them a tax category or rate: {update}")


def _refuse_without_vat_ids(seller: Seller, buyer: Buyer) -> None:
    if not seller.vat_id:
        remedy = f"Add it to the catalog, then: {command('catalog apply', 'FILE')}"
        raise TaxUnknownError(buyer.id, "reverse charge needs the seller's vat_id", remedy)
    if not buyer.vat_id:
        remedy = f"Add it: {command('customers update', buyer.id, vat_id='VAT_ID')}"
        raise TaxUnknownError(buyer.id, "reverse charge needs the customer's vat_id", remedy)
