"""Everything a document states. Amounts are in major units, signed as in the books."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal

from onerater.catalog.identifiers import EinvoiceFormat
from onerater.catalog.seller import TaxCategory
from onerater.languages.names import Language
from onerater.rating.exchange import ExchangeRate

DocumentKind = Literal["invoice", "credit_note"]


@dataclass(frozen=True, kw_only=True)
class Party:
    """The seller or the buyer, as they were on the day of issue."""

    id: str | None = None
    name: str
    street: str | None = None
    city: str | None = None
    postcode: str | None = None
    country: str | None = None  # ISO 3166-1 alpha-2
    vat_id: str | None = None
    email: str | None = None
    legal_id: str | None = None  # Its SIREN or SIRET, KvK number, enterprise number or the like.
    electronic_address: str | None = None  # As `scheme:number`.
    contact: str | None = None
    phone: str | None = None
    register_details: str | None = None


@dataclass(frozen=True, kw_only=True)
class DocumentLine:
    """One net charge. `amount` is authoritative: tiered usage has no single unit price."""

    description: str
    quantity: Decimal
    unit_price: Decimal | None = None
    amount: Decimal
    tax_category: TaxCategory
    tax_percent: Decimal  # 19 means 19%.
    first_day: date | None = None
    last_day: date | None = None  # Inclusive, unlike the end of a billing period.
    corrects: tuple[str, ...] = ()  # The numbers of invoices.


@dataclass(frozen=True, kw_only=True)
class TaxTotal:
    """The lines of one category and rate. The tax is as booked, and is never worked out again."""

    category: TaxCategory
    percent: Decimal
    exemption_reason: str | None = None
    net: Decimal
    tax: Decimal


@dataclass(frozen=True, kw_only=True)
class EarlierInvoice:
    number: str
    issue_date: date
    # On a credit note that reduced it: what was then still due on it.
    still_due: Decimal | None = None


@dataclass(frozen=True, kw_only=True)
class LegalNote:
    """A sentence that the seller's law wants on every document, in the language of that law."""

    subject: str  # A code of UNTDID 4451.
    text: str


@dataclass(frozen=True, kw_only=True)
class ConvertedTax:
    """A foreign document's whole tax in the accounting currency."""

    currency: str
    tax: Decimal
    rate: ExchangeRate


@dataclass(frozen=True, kw_only=True)
class Document:
    """An issued invoice or credit note. A credit note's totals are negative."""

    kind: DocumentKind
    number: str
    issue_date: date
    due_date: date | None = None
    currency: str
    seller: Party
    buyer: Party
    iban: str | None = None
    bic: str | None = None
    # Of an account without an IBAN.
    account_number: str | None = None
    bank_code: str | None = None
    bank: str | None = None
    language: Language = "en"
    logo: bytes | None = None  # PNG.
    footer: str | None = None
    po_number: str | None = None
    buyer_reference: str | None = None
    einvoice_format: EinvoiceFormat = "factur-x"
    legal_notes: tuple[LegalNote, ...] = ()
    is_vat_due_on_invoicing: bool = False
    note: str | None = None
    reference: str | None = None  # ISO 11649 creditor reference ("RF...").
    lines: tuple[DocumentLine, ...]
    taxes: tuple[TaxTotal, ...]
    subtotal: Decimal
    tax: Decimal
    total: Decimal
    accounting_tax: ConvertedTax | None = None
    credit_applied: Decimal = Decimal(0)
    amount_due: Decimal
    corrects: tuple[EarlierInvoice, ...] = ()
    replaces: EarlierInvoice | None = None
