"""Who sells: their address, tax and rules for invoices."""

import re
from collections.abc import Callable
from datetime import date
from functools import cache
from typing import Annotated, Literal, Self

import stdnum.bic
import stdnum.iban
import stdnum.vatin
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)
from stdnum.exceptions import ValidationError as IdentifierError

from onerater.catalog.fields import Currency, Days, Label
from onerater.catalog.identifiers import ElectronicAddress, check_legal_id
from onerater.catalog.logo import DIGEST
from onerater.core.inputs import checked_by
from onerater.errors import InvalidInputError
from onerater.languages.names import Language, check_language
from onerater.rating.countries import currency_of, zones_of
from onerater.rating.fields import FrozenModel, Number
from onerater.rating.periods import check_zone

TaxCategory = Literal["standard", "reverse_charge", "exempt", "out_of_scope"]

# By name, and by the code that EN 16931 gives each.
_TAX_CATEGORIES: dict[str, TaxCategory] = {
    "standard": "standard",
    "s": "standard",
    "reversecharge": "reverse_charge",
    "ae": "reverse_charge",
    "exempt": "exempt",
    "e": "exempt",
    "outofscope": "out_of_scope",
    "o": "out_of_scope",
}
# Codes that CLDR lists beside countries and territories.
_NOT_COUNTRIES = {"EU", "EZ", "QO", "UN", "XA", "XB", "ZZ"}
_FOOTER_LINES_MAX = 4


def tax_category(text: str) -> TaxCategory:
    try:
        return _TAX_CATEGORIES[re.sub(r"[\s_-]", "", text).lower()]
    except KeyError:
        raise InvalidInputError(
            f"{text[:40]!r} is not a tax category: "
            "use standard, reverse_charge, exempt or out_of_scope."
        ) from None


def check_country(text: str) -> str:
    code = text.strip().upper()
    if code not in _countries():
        raise InvalidInputError(
            f"{text[:40]!r} is not a country: use a two-letter ISO 3166 code such as DE or GB."
        )
    return code


@cache
def _countries() -> set[str]:
    from babel import Locale  # Slow to import, and most commands never need it.

    return {code for code in map(str, Locale("en").territories) if code.isalpha()} - _NOT_COUNTRIES


def _identifier(validate: Callable[[str], str]) -> BeforeValidator:
    def check(text: str) -> str:
        try:
            return validate(text)
        except IdentifierError as error:
            raise InvalidInputError(f"{error} Copy it again, with its country letters.") from None

    return checked_by(check)


def _one_address(email: str) -> str:
    if not re.fullmatch(r"[^@\s,;<>]+@[^@\s,;<>]+", email):
        raise ValueError("write one address, as in billing@example.com")
    return email


def _a_phone_number(phone: str) -> str:
    if len(re.findall("[0-9]", phone)) < 3:
        raise ValueError("write a telephone number, as in +49 30 1234567")
    return phone


def _fits_the_footer(text: str) -> str:
    if len(text.strip().splitlines()) > _FOOTER_LINES_MAX:
        raise ValueError(f"keep it within {_FOOTER_LINES_MAX} lines, as it is on every page")
    return text.strip()


# The check by country refuses a Belgian bank that is newer than the library's list.
_Iban = Annotated[str, _identifier(lambda text: stdnum.iban.validate(text, check_country=False))]
_Bic = Annotated[str, _identifier(stdnum.bic.validate)]
_FooterText = Annotated[Label, AfterValidator(_fits_the_footer)]
_Percent = Annotated[Number, Field(le=100)]
Email = Annotated[Label, AfterValidator(_one_address)]
LanguageText = Annotated[Language, checked_by(check_language)]
TaxCategoryText = Annotated[TaxCategory, checked_by(tax_category)]


class Account(FrozenModel):
    """A bank account: an IBAN, or a number where banks have none."""

    iban: _Iban | None = None
    number: Label | None = None
    bic: _Bic | None = None
    # A routing number, sort code or the like.
    bank_code: Label | None = None
    bank: Label | None = None

    @model_validator(mode="after")
    def _has_one_number(self) -> Self:
        if bool(self.iban) == bool(self.number):
            raise ValueError("give either iban or number")
        if self.number and not (self.bic or self.bank_code):
            raise ValueError("add bic or bank_code; a number alone does not say which bank")
        return self


