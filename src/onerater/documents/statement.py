"""A customer's statement of account, as a document."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Literal, NamedTuple

from onerater.documents.model import Party
from onerater.languages.names import Language

StatementKind = Literal[
    "opening",
    "invoice",
    "credit_note",
    "void",
    "payment",
    "payment_reversed",
    "bank_fee",
    "refund",
    "write_off",
    "credit_applied",
    "closing",
]


class StatementLine(NamedTuple):
    currency: str
    day: date
    kind: StatementKind
    about: str | None
    amount: Decimal | None
    balance: Decimal


class Statement(NamedTuple):
    first_day: date
    last_day: date
    issue_date: date
    language: Language
    seller: Party
    buyer: Party
    logo: bytes | None
    footer: str | None
    # Currency by currency, each from its opening balance on.
    lines: Sequence[StatementLine]