class Approval(FrozenModel):
    """Which of the sweep's invoices wait for a person. Amounts are with tax, by currency."""

    above: dict[Currency, Number] = Field(default_factory=dict)
    # Up or down, from the subscription's last invoice.
    change_percent: Number | None = None
    # A smaller change never waits.
    change_at_least: dict[Currency, Number] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if self.change_percent is None and (self.change_at_least or not self.above):
            raise ValueError("add change_percent" + ("" if self.change_at_least else " or above"))
        return self


class FrenchTerms(FrozenModel):
    """What a seller in France must state. A text left out is the statutory one."""

    late_penalties: Label | None = None
    recovery_fee: Label | None = None
    early_payment_discount: Label | None = None
    # The option to owe the VAT on services when they are invoiced, not when they are paid.
    vat_on_debits: bool = False


class Seller(FrozenModel):
    """The address and bank account are optional, as Stripe's invoices carry neither."""

    name: Label
    street: Label | None = None
    city: Label | None = None
    postcode: Label | None = None
    country: Annotated[str, checked_by(check_country)]
    # The zone of the days on documents and in reports; by default the country's.
    timezone: Annotated[str, checked_by(check_zone)] | None = None
    # In which the books are kept and VAT is declared; by default the country's.
    accounting_currency: Currency | None = None
    vat_id: Annotated[str, _identifier(stdnum.vatin.validate)] | None = None
    iban: _Iban | None = None
    bic: _Bic | None = None
    # By currency. The others are paid into `iban`.
    accounts: dict[Currency, Account] = Field(default_factory=dict)
    # For customers who have none of their own.
    language: LanguageText | None = None
    # The company's legal form, register, number, directors and capital, as its law demands.
    register_details: _FooterText | None = None
    footer: _FooterText | None = None
    # The reader turns the file's name or `data:` URL into its digest.
    logo: Annotated[str, Field(pattern=DIGEST)] | None = None
    email: Email | None = None
    # For e-invoices: its SIREN, KvK or enterprise number, its Peppol id, and whom buyers may ask.
    legal_id: Label | None = None
    electronic_address: ElectronicAddress | None = None
    contact: Label | None = None
    phone: Annotated[Label, AfterValidator(_a_phone_number)] | None = None
    french_terms: FrenchTerms | None = None
    # The keys of the letterhead whose values came from the console. Applying a file ignores it.
    set_in_console: tuple[Label, ...] = ()
    # No default: a rate is never guessed, not even zero.
    tax_percent: _Percent
    # Later rates, by the first day of each.
    tax_percent_from: dict[date, _Percent] = Field(default_factory=dict)
    tax_category: TaxCategoryText = "standard"
    tax_exemption_reason: Label | None = None
    payment_terms_days: Days = 14
    # Counted from the due date.
    reminder_days: tuple[Days, ...] = (3, 10, 20)
    # How long our invoice for a boundary waits for late usage.
    usage_grace_hours: Annotated[int, Field(strict=True, ge=0, le=14 * 24)] | None = None
    approval: Approval | None = None

    def account_for(self, currency: str) -> Account:
        """Returns the account that invoices in this currency name. It may be empty."""
        return self.accounts.get(currency) or Account.model_construct(iban=self.iban, bic=self.bic)

    @property
    def books_currency(self) -> str:
        """The accounting currency, whether it is given or not."""
        return self.accounting_currency or currency_of(self.country)

    @property
    def zone_to_choose(self) -> str | None:
        """Why `timezone` must be given, if it must and is not."""
        zones = zones_of(self.country)
        if self.timezone or len(zones) == 1:
            return None
        examples = " or ".join(f'"{zone}"' for zone in zones[:3] or ["Europe/Berlin"])
        return f"{self.country} has no single time zone; add the seller's, as in {examples}"

    @field_validator("reminder_days")
    @classmethod
    def _are_in_order(cls, days: tuple[int, ...]) -> tuple[int, ...]:
        if list(days) != sorted(set(days)):
            raise ValueError("list the days after the due date in rising order, as in [3, 10, 20]")
        return days

    @model_validator(mode="after")
    def _fits_its_country(self) -> Self:
        check_legal_id(self.country, self.legal_id)
        if self.french_terms and self.country != "FR":
            raise ValueError("french_terms are for a seller in FR; use a footer elsewhere")
        return self

    @model_validator(mode="after")
    def _explains_its_exemption(self) -> Self:
        if self.tax_category == "exempt" and self.tax_exemption_reason is None:
            raise ValueError("add tax_exemption_reason; an exempt invoice must state one")
        return self
